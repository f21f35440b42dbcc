"""What a primitive tells the partitioner: along which axes it can work on blocks of its operands.

A rule labels the axes of the operands and the results, as the subscripts of an einsum do. Axes with
one label are split among the ranks in the same proportions, and an axis labelled None stays whole.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.types import Shape, Type

Labels = tuple[int | None, ...]
MOST_TRADED = 16  # Ranks trade a block in up to this many chunks, since each takes a collective.


class ShardingRule(NamedTuple):
    """A matmul has the operands `(0, 2)` and `(2, 1)` and the result `(0, 1)`, and reduces 2."""

    operands: Sequence[Labels]
    results: Sequence[Labels]
    # If one of these is split, a result without it is the sum of all the ranks' results.
    reduced: Collection[int] = ()
    # For another reduction than a sum, this combines the ranks' results along a new first axis.
    combine: Callable[[Array], Array] | None = None
    addend: int | None = None  # An operand that is added to the result, and so by only one rank.
    indexed: Collection[int] = ()  # Along these, a rank's block must be one run of elements.
    groups: Sequence[tuple[int, int]] = ()  # Labels, each with a count of groups that stay whole.
    traded: Collection[int] = ()  # Along these, `on_blocks` calls `Blocks.runs`.
    is_product: bool = False  # Whether its work costs more than moving its operands.


class Blocks(Protocol):
    """What a primitive may need to know about this rank's part of its work."""

    shapes: Sequence[Shape]  # Of the results' blocks.

    def count(self, label: int) -> int:
        """Among how many ranks the axes with a label are split."""

    def start(self, label: int, length: int, dtype: DType) -> Array:
        """Where this rank's block of this length begins, along an `indexed` axis."""

    def runs(
        self, axis: int, pieces: Sequence[Array], spans: Sequence[tuple[int, int]]
    ) -> Sequence[Array]:
        """This rank's blocks of some spans of the concatenation of some pieces, given theirs."""

    def positions(self, label: int, length: int, dtype: DType) -> Array:
        """Where each element of this rank's block of this length lies along the whole axis."""


def numbered(count: int, whole: Collection[int] = ()) -> Labels:
    """Labels for `count` axes: their own numbers, and None for those that stay `whole`."""
    return tuple(None if axis in whole else axis for axis in range(count))


def axis_by_axis(
    operands: Sequence[Type], whole: Collection[int] = (), results: int = 1
) -> ShardingRule:
    """The rule for operands and results whose axes correspond. Operands may also be scalars."""
    labels = numbered(max(x.ndim for x in operands), whole)
    return ShardingRule([labels if x.ndim else () for x in operands], [labels] * results)


def cutting_axes(
    operands: Sequence[Type], ends: Mapping[int, Sequence[int] | None], results: int = 1
) -> ShardingRule:
    """As `axis_by_axis`, for a primitive that cuts or joins some axes at the positions `ends`.

    Those stay whole unless all the ends lie on a coarse grid, so that ranks can trade its chunks.
    """
    grids = {axis: math.gcd(*each) for axis, each in ends.items() if each}
    groups = [(k, n) for k, n in grids.items() if n and max(ends[k] or ()) <= MOST_TRADED * n]
    rule = axis_by_axis(operands, ends.keys() - dict(groups).keys(), results)
    return rule._replace(groups=groups, traded=[axis for axis, _ in groups])


def along_leading(count: int, operands: Sequence[Type], results: Sequence[Type]) -> ShardingRule:
    """The rule for a primitive that is mapped over the first `count` axes of all its arrays."""
    given, made = (
        [numbered(x.ndim, range(count, x.ndim)) for x in side] for side in (operands, results)
    )
    return ShardingRule(given, made)
