"""Fuses GEMVs on matrices of weights with each other, and with the small kernels around them.

    h = x * rsqrt(mean(x * x))              one kernel. Each block repeats the norm as its
    t = h @ w                       =>      *prologue*, and the thread that finishes an element
    y = relu(t + b)                         of t computes y from it as an *epilogue*. Other
    u = h @ v                               blocks compute u

A GEMV takes a few microseconds, which is about what each of those launches would cost.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace

from fuselet._compiler.fusion.fuser import Fuser
from fuselet._compiler.fusion.gemv_epilogues import Product, recomputing
from fuselet._compiler.fusion.group import Domain, Fused, FusionGroup
from fuselet._compiler.lowering.nodes import REDUCED, FusionNode, Task
from fuselet._compiler.tuning import Tuning
from fuselet._core.program import Variable

_MAX_PROLOGUE_BYTES = 24 << 10  # A prologue's results must fit in this much shared memory.


@dataclass(eq=False)
class Gemv(Fused):
    products: tuple[Product, ...]  # Each has blocks of its own.
    weights: frozenset[Variable]  # These operands are inputs of the program, which no step writes.
    prologue: FusionGroup | None = None

    def __post_init__(self) -> None:
        super().__init__([node for group in self.groups for node in group.nodes])
        self.source = self.products[0].group.source
        self.keep_only({variable for group in self.groups for variable in group.writes})

    @property
    def groups(self) -> list[FusionGroup]:
        own = (group for x in self.products for group in (x.group, *x.followers))
        return [*filter(None, [self.prologue]), *own]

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
    gemv = Gemv((Product(core),), frozenset(inputs.intersection(core.reads)))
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


def _independent(group: FusionGroup) -> list[FusionGroup]:
    """The parts of a pointwise group that read nothing from each other."""
    parts: list[list[FusionNode]] = []
    for node in group.nodes:
        read = [part for part in parts if any(x.variable in node.reads for x in part)]
        parts = [part for part in parts if part not in read]
        parts.append([*(x for part in read for x in part), node])
    groups = [FusionGroup(part, group.domain) for part in parts]
    for part in groups:
        part.keep_only(group.writes)
    return groups


def _joined(products: Sequence[Product]) -> Product | None:
    """Products of one shape as one, whose threads each finish the same element of them all."""
    first, *others = products
    if not others:
        return first
    kinds = {(x.group.domain, x.group.reduces_rows, x.distance) for x in products}
    nodes = [node for x in products for node in x.group.nodes]
    followers = tuple(follower for x in products for follower in x.followers)
    core = FusionGroup(nodes, first.group.domain)
    return Product(core, followers, first.distance) if len(kinds) == 1 else None


def _as_epilogues(gemv: Gemv, group: FusionGroup, tuning: Tuning) -> Gemv | None:
    scattered = {y: node for x in gemv.products for f in x.followers for y, node in f.made.items()}
    if group.reduces or any(scattered[x].index for x in group.reads if x in scattered):
        return None
    group = recomputing(group, scattered)
    if any(base in gemv.made or base in gemv.reads for base in group.bases.values()):
        return None
    products = list(gemv.products)
    for part in _independent(group):
        read = [x for x in products if not x.group.made.keys().isdisjoint(part.reads)]
        read = read or [max(products, key=lambda x: x.group.nodes[0].size)]
        if not (whole := (joined := _joined(read)) and joined.with_follower(part)):
            return None
        products = [whole if x is read[0] else x for x in products if x not in read[1:]]
    fits = sum(len(x.followers) for x in products) <= tuning.gemv_max_epilogues
    return replace(gemv, products=tuple(products)) if fits else None


def _with_siblings(
    fuser: Fuser, gemv: Gemv, others: Iterable[FusionGroup], inputs: set[Variable]
) -> Gemv:
    """Take in the GEMVs that wait for the same kernels, and that share an operand with this one."""
    for other in others:
        is_sibling = other in fuser.producers and fuser.producers[other] == fuser.producers[gemv]
        if not is_sibling or len(gemv.products) == fuser.tuning.gemv_max_products:
            continue
        shares = any(x.type.size > 1 and x in gemv.reads for x in other.reads)
        if shares and (found := _as_gemv(other, inputs, fuser.tuning)):
            whole = Gemv(gemv.products + found.products, gemv.weights | found.weights)
            fuser.replace([gemv, other], gemv := whole)
    return gemv


def _groups(fuser: Fuser, tasks: Iterable[Task]) -> list[FusionGroup]:
    return [task for task in sorted(tasks, key=fuser.rank) if isinstance(task, FusionGroup)]


def fuse_gemvs(fuser: Fuser, inputs: Sequence[Variable]) -> None:
    given, tuning = set(inputs), fuser.tuning
    groups = [x for x in _groups(fuser, fuser.producers) if x.reduces]
    for position, group in enumerate(groups):
        if group not in fuser.producers or (gemv := _as_gemv(group, given, tuning)) is None:
            continue
        fuser.replace([group], gemv)
        nearby = groups[position + 1 :][: 2 * tuning.gemv_max_products]
        gemv = _with_siblings(fuser, gemv, nearby, given)
        followers = _groups(fuser, fuser.consumers[gemv])
        for before in _groups(fuser, fuser.producers[gemv]):
            is_adjacent = not fuser.would_form_cycle(before, gemv)
            if is_adjacent and (whole := _as_prologue(gemv, before, tuning)):
                fuser.replace([before, gemv], gemv := whole)
        for after in followers:  # The list grows.
            if after not in fuser.producers:
                continue
            is_adjacent = not fuser.would_form_cycle(gemv, after)
            if is_adjacent and (whole := _as_epilogues(gemv, after, tuning)):
                followers += _groups(fuser, fuser.consumers[after])
                fuser.replace([gemv, after], gemv := whole)
