"""Groups that share one kernel because their blocks all lie within the tiles of one matrix.

So a quantiser reads its input once, for blocks along the lines, across them, or both.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from fuselet._compiler import loops
from fuselet._compiler.group import Argument, Group, Slots
from fuselet._compiler.index import ZERO, Index
from fuselet._compiler.loops import COLUMN, ROW, TRUE, Body, Expression, Store, Substitution
from fuselet._compiler.tasks import KEPT, Member, Task
from fuselet._compiler.tiling import BAND, PLACE, Blocking, Matrix
from fuselet._core.dtypes import widened
from fuselet._core.program import Variable

_MOST_STEPS = 400  # Each is written out for all the 64 or more elements of a thread.
_DEAREST = 40  # Instructions. With random bits, a kernel would outgrow the instruction cache.
_SHARED_BYTES = 40 << 10

_Places = Mapping[Member, Mapping[str, Index]]


class Tiled(Task):
    """`places` has each member's own counters, as indices over those of the matrix."""

    def __init__(self, matrix: Matrix, places: _Places) -> None:
        self.matrix, self.places = matrix, places
        self.members = sorted(places, key=lambda member: member.position)
        self.position, self.source = self.members[-1].position, self.members[-1].source
        self.made = {member.variable: member for member in self.members}
        read = dict.fromkeys(variable for member in self.members for variable in member.reads)
        self.reads = [variable for variable in read if variable not in self.made]
        self.writes, self.bases = list(self.made), {}

    @property
    def turns(self) -> bool:
        """Whether it works across the lines, which no other schedule does well."""
        return any(m.turns or (m.blocking and m.blocking.turns) for m in self.members)

    def keep_only(self, needed: Container[Variable]) -> None:
        self.writes = [variable for variable in self.made if variable in needed]

    def offset(self, member: Member) -> Index:
        counters = self.places[member]
        return Substitution(counters).index(member.index) if member.index else counters[KEPT]

    def reads_in_place(self) -> bool:
        """Whether a member needs only what was made for the same element, or for its block."""
        return all(
            Substitution(self.places[member]).index(x.index) is self.offset(self.made[x.detail])
            for member in self.members
            for x in member.loads
            if x.index and x.detail in self.made
        )

    def body(self) -> tuple[Body, list[Argument]]:
        """The kernel that makes `writes`, over the matrix's counters, and what its slots are."""
        slots, stores = Slots(whole_arrays=True), []
        for member in self.members:
            value = Substitution(self.places[member], slots.load)(member.value)
            if member.reduction:
                value = loops.reduced(member.reduction, value, self.places[member][KEPT])
            slots.on_chip[member.variable] = value
            if member.variable in self.writes:
                address = slots.address(member.variable, self.offset(member), TRUE)
                stores.append(Store("element", *address, value))
        return Body(*self.matrix, tuple(slots.values()), tuple(stores)), list(slots)


def row_of(value: Expression, offset: Index = ZERO) -> Index | None:
    """The row whose totals a value is made from, if it is the same all over that row."""
    rows = {x.index for x in loops.ordered([value], stop="reduce") if x.kind == "reduce"}
    if len(rows) != 1 or (row := rows.pop()) is None or loops.loaded_by(offset):
        return None
    return row if value.counters | offset.counters <= row.counters | {BAND, PLACE} else None


def row_values(stores: Sequence[Store]) -> dict[Expression, Index]:
    """The largest parts of some stores that are the same all over a row, and those rows."""
    found, seen = {}, set()
    pending = [root for s in stores for root in (s.value, *loops.loaded_by(s.offset))]
    while pending:
        if (value := pending.pop()).phase and value not in seen:
            seen.add(value)
            if row := row_of(value):
                found[value] = row
            else:
                pending.extend(value.parts())
    return found


def _fits_on_chip(body: Body) -> bool:
    """Shared memory has each warp's share of every total, and what elements need of their rows."""
    matrix, expressions = Matrix(body.rows, body.columns), body.expressions()
    costs = (x.detail.cost for x in expressions if x.kind == "apply")
    if max(costs, default=0) > _DEAREST or any(x.phase > 1 for x in expressions):
        return False
    by_elements = [store for store in body.stores if not row_of(store.value, store.offset)]
    arrays = [(x, row.counters) for x, row in row_values(by_elements).items()]
    arrays += [(x, x.counters | matrix.warp_bits) for x in expressions if x.kind == "reduce"]
    sizes = (widened(x.dtype).itemsize << len(bits - {BAND, PLACE}) for x, bits in arrays)
    return sum(sizes) <= _SHARED_BYTES


def blocking_of(group: Group) -> Blocking | None:
    """That of its first member that has any. The others follow, since they read it in place."""
    if any(member.reduction and not member.blocking for member in group.members):
        return None
    size = group.domain.rows * group.domain.columns
    whole = (m.blocking for m in group.members if m.size * m.length == size)
    blocking = next(filter(None, whole), None)
    return blocking.in_rows_of(group.domain.columns) if blocking and group.reduces else blocking


def _places(group: Group, matrix: Matrix) -> _Places | None:
    if group.bases or any(member.guard is not TRUE for member in group.members):
        return None
    if blocking := blocking_of(group):
        counters = blocking.within(matrix)
        if counters and not group.reduces:
            counters = {COLUMN: counters[ROW] * (blocking.column.high + 1) + counters[COLUMN]}
    else:
        is_copy = group.domain == (1, matrix.lines * matrix.length) and not group.reduces
        turns = any(member.turns for member in group.members)
        counters = {COLUMN: matrix.position} if is_copy and turns else None
    if counters is None:
        return None
    place = Substitution(counters).index
    return {
        member: {name: place(index) for name, index in group.domain.counters(member).items()}
        for member in group.members
    }


def joined(tiled: Tiled | Matrix, group: Group) -> Tiled | None:
    """A task with one more group, or with its first, if one kernel can do it all by tiles."""
    matrix, before = (tiled.matrix, tiled.places) if isinstance(tiled, Tiled) else (tiled, {})
    if (places := _places(group, matrix)) is None:
        return None
    whole = Tiled(matrix, {**before, **places})
    if sum(member.steps for member in whole.members) > _MOST_STEPS or not whole.reads_in_place():
        return None
    return whole if _fits_on_chip(whole.body()[0]) else None
