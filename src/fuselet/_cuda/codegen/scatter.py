"""Kernels for scatters whose updates may collide, with the pointwise work that makes the updates.

A thread stays in one column of the updates and goes down their rows, so that it meets runs of equal
indices. `combiner.cuh` takes the updates from there. If they are many, each SM runs one long-lived
block that has bins in shared memory.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from fuselet._compiler.kernel_ir.expression import COLUMN, KernelBody, Store
from fuselet._compiler.kernel_ir.index import counter
from fuselet._compiler.kernel_ir.vectors import VECTOR, vector_width
from fuselet._compiler.plan import Kernel, Launch, Pointer, Target
from fuselet._core import dtypes
from fuselet._core.integers import ceiling, power_of_two, rounded_up
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, c_type, identity, literal
from fuselet._cuda.codegen.vectorize import Counter, Vectorized
from fuselet._cuda.codegen.writer import Writer, pointer
from fuselet._cuda.launch import constants, entry_point, integers, named_kernel
from fuselet._primitives.movement import Sum
from fuselet._primitives.reduction import Maximum, Minimum

_THREADS, _THREADS_WITH_BINS = 256, 1024
_VECTOR_BYTES, _TAG_BYTES = 16, 4
_WIDEST = 8
_HELD_REGISTERS = 32  # The loads of the unrolled steps take at most half of a thread's registers.
_LINE = 32  # Neighbouring threads take at least this many neighbouring elements.


class _Layout(NamedTuple):
    """As in `combiner.cuh`."""

    width: int
    vectors: int
    rows: int = 0
    copies: int = 1
    tagged: bool = False

    def row_bytes(self, store: Store) -> int:
        return (
            self.copies * self.vectors * self.width * _bin_bytes(store) + _TAG_BYTES * self.tagged
        )


def _bin_bytes(store: Store) -> int:
    return max(store.parameter.dtype.itemsize, 4)


def _power_of_two_below(number: int) -> int:
    return power_of_two(number + 1) // 2


def _is_batched(store: Store) -> bool:
    """Whether later updates go to later parts of the table, as under `vmap`."""
    return any(term.kind == "quotient" for term, _ in store.offset.terms[:1])


def _layout(body: KernelBody, store: Store, target: Target, sharers: int) -> _Layout:
    """The rows and bins of one of a kernel's scatters, with one element to a vector."""
    column, tuning = counter(COLUMN, body.columns), target.tuning
    digits = (x for x, weight in store.offset.terms if weight == 1 and x.kind == "remainder")
    length = next((digit.size for digit in digits if digit.base is column), 1)
    plain, rows = _Layout(1, length), store.offset.high // length + 1
    if body.columns // length < tuning.scatter_bins_min_rows or store.offset.high >= 2**31:
        return plain
    # Clearing and emptying more bins than a block has updates would cost more than it saves.
    updates = power_of_two(max(body.columns // target.sm_count, 4 * _THREADS_WITH_BINS))
    shared = target.shared_bytes // sharers - _VECTOR_BYTES
    most = min(updates * _bin_bytes(store), shared)
    usual = min(most, tuning.scatter_bins_bytes // sharers)
    if (table := rows * plain.row_bytes(store)) <= most:
        # With few copies, the lanes of a warp would queue for the bins of a frequent row.
        copies = max(usual // table, min(most // table, tuning.scatter_least_copies))
        copies = _power_of_two_below(copies)
        return _Layout(1, length, rows, min(copies, tuning.scatter_max_copies))
    copies = ceiling(tuning.scatter_least_copies, power_of_two(ceiling(length, 4)))
    if _is_batched(store):  # A block meets only its own share of the table, which may then fit.
        share = ceiling(table, target.sm_count)
        copies = min(copies, _power_of_two_below(usual // share)) if share <= usual else copies
    tagged = _Layout(1, length, 1, copies, tagged=True)
    # A frequent row that loses its bins to a rare one costs more than clearing further bins.
    room = max(most, min(4 * _bin_bytes(store) * body.columns // target.sm_count, shared))
    held = min(usual // (copies * plain.row_bytes(store)), room // tagged.row_bytes(store))
    if held < tuning.scatter_tagged_min_rows:
        return plain
    return tagged._replace(rows=_power_of_two_below(held))


def _most_lanes(store: Store, layout: _Layout, target: Target) -> int:
    """Unless an access takes a whole vector, a warp's atomics must be adjacent to share sectors."""
    if layout.vectors == 1:
        return _WIDEST
    is_float_sum = store.combiner is Sum and store.parameter.dtype == dtypes.float32
    adds_vectors = is_float_sum and target.capability >= (9, 0)
    stays_on_chip = layout.rows and not layout.tagged
    if adds_vectors or stays_on_chip or store.combiner in (Maximum, Minimum):
        return math.gcd(layout.vectors, _VECTOR_BYTES // _bin_bytes(store))
    return 1


def _width(body: KernelBody, layouts: Sequence[_Layout], target: Target) -> int:
    """Scalars are scattered one by one, so their table need not be aligned as the vectors are."""
    scatters = zip((store for store in body.stores if store.combiner), layouts, strict=True)
    stores = (
        s._replace(parameter=s.parameter._replace(alignment=_WIDEST)) if s.combiner else s
        for s in body.stores
    )
    widest = vector_width(body._replace(stores=tuple(stores)))
    return min(widest, *(_most_lanes(store, layout, target) for store, layout in scatters))


def _strips(body: KernelBody, store: Store, length: int, target: Target) -> int:
    """Into how many strips of columns a table is cut, so that each stays in L2 while it is hit."""
    size = store.offset.high + 1
    needed = ceiling(size * store.parameter.dtype.itemsize, target.tuning.scatter_strip_bytes)
    fitting = (n for n in range(needed, length // _LINE + 1) if length % (n * _LINE) == 0)
    return next(fitting, 1) if needed > 1 and body.columns >= 2 * size else 1


class _ScatterKernel:
    """A *team* of threads takes a strip of a few rows at each of its `steps`."""

    def __init__(self, body: KernelBody, target: Target) -> None:
        tuning, scatters = target.tuning, [store for store in body.stores if store.combiner]
        layouts = [_layout(body, store, target, len(scatters)) for store in scatters]
        self.code = code = Vectorized(body, _width(body, layouts, target))
        self.scatters = [store for store in code.stores if store.combiner]
        self.layouts = [
            x._replace(width=code.width, vectors=x.vectors // code.width)
            if code.whole(store.parameter, store.offset, store.guard)
            else x
            for x, store in zip(layouts, self.scatters, strict=True)
        ]
        length, widest = max(zip((x.vectors for x in layouts), range(len(layouts)), strict=True))
        self.row = ceiling(length, code.width)
        self.strips = _strips(body, scatters[widest], length, target)
        across = self.row // self.strips
        team_rows = ceiling(_LINE // code.width, across)
        self.team, self.stride = team_rows * across, team_rows * self.row

        self.has_bins = any(x.rows for x in layouts)
        self.threads = _THREADS_WITH_BINS if self.has_bins else _THREADS
        per_sm = self.threads if self.has_bins else tuning.scatter_threads_per_sm
        steps = ceiling(code.vectors, max(target.sm_count * per_sm // self.team, 1) * self.stride)
        steps = steps if self.has_bins else min(steps, tuning.scatter_max_steps)
        fitting = _HELD_REGISTERS // max(code.registers(code.loads(VECTOR)), code.width, 4)
        self.unroll = min(power_of_two(steps), _power_of_two_below(max(fitting, 1)))
        self.steps = rounded_up(steps, self.unroll)
        teams = ceiling(code.vectors, self.stride * self.steps)
        self.grid = ceiling(teams * self.team, self.threads), self.strips, 1

        self.writer, self.shared_bytes = Writer(code.offset_type), 0
        self.kernel = self._write()

    def _declare_combiner(self, k: int, store: Store) -> str:
        """The result is the source of its layout."""
        dtype, layout = store.parameter.dtype, self.layouts[k]
        is_float_sum = store.combiner is Sum and dtype in dtypes.FLOATS
        start = literal(-0.0, dtype) if is_float_sum else identity(store.combiner, dtype)
        assert store.combiner is not None
        kind = f"{FUNCTORS[store.combiner]}, {c_type(dtype)}, {self.code.offset_type}, Layout{k}"
        places = f"{pointer(store.parameter)}, dynamic_shared<u8>() + {self.shared_bytes}"
        self.writer.line(f"Combiner<{kind}> combiner{k}({places}, {start});")
        self.shared_bytes += rounded_up(layout.rows * layout.row_bytes(store), _VECTOR_BYTES)
        return constants(f"Layout{k}", **{x.upper(): n for x, n in layout._asdict().items()})

    def _write_steps(self) -> None:
        code, writer, numbered = self.code, self.writer, list(enumerate(self.scatters))
        counters = [Counter(VECTOR, f"first + step * {self.stride}", "vectors")]
        with code.unrolled(writer, code.loads(VECTOR), self.unroll, counters) as is_inside:
            for k, store in numbered:
                kind = f"{c_type(store.parameter.dtype)}, {code.offset_type}, {code.width}"
                writer.line(f"Updates<{kind}> updates{k};")
            with code.each_lane(writer):
                for k, (_, _, offset, value, guard, _) in numbered:
                    counts = " && ".join(filter(None, [is_inside, writer.value(guard)]))
                    parts = f"{counts}, {writer.index(offset)}, {writer.value(value)}"
                    writer.line(f"updates{k}.set(lane, {parts});")
            if others := [store for store in code.stores if not store.combiner]:
                code.sweep(writer, (), others, is_inside)
            writer.line(*(f"combiner{k}.add(updates{k});" for k, _ in numbered))

    def _write(self) -> Kernel:
        writer, offset = self.writer, self.code.offset_type
        preamble = "".join(self._declare_combiner(*pair) for pair in enumerate(self.scatters))
        barrier, across = ["__syncthreads();"] * self.has_bins, self.row // self.strips
        writer.line(
            *barrier,
            "wait_for_predecessor();",
            f"const {offset} thread = {offset}(blockIdx.x) * {self.threads} + threadIdx.x;",
            f"{offset} first = thread / {self.team} * {self.stride} * steps;",
            f"const {offset} end = min(vectors, first + {self.stride} * steps);",
            f"first += thread % {self.team} / {across} * {self.row};",
            f"first += blockIdx.y * {across} + thread % {across};",
        )
        with writer.block(f"for (; first < end; first += {self.stride * self.unroll})", unroll=1):
            self._write_steps()
        writer.line(*(f"combiner{k}.end_run();" for k in range(len(self.scatters))), *barrier)
        writer.line(*(f"combiner{k}.empty_bins();" for k, x in enumerate(self.layouts) if x.rows))
        parameters = [*self.code.parameters(), f"{offset} vectors", f"{offset} steps"]
        # Left to itself, ptxas would spill to make room for a second block that never comes.
        bounds = f"{self.threads}, 1" if self.has_bins else str(self.threads)
        source = preamble + entry_point(parameters, bounds, writer.text(), waits=False)
        headers, operations = ("prelude/generated.cuh", "combiner.cuh"), writer.chief_operations()
        return named_kernel("scatter", source, headers, operations, any_alignment=True)


_scatter_kernel = lru_cache(256)(_ScatterKernel)


def launch_scatter(body: KernelBody, pointers: Sequence[Pointer], target: Target) -> Launch:
    made = _scatter_kernel(body, target)
    sizes = integers(made.code.vectors, made.steps, of=made.code.offset_type)
    shape = made.grid, made.threads
    return Launch(
        made.kernel, *shape, (*pointers, *sizes), made.shared_bytes, dependent_launch=True
    )
