"""How to split one primitive's work, given the layouts of its operands and its results.

A strategy is a layout whose axes are the labels of the primitive's sharding rule.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, chain, pairwise, product

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.program import Equation
from fuselet._core.sharding_rule import Labels, ShardingRule
from fuselet._core.types import Shape, Type
from fuselet._primitives.arithmetic import add, mul
from fuselet._primitives.elementwise import convert
from fuselet._primitives.movement import concatenate, iota, reshape, split
from fuselet._spmd.collectives import AxisIndex, NamedAxis
from fuselet._spmd.layouts import Cut, Layout, admits, block_shape, ordered, share_sent
from fuselet._spmd.trading import Chunks, traded


def rule_of(equation: Equation) -> ShardingRule | None:
    """The equation's sharding rule. Work on empty arrays is not split."""
    if all(x.type.size for x in (*equation.inputs, *equation.outputs)):
        return equation.primitive.sharding_rule(*[x.type for x in equation.inputs])
    return None


def divides(rule: ShardingRule, shapes: Sequence[Shape], cut: Cut) -> bool:
    """Whether all the axes with a label can take a cut. The shapes include the results'."""
    pairs = zip((*rule.operands, *rule.results), shapes, strict=True)
    sizes = [pair for labels, shape in pairs for pair in zip(labels, shape, strict=True)]
    if cut.axis in rule.traded and cut.outer > 1:
        return False
    return all(n % cut.pieces == 0 for label, n in (*sizes, *rule.groups) if label == cut.axis)


def applied(strategy: Layout, labels: Labels) -> Layout:
    """The layout that a strategy gives an operand or a result."""
    return ordered(x._replace(axis=labels.index(x.axis)) for x in strategy if x.axis in labels)


def unreduced(strategy: Layout, rule: ShardingRule, labels: Labels) -> tuple[NamedAxis, ...]:
    """The mesh axes along which each rank has only its own term of a result."""
    return tuple(x.along for x in strategy if x.axis in rule.reduced and x.axis not in labels)


def _is_valid(cuts: Layout, rule: ShardingRule) -> bool:
    for n, cut in enumerate(cuts):
        earlier = math.prod(x.along.size for x in cuts[:n] if x.axis == cut.axis)
        if not admits(cuts[:n], cut) or (cut.axis in rule.indexed and cut.outer != earlier):
            return False
    return True


def choose(rule: ShardingRule, types: Sequence[Type], layouts: Sequence[Layout]) -> Layout:
    """The strategy that sends least. The types and layouts are the operands', then the results'.

    A product is split along all the mesh axes that it can be, in the way that most of its arrays
    are already. So FSDP gathers weights, whatever the size of the batch.
    """
    labels, shapes = [*rule.operands, *rule.results], [x.shape for x in types]
    options: dict[NamedAxis, list[Cut | None]] = {}
    votes = []
    for own, layout in zip(labels, layouts, strict=True):
        for cut in layout:
            found, label = options.setdefault(cut.along, []), own[cut.axis]
            if label is not None and divides(rule, shapes, vote := cut._replace(axis=label)):
                votes.append(vote)
                found += [vote] * (vote not in found)
    for along, found in options.items():
        if rule.is_product and not found:  # Attention over a split sequence goes by heads instead.
            for label in (label for label in labels[0] if label is not None):
                outer = max((x.pieces for x in votes if x.axis == label), default=1)
                if divides(rule, shapes, other := Cut(label, outer, along)):
                    found.append(other)
        found.append(None)

    def cost(strategy: Layout) -> tuple[float, ...]:
        sent = 0.0
        for slot, (own, type, layout) in enumerate(zip(labels, types, layouts, strict=True)):
            used, terms = applied(strategy, own), unreduced(strategy, rule, own)
            way = (layout, used) if slot < len(rule.operands) else (used, layout, terms)
            sent += type.nbytes * share_sent(*way)
        ranks = math.prod(cut.along.size for cut in strategy)
        sent += types[-1].nbytes / ranks * sum(cut.axis in rule.traded for cut in strategy)
        return (
            (-ranks, -sum(map(votes.count, strategy)), sent) if rule.is_product else (sent, -ranks)
        )

    strategies = [ordered(filter(None, cuts)) for cuts in product(*options.values())]
    return min((cuts for cuts in strategies if _is_valid(cuts, rule)), key=cost)


class OwnBlocks:
    """The `Blocks` of this rank under a strategy."""

    def __init__(self, strategy: Layout, rule: ShardingRule, results: Sequence[Type]) -> None:
        self.strategy = strategy
        pairs = zip(results, rule.results, strict=True)
        self.shapes: Sequence[Shape] = [
            block_shape(y.shape, applied(strategy, x)) for y, x in pairs
        ]

    def _cuts(self, label: int) -> list[Cut]:
        return [cut for cut in self.strategy if cut.axis == label]

    def count(self, label: int) -> int:
        return math.prod(cut.along.size for cut in self._cuts(label))

    def start(self, label: int, length: int, dtype: DType) -> Array:
        size = length * self.count(label)
        terms = (
            mul(convert(AxisIndex(cut.along)(), dtype), size // cut.pieces)
            for cut in self._cuts(label)
        )
        return reduce(add, terms)

    def runs(
        self, axis: int, pieces: Sequence[Array], spans: Sequence[tuple[int, int]]
    ) -> Sequence[Array]:
        ((_, _, along),) = self._cuts(axis)
        ends = list(accumulate((x.shape[axis] * along.size for x in pieces), initial=0))
        chunk = math.gcd(*ends, *chain(*spans)) // along.size

        def chunks(runs: Sequence[tuple[int, int]]) -> Chunks:
            """Each rank has an equal share of each run."""
            shares = [np.split(np.arange(a // chunk, b // chunk), along.size) for a, b in runs]
            return np.concatenate(shares, 1).tolist()

        held, wanted = chunks(list(pairwise(ends))), chunks(spans)
        block = traded(concatenate(pieces, axis), axis, along, held, wanted)
        return split(block, [(stop - start) // along.size for start, stop in spans], axis)

    def positions(self, label: int, length: int, dtype: DType) -> Array:
        size, cuts = length * self.count(label), self._cuts(label)
        # The block is a grid: it has an axis for what lies before each cut, and one for the rest.
        ends, starts = [*(cut.outer for cut in cuts), size], [1, *(cut.pieces for cut in cuts)]
        grid = tuple(end // start for start, end in zip(starts, ends, strict=True))
        wide = dtypes.uint32 if size < 2**32 else dtypes.uint64
        total = self.start(label, length, wide)
        for axis, end in enumerate(ends):
            if grid[axis] > 1 or end == size:
                total = add(total, mul(iota(wide, grid, axis), size // end))
        return convert(reshape(total, (length,)), dtype)
