"""A group: members that share one kernel, which loops over rows and columns.

A reduction fixes the rows and columns. Maps alone have one row, and adapt to whatever they join,
as a value per element or as a value per row.
"""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import Literal, NamedTuple

from fuselet._compiler import loops
from fuselet._compiler.index import ZERO, Index, counter
from fuselet._compiler.loops import COLUMN, ROW, TRUE, Body, Expression, Slot, Store, Substitution
from fuselet._compiler.tasks import KEPT, REDUCED, Member, Task
from fuselet._core.dtypes import DType
from fuselet._core.program import Variable

_WIDEST_VECTOR = 8
_LONGEST_RUN = 16
_ANY_LENGTH = 1 << 30  # Stands for the length of a map that would be the same at every length.


class Domain(NamedTuple):
    rows: int
    columns: int

    @classmethod
    def of(cls, member: Member) -> Domain:
        if member.reduction is None:
            return cls(1, member.size)
        sizes = member.size, member.length
        return cls(*sizes[::-1]) if member.by_columns else cls(*sizes)

    @property
    def element(self) -> Index:
        return counter(ROW, self.rows) * self.columns + counter(COLUMN, self.columns)

    def level(self, member: Member) -> Literal["element", "row", "column"]:
        if member.reduction:
            return "column" if member.by_columns else "row"
        return "element" if member.size == self.rows * self.columns else "row"

    def counters(self, member: Member) -> dict[str, Index]:
        """The member's own counters, as indices over the rows and columns."""
        row, column = counter(ROW, self.rows), counter(COLUMN, self.columns)
        level = self.level(member)
        if level == "element":
            return {KEPT: self.element}
        return {KEPT: row, REDUCED: column} if level == "row" else {KEPT: column, REDUCED: row}

    def accesses(self, member: Member, among: Container[Variable]) -> list[tuple[Variable, Index]]:
        """Where a member loads some variables, as indices over the rows and columns."""
        place = Substitution(self.counters(member)).index
        return [(x.detail, place(x.index)) for x in member.loads if x.index and x.detail in among]

    def picks_from_row(self, member: Member, variable: Variable, index: Index) -> bool:
        """Whether an access takes one element from the row that is being worked on."""
        once = not member.reduction and self.level(member) == "row"
        whole = variable.type.size == self.rows * self.columns
        return once and whole and index // self.columns is counter(ROW, self.rows)


class Argument(NamedTuple):
    """What a slot points to: an element of a variable."""

    variable: Variable
    start: int


class Slots(dict[Argument, Slot]):
    """The arguments of a kernel, as its accesses are met. What it makes itself is `on_chip`."""

    def __init__(self, first: int = 0, *, whole_arrays: bool = False) -> None:
        self.first, self.whole_arrays = first, whole_arrays
        self.on_chip: dict[Variable, Expression] = {}

    def address(self, variable: Variable, index: Index, guard: Expression) -> tuple[Slot, Index]:
        # A constant offset goes into the pointer, so that it makes no new kernel.
        start = index.constant if index.constant == index.low >= 0 and guard is TRUE else 0
        if self.whole_arrays:
            start = 0
        elif index.terms:  # Odd and even elements share vectors, and so do those of a short run.
            term, step = index.terms[-1]
            if step == 2 or (term.kind == "quotient" and term.size == step <= _LONGEST_RUN):
                start -= start % step
        alignment = math.gcd(variable.type.size, start, _WIDEST_VECTOR)
        slot = Slot(self.first + len(self), variable.type.dtype, alignment)
        return self.setdefault(Argument(variable, start), slot), index - start

    def load(self, variable: Variable, dtype: DType, index: Index, guard: Expression) -> Expression:
        if variable in self.on_chip:
            return self.on_chip[variable]
        slot, index = self.address(variable, index, guard)
        return loops.load(slot, dtype, index, guard)


class Group(Task):
    def __init__(self, members: Sequence[Member], domain: Domain) -> None:
        self.members, self.domain = sorted(members, key=lambda member: member.position), domain
        self.position, self.source = self.members[-1].position, self.members[-1].source
        self.made = {member.variable: member for member in self.members}
        read = dict.fromkeys(variable for member in self.members for variable in member.reads)
        self.reads = [variable for variable in read if variable not in self.made]
        self.writes = list(self.made)
        self.bases = {member.variable: member.base for member in self.members if member.base}

    @property
    def reduces_rows(self) -> bool:
        return any(member.reduction and not member.by_columns for member in self.members)

    @property
    def reduces(self) -> bool:
        return any(member.reduction for member in self.members)

    def keep_only(self, needed: Container[Variable]) -> None:
        self.writes = [variable for variable in self.made if variable in needed]

    def overwritable(self, result: Variable) -> Sequence[Variable]:
        """Each element is loaded by the thread that stores it, or before its row is reduced."""
        member, domain = self.made[result], self.domain
        level, own = domain.level(member), domain.counters(member)[KEPT]
        if member.index or level == "column":
            return ()
        size, width = result.type.size, result.type.dtype.itemsize
        alike = {x for x in self.reads if (x.type.size, x.type.dtype.itemsize) == (size, width)}
        for reader in self.members:
            if level == "row":  # A guard might delay the load until after the row is reduced.
                alike -= {load.detail for load in reader.loads if load.operands}
            early = level == "element" and self.made.keys().isdisjoint(reader.reads)
            for x, index in domain.accesses(reader, alike):
                if index is not own and not (early and domain.picks_from_row(reader, x, index)):
                    alike.discard(x)
        return [variable for variable in self.reads if variable in alike]

    def body(self, first_slot: int = 0) -> tuple[Body, list[Argument]]:
        """The kernel that makes `writes`, and what its slots point to."""
        slots, stores, written = Slots(first_slot), [], set(self.writes)
        for member in self.members:
            counters, level = self.domain.counters(member), self.domain.level(member)
            place = Substitution(counters, slots.load)
            value, guard = place(member.value), place(member.guard)
            if member.reduction and level == "row":
                value = loops.reduced(member.reduction, value)
            slots.on_chip[member.variable] = value
            if member.variable in written:
                index = place.index(member.index) if member.index else counters[KEPT]
                combiner = member.reduction if level == "column" else member.combiner
                address = slots.address(member.variable, index, guard)
                stores.append(Store(level, *address, value, guard, combiner))
        return Body(*self.domain, tuple(slots.values()), tuple(stores)), list(slots)


def at_any_length(body: Body) -> Body | None:
    """The body of a map without its length, if it accesses only its own element and scalars."""
    if (
        body.rows > 1
        or body.columns > _ANY_LENGTH
        or any(s.level != "element" for s in body.stores)
    ):
        return None
    column = counter(COLUMN, body.columns)
    for expression in body.expressions():
        if expression.kind == "reduce" or expression.index not in (None, ZERO, column):
            return None
    if body.columns == 1 or any(store.offset is not column for store in body.stores):
        return None
    length = _ANY_LENGTH + math.gcd(body.columns, _WIDEST_VECTOR)  # It allows the same vectors.
    endless = counter(COLUMN, length)
    place = Substitution({COLUMN: endless})
    stores = (
        s._replace(offset=endless, value=place(s.value), guard=place(s.guard)) for s in body.stores
    )
    return Body(1, length, body.slots, tuple(stores))
