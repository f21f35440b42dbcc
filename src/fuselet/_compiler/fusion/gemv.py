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

from fuselet._compiler.fusion.fuser import Fuser
from fuselet._compiler.fusion.group import Domain, FusionGroup
from fuselet._compiler.lowering.nodes import REDUCED, FusionNode, Task
from fuselet._compiler.tuning import Tuning
from fuselet._core.program import Variable

_MOST_STAGED_BYTES = 24 << 10  # What it leaves in shared memory.


class Epilogue(NamedTuple):
    group: FusionGroup
    first: int  # The total that its first element reads.


@dataclass(eq=False)
class Gemv(Task):
    group: FusionGroup  # Reductions only, all down columns or all along rows.
    weights: frozenset[Variable]  # What it reads of the program's inputs, which no step writes.
    prologue: FusionGroup | None = None
    epilogues: tuple[Epilogue, ...] = ()

    def __post_init__(self) -> None:
        self.position, self.source = max(part.position for part in self.groups), self.group.source
        self.made = {variable for part in self.groups for variable in part.made}
        read = dict.fromkeys(chain.from_iterable(part.reads for part in self.groups))
        self.reads = [variable for variable in read if variable not in self.made]
        self.writes = list(dict.fromkeys(chain.from_iterable(p.writes for p in self.groups)))
        self.bases = {new: old for part in self.groups for new, old in part.bases.items()}

    @property
    def groups(self) -> list[FusionGroup]:
        return [*filter(None, [self.prologue]), self.group, *(x.group for x in self.epilogues)]

    def keep_only(self, needed: Container[Variable]) -> None:
        self.writes = [variable for variable in self.writes if variable in needed]


def _streams_weights(node: FusionNode, inputs: Container[Variable], tuning: Tuning) -> bool:
    """Whether a reduction's matrix is an input, which may be read before earlier kernels end.

    Beside the matmuls that were chosen as GEMVs, that suits a user's own reduction of a matrix with
    a vector, such as `logsumexp(costs + potentials, 1)`.
    """
    along = (x for x in node.loads if x.index and REDUCED in x.index.counters)
    spans = {x.detail: x.index.high - x.index.low for x in along if x.index}
    has_vector = node.is_gemv or any(
        n < 2 * tuning.gemv_max_rows * node.length for n in spans.values()
    )
    return has_vector and max(spans, key=spans.__getitem__, default=None) in inputs


def _as_gemv(group: FusionGroup, inputs: set[Variable], tuning: Tuning) -> Gemv | None:
    """The group as a thin product, if it reduces a matrix of weights to a vector in one pass."""
    (rows, columns), reductions = group.domain, [m for m in group.nodes if m.reduction]
    if not (reductions and group.writes):
        return None
    if group.reduces_rows:
        suits = tuning.gemv_max_rows < rows <= tuning.gemv_max_n
        suits &= tuning.gemv_min_k <= columns <= tuning.gemv_wide_max_k
    else:
        suits = rows >= tuning.gemv_min_k and tuning.gemv_is_one_pass(rows, columns)
    if not suits or not any(_streams_weights(node, inputs, tuning) for node in reductions):
        return None
    level = "row" if group.reduces_rows else "column"
    if any(group.domain.level(node) != level for node in group.nodes):
        return None
    if any(x in group.made for node in reductions for x in node.reads):
        return None
    totals, maps = (
        FusionGroup(reductions, group.domain),
        [m for m in group.nodes if not m.reduction],
    )
    gemv = Gemv(totals, frozenset(inputs.intersection(totals.reads)))
    if not maps:
        return gemv
    after = FusionGroup(maps, Domain(1, rows))
    after.keep_only(group.writes)
    return _as_epilogues(gemv, after, tuning)


def _as_prologue(gemv: Gemv, group: FusionGroup, tuning: Tuning) -> Gemv | None:
    rows, columns = group.domain
    small = rows <= tuning.gemv_max_rows and rows * columns <= tuning.gemv_prologue_max_elements
    fits = sum(variable.type.nbytes for variable in group.writes) <= _MOST_STAGED_BYTES
    whole = not any(node.index or node.is_column_reduction for node in group.nodes)
    usable = group.reduces_rows and small and fits and whole
    return replace(gemv, prologue=group) if usable and not gemv.prologue else None


def _first_totals(gemv: Gemv, group: FusionGroup) -> dict[FusionNode, int] | None:
    """Where each member starts among the totals, if all of them read those in order."""
    firsts: dict[FusionNode, int] = {}
    for node in group.nodes:
        accesses = group.domain.accesses(node, gemv.group.made)
        shifts = [index - group.domain.element for _, index in accesses]
        starts = {shift.constant for shift in shifts}
        starts.update(first for other, first in firsts.items() if other.variable in node.reads)
        if node.stores_transposed or len(starts) > 1 or any(shift.terms for shift in shifts):
            return None
        firsts[node] = max(starts, default=0)
        if not 0 <= firsts[node] <= gemv.group.nodes[0].size - node.size:
            return None
    return firsts


def _as_epilogues(gemv: Gemv, group: FusionGroup, tuning: Tuning) -> Gemv | None:
    scattered = {variable for part, _ in gemv.epilogues for variable in part.made}
    if group.reduces or not scattered.isdisjoint(group.reads):
        return None
    if any(base in gemv.made or base in gemv.reads for base in group.bases.values()):
        return None
    if (firsts := _first_totals(gemv, group)) is None:
        return None
    epilogues = list(gemv.epilogues)
    for first in sorted(set(firsts.values())):
        part = FusionGroup([node for node in firsts if firsts[node] == first], group.domain)
        part.keep_only(group.writes)
        if part.writes:
            epilogues.append(Epilogue(part, first))
    return (
        replace(gemv, epilogues=tuple(epilogues))
        if len(epilogues) <= tuning.gemv_max_epilogues
        else None
    )


def _groups(fuser: Fuser, tasks: set[Task]) -> list[FusionGroup]:
    return [task for task in sorted(tasks, key=fuser.rank) if isinstance(task, FusionGroup)]


def fuse_gemvs(fuser: Fuser, inputs: Sequence[Variable]) -> None:
    given, tuning = set(inputs), fuser.tuning
    for group in _groups(fuser, set(fuser.producers)):
        if group not in fuser.producers or (gemv := _as_gemv(group, given, tuning)) is None:
            continue
        fuser.replace([group], gemv)
        followers = _groups(fuser, fuser.consumers[gemv])
        for before in _groups(fuser, fuser.producers[gemv]):
            if not fuser.would_form_cycle(before, gemv) and (
                whole := _as_prologue(gemv, before, tuning)
            ):
                fuser.replace([before, gemv], gemv := whole)
        for after in followers:
            if not fuser.would_form_cycle(gemv, after) and (
                whole := _as_epilogues(gemv, after, tuning)
            ):
                fuser.replace([gemv, after], gemv := whole)
