"""Groups that share one kernel because their blocks all lie within the tiles of one matrix.

So a quantiser reads its input once, for blocks along the lines, across them, or both.
"""

from __future__ import annotations

from collections.abc import Container, Mapping

from fuselet._compiler import loops
from fuselet._compiler.group import Argument, Group, Slots
from fuselet._compiler.index import Index
from fuselet._compiler.loops import COLUMN, TRUE, Body, Store, Substitution
from fuselet._compiler.tasks import KEPT, Member, Task
from fuselet._compiler.tiling import Blocking, Matrix
from fuselet._core.program import Variable

_MOST_STEPS = 400  # Each is written out for all the 64 or more elements of a thread.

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
        slots, stores = Slots(), []
        for member in self.members:
            value = Substitution(self.places[member], slots.load)(member.value)
            if member.reduction:
                value = loops.reduced(member.reduction, value, self.places[member][KEPT])
            slots.on_chip[member.variable] = value
            if member.variable in self.writes:
                address = slots.address(member.variable, self.offset(member), TRUE)
                stores.append(Store("element", *address, value))
        return Body(*self.matrix, tuple(slots.values()), tuple(stores)), list(slots)


def blocking_of(group: Group) -> Blocking | None:
    reductions = [member.blocking for member in group.members if member.reduction]
    return reductions[0] if reductions and all(reductions) else None


def _places(group: Group, matrix: Matrix) -> _Places | None:
    if group.bases or any(member.guard is not TRUE for member in group.members):
        return None
    if blocking := blocking_of(group):
        counters = blocking.within(matrix)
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
    return whole if all(store.value.phase <= 1 for store in whole.body()[0].stores) else None
