"""Kernels that reduce rows: any number of reductions and results, over a row that is read once.

A team of threads takes a row, and makes one pass over it for each phase of reductions and one to
store. Between passes the row stays as it was loaded: in registers if it fits, else in shared
memory, else in the cache. If columns are reduced too, a block takes many rows and loads one ahead.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import ROW, Expression, KernelBody
from fuselet._compiler.plan import Argument, Kernel, Launch, Pointer, Target
from fuselet._compiler.tuning import Tuning
from fuselet._core.integers import ceiling, power_of_two
from fuselet._cuda.codegen.column_reduce import ColumnAccumulators, in_parts
from fuselet._cuda.codegen.pointwise import offset_argument
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, c_type, identity
from fuselet._cuda.codegen.vectorize import (
    VECTOR,
    Accumulator,
    Vectorized,
    finish_kernel,
    load_bytes,
    load_type,
    single_store,
    vector_width,
)
from fuselet._cuda.codegen.writer import Writer, pointer

_REGISTERS = 1 << 16  # Of an SM.
_BLOCK = 256  # The threads of a block, unless one row needs more.
_LONG_ROW_THREADS = 512
_SYSTEM_SHARED_BYTES = 2 << 10  # The driver's share of each block, and the alignment of the row.


class _Shape(NamedTuple):
    team: int  # Threads for a row: a power of two, or whole warps.
    teams: int
    chunks: int  # Vectors for a thread.
    home: Literal["registers", "shared", "cache"]
    resident: int = 1  # Blocks on an SM.


def _team(vectors: int, chunks: int) -> int:
    threads = ceiling(vectors, chunks)
    return power_of_two(threads) if threads <= 32 else ceiling(threads, 32) * 32


def _fits_in_registers(chunks: int, width: int, held: int, tuning: Tuning) -> bool:
    return chunks <= 16 and chunks * width <= 32 and chunks * held <= tuning.row_max_held_bytes


def _shape(rows: int, code: Vectorized, held: int, reread: int, target: Target) -> _Shape:
    """`held` is the bytes loaded per vector, and `reread` those of them that two passes need."""
    vectors, totals, tuning = code.vectors, len(code.at("column")), target.tuning
    if totals:
        team = _team(vectors, ceiling(vectors, _LONG_ROW_THREADS))
        chunks, teams = ceiling(vectors, team), max(1, _BLOCK // team)
        registers = 20 + chunks * (totals * code.width + 7 * held // 8)
        return _Shape(
            team, teams, chunks, "registers", max(1, _REGISTERS // (registers * team * teams))
        )
    chunks = max(1, min(tuning.row_held_bytes // max(held, 1), 32 // code.width, 8))
    fits_a_warp = _fits_in_registers(ceiling(vectors, 32), code.width, held, tuning)
    if fits_a_warp:
        chunks = ceiling(vectors, 32)  # Within one warp, a reduction needs no barrier.
    if (
        vectors in (8, 16)
        and rows >= tuning.many_rows
        and held * vectors <= 4 * tuning.row_held_bytes
    ):
        chunks = vectors // 4  # More loads in flight, and fewer threads repeat a row's scalars.
    # A few rows finish soonest with many threads each. Apart from that, the number of rows must not
    # change the shape, or every new sequence length would need a new kernel.
    few = rows <= tuning.few_rows if fits_a_warp else rows < target.sm_count
    if few:
        chunks = 1
    team = _team(vectors, max(chunks, ceiling(vectors, 1024 if rows == 1 else _LONG_ROW_THREADS)))
    chunks = ceiling(vectors, team)
    if chunks == 1 or _fits_in_registers(chunks, code.width, held, tuning):
        return _Shape(team, max(1, (32 if few else _BLOCK) // team), chunks, "registers")
    # Each reduction has two sets of 32 slots in shared memory, for the warps' partial results.
    slots = sum(64 * max(x.dtype.itemsize, 4) for x in code.expressions if x.kind == "reduce")
    needed = vectors * reread + slots + _SYSTEM_SHARED_BYTES
    if reread and needed <= target.shared_bytes:
        # With two blocks on an SM, one loads while the other computes.
        paired = 2 * needed <= target.shared_bytes
        team = team if paired else 1024
        return _Shape(team, 1, ceiling(vectors, team), "shared", 1 + (paired and team <= 512))
    return _Shape(team, 1, chunks, "cache")


class _RowKernel:
    def __init__(self, body: KernelBody, target: Target, threads: int = 0) -> None:
        """If `threads` is given, one block of that size takes all the rows."""
        team, width = threads // power_of_two(body.rows), vector_width(body)
        while width > 1 and body.columns // width * 2 <= team:
            width //= 2
        self.code = code = Vectorized(body, width)
        self.writer = Writer(code.offset_type)
        reductions = [x for x in code.expressions if x.kind == "reduce"]
        last = max((x.phase for x in reductions), default=0)  # Nothing may read its reductions.
        self.phases = [[x for x in reductions if x.phase == n] for n in range(1, last + 1)]
        streams = code.streams({VECTOR, ROW} if body.rows > 1 else {VECTOR})
        passes = [[x.operands[0] for x in phase] for phase in self.phases]
        passes.append([store.value for store in code.stores if store.level != "row"])
        needs = [set(ir.ordered(roots, stop="reduce")) for roots in passes]
        reread = [load for load in streams if sum(load in need for need in needs) > 1]
        if threads:
            chunks = ceiling(code.vectors, team)
            fits = _fits_in_registers(chunks, width, load_bytes(streams), target.tuning)
            self.shape = _Shape(team, threads // team, chunks, "registers" if fits else "cache")
        else:
            self.shape = _shape(body.rows, code, load_bytes(streams), load_bytes(reread), target)
        kept = {"registers": streams, "shared": reread, "cache": []}[self.shape.home]
        # The widest first, so that each array in shared memory is aligned.
        self.held = {
            x: self.writer.fresh("held") for x in sorted(kept, key=lambda x: -load_bytes([x]))
        }
        self.shared_bytes = code.vectors * load_bytes(kept) if self.shape.home == "shared" else 0
        self.waits = body.rows == 1 or bool(threads)  # The kernel waits after its prefetches.
        self.loops_over_rows = bool(code.at("column"))
        self.blocks = ceiling(body.rows, self.shape.teams)
        if self.loops_over_rows:
            most = self.shape.resident * target.sm_count
            self.blocks = ceiling(self.blocks, ceiling(self.blocks, most))
        self._write(body.rows if threads else 0)

    @contextmanager
    def _each_vector(self, bind: bool = True) -> Iterator[None]:
        team, _, chunks, home, _ = self.shape
        header = f"for (u32 chunk = 0; chunk < {chunks}; ++chunk)"
        vector = f"const {self.code.offset_type} vector = chunk * {team} + member"
        whole = chunks * team == self.code.vectors
        with (
            self.writer.block(header, unroll=0 if home == "registers" else 4),
            self.writer.block(
                "" if whole else f"if ({vector}; vector < {self.code.vectors})", VECTOR
            ),
        ):
            if whole:
                self.writer.line(f"{vector};")
            for load, name in self.held.items() if bind else ():
                if home == "shared":
                    self.writer.line(f"const auto {name}_here = {name}[vector];")
                self.writer.bind(load, f"{name}[chunk]" if home == "registers" else f"{name}_here")
            yield

    def _declare(self, suffix: str = "") -> None:
        for load, name in self.held.items():
            kind = load_type(load)
            self.writer.line(f"{kind} {name}{suffix}[{self.shape.chunks}];")

    def _fetch(self, suffix: str = "") -> None:
        with self._each_vector(bind=False):
            for load, name in self.held.items():
                self.writer.line(f"{name}{suffix}[chunk] = {self.writer.value(load)};")

    def _fetch_ahead(self, first: str) -> None:
        row = f"const {self.code.offset_type} row = {first} + team"
        with self.writer.block(f"if ({row}; row < rows)", ROW):
            self._fetch("_next")

    def _fetch_to_shared(self) -> None:
        start, writer = 0, self.writer
        for load, name in self.held.items():
            kind = load_type(load)
            writer.line(
                f"auto* {name} = reinterpret_cast<{kind}*>(dynamic_shared<u8>() + {start});"
            )
            start += self.code.vectors * load_bytes([load])
        with self._each_vector(bind=False):
            for load, name in self.held.items():
                if load_bytes([load]) == 16 and not load.operands and load.index:
                    address = f"{pointer(load.detail[0])} + ({writer.index(load.index)})"
                    writer.line(f"copy_async16({name} + vector, {address});")
                else:
                    writer.line(f"{name}[vector] = {writer.value(load)};")
        writer.line("commit_copies();")

    def _reduce(self, phase: Sequence[Expression]) -> None:
        writer, team = self.writer, self.shape.team
        names = {total: writer.fresh("total") for total in phase}
        for total, name in names.items():
            writer.line(f"{c_type(total.dtype)} {name} = {identity(total.detail, total.dtype)};")
        with self._each_vector():
            running = [
                Accumulator(name, total.detail, total.operands[0]) for total, name in names.items()
            ]
            self.code.sweep(writer, running, ())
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
        for total, name in names.items():
            writer.bind(total, name)

    def _write_row(self, totals: ColumnAccumulators, stride: str) -> None:
        code, writer = self.code, self.writer
        # A team without a row repeats the last one, since it must still reach every barrier.
        writer.line("const bool live = first + team < rows;")
        writer.line(f"const {code.offset_type} row = live ? first + team : rows - 1;")
        if self.shape.home == "shared":
            self._fetch_to_shared()
        elif self.loops_over_rows:
            self._declare()
            for name in self.held.values():
                writer.line(*(f"{name}[{k}] = {name}_next[{k}];" for k in range(self.shape.chunks)))
        elif self.held:
            self._declare()
            self._fetch()
        # These are loaded early to overlap their latency, and because the row may be overwritten.
        for scalar in code.expressions:
            if scalar.kind == "load" and scalar.counters <= {ROW} and not scalar.phase:
                writer.value(scalar)
        writer.line("wait_copies<0>();" if self.shape.home == "shared" else "__syncwarp();")
        if self.loops_over_rows:
            self._fetch_ahead(f"first + {stride}")
        for phase in self.phases:
            self._reduce(phase)
        writer.line(
            *[single_store(writer, store, "live && member == 0") for store in code.at("row")]
        )
        if totals.stores or code.at("element"):
            with self._each_vector():
                code.sweep(writer, totals.running("chunk", "live"), code.at("element"), "live")

    def _write(self, all_rows: int) -> None:
        writer, offset = self.writer, self.code.offset_type
        team, teams, chunks, _, _ = self.shape
        writer.line(f"const u32 team = threadIdx.x / {team}, member = threadIdx.x % {team};")
        if all_rows:
            writer.line(f"const {offset} first = 0, rows = {all_rows};")
        else:
            writer.line(f"{offset} first = {offset}(blockIdx.x) * {teams};")
        totals = ColumnAccumulators(self.code, writer, chunks, self.blocks > 1)
        stride, header = f"gridDim.x * {teams}", ""
        if self.waits:
            with self._each_vector(bind=False):
                self.code.prefetch(writer, {VECTOR})
            writer.line("wait_for_predecessor();")
        if self.loops_over_rows:
            self._declare("_next")
            self._fetch_ahead("first")
            header = f"for (u32 side = 0; first < rows; first += {stride}, side ^= 1)"
        with writer.block(header, ROW):
            self._write_row(totals, stride)
        totals.store(team * teams, team, "0", "blockIdx.x")
        self.parameters = [*self.code.parameters(totals.retyped), f"{offset} rows"]

    @cached_property
    def kernel(self) -> Kernel:
        bounds = f"{self.shape.team * self.shape.teams}, {self.shape.resident}"
        return finish_kernel(
            "row_reduce", self.writer, self.parameters, bounds, waits=not self.waits
        )


_row_kernel = lru_cache(512)(_RowKernel)


def write_as_prologue(body: KernelBody, threads: int, target: Target) -> str:
    """Statements with which a block waits for the previous kernel, and then does all the rows."""
    return _RowKernel(body, target, threads).writer.text(indent=0)


def launch_row_reduce(
    body: KernelBody, pointers: Sequence[Pointer], target: Target
) -> list[Launch]:
    made = _row_kernel(body, target)

    def launch(pointers: Sequence[Pointer]) -> Launch:
        arguments: tuple[Argument, ...] = (
            *pointers,
            offset_argument(made.code.offset_type, body.rows),
        )
        threads, grid = made.shape.team * made.shape.teams, (made.blocks, 1, 1)
        return Launch(
            made.kernel, grid, threads, arguments, made.shared_bytes, dependent_launch=True
        )

    return in_parts(body, pointers, made.blocks, launch, target)
