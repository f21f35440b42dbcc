"""Thin products: a vector times a matrix of weights takes in the small steps on either side.

Such a product is over in a few microseconds, which is about what a launch costs. So each of its
blocks repeats the small reduction before it, a norm for instance, as a *prologue*. The maps after
it are *epilogues*: each element is made by the thread that finishes the total that it reads.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from fuselet._compiler.fuse import Fusion
from fuselet._compiler.group import Domain, Group
from fuselet._compiler.scaled import THIN
from fuselet._compiler.tasks import REDUCED, Member, Task
from fuselet._core.program import Variable

_DEEPEST = 1 << 12  # Rows that one block totals alone, however few blocks there are.
_DEEPEST_IF_WIDE = 1 << 14
_WIDE = 1 << 11  # Columns that give every multiprocessor a block.
_LEAST_TERMS = 32
_MOST_TOTALS = 1 << 14  # Along rows. More take several waves of blocks, and are bound by memory.
_MOST_REPEATED = 1 << 13  # Elements that a prologue reduces.
_MOST_STAGED_BYTES = 24 << 10  # What it leaves in shared memory.
_MOST_EPILOGUES = 6


class Epilogue(NamedTuple):
    group: Group
    first: int  # The total that its first element reads.


@dataclass(eq=False)
class ThinProduct(Task):
    group: Group  # Reductions only, all down columns or all along rows.
    weights: frozenset[Variable]  # What it reads of the program's inputs, which no step writes.
    prologue: Group | None = None
    epilogues: tuple[Epilogue, ...] = ()

    def __post_init__(self) -> None:
        self.position, self.source = max(part.position for part in self.parts), self.group.source
        self.made = {variable for part in self.parts for variable in part.made}
        read = dict.fromkeys(chain.from_iterable(part.reads for part in self.parts))
        self.reads = [variable for variable in read if variable not in self.made]
        self.writes = list(dict.fromkeys(chain.from_iterable(p.writes for p in self.parts)))
        self.bases = {new: old for part in self.parts for new, old in part.bases.items()}

    @property
    def parts(self) -> list[Group]:
        return [*filter(None, [self.prologue]), self.group, *(x.group for x in self.epilogues)]

    def keep_only(self, needed: Container[Variable]) -> None:
        self.writes = [variable for variable in self.writes if variable in needed]


def is_shallow(rows: int, columns: int) -> bool:
    """Whether blocks that each total whole columns would keep the GPU busy enough."""
    return rows <= (_DEEPEST_IF_WIDE if columns >= _WIDE else _DEEPEST)


def _multiplies_weights(reduction: Member, inputs: Container[Variable]) -> bool:
    """Whether it reads a matrix that is an input, and a few vectors along the reduced axis."""
    indices = [(x.detail, x.index) for x in reduction.loads if x.index]
    spans = {x: index.high - index.low for x, index in indices if REDUCED in index.counters}
    has_vector = any(span < 2 * THIN * reduction.length for span in spans.values())
    return has_vector and max(spans, key=spans.__getitem__) in inputs


def _as_product(group: Group, inputs: set[Variable]) -> ThinProduct | None:
    """The group as a thin product, if it reduces a matrix of weights to a vector in one pass."""
    (rows, columns), reductions = group.domain, [m for m in group.members if m.reduction]
    if not (reductions and group.writes):
        return None
    if group.reduces_rows:
        suits = THIN < rows <= _MOST_TOTALS and _LEAST_TERMS <= columns <= _DEEPEST_IF_WIDE
    else:
        suits = rows >= _LEAST_TERMS and is_shallow(rows, columns)
    if not suits or not any(_multiplies_weights(member, inputs) for member in reductions):
        return None
    level = "row" if group.reduces_rows else "column"
    if any(group.domain.level(member) != level for member in group.members):
        return None
    if any(x in group.made for member in reductions for x in member.reads):
        return None
    totals, maps = Group(reductions, group.domain), [m for m in group.members if not m.reduction]
    thin = ThinProduct(totals, frozenset(inputs.intersection(totals.reads)))
    if not maps:
        return thin
    after = Group(maps, Domain(1, rows))
    after.keep_only(group.writes)
    return _as_epilogues(thin, after)


def _as_prologue(thin: ThinProduct, group: Group) -> ThinProduct | None:
    rows, columns = group.domain
    small = rows <= THIN and rows * columns <= _MOST_REPEATED
    fits = sum(variable.type.nbytes for variable in group.writes) <= _MOST_STAGED_BYTES
    whole = not any(member.index or member.by_columns for member in group.members)
    usable = group.reduces_rows and small and fits and whole
    return replace(thin, prologue=group) if usable and not thin.prologue else None


def _first_totals(thin: ThinProduct, group: Group) -> dict[Member, int] | None:
    """Where each member starts among the totals, if all of them read those in order."""
    firsts: dict[Member, int] = {}
    for member in group.members:
        accesses = group.domain.accesses(member, thin.group.made)
        shifts = [index - group.domain.element for _, index in accesses]
        starts = {shift.constant for shift in shifts}
        starts.update(first for other, first in firsts.items() if other.variable in member.reads)
        if member.turns or len(starts) > 1 or any(shift.terms for shift in shifts):
            return None
        firsts[member] = max(starts, default=0)
        if not 0 <= firsts[member] <= thin.group.members[0].size - member.size:
            return None
    return firsts


def _as_epilogues(thin: ThinProduct, group: Group) -> ThinProduct | None:
    scattered = {variable for part, _ in thin.epilogues for variable in part.made}
    if group.reduces or not scattered.isdisjoint(group.reads):
        return None
    if any(base in thin.made or base in thin.reads for base in group.bases.values()):
        return None
    if (firsts := _first_totals(thin, group)) is None:
        return None
    epilogues = list(thin.epilogues)
    for first in sorted(set(firsts.values())):
        part = Group([member for member in firsts if firsts[member] == first], group.domain)
        part.keep_only(group.writes)
        if part.writes:
            epilogues.append(Epilogue(part, first))
    return replace(thin, epilogues=tuple(epilogues)) if len(epilogues) <= _MOST_EPILOGUES else None


def _groups(fusion: Fusion, tasks: set[Task]) -> list[Group]:
    return [task for task in sorted(tasks, key=fusion.rank) if isinstance(task, Group)]


def find_thin_products(fusion: Fusion, inputs: Sequence[Variable]) -> None:
    given = set(inputs)
    for group in _groups(fusion, set(fusion.producers)):
        if group not in fusion.producers or (thin := _as_product(group, given)) is None:
            continue
        fusion.replace([group], thin)
        followers = _groups(fusion, fusion.consumers[thin])
        for before in _groups(fusion, fusion.producers[thin]):
            if not fusion.has_detour(before, thin) and (whole := _as_prologue(thin, before)):
                fusion.replace([before, thin], thin := whole)
        for after in followers:
            if not fusion.has_detour(thin, after) and (whole := _as_epilogues(thin, after)):
                fusion.replace([thin, after], thin := whole)
