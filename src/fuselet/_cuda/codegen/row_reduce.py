"""Kernels that reduce rows: any number of reductions and results, over a row that is read once.

A team of threads takes a row, and makes one pass over it for each phase of reductions and one to
store. Between passes the row stays as it was loaded: in registers if it fits, else in shared
memory, else in the cache. If columns are reduced too, a block takes many rows and loads one ahead.
On Hopper, the blocks of a cluster may share a long row. If the row is peeled, the team's first
threads take one element of its edge each.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, lru_cache

from fuselet._compiler.cost.carrying import carried
from fuselet._compiler.cost.schedules import Schedule, row_schedule, shared_memory
from fuselet._compiler.kernel_ir.expression import ROW, Expression, KernelBody
from fuselet._compiler.kernel_ir.split import PART
from fuselet._compiler.kernel_ir.vectors import LANE, VECTOR, load_bytes, vector_width, vectorized
from fuselet._compiler.plan import Argument, Kernel, Launch, Pointer
from fuselet._compiler.tuning import Tuning
from fuselet._core.integers import ceiling, power_of_two, rounded_up
from fuselet._cuda.codegen.column_reduce import ColumnAccumulators
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, c_type, identity, register_type
from fuselet._cuda.codegen.vectorize import (
    Accumulator,
    Counter,
    Vectorized,
    finish_kernel,
    load_type,
    single_store,
    stepping,
)
from fuselet._cuda.codegen.writer import Writer, pointer
from fuselet._cuda.launch import integers


def _accumulators(totals: Mapping[Expression, str]) -> list[Accumulator]:
    return [Accumulator(name, total.detail, total.operands[0]) for total, name in totals.items()]


class _RowKernel:
    def __init__(self, body: KernelBody, schedule: Schedule, is_prologue: bool = False) -> None:
        """In a prologue, one block takes all the rows."""
        self.schedule, self.code = schedule, Vectorized(body, schedule.width)
        code, home = self.code, schedule.home
        self.writer = Writer(code.offset_type, PART)
        kept = {"registers": code.row_loads, "shared": code.reread_loads, "cache": []}[home]
        # The widest first, so that each array in shared memory is aligned.
        self.held = {
            x: self.writer.fresh("held") for x in sorted(kept, key=lambda x: -load_bytes([x]))
        }
        self.hoisted = {x: self.writer.fresh("kept") for x in code.column_loads * schedule.hoists}
        values = carried(code, schedule) if home == "registers" else []
        self.carried = {x: self.writer.fresh("carried") for x in values}
        self.computed: set[Expression] = set()  # By the passes that are written so far.
        self.slot_bytes, self.row_bytes = shared_memory(code, schedule)
        self.cluster = schedule.parts if schedule.clustered else 1
        # A small kernel prefetches its operands, and only then waits for its predecessor.
        self.waits = is_prologue or (body.rows == schedule.parts == 1)
        self.own_place = f"chunk * {schedule.across} + member"  # Of a vector in shared memory.
        self.loops_over_rows = schedule.hoists or bool(code.at("column"))
        self.parts = 1 if self.loops_over_rows else schedule.parts
        assert code.edge <= schedule.across
        self.edge = Vectorized(body, 1) if code.edge else None
        self.edge_held = (
            {x: self.writer.fresh("edge") for x in self.edge.row_loads} if self.edge else {}
        )
        scalars = code.row_scalars * self.loops_over_rows
        self.scalars_ahead = {x: self.writer.fresh("scalar") for x in scalars}
        self._write(body.rows if is_prologue else 0)

    @contextmanager
    def _each_vector(self, needs: Container[Expression] = ()) -> Iterator[str]:
        """One pass over a thread's vectors, in which the loads that it `needs` have names.

        It gives the condition under which a vector counts. The parts of a row are interleaved.
        """
        writer, code, (_, _, team, _, steps, _, home, *_) = self.writer, self.code, self.schedule
        stride = team * self.parts
        start = f"part * {team} + member" if self.parts > 1 else "member"
        chunks = rounded_up(ceiling(code.vectors, stride), steps if home == "cache" else 1)
        limit = code.vectors if chunks * stride > code.vectors else None
        loop = f"for ({code.offset_type} chunk = 0; chunk < {chunks}; chunk += {steps})"
        if home == "cache":
            loads = [x for x in code.loads(VECTOR) if x in needs]
            # Unrolling a short loop settles which piece of a concatenation each step reads.
            is_short, tile, own = (
                chunks <= max(4, steps),
                f"chunk * {stride}",
                f"step * {stride} + {start}",
            )
            with writer.block(loop, unroll=0 if is_short else 1):
                if limit and not is_short and steps > 1:
                    counter = stepping(writer, VECTOR, tile, steps * stride, own, limit)
                else:
                    counter = Counter(VECTOR, f"{tile} + {own}", limit)
                with code.unrolled(writer, loads, steps, [counter]) as live:
                    yield live
            return
        loop = f"for (u32 chunk = 0; chunk < {chunks}; ++chunk)"
        vector = f"const {code.offset_type} vector = chunk * {stride} + {start}"
        with (
            writer.block(loop, unroll=0 if home == "registers" else steps),
            writer.block(f"if ({vector}; vector < {limit})" if limit else "", VECTOR),
        ):
            if not limit:
                writer.line(f"{vector};")
            for load, name in (self.held | self.hoisted).items() if needs else ():
                if home == "shared":
                    writer.line(f"const auto {name}_here = {name}[{self.own_place}];")
                writer.bind(load, f"{name}[chunk]" if home == "registers" else f"{name}_here")
            self._carry(needs)
            yield ""

    def _carry(self, needs: Container[Expression]) -> None:
        """Name the carried values. The first pass that needs one computes it."""
        writer = self.writer
        for x, name in self.carried.items():
            if x in needs:
                is_by_lane = LANE in x.counters
                place = f"{name}[chunk][{'lane' if is_by_lane else 0}]"
                if x not in self.computed:
                    with self.code.each_lane(writer) if is_by_lane else nullcontext():
                        writer.line(f"{place} = {writer.value(x)};")
                    self.computed.add(x)
                writer.bind(x, place)

    def _at_edge(self) -> AbstractContextManager[None]:
        """A block in which `vector` is the column of a thread's element of the edge."""
        writer, code = self.writer, self.code
        skipped = f"member < {writer.index(code.head)} ? 0 : {code.vectors * code.width}"
        is_first = f"member < {code.edge}" + " && part == 0" * (self.parts > 1)
        return writer.block(
            f"if (const {code.offset_type} vector = member + ({skipped}); {is_first})", VECTOR
        )

    def _fetch_edge(self) -> None:
        writer = self.writer
        writer.line(*(f"{load_type(load)} {name};" for load, name in self.edge_held.items()))
        with self._at_edge():
            for load, name in self.edge_held.items():
                writer.line(f"{name} = {writer.value(load)};")

    def _sweep_edge(self, edge: Vectorized, totals: Mapping[Expression, str]) -> None:
        """Add the edge to some totals, or without any, store it."""
        with self._at_edge():
            for load, name in self.edge_held.items():
                self.writer.bind(load, name)
            stores, condition = ((), "") if totals else (edge.at("element"), "live")
            edge.sweep(self.writer, _accumulators(totals), stores, condition)

    def _declare(self, loads: Mapping[Expression, str], suffix: str = "") -> None:
        for load, name in loads.items():
            kind = load_type(load)
            self.writer.line(f"{kind} {name}{suffix}[{self.schedule.steps}];")

    def _fetch(self, loads: Mapping[Expression, str], suffix: str = "") -> None:
        with self._each_vector():
            for load, name in loads.items():
                self.writer.line(f"{name}{suffix}[chunk] = {self.writer.value(load)};")

    def _fetch_ahead(self, first: str) -> None:
        row = f"const {self.code.offset_type} row = {first} + team"
        with self.writer.block(f"if ({row}; row < rows)", ROW):
            for load, name in self.scalars_ahead.items():
                self.writer.line(f"{name}_next = {self.writer.value(load)};")
            self._fetch(self.held, "_next")

    def _fetch_to_shared(self) -> None:
        start, writer = self.slot_bytes, self.writer
        for load, name in self.held.items():
            kind = load_type(load)
            writer.line(
                f"auto* {name} = reinterpret_cast<{kind}*>(dynamic_shared<u8>() + {start});"
            )
            start += self.row_bytes // load_bytes(list(self.held)) * load_bytes([load])
        with self._each_vector():
            for load, name in self.held.items():
                if load_bytes([load]) == 16 and not load.operands and load.index:
                    address = f"{pointer(load.detail[0])} + ({writer.index(load.index)})"
                    writer.line(f"copy_async16({name} + {self.own_place}, {address});")
                else:
                    writer.line(f"{name}[{self.own_place}] = {writer.value(load)};")
        writer.line("commit_copies();")

    def _reduce(self, phase: Sequence[Expression], needs: set[Expression]) -> None:
        writer = self.writer
        names = {total: writer.fresh("total") for total in phase}
        for total, name in names.items():
            writer.line(f"{c_type(total.dtype)} {name} = {identity(total.detail, total.dtype)};")
        with self._each_vector(needs) as is_inside:
            self.code.sweep(writer, _accumulators(names), (), is_inside)
        twins = {}
        if self.edge:
            pairs = self.code.totals.items()
            twins = {self.edge.totals[x]: names[total] for x, total in pairs if total in names}
            self._sweep_edge(self.edge, twins)
        (self._combine_in_cluster if self.cluster > 1 else self._combine_in_block)(names)
        for total, name in (names | twins).items():
            writer.bind(total, name)

    def _combine_in_cluster(self, names: Mapping[Expression, str]) -> None:
        writer, warps = self.writer, self.schedule.across // 32
        totals = [total for phase in self.code.phases for total in phase]
        sizes = {total: f"<{FUNCTORS[total.detail]}, {self.cluster}, {warps}>" for total in names}
        for total, name in names.items():
            start = f"dynamic_shared<u8>() + {totals.index(total) * self.slot_bytes // len(totals)}"
            writer.line(
                f"auto* {name}_slots = reinterpret_cast<{c_type(total.dtype)}*>({start});",
                f"post_to_cluster{sizes[total]}({name}, {name}_slots);",
            )
        writer.line("sync_cluster();")
        for total, name in names.items():
            start = identity(total.detail, total.dtype)
            writer.line(f"{name} = collect_from_cluster{sizes[total]}({name}_slots, {start});")

    def _combine_in_block(self, names: Mapping[Expression, str]) -> None:
        writer, team = self.writer, self.schedule.across
        # A block that loops alternates between two sets, since a slow warp may still read the last.
        side = "[side]" if self.loops_over_rows else "[0]"
        for total, name in names.items():
            functor = FUNCTORS[total.detail]
            if team <= 32:
                writer.line(f"{name} = reduce_lanes<{functor}, {team}>({name});")
            else:
                writer.line(f"__shared__ {c_type(total.dtype)} {name}_warps[2][32];")
                writer.line(f"post_partial<{functor}>({name}, {name}_warps{side});")
        if team > 32:
            writer.line("__syncthreads();")
            for total, name in names.items():
                collect = f"collect_partials<{FUNCTORS[total.detail]}, {team}>"
                start = identity(total.detail, total.dtype)
                writer.line(f"{name} = {collect}({name}_warps{side}, {start});")

    def _write_row(self, totals: ColumnAccumulators, stride: str) -> None:
        code, writer = self.code, self.writer
        # A team without a row repeats the last one, since it must still reach every barrier.
        writer.line("const bool live = first + team < rows;")
        writer.line(f"const {code.offset_type} row = live ? first + team : rows - 1;")
        if self.schedule.home == "shared":
            self._fetch_to_shared()
        elif self.loops_over_rows:
            self._declare(self.held)
            for name in self.held.values():
                writer.line(
                    *(f"{name}[{k}] = {name}_next[{k}];" for k in range(self.schedule.steps))
                )
            for load, name in self.scalars_ahead.items():
                writer.line(f"const auto {name} = {name}_next;")
                writer.bind(load, name)
        elif self.held:
            self._declare(self.held)
            self._fetch(self.held)
        if self.edge:
            self._fetch_edge()
        # These are loaded early to overlap their latency, and because the row may be overwritten.
        for scalar in code.expressions:
            if scalar.kind == "load" and scalar.counters <= {ROW} and not scalar.phase:
                writer.value(scalar)
        if self.cluster > 1:  # A block may write to another only once that has started.
            writer.line("sync_cluster();")
        writer.line("wait_copies<0>();" if self.schedule.home == "shared" else "__syncwarp();")
        if self.loops_over_rows:
            self._fetch_ahead(f"first + {stride}")
        sizes = f"[{self.schedule.steps}][{code.width}]"
        writer.line(
            *(f"{register_type(x.dtype)} {name}{sizes};" for x, name in self.carried.items())
        )
        for phase, needs in zip(code.phases, code.needs, strict=False):
            self._reduce(phase, needs)
        is_first = "live && member == 0" + " && part == 0" * (self.cluster > 1)
        writer.line(*[single_store(writer, store, is_first) for store in code.at("row")])
        if totals.stores or code.at("element"):
            with self._each_vector(code.needs[-1]) as is_inside:
                live = f"live && {is_inside}" if is_inside else "live"
                code.sweep(writer, totals.running("chunk"), code.at("element"), live)
            if self.edge:
                self._sweep_edge(self.edge, {})

    def _write(self, all_rows: int) -> None:
        writer, offset = self.writer, self.code.offset_type
        _, _, team, teams, chunks, *_ = self.schedule
        writer.line(f"const u32 team = threadIdx.x / {team}, member = threadIdx.x % {team};")
        if self.parts > 1:
            part = f"blockIdx.x % {self.cluster}" if self.cluster > 1 else "blockIdx.y"
            writer.line(f"const u32 {PART} = {part};")
        if all_rows:
            writer.line(f"const {offset} first = 0, rows = {all_rows};")
        else:
            block = f"blockIdx.x / {self.cluster}" if self.cluster > 1 else "blockIdx.x"
            writer.line(f"{offset} first = {offset}({block}) * {teams};")
        totals = ColumnAccumulators(self.code, writer, chunks)
        stride, header = f"gridDim.x * {teams}", ""
        if self.waits:
            with self._each_vector():
                self.code.prefetch(writer, {VECTOR})
            writer.line("wait_for_predecessor();")
        if self.hoisted:
            self._declare(self.hoisted)
            self._fetch(self.hoisted)
        if self.loops_over_rows:
            self._declare(self.held, "_next")
            writer.line(
                *(f"{load_type(x)} {name}_next{{}};" for x, name in self.scalars_ahead.items())
            )
            self._fetch_ahead("first")
            header = f"for (u32 side = 0; first < rows; first += {stride}, side ^= 1)"
        with writer.block(header, ROW):
            self._write_row(totals, stride)
        totals.store(team * teams, team, "0", "blockIdx.x")
        self.parameters = [*self.code.parameters(), f"{offset} rows"]

    @cached_property
    def kernel(self) -> Kernel:
        bounds = f"{self.schedule.threads}, {self.schedule.resident}"
        waits, headers = not self.waits, ["cluster_reduce.cuh"] * (self.cluster > 1)
        return finish_kernel(
            "row_reduce", self.writer, self.parameters, bounds, waits=waits, headers=headers
        )


_row_kernel = lru_cache(512)(_RowKernel)


def write_as_prologue(body: KernelBody, threads: int, tuning: Tuning) -> str:
    """Statements with which a block waits for the previous kernel, and then does all the rows."""
    team, width = threads // power_of_two(body.rows), vector_width(body)
    while width > 1 and body.columns // width * 2 <= team:
        width //= 2
    schedule = row_schedule(vectorized(body, width), team, threads // team, tuning)
    return _RowKernel(body, schedule, is_prologue=True).writer.text(indent=0)


def launch_row_reduce(body: KernelBody, pointers: Sequence[Pointer], schedule: Schedule) -> Launch:
    made = _row_kernel(body, schedule)
    blocks = schedule.parts if made.loops_over_rows else ceiling(body.rows, schedule.down)
    arguments: tuple[Argument, ...] = (*pointers, *integers(body.rows, of=made.code.offset_type))
    shape = (blocks * made.cluster, made.parts // made.cluster, 1), schedule.threads
    shared_bytes = made.slot_bytes + made.row_bytes
    return Launch(made.kernel, *shape, arguments, shared_bytes, made.cluster, dependent_launch=True)
