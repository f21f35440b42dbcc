"""What all schedules share: a thread works on a vector of neighbouring columns, lane by lane."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import (
    COLUMN,
    TRUE,
    Expression,
    KernelBody,
    KernelParameter,
    Store,
    Substitution,
)
from fuselet._compiler.kernel_ir.index import ZERO, Index, as_index, counter
from fuselet._compiler.plan import Kernel
from fuselet._core.dtypes import DType
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, c_type, register_type
from fuselet._cuda.codegen.writer import Writer, pointer
from fuselet._cuda.launch import entry_point, named_kernel
from fuselet._primitives.movement import Reduction
from fuselet._primitives.packing import Saturate

VECTOR, LANE = "vector", "lane"
_INSTRUCTION_BYTES = 16
_WIDEST = 8
_REDUCTION_RANK = 1000  # A kernel is named after its reductions before any other operation.
_NARROW_REACH = 1 << 31  # From here on, offsets take 64 bits.

Access = tuple[KernelParameter, Index, Hashable]  # The last is its guard.


def vector_width(body: KernelBody) -> int:
    """The lanes of a vector: those of one 16-byte access to the dtype that moves the most bytes."""
    loads = [(x.detail, x.index) for x in body.expressions() if x.kind == "load"]
    stores = [(store.parameter, store.offset) for store in body.stores if store.level == "element"]
    streams = [
        (slot, index) for slot, index in loads + stores if index and index.is_contiguous_in(COLUMN)
    ]
    most = max((index.high for _, index in streams), default=0)
    sizes = [slot.dtype.itemsize for slot, index in streams if index.high >= most // 4]
    size = max(sorted(sizes), key=lambda size: size * sizes.count(size), default=4)
    width = min(_WIDEST, _INSTRUCTION_BYTES // size)
    while body.columns % width or any(
        s.level == "element" and s.parameter.alignment < width for s in body.stores
    ):
        width //= 2
    return width


def offset_type(body: KernelBody, expressions: Sequence[Expression]) -> str:
    indices = [x.index for x in expressions if x.index] + [s.offset for s in body.stores]
    reach = max(body.rows * body.columns, *(index.max_magnitude for index in indices))
    return "u32" if reach < _NARROW_REACH else "u64"


def filled_widths(accesses: Iterable[Access]) -> Mapping[Access, int]:
    """For each access, the widest aligned vector that it and its neighbours fill."""
    runs: dict[Access, set[int]] = defaultdict(set)
    for slot, index, guard in accesses:
        runs[slot, index - index.constant, guard].add(index.constant)
    widths = {}
    for (slot, base, guard), steps in runs.items():
        width = math.gcd(slot.alignment, *(weight for _, weight in base.terms))
        while len({step // width for step in steps}) * width > len(steps):
            width //= 2
        widths.update({(slot, base + step, guard): width for step in steps})
    return widths


def _runs(body: KernelBody, column: Index) -> Mapping[Access, int]:
    """The loads that are the same for all lanes, and that together fill the widest vectors."""
    loads = [x for x in body.expressions() if x.kind == "load" and not x.parts()]
    if len(loads) < _WIDEST:
        return {}
    place = Substitution({COLUMN: column}).index
    accesses = ((x.detail, place(x.index), TRUE) for x in loads if x.index)
    widths = filled_widths(x for x in accesses if {VECTOR, LANE} & x[1].counters == {VECTOR})
    return {access: width for access, width in widths.items() if width == _WIDEST}


class Accumulator(NamedTuple):
    """An accumulator: the C++ variable, and what is reduced into it at each element."""

    target: str
    reduction: type[Reduction]
    value: Expression
    condition: str = ""


class Vectorized:
    """A body whose column is `width * vector + lane`, and whose loads are of whole vectors."""

    def __init__(self, body: KernelBody, width: int) -> None:
        self.width, self.vectors = width, body.columns // width
        self.lane = counter(LANE, width)
        column = counter(VECTOR, self.vectors) * width + self.lane
        self.runs = _runs(body, column) if width > 1 else {}
        place = Substitution({COLUMN: column}, self._load)
        self.stores = [
            s._replace(offset=place.index(s.offset), value=place(s.value), guard=place(s.guard))
            for s in body.stores
        ]
        self.slots = body.parameters
        body = body._replace(stores=tuple(self.stores))
        self.expressions = body.expressions()
        self.offset_type = offset_type(body, self.expressions)

    def _whole(self, slot: KernelParameter, index: Index, guard: Expression) -> Index | None:
        """Where the vector starts, if all lanes together make one aligned access."""
        start = index - self.lane
        uniform = LANE not in start.counters | guard.counters and LANE in index.counters
        aligned = slot.alignment % self.width == 0 and start.is_multiple_of(self.width)
        return start if uniform and aligned else None

    def _span(
        self, slot: KernelParameter, index: Index, guard: Expression
    ) -> tuple[Index, int] | None:
        """The start and size of one access that serves all lanes, which take every other element
        or take each twice, as in packing and unpacking FP4."""
        for within, size in (self.lane * 2, self.width * 2), (self.lane // 2, self.width // 2):
            start = index - within
            start -= start.constant % 2 * (size > self.width)
            chunk = min(size, _INSTRUCTION_BYTES // slot.dtype.itemsize)
            uniform = size > 1 and self.width > 1 and LANE not in start.counters | guard.counters
            if uniform and slot.alignment % chunk == 0 and start.is_multiple_of(size):
                return start, size
        return None

    def _load(
        self, slot: KernelParameter, dtype: DType, index: Index, guard: Expression
    ) -> Expression:
        if guard is ir.FALSE:
            return ir.constant(0, dtype)
        if start := self._whole(slot, index, guard):
            vector, lane = ir.load((slot, self.width), dtype, start, guard), self.lane
        elif span := self._span(slot, index, guard):
            vector, lane = ir.load((slot, span[1]), dtype, span[0], guard), index - span[0]
        elif size := self.runs.get((slot, index, guard)):
            lane = as_index(index.constant % size)
            vector = ir.load((slot, size), dtype, index - lane)
        else:
            vector, lane = ir.load((slot, 1), dtype, index, guard), ZERO
        return Expression("lane", dtype, None, (vector,), lane)

    def streams(self, needing: set[str]) -> list[Expression]:
        """The loads that depend on some counters and that can be made ahead of all other work."""
        loads = (x for x in self.expressions if x.kind == "load" and not x.phase)
        return [x for x in loads if needing <= x.counters and LANE not in x.counters]

    def prefetch(self, writer: Writer, counters: set[str]) -> None:
        """Prefetch into L2 the loads that depend only on `counters`, while earlier kernels run.

        In a small kernel, a miss on a norm's weights is much of the time. It is no use for a
        whole matrix: decoding on an H200 took 0.53 ms with weights prefetched, and 0.34 without.
        """
        for load in self.streams(set()):
            if load.index and not load.parts() and load.counters <= counters:
                address = f"{pointer(load.detail[0])} + ({writer.index(load.index)})"
                writer.line(f"prefetch_line({address});")

    def at(self, level: str) -> list[Store]:
        return [store for store in self.stores if store.level == level]

    def sweep(
        self,
        writer: Writer,
        totals: Sequence[Accumulator],
        stores: Sequence[Store],
        condition: str = "",
    ) -> None:
        """Compute one vector, update the accumulators, and store where `condition` holds."""
        starts = {s: self._whole(s.parameter, s.offset, s.guard) for s in stores if not s.combiner}
        arrays = {store: writer.fresh("out") for store, start in starts.items() if start}
        for store, array in arrays.items():
            writer.line(f"{register_type(store.parameter.dtype)} {array}[{self.width}];")
        with writer.block(f"for (u32 lane = 0; lane < {self.width}; ++lane)", LANE, unroll=0):
            for target, reduction, value, needed in totals:
                writer.value(value)
                writer.costs[FUNCTORS[reduction].lower()] = _REDUCTION_RANK
                update = (
                    f"{target} = {FUNCTORS[reduction]}::combine({target}, {writer.value(value)});"
                )
                writer.line(_provided(needed) + update)
            # All lines are written before any store, since a store may overwrite what they load.
            writer.line(
                *[
                    f"{arrays[store]}[lane] = {_lane_value(writer, store.value)};"
                    if store in arrays
                    else single_store(writer, store, condition)
                    for store in stores
                ]
            )
        lines = []
        for store, array in arrays.items():
            address = f"{pointer(store.parameter)} + ({writer.index(starts[store] or ZERO)})"
            maker = "saturated" if isinstance(store.value.detail, Saturate) else "of"
            vector = f"{vector_type(store.parameter.dtype, self.width)}::{maker}({array})"
            lines.append(
                f"{_provided(condition, _guard(writer, store))}store({address}, {vector});"
            )
        writer.line(*lines)

    def parameters(self, retyped: Mapping[KernelParameter, DType] | None = None) -> list[str]:
        dtypes = {slot: slot.dtype for slot in self.slots} | dict(retyped or {})
        return [f"{c_type(dtype)}* {pointer(slot)}" for slot, dtype in dtypes.items()]


def vector_type(dtype: DType, width: int) -> str:
    return f"Vector<{c_type(dtype)}, {width}>"


def load_type(load: Expression) -> str:
    return vector_type(load.dtype, load.detail[1])


def load_bytes(loads: Sequence[Expression]) -> int:
    return sum(load.detail[1] * load.dtype.itemsize for load in loads)


def _lane_value(writer: Writer, value: Expression) -> str:
    """A lane before rounding. Packing the vector rounds it, two lanes at a time."""
    saturates = isinstance(value.detail, Saturate)
    return writer.value(value.operands[0]) if saturates else writer.unrounded(value)


def _provided(*conditions: str) -> str:
    needed = " && ".join(filter(None, conditions))
    return f"if ({needed}) " if needed else ""


def _guard(writer: Writer, store: Store) -> str:
    return "" if store.guard is TRUE else writer.value(store.guard)


def single_store(writer: Writer, store: Store, condition: str) -> str:
    """The statement that stores one element, after writing what that needs."""
    address = f"{pointer(store.parameter)}[{writer.index(store.offset)}]"
    if store.combiner:
        action = (
            f"atomic_combine<{FUNCTORS[store.combiner]}>(&{address}, {writer.value(store.value)});"
        )
    else:
        action = f"{address} = {writer.narrowed(store.value, store.parameter.dtype)};"
    return _provided(condition, _guard(writer, store)) + action


def finish_kernel(
    stem: str,
    writer: Writer,
    parameters: Sequence[str],
    bounds: str,
    preamble: str = "",
    *,
    waits: bool = True,
) -> Kernel:
    """If not `waits`, the kernel calls `wait_for_predecessor` itself."""
    source = preamble + entry_point(parameters, bounds, writer.text(), waits)
    return named_kernel(
        stem,
        source,
        ["prelude/generated.cuh"],
        writer.chief_operations(),
        any_alignment=True,
    )
