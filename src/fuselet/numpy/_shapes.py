"""Views: the same elements under another shape or in another order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fuselet._api.constraints import takes_out_sharding, with_out_sharding
from fuselet._api.eager_jit import eager_jit, eager_shortcut
from fuselet._core.array import Array, as_array
from fuselet._core.axes import Axes, as_axes, as_axis, as_shape, integers
from fuselet._core.choices import Order
from fuselet._core.options import one_of, unsupported
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike
from fuselet._primitives import movement
from fuselet._primitives.compositions import common_shape, with_unit_axes, without_unit_axes
from fuselet.numpy._arguments import ShapeLike, at_least_axes
from fuselet.numpy._conversion import array


def _inferred(shape: ShapeLike, x: Array) -> Shape:
    sizes = integers(shape)
    if not sizes or min(sizes) >= 0:
        return sizes
    given = -math.prod(sizes)
    if sizes.count(-1) != 1 or min(sizes) < -1 or given == 0 or x.size % given:
        advice = "One size may be -1, and the others must divide the number of elements."
        raise TypeError(located(f"cannot reshape {x.type} into {sizes}. {advice}"))
    return tuple(x.size // given if size == -1 else size for size in sizes)


@eager_shortcut
def reshape(
    a: ArrayLike,
    shape: ShapeLike,
    order: Order = "C",
    *,
    copy: bool | None = None,
    out_sharding: Any = None,
) -> Array:
    """The same elements under another shape, in which one size may be -1."""
    x = as_array(a)
    if out_sharding is not None:
        return with_out_sharding("reshape", reshape(x, shape, order, copy=copy), out_sharding)
    if order != "C":
        unsupported("reshape", order=order if order in ("A", "K") else None)
        one_of("reshape", "order", order, Order)
        return transpose(movement.reshape(transpose(x), _inferred(shape, x)[::-1]))
    result = movement.reshape(x, _inferred(shape, x))
    return array(result) if copy else result


@eager_shortcut
def ravel(a: ArrayLike, order: Order = "C", *, out_sharding: Any = None) -> Array:
    """All the elements, as a vector."""
    x = as_array(a)
    return reshape(x, (x.size,), order, out_sharding=out_sharding)


@eager_shortcut
def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """Permute the axes, or by default reverse them."""
    x = as_array(a)
    order = range(x.ndim)[::-1] if axes is None else as_axes(axes, x.ndim)
    return movement.transpose(x, order)


def permute_dims(a: ArrayLike, /, axes: Sequence[int]) -> Array:
    """Permute the axes."""
    return transpose(a, axes)


@eager_shortcut
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """Exchange two axes."""
    x = as_array(a)
    first, second = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    swapped = {first: second, second: first}
    return movement.transpose(x, [swapped.get(axis, axis) for axis in range(x.ndim)])


@eager_shortcut
def matrix_transpose(x: ArrayLike, /) -> Array:
    """Exchange the last two axes."""
    return swapaxes(at_least_axes("matrix_transpose", x, 2), -1, -2)


@eager_shortcut
def moveaxis(a: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    """Move some axes to new places, keeping the order of the others."""
    x = as_array(a)
    sources, places = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(places):
        raise ValueError(
            located(f"moveaxis needs a place for each of {source}, not {destination}.")
        )
    moved = dict(zip(places, sources, strict=True))
    others = iter(movement.without(range(x.ndim), sources))
    return movement.transpose(x, [moved[k] if k in moved else next(others) for k in range(x.ndim)])


@eager_shortcut
def expand_dims(a: ArrayLike, axis: int | Sequence[int]) -> Array:
    """Insert axes of size 1, at these positions of the result."""
    x = as_array(a)
    return with_unit_axes(x, as_axes(axis, x.ndim + len(integers(axis))))


@eager_shortcut
def squeeze(a: ArrayLike, axis: Axes = None) -> Array:
    """Remove some axes of size 1, or by default all of them."""
    x = as_array(a)
    units = [k for k, size in enumerate(x.shape) if size == 1]
    return without_unit_axes(x, units if axis is None else as_axes(axis, x.ndim))


def with_leading_axes(a: ArrayLike, ndim: int) -> Array:
    """The array with axes of size 1 in front, until it has at least `ndim`."""
    x = as_array(a)
    return movement.reshape(x, (1,) * (ndim - x.ndim) + x.shape)


def _one_or_list(arrays: list[Array]) -> Any:
    return arrays[0] if len(arrays) == 1 else arrays


def atleast_1d(*arys: ArrayLike) -> Any:
    """Each array with at least one axis."""
    return _one_or_list([with_leading_axes(a, 1) for a in arys])


def atleast_2d(*arys: ArrayLike) -> Any:
    """Each array with at least two axes. A vector becomes a row."""
    return _one_or_list([with_leading_axes(a, 2) for a in arys])


def atleast_3d(*arys: ArrayLike) -> Any:
    """Each array with at least three axes. A matrix gains a last one."""
    matrices = (with_leading_axes(a, 2) for a in arys)
    return _one_or_list([expand_dims(x, 2) if x.ndim == 2 else x for x in matrices])


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """The shape that these broadcast to."""
    return common_shape(*map(as_shape, shapes))


@eager_shortcut
@takes_out_sharding
def broadcast_to(array: ArrayLike, shape: ShapeLike, *, out_sharding: Any = None) -> Array:
    """Repeat an array along new leading axes and along its axes of size 1."""
    return movement.broadcast_to(as_array(array), as_shape(shape))


def broadcast_arrays(*args: ArrayLike) -> list[Array]:
    """The arrays, all broadcast to one shape."""
    arrays = list(map(as_array, args))
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return [movement.broadcast_to(x, shape) for x in arrays]


@eager_shortcut
def flip(m: ArrayLike, axis: Axes = None) -> Array:
    """Reverse the elements along some axes, or by default along all."""
    x = as_array(m)
    return movement.reverse(x, as_axes(axis, x.ndim))


def fliplr(m: ArrayLike) -> Array:
    """Reverse axis 1."""
    return flip(m, 1)


def flipud(m: ArrayLike) -> Array:
    """Reverse axis 0."""
    return flip(m, 0)


@eager_jit
def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """Rotate `k` times by 90° in the plane of two axes, from the first towards the second."""
    x = as_array(m)
    if len(integers(axes)) != 2:
        raise ValueError(located(f"rot90 turns in the plane of two axes, not of {axes}."))
    first, second = as_axes(axes, x.ndim)
    for _ in range(k % 4):
        x = swapaxes(flip(x, second), first, second)
    return x


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """Move an axis until it lies before the one that is now at `start`."""
    x = as_array(a)
    if not -x.ndim <= start <= x.ndim:
        raise ValueError(located(f"{start=} is out of range for {x.type}."))
    source, before = as_axis(axis, x.ndim), start + x.ndim * (start < 0)
    return moveaxis(x, source, before - (source < before))
