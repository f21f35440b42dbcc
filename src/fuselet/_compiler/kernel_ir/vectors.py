"""Vectorises a body: a thread takes several neighbouring columns, and loads them in one access.

y[column] = x[column] * s[column // 64]      =>      v = x[4 * k : 4 * k + 4]
                                                     y[4 * k + lane] = v[lane] * s[k // 16]

Rows of an odd length start at any alignment, so they are *peeled*: the vectors of each row begin at
its first aligned element. The few elements before and after them are its *edge*.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache

from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import (
    COLUMN,
    ROW,
    TRUE,
    Expression,
    KernelBody,
    KernelParameter,
    Store,
    Substitution,
)
from fuselet._compiler.kernel_ir.index import ZERO, Index, as_index, counter
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling, power_of_two

VECTOR, LANE = "vector", "lane"
_INSTRUCTION_BYTES = 16
_WIDEST, _MOST_FIELDS = 8, 4
_SHORTEST_PEELED = 500  # In a shorter row, the edge costs as much as vectors save.
_ANY_LENGTH = 1 << 30  # This stands for the length of a kernel that works at any length.

Access = tuple[KernelParameter, Index, Hashable]  # The last is its guard.


@lru_cache(1024)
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
    loads = [x for x in body.expressions() if x.kind == "load" and not x.parts]
    if len(loads) < _WIDEST:
        return {}
    place = Substitution({COLUMN: column}).index
    accesses = ((x.detail, place(x.index), TRUE) for x in loads if x.index)
    widths = filled_widths(x for x in accesses if {VECTOR, LANE} & x[1].counters == {VECTOR})
    return {access: width for access, width in widths.items() if width == _WIDEST}


class VectorBody:
    """A body whose column is `width * vector + lane`, and whose loads are of whole vectors."""

    def __init__(self, body: KernelBody, width: int) -> None:
        self.width, self.rows, excess = width, body.rows, body.columns % width
        self._skew = counter(ROW, body.rows) * excess
        self.head = counter(ROW, body.rows) * (-excess % width) % width  # Of a row's edge.
        self.vectors = (body.columns - self.head.high) // width
        self.edge = body.columns - self.vectors * width
        self.lane = counter(LANE, width)
        column = self.head + counter(VECTOR, self.vectors) * width + self.lane
        self.runs = _runs(body, column) if width > 1 else {}
        self.windowed = ir.windowed(body.expressions()) if width > 1 else ()
        place = Substitution({COLUMN: column}, self._load)
        stores = map(place.store, body.stores)
        self.stores = [store._replace(offset=self._aligned(store.offset)) for store in stores]
        self.totals = {old: new for old, new in place.done.items() if old.kind == "reduce"}
        self.slots = body.parameters
        self.expressions = body._replace(stores=tuple(self.stores)).expressions()

    def _aligned(self, index: Index) -> Index:
        """An index into peeled rows, in a form that shows its vectors to be aligned."""
        if self.head is ZERO or VECTOR not in index.counters:
            return index
        start = (self._skew + self.width - 1) // self.width * self.width
        rest = index - self.head - self._skew
        return rest + start if (rest - self.lane).is_multiple_of(self.width) else index

    def whole(self, slot: KernelParameter, index: Index, guard: Expression) -> Index | None:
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

    def _among_pieces(
        self, slot: KernelParameter, dtype: DType, index: Index, guard: Expression
    ) -> Expression | None:
        """A load that takes its lanes from aligned pieces, although they are shifted, strided or
        reversed. A window's taps share their pieces, and so do the fields of a short record."""
        own = [x for x in index.terms if x[0].counters == {LANE} and x[0].kind != "loaded"]
        within = Index(own, index.constant)
        base, reach = index - within, within.high - within.low + 1
        conditions = ir.conjuncts(guard)
        by_lane = ir.both(*(x for x in conditions if LANE in x.counters))
        widest = self.width * (_MOST_FIELDS if slot in self.windowed else 2)
        is_near = own and LANE not in base.counters and reach <= widest
        if not is_near or (by_lane is not TRUE and not slot.size):
            return None
        most = min(_INSTRUCTION_BYTES // dtype.itemsize, power_of_two(reach))
        size = math.gcd(most, slot.alignment, *(weight for _, weight in base.terms))
        starts = range(within.low // size * size, within.high + 1, size)
        if len(starts) >= self.width and slot not in self.windowed:
            return None
        common, pieces = [x for x in conditions if LANE not in x.counters], []
        for start in starts:
            fits = ir.inside(base + start, slot.size) if slot.size else TRUE
            if (needs := ir.both(*common, fits)) is ir.FALSE:
                return None
            pieces.append(ir.load((slot, size), dtype, base + start, needs))
        return Expression("among", dtype, None, (*pieces, by_lane), within - starts[0])

    def _load(
        self, slot: KernelParameter, dtype: DType, index: Index, guard: Expression
    ) -> Expression:
        if guard is ir.FALSE:
            return ir.constant(0, dtype)
        index = self._aligned(index)
        is_window = slot in self.windowed and (slot, index, guard) not in self.runs
        if is_window and (among := self._among_pieces(slot, dtype, index, guard)):
            return among
        if start := self.whole(slot, index, guard):
            vector, lane = ir.load((slot, self.width), dtype, start, guard), self.lane
        elif span := self._span(slot, index, guard):
            vector, lane = ir.load((slot, span[1]), dtype, span[0], guard), index - span[0]
        elif size := self.runs.get((slot, index, guard)):
            lane = as_index(index.constant % size)
            vector = ir.load((slot, size), dtype, index - lane)
        elif among := self._among_pieces(slot, dtype, index, guard):
            return among
        else:
            vector, lane = ir.load((slot, 1), dtype, index, guard), ZERO
        return Expression("lane", dtype, None, (vector,), lane)

    def streams(self, needing: set[str]) -> list[Expression]:
        """The loads that depend on some counters and that can be made ahead of all other work."""
        loads = (x for x in self.expressions if x.kind == "load" and not x.phase)
        return [x for x in loads if needing <= x.counters and LANE not in x.counters]

    def loads(self, counter: str) -> list[Expression]:
        """Like `streams` for one counter, but with the loads that each lane makes for itself."""
        loads = (x for x in self.expressions if x.kind == "load" and not x.phase)
        return [x for x in loads if counter in x.counters]

    def registers(self, loads: Sequence[Expression]) -> int:
        """The registers that some loads fill."""
        lanes = (self.width if LANE in x.counters else 1 for x in loads)
        return sum(n * ceiling(load_bytes([x]), 4) for x, n in zip(loads, lanes, strict=True))

    @cached_property
    def depths(self) -> dict[Expression, int]:
        """For each expression, how many loads must finish one after another to give its value."""
        depths: dict[Expression, int] = {}
        for x in self.expressions:
            depths[x] = max((depths[part] for part in x.parts), default=0) + (x.kind == "load")
        return depths

    @cached_property
    def phases(self) -> list[list[Expression]]:
        """The row reductions, in groups that need only the results of earlier groups."""
        reductions = [x for x in self.expressions if x.kind == "reduce"]
        last = max((x.phase for x in reductions), default=0)
        return [[x for x in reductions if x.phase == n] for n in range(1, last + 1)]

    @cached_property
    def roots(self) -> list[list[Expression]]:
        """The results of each pass over a row. There is one for each phase, and one to store."""
        passes = [[x.operands[0] for x in phase] for phase in self.phases]
        stores = (store for store in self.stores if store.level != "row")
        passes.append([x for s in stores for x in (s.value, s.guard, *ir.loaded_by(s.offset))])
        return passes

    @cached_property
    def needs(self) -> list[set[Expression]]:
        """What each pass computes."""
        return [set(ir.ordered(roots, stop="reduce")) for roots in self.roots]

    @cached_property
    def carried(self) -> int:
        """The most values of an element that one pass leaves for later ones."""
        most = 0
        for n in range(1, len(self.needs)):
            done = set[Expression]().union(*self.needs[:n])
            later = set[Expression]().union(*self.needs[n:]) - done
            kept = done.intersection(part for x in later if x.kind != "reduce" for part in x.parts)
            most = max(most, sum(VECTOR in x.counters for x in kept))
        return most

    @cached_property
    def column_loads(self) -> list[Expression]:
        """The loads that are the same for all rows."""
        return [x for x in self.streams({VECTOR}) if ROW not in x.counters]

    @cached_property
    def column_values(self) -> int:
        """How many values a column has, which each row uses and none changes."""
        used = {part for x in self.expressions if ROW in x.counters for part in x.parts}
        return sum(VECTOR in x.counters and ROW not in x.counters for x in used)

    def passes(self, value: Expression) -> int:
        return sum(value in need for need in self.needs) if self.phases else 1

    @cached_property
    def row_loads(self) -> list[Expression]:
        """The loads that a row kernel may keep on chip between its passes."""
        return self.streams({VECTOR, ROW} if self.rows > 1 else {VECTOR})

    @cached_property
    def row_scalars(self) -> list[Expression]:
        """The loads that are the same along a row. A row of one vector has no others."""
        return [x for x in self.streams({ROW}) if x.counters == {ROW}]

    @cached_property
    def reread_loads(self) -> list[Expression]:
        return [load for load in self.row_loads if self.passes(load) > 1]

    def at(self, level: str) -> list[Store]:
        return [store for store in self.stores if store.level == level]


vectorized = lru_cache(512)(VectorBody)


def peeled(body: KernelBody) -> VectorBody | None:
    """The body with the widest vectors that only the length of its rows keeps from it."""
    widest = vector_width(body._replace(columns=_WIDEST))
    for width in (8, 4, 2) if body.columns >= _SHORTEST_PEELED else ():
        if width <= widest and body.columns % width:
            code = vectorized(body, width)
            # Without the edge a guard may be constant, and a reduction then drops out or moves up.
            is_whole = sum(map(len, code.phases)) == len(code.totals)
            is_whole &= all(old.phase == new.phase for old, new in code.totals.items())
            if is_whole and any(load.detail[1] == width for load in code.row_loads):
                return code
    return None


def load_bytes(loads: Sequence[Expression]) -> int:
    return sum(load.detail[1] * load.dtype.itemsize for load in loads)


@lru_cache(1024)
def at_any_length(body: KernelBody) -> KernelBody | None:
    """A pointwise body for any length, if it accesses only its own element and scalars."""
    is_pointwise = body.rows <= 1 and all(store.level == "element" for store in body.stores)
    if not is_pointwise or body.columns > _ANY_LENGTH:
        return None
    column = counter(COLUMN, body.columns)
    for expression in body.expressions():
        if expression.kind == "reduce" or expression.index not in (None, ZERO, column):
            return None
    if body.columns == 1 or any(store.offset is not column for store in body.stores):
        return None
    length = _ANY_LENGTH + math.gcd(body.columns, _WIDEST)  # It allows the same vectors.
    place = Substitution({COLUMN: counter(COLUMN, length)})
    return KernelBody(1, length, body.parameters, tuple(map(place.store, body.stores)))
