"""Collectives over a named axis: the ranks of a `shard_map`, or the examples of a `vmap`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from fuselet._api.arguments import is_float0
from fuselet._core import dtypes, pytree
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_axis
from fuselet._core.config import context
from fuselet._core.options import one_of
from fuselet._core.promotion import default_int, inexact
from fuselet._core.source import located
from fuselet._primitives.arithmetic import add, div, mul
from fuselet._primitives.elementwise import convert, equal, select
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import iota, move_axis, reshape
from fuselet._primitives.promotion import like
from fuselet._primitives.reduction import reduce_max, reduce_min
from fuselet._spmd.collectives import (
    AllGather,
    AllToAll,
    AxisIndex,
    AxisSum,
    NamedAxis,
    Permute,
    SumScatter,
    Vary,
    unbound,
)
from fuselet._spmd.shards import cut, joined
from fuselet.lax._groups import Groups

_Groups = Sequence[Sequence[int]] | None


def named_axes(axis_name: Hashable) -> list[NamedAxis]:
    """The axes of one name, or of a sequence of names. An inner `vmap` hides an outer namesake."""
    scope, mesh = context().axes, context().mesh
    sizes = dict(scope)
    names = axis_name if isinstance(axis_name, tuple | list) else [axis_name]
    for name in names:
        if name not in sizes:
            raise unbound(name)

    def is_of_mesh(name: Hashable) -> bool:
        return bool(mesh) and name in mesh.shape and sum(n == name for n, _ in scope) == 1

    return [NamedAxis(sizes[name], name, mesh if is_of_mesh(name) else None) for name in names]


def axis_size(axis_name: Hashable) -> int:
    """How many ranks a named axis has, or several such axes together."""
    return math.prod(axis.size for axis in named_axes(axis_name))


def axis_index(axis_name: Hashable) -> Array:
    """This rank's position along a named axis, or in row-major order along several."""
    first, *rest = named_axes(axis_name)
    index = AxisIndex(first)()
    for axis in rest:
        index = add(mul(index, axis.size), AxisIndex(axis)())
    return index


def _grouping(axis_name: Hashable, groups: _Groups) -> Groups | None:
    return None if groups is None else Groups(groups, axis_size(axis_name), axis_index(axis_name))


def _adder(tree: Any, axis_name: Hashable, groups: Groups | None) -> Callable[[Array], Array]:
    """The sum for each leaf of a tree. They travel together, in buckets."""
    axes, joins = named_axes(axis_name), len(pytree.flatten(tree)[0]) > 1

    def over_all(leaf: Array) -> Array:
        return functools.reduce(lambda x, axis: AxisSum(axis, joins)(x), axes, leaf)

    if groups is None:
        return over_all
    count, number = len(groups.groups), groups.number()

    def over_group(leaf: Array) -> Array:
        """Each group adds up in a row of its own."""
        is_own = equal(iota(dtypes.int32, (count, *leaf.shape)), number)
        return Gather(0)(over_all(select(is_own, leaf, 0)), number)

    return over_group


def _map_values(function: Callable[[Any], Any], tree: Any) -> Any:
    """The gradients of integers hold no values, so they stay as they are."""
    return pytree.tree_map(lambda leaf: leaf if is_float0(leaf) else function(leaf), tree)


def psum(x: Any, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Any:
    """The sum of a pytree over all ranks. The sum of a Python number is a Python number."""
    groups = _grouping(axis_name, axis_index_groups)
    add_up = _adder(x, axis_name, groups)

    def total(leaf: Any) -> Any:
        if type(leaf) in dtypes.PYTHON:
            return leaf * (groups.size if groups else axis_size(axis_name))
        array = as_array(leaf)
        return add_up(convert(array, default_int()) if array.dtype == dtypes.bool_ else array)

    return _map_values(total, x)


def pmean(x: Any, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Any:
    """The mean of a pytree over all ranks. Narrow types are summed in float32."""
    groups = _grouping(axis_name, axis_index_groups)
    add_up = _adder(x, axis_name, groups)

    def mean(leaf: Any) -> Array:
        array = as_array(leaf)
        dtype = inexact(array.dtype)
        wide = convert(array, dtypes.widened(dtype), array.weak_type)
        count = like(groups.own_size(), wide) if groups else axis_size(axis_name)
        return convert(div(add_up(wide), count), dtype, array.weak_type)

    return _map_values(mean, x)


def _gathered(leaf: Any, axis_name: Hashable, groups: Groups | None, varies: bool) -> Array:
    """The values of all ranks, or of this rank's group, stacked along one first axis."""
    array = whole = as_array(leaf)
    for axis in reversed(named_axes(axis_name)):
        whole = AllGather(axis, varies)(whole)
    rows = reshape(whole, (axis_size(axis_name), *array.shape))
    return groups.picked(rows) if groups else rows


def _reduced(
    reduce: Callable[[Array, Sequence[int]], Array], x: Any, axis_name: Hashable, listed: _Groups
) -> Any:
    groups = _grouping(axis_name, listed)
    return pytree.tree_map(lambda leaf: reduce(_gathered(leaf, axis_name, groups, False), (0,)), x)


def pmax(x: Any, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Any:
    """The elementwise maximum of a pytree over all ranks."""
    return _reduced(reduce_max, x, axis_name, axis_index_groups)


def pmin(x: Any, axis_name: Hashable, *, axis_index_groups: _Groups = None) -> Any:
    """The elementwise minimum of a pytree over all ranks."""
    return _reduced(reduce_min, x, axis_name, axis_index_groups)


def all_gather(
    x: Any,
    axis_name: Hashable,
    *,
    axis_index_groups: _Groups = None,
    axis: int = 0,
    tiled: bool = False,
    to: str = "varying",
) -> Any:
    """All ranks' values of a pytree, stacked along a new `axis`, or joined along it if `tiled`.

    With `to="invarying"`, `shard_map` takes the result as one value that all ranks share.
    """
    _check_target("all_gather", to, ("varying", "invarying"))
    groups = _grouping(axis_name, axis_index_groups)
    if groups:
        groups.check_even()

    def gather(leaf: Any) -> Array:
        return _placed(_gathered(leaf, axis_name, groups, to == "varying"), axis, tiled)

    return pytree.tree_map(gather, x)


def _check_target(function: str, to: str, choices: Sequence[str]) -> None:
    if to in ("reduced", "unreduced"):
        raise NotImplementedError(located(f"`to={to!r}` concerns sharding, and is not supported."))
    one_of(function, "to", to, choices)


def _placed(rows: Array, axis: int, tiled: bool) -> Array:
    """One row for each rank, stacked or joined along an axis."""
    rank = rows.ndim - tiled
    if not -rank <= axis < rank:
        raise ValueError(located(f"axis {axis} is out of bounds for a result of rank {rank}."))
    return joined(rows, axis % rank) if tiled else move_axis(rows, 0, axis % rank)


def _rows(leaf: Any, axis: int, tiled: bool, axis_name: Hashable, groups: Groups | None) -> Array:
    """An array taken apart along an axis, into one row for each rank. Other groups get zeros."""
    x, count = as_array(leaf), groups.size if groups else axis_size(axis_name)
    axis = as_axis(axis, x.ndim)
    if x.shape[axis] % count if tiled else x.shape[axis] != count:
        fault = "does not divide over" if tiled else "needs one entry (or tiled=True) for each of"
        problem = f"axis {axis} of {x.type} {fault} the {count} ranks of the axis {axis_name!r}."
        raise ValueError(located(problem))
    rows = cut(x, axis, count) if tiled else move_axis(x, axis, 0)
    return groups.spread(rows) if groups else rows


def _by_axis(rows: Array, axes: Sequence[NamedAxis]) -> Array:
    return reshape(rows, (*(axis.size for axis in axes), *rows.shape[1:]))


def psum_scatter(
    x: Any,
    axis_name: Hashable,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: _Groups = None,
    tiled: bool = False,
) -> Any:
    """Each rank's own entry of the sum along `scatter_dimension`, or its block if `tiled`."""
    axes, groups = named_axes(axis_name), _grouping(axis_name, axis_index_groups)

    def scatter(leaf: Any) -> Array:
        rows = _by_axis(_rows(leaf, scatter_dimension, tiled, axis_name, groups), axes)
        for axis in axes:
            rows = SumScatter(axis)(rows)
        return rows

    return pytree.tree_map(scatter, x)


def all_to_all(
    x: Any,
    axis_name: Hashable,
    split_axis: int,
    concat_axis: int,
    *,
    axis_index_groups: _Groups = None,
    tiled: bool = False,
) -> Any:
    """Send each rank its part along `split_axis`, and lay those that arrive along `concat_axis`."""
    axes, groups = named_axes(axis_name), _grouping(axis_name, axis_index_groups)

    def trade(leaf: Any) -> Array:
        sent = _rows(leaf, split_axis, tiled, axis_name, groups)
        rows = _by_axis(sent, axes)
        for place, axis in enumerate(axes):
            rows = move_axis(AllToAll(axis)(move_axis(rows, place, 0)), 0, place)
        arrived = reshape(rows, sent.shape)
        return _placed(groups.picked(arrived) if groups else arrived, concat_axis, tiled)

    return pytree.tree_map(trade, x)


def ppermute(x: Any, axis_name: Hashable, perm: Sequence[tuple[int, int]]) -> Any:
    """Send a pytree from the first rank of each pair to the second. Other ranks get zeros.

    Along several axes, ranks are numbered in the mesh's order of those axes, as in JAX.
    """
    axes, count = named_axes(axis_name), axis_size(axis_name)
    pairs = tuple((int(sender) % count, int(to) % count) for sender, to in perm)
    if any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True)):
        raise ValueError(located(f"ppermute's sources and destinations must be unique: {pairs}."))
    if len(axes) == 1:
        return pytree.tree_map(lambda leaf: Permute(axes[0], pairs)(as_array(leaf)), x)
    # No message crosses two axes at once, so each rank gathers all and picks its sender's.
    scope = [name for name, _ in context().axes]
    names = tuple(sorted((axis.name for axis in axes), key=scope.index))
    senders = {to: sender for sender, to in pairs}
    table = as_array(np.array([senders.get(rank, -1) for rank in range(count)], dtypes.int32))
    sender = Gather(0)(table, axis_index(names))
    return pytree.tree_map(lambda leaf: Gather(0)(_gathered(leaf, names, None, True), sender), x)


def pshuffle(x: Any, axis_name: Hashable, perm: Sequence[int]) -> Any:
    """Give each rank `i` the pytree of the rank `perm[i]`."""
    if sorted(perm) != list(range(len(perm))):
        raise ValueError(located(f"pshuffle needs a permutation of the ranks, not {list(perm)}."))
    return ppermute(x, axis_name, [(sender, to) for to, sender in enumerate(perm)])


def pswapaxes(x: Any, axis_name: Hashable, axis: int, *, axis_index_groups: _Groups = None) -> Any:
    """Exchange the mapped axis with an axis of the same size."""
    return all_to_all(x, axis_name, axis, axis, axis_index_groups=axis_index_groups)


def pcast(x: Any, axis_name: Hashable, *, to: str) -> Any:
    """With `to="varying"`, make a shared pytree each rank's own: its gradient is not summed."""
    _check_target("pcast", to, ("varying",))
    for axis in named_axes(axis_name):
        x = pytree.tree_map(Vary(axis), pytree.tree_map(as_array, x))
    return x
