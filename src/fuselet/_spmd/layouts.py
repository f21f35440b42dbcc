"""Layouts: how the partitioner describes a value's blocks, and the moves from one to another.

A layout is more general than a `PartitionSpec`. Merging `[batch, heads]` into one axis, as a matmul
does, leaves each rank with every n-th run of that axis, and a layout can still say so.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fuselet._core.job import Kind
from fuselet._core.mesh import NamedSharding, PartitionSpec
from fuselet._core.sharding_rule import MOST_TRADED
from fuselet._core.types import Shape
from fuselet._spmd.collectives import NamedAxis


class Cut(NamedTuple):
    """An axis seen as `[outer, along.size, rest]`, of which each rank has one middle index."""

    axis: int
    outer: int
    along: NamedAxis

    @property
    def pieces(self) -> int:
        return self.outer * self.along.size


Layout = tuple[Cut, ...]  # In order, and all on one mesh. A replicated value has none.


def ordered(cuts: Iterable[Cut]) -> Layout:
    return tuple(sorted(cuts, key=lambda cut: cut[:2]))


def _are_apart(a: Cut, b: Cut) -> bool:
    return a.axis != b.axis or b.outer % a.pieces == 0 or a.outer % b.pieces == 0


def admits(layout: Iterable[Cut], cut: Cut) -> bool:
    """Whether the blocks of a layout can be cut further in this way."""
    return all(
        other.along.name != cut.along.name
        and other.along.mesh == cut.along.mesh
        and _are_apart(other, cut)
        for other in layout
    )


def layout_of(sharding: NamedSharding | None) -> Layout:
    if sharding is None:
        return ()
    cuts = []
    for axis, names in enumerate(sharding.spec.names):
        outer = 1
        for along in (NamedAxis.of(sharding.mesh, name) for name in names):
            cuts += [Cut(axis, outer, along)] * (along.size > 1)
            outer *= along.size
    return tuple(cuts)


def sharding_like(layout: Layout) -> NamedSharding | None:
    """The sharding that splits the same axes along the same mesh axes, or None if none is split."""
    if not layout or (mesh := layout[0].along.mesh) is None:
        return None
    names: list[list[Any]] = [[] for _ in range(layout[-1].axis + 1)]
    for cut in layout:
        names[cut.axis].append(cut.along.name)
    return NamedSharding(mesh, PartitionSpec(*names))


def block_shape(shape: Shape, layout: Layout) -> Shape:
    sizes = list(shape)
    for cut in layout:
        sizes[cut.axis] //= cut.along.size
    return tuple(sizes)


def reshaped(layout: Layout, old: Shape, new: Shape) -> Layout:
    """The cuts that pick the same elements under another shape, as far as there are any."""
    cuts = []
    for cut in layout if 0 not in old else ():
        outer = math.prod(old[: cut.axis]) * cut.outer
        for axis, size in enumerate(new):
            if size % (outer * cut.along.size) == 0:
                cuts.append(Cut(axis, outer, cut.along))
                break
            outer, straddles = divmod(outer, size)
            if straddles:
                break
    return ordered(cuts)


class Move(NamedTuple):
    """A collective along a mesh axis, or without a `kind`, a rank taking its part of a block."""

    kind: Kind | None
    along: NamedAxis
    before: Layout
    after: Layout


def moves(layout: Layout, wanted: Layout, unsummed: Sequence[NamedAxis] = ()) -> Iterator[Move]:
    """The way from one layout to another, for blocks that are terms of a sum along `unsummed`.

    Whatever shrinks the blocks comes as early as it can, and all-gathers come last.
    """
    unsummed = list(unsummed)
    while unsummed or layout != wanted:
        yield (move := _next_move(layout, wanted, unsummed))
        layout, unsummed = move.after, [along for along in unsummed if along != move.along]


def _next_move(layout: Layout, wanted: Layout, unsummed: Sequence[NamedAxis]) -> Move:
    missing = [cut for cut in wanted if cut not in layout]
    for cut in sorted(missing, key=lambda cut: cut.along in unsummed):
        if admits(layout, cut) and all(along.mesh == cut.along.mesh for along in unsummed):
            kind: Kind | None = "reduce_scatter" if cut.along in unsummed else None
            return Move(kind, cut.along, layout, ordered([*layout, cut]))
    if unsummed:
        return Move("all_reduce", unsummed[0], layout, layout)
    extra = [cut for cut in layout if cut not in wanted]
    for old in extra:
        rest = [cut for cut in layout if cut != old]
        for new in missing:
            if new.along == old.along and admits(rest, new) and _are_apart(old, new):
                return Move("all_to_all", old.along, layout, ordered([*rest, new]))
            is_alone = all(cut.axis != old.axis for cut in rest) and new.axis == old.axis
            if (
                new.along == old.along
                and is_alone
                and math.lcm(old.outer, new.outer) <= MOST_TRADED
            ):
                return Move("permute", old.along, layout, ordered([*rest, new]))
    last = extra[-1]
    return Move("all_gather", last.along, layout, tuple(cut for cut in layout if cut != last))


def share_sent(layout: Layout, wanted: Layout, unsummed: Sequence[NamedAxis] = ()) -> float:
    """How much of the whole value each rank sends on the way, if collectives go round a ring."""
    total = 0.0
    for kind, along, before, _ in moves(layout, wanted, unsummed):
        times = {None: 0, "all_gather": along.size, "all_reduce": 2}.get(kind, 1)
        total += times * (1 - 1 / along.size) / math.prod(cut.along.size for cut in before)
    return total
