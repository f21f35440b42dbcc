"""Lines up the pointwise work after a GEMV with the threads that finish its totals.

    t = x @ w                                a[j], b[j] = t[j], t[j + d], from one block
    y[j] = silu(t[j]) * t[j + d]      =>     y[j] = silu(a[j]) * b[j]

An epilogue's element reads one total. If it needs two that lie a *distance* apart, as gates and
rotary embeddings do, the GEMV becomes two of half the length, whose totals a thread finishes
together. An epilogue that covers both halves then runs once for each.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from fuselet._compiler.fusion.group import Domain, FusionGroup
from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import Expression, Substitution
from fuselet._compiler.kernel_ir.index import ZERO, Index, counter
from fuselet._compiler.lowering.nodes import KEPT, FusionNode
from fuselet._core.dtypes import DType
from fuselet._core.program import Variable
from fuselet._primitives.elementwise import select

_WIDEST_VECTOR = 16  # Down columns, each half must consist of whole vectors.
_LEAST_HALVED = 16


class Epilogue(NamedTuple):
    group: FusionGroup
    first: int  # Its element i reads the total `first + i`.


class Product(NamedTuple):
    """The work of some blocks of a GEMV's kernel."""

    group: FusionGroup  # It holds only reductions, all down columns or all along rows.
    followers: tuple[FusionGroup, ...] = ()  # Pointwise work. None reads what another makes.
    distance: int = 0  # Between the totals that are finished together, if any are.

    def arranged(self, writes: Container[Variable]) -> tuple[FusionGroup, list[Epilogue]] | None:
        """The reductions and epilogues that the kernel runs, or None if they cannot be lined up."""
        halves = _Halves(self.group, self.distance) if self.distance else None
        core = halves.core if halves else FusionGroup(self.group.nodes, self.group.domain)
        followers = [follower.nodes for follower in self.followers]
        if halves:
            followers += [[_copy(x)] for x in self.group.nodes if x.variable in writes]
        parts: dict[tuple[int, int, int], list[FusionNode]] = {}
        for nodes in followers:
            for half, lined_up in enumerate(halves.follow(nodes) if halves else [nodes]):
                if (first := _first_total(core, lined_up)) is None:
                    return None
                parts.setdefault((first, lined_up[0].size, half), []).extend(lined_up)
        epilogues = []
        for (first, size, _), nodes in sorted(parts.items()):
            part = FusionGroup(list(map(_without_rewriting, nodes)), Domain(1, size))
            part.keep_only(writes)
            epilogues += [Epilogue(part, first)] * bool(part.writes)
        return core, epilogues

    def with_follower(self, follower: FusionGroup) -> Product | None:
        """The product with more pointwise work, at any distance at which all of it lines up."""
        followers = (*self.followers, follower)
        for distance in (self.distance, *_distances(self.group, follower)):
            if (whole := Product(self.group, followers, distance)).arranged(()):
                return whole
        return None


def recomputing(group: FusionGroup, earlier: Mapping[Variable, FusionNode]) -> FusionGroup:
    """The group with the values of some earlier nodes computed again, in place of their loads."""

    def load(x: Variable, dtype: DType, index: Index, guard: Expression) -> Expression:
        if x not in earlier:
            return ir.load(x, dtype, index, guard)
        place = Substitution(
            {KEPT: index}, lambda y, kind, at, inner: load(y, kind, at, ir.both(guard, inner))
        )
        return ir.apply(select, dtype, guard, place(earlier[x].value), ir.constant(0, dtype))

    place = Substitution({}, load)
    whole = FusionGroup([_moved(node, node.size, place) for node in group.nodes], group.domain)
    whole.keep_only(group.writes)
    return whole


def _moved(node: FusionNode, size: int, place: Substitution) -> FusionNode:
    kept = counter(KEPT, node.size)
    index = place.index(node.index or kept)
    value, guard = place(node.value), place(node.guard)
    is_plain = index is kept and not node.index
    return replace(node, size=size, value=value, guard=guard, index=None if is_plain else index)


def _copy(total: FusionNode) -> FusionNode:
    x = total.variable
    value = ir.load(x, x.type.dtype, counter(KEPT, total.size))
    return FusionNode(x, total.position, total.source, total.size, value)


def _without_rewriting(node: FusionNode) -> FusionNode:
    """An update that writes the old value back if it is out of range need not wait for that."""
    if node.value.detail != select or node.base is None or node.combiner:
        return node
    condition, new, old = node.value.operands
    if not (old.kind == "load" and old.detail is node.base and old.index is node.index):
        return node
    return replace(node, value=new, guard=ir.both(node.guard, condition))


def _first_total(core: FusionGroup, nodes: Sequence[FusionNode]) -> int | None:
    """The total that the nodes' first element reads, if they all read consecutive ones."""
    size = nodes[0].size
    loads = (x for node in nodes for x in node.loads if x.index and x.detail in core.made)
    shifts = {x.index - counter(KEPT, size) for x in loads if x.index}
    if len(shifts) > 1 or any(x.terms for x in shifts) or any(x.stores_transposed for x in nodes):
        return None
    first = max((x.constant for x in shifts), default=0)
    return first if 0 <= first <= core.nodes[0].size - size else None


def _distances(core: FusionGroup, follower: FusionGroup) -> Iterator[int]:
    loads = (x for node in follower.nodes for x in node.loads if x.detail in core.made)
    first = Substitution({KEPT: ZERO}).index
    starts = sorted({first(x.index).constant for x in loads if x.index})
    size, by_columns = core.nodes[0].size, not core.reduces_rows
    for distance in sorted({high - low for low, high in combinations(starts, 2)})[:2]:
        is_aligned = not by_columns or distance == 1 or distance % _WIDEST_VECTOR == 0
        if is_aligned and size % (2 * distance) == 0 and size >= _LEAST_HALVED:
            yield distance


class _Halves:
    """A GEMV's totals in runs of `distance`, which go to each of two halves in turn."""

    def __init__(self, group: FusionGroup, distance: int) -> None:
        self.distance, self.size = distance, group.nodes[0].size // 2
        self.halves = {
            x: [Variable(x.type.with_shape((self.size,))) for _ in range(2)] for x in group.made
        }
        nodes = [
            replace(
                node, variable=half, size=self.size, value=self._place(self.size, k)(node.value)
            )
            for node in group.nodes
            for k, half in enumerate(self.halves[node.variable])
        ]
        self.core = FusionGroup(nodes, Domain.of(nodes[0]))

    def _place(
        self, size: int, half: int, on_load: Callable[..., Expression] = ir.load
    ) -> Substitution:
        kept, distance = counter(KEPT, size), self.distance
        whole = kept // distance * (2 * distance) + half * distance + kept % distance
        return Substitution({KEPT: whole}, on_load)

    def _load(self, x: Variable, dtype: DType, index: Index, guard: Expression) -> Expression:
        if x not in self.halves or guard is ir.FALSE:
            return ir.load(x, dtype, index, guard)
        distance, half = self.distance, index // self.distance % 2
        if half.terms:  # It reads both halves in turn, so no shift lines it up.
            return ir.load(self.halves[x][0], dtype, counter(KEPT, 2) + self.size, guard)
        at = index // (2 * distance) * distance + index % distance
        return ir.load(self.halves[x][half.constant], dtype, at, guard)

    def follow(self, nodes: Sequence[FusionNode]) -> list[list[FusionNode]]:
        """Pointwise nodes that read the halves: as they are if they line up, or else in halves."""
        size, place = nodes[0].size, Substitution({}, self._load)
        whole = [_moved(node, size, place) for node in nodes]
        if size % (2 * self.distance) or _first_total(self.core, whole) is not None:
            return [whole]
        places = (self._place(size // 2, half, self._load) for half in range(2))
        return [[_moved(node, size // 2, place) for node in nodes] for place in places]
