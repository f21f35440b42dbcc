"""Fuses a GEMV on a matrix of weights with the small kernels before and after it.

    h = x * rsqrt(mean(x * x))              one kernel. Each block repeats the norm as its
    t = h @ w                       =>      *prologue*, and the thread that finishes an element
    y = relu(t + b)                         of t computes y from it as an *epilogue*

A GEMV takes a few microseconds, which is about what each of those launches would cost.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fuselet._compiler.fusion.fuser import Fuser
from fuselet._compiler.fusion.group import Domain, Fused, FusionGroup
from fuselet._compiler.lowering.nodes import REDUCED, FusionNode, Task
from fuselet._compiler.tuning import Tuning
from fuselet._core.program import Variable

_MAX_PROLOGUE_BYTES = 24 << 10  # A prologue's results must fit in this much shared memory.


class Epilogue(NamedTuple):
    group: FusionGroup
    first: int  # Its element i reads the GEMV's result `first + i`.


@dataclass(eq=False)
class Gemv(Fused):
    group: FusionGroup  # It holds only reductions, all down columns or all along rows.
    weights: frozenset[Variable]  # These operands are inputs of the program, which no step writes.
    prologue: FusionGroup | None = None
    epilogues: tuple[Epilogue, ...] = ()

    def __post_init__(self) -> None:
        super().__init__([node for group in self.groups for node in group.nodes])
        self.source = self.group.source
        self.keep_only({variable for group in self.groups for variable in group.writes})

    @property
    def groups(self) -> list[FusionGroup]:
        return [*filter(None, [self.prologue]), self.group, *(x.group for x in self.epilogues)]

    def overwritable(self, result: Variable) -> Sequence[Variable]:
        """An epilogue can update an array in place, if no other part of the kernel reads it."""
        readers = [group for group in self.groups if self.bases.get(result) in group.reads]
        is_alone = len(readers) == 1 and result in readers[0].made
        return readers[0].overwritable(result) if is_alone else ()


def _streams_weights(node: FusionNode, inputs: Container[Variable], tuning: Tuning) -> bool:
    """Whether a reduction's matrix is an input, which may be read before earlier kernels end.

    Besides the matmuls that were chosen as GEMVs, this accepts a user's reduction of a small matrix
    with a vector, such as `logsumexp(costs + potentials, 1)`.
    """
    along = (x for x in node.loads if x.index and REDUCED in x.index.counters)
    spans = {x.detail: x.index.high - x.index.low for x in along if x.index}
    vector_span = 2 * tuning.gemv_max_rows * node.length
    is_small = node.size * node.length <= tuning.written_gemv_max_elements
    has_vector = node.is_gemv or (is_small and any(x < vector_span for x in spans.values()))
    return has_vector and max(spans, key=spans.__getitem__, default=None) in inputs


def _as_gemv(group: FusionGroup, inputs: set[Variable], tuning: Tuning) -> Gemv | None:
    """The group as a GEMV, if it reduces a matrix of weights to a vector in one pass."""
    (rows, columns), reductions = group.domain, [x for x in group.nodes if x.reduction]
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
    core = FusionGroup(reductions, group.domain)
    gemv = Gemv(core, frozenset(inputs.intersection(core.reads)))
    if not (pointwise := [node for node in group.nodes if not node.reduction]):
        return gemv
    after = FusionGroup(pointwise, Domain(1, rows))
    after.keep_only(group.writes)
    return _as_epilogues(gemv, after, tuning)


def _as_prologue(gemv: Gemv, group: FusionGroup, tuning: Tuning) -> Gemv | None:
    rows, columns = group.domain
    small = rows <= tuning.gemv_max_rows and rows * columns <= tuning.gemv_prologue_max_elements
    fits = sum(variable.type.nbytes for variable in group.writes) <= _MAX_PROLOGUE_BYTES
    whole = not any(node.index or node.is_column_reduction for node in group.nodes)
    usable = group.reduces_rows and small and fits and whole
    return replace(gemv, prologue=group) if usable and not gemv.prologue else None


def _result_offsets(gemv: Gemv, group: FusionGroup) -> dict[FusionNode, int] | None:
    """The first GEMV result that each node reads, if all nodes read consecutive results."""
    offsets: dict[FusionNode, int] = {}
    for node in group.nodes:
        accesses = group.domain.accesses(node, gemv.group.made)
        shifts = [index - group.domain.element for _, index in accesses]
        starts = {shift.constant for shift in shifts}
        starts.update(first for other, first in offsets.items() if other.variable in node.reads)
        if node.stores_transposed or len(starts) > 1 or any(shift.terms for shift in shifts):
            return None
        offsets[node] = max(starts, default=0)
        if not 0 <= offsets[node] <= gemv.group.nodes[0].size - node.size:
            return None
    return offsets


def _as_epilogues(gemv: Gemv, group: FusionGroup, tuning: Tuning) -> Gemv | None:
    scattered = {variable for part, _ in gemv.epilogues for variable in part.made}
    if group.reduces or not scattered.isdisjoint(group.reads):
        return None
    if any(base in gemv.made or base in gemv.reads for base in group.bases.values()):
        return None
    if (offsets := _result_offsets(gemv, group)) is None:
        return None
    epilogues = list(gemv.epilogues)
    for first in sorted(set(offsets.values())):
        part = FusionGroup([node for node in offsets if offsets[node] == first], group.domain)
        part.keep_only(group.writes)
        if part.writes:
            epilogues.append(Epilogue(part, first))
    fits = len(epilogues) <= tuning.gemv_max_epilogues
    return replace(gemv, epilogues=tuple(epilogues)) if fits else None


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
            is_adjacent = not fuser.would_form_cycle(before, gemv)
            if is_adjacent and (whole := _as_prologue(gemv, before, tuning)):
                fuser.replace([before, gemv], gemv := whole)
        for after in followers:
            is_adjacent = not fuser.would_form_cycle(gemv, after)
            if is_adjacent and (whole := _as_epilogues(gemv, after, tuning)):
                fuser.replace([gemv, after], gemv := whole)
