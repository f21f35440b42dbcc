"""Joining arrays, cutting them apart, and repeating them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import Axes, as_axis, as_shape, integers, is_sequence
from fuselet._core.integers import ceiling
from fuselet._core.options import unsupported
from fuselet._core.promotion import default_int
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import arithmetic, movement
from fuselet._primitives.cumulative import cumulative
from fuselet._primitives.indexing import Scatter
from fuselet._primitives.movement import broadcast_to, iota, replaced, reshape, slice_axis
from fuselet._primitives.promotion import converted, promote
from fuselet.numpy._arguments import at_least_axes, known, with_axis
from fuselet.numpy._arithmetic import remainder
from fuselet.numpy._conversion import asarray
from fuselet.numpy._positions import gather_axis, wrapped
from fuselet.numpy._shapes import atleast_3d, expand_dims, ravel, squeeze, with_leading_axes


def _pieces(arrays: Any) -> list[Array]:
    pieces = unstack(arrays) if isinstance(arrays, Array | np.ndarray) else map(as_array, arrays)
    if not (listed := list(pieces)):
        raise ValueError(located("there must be at least one array to join."))
    return listed


@eager_jit
def concatenate(
    arrays: Array | Sequence[ArrayLike], axis: int | None = 0, dtype: DTypeLike | None = None
) -> Array:
    """Join arrays along an axis that they have, or with None flatten them first."""
    pieces = _pieces(arrays)
    if axis is None:
        pieces, axis = [ravel(x) for x in pieces], 0
    if any(x.ndim == 0 for x in pieces):
        raise ValueError(located("scalars have no axis to concatenate along. Use stack."))
    pieces = promote(*pieces) if dtype is None else [asarray(x, dtype) for x in pieces]
    return movement.concatenate(pieces, as_axis(axis, pieces[0].ndim))


def concat(arrays: Sequence[ArrayLike], /, *, axis: int | None = 0) -> Array:
    """The Array API's name for `concatenate`."""
    return concatenate(arrays, axis)


@eager_jit
def stack(
    arrays: Array | Sequence[ArrayLike],
    axis: int = 0,
    out: None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Join arrays of one shape along a new axis."""
    unsupported("stack", out=out)
    pieces = _pieces(arrays)
    if len(shapes := {x.shape for x in pieces}) > 1:
        raise ValueError(located(f"stack needs arrays of one shape, not {sorted(shapes)}."))
    return concatenate([expand_dims(x, axis) for x in pieces], axis, dtype)


@eager_jit
def vstack(tup: Array | Sequence[ArrayLike], dtype: DTypeLike | None = None) -> Array:
    """Join along the first axis, taking vectors as rows."""
    return concatenate([with_leading_axes(x, 2) for x in _pieces(tup)], 0, dtype)


@eager_jit
def hstack(tup: Array | Sequence[ArrayLike], dtype: DTypeLike | None = None) -> Array:
    """Join along the second axis, or vectors end to end."""
    pieces = [with_leading_axes(x, 1) for x in _pieces(tup)]
    return concatenate(pieces, min(pieces[0].ndim - 1, 1), dtype)


@eager_jit
def dstack(tup: Array | Sequence[ArrayLike], dtype: DTypeLike | None = None) -> Array:
    """Join along the third axis."""
    return concatenate([atleast_3d(x) for x in _pieces(tup)], 2, dtype)


@eager_jit
def column_stack(tup: Array | Sequence[ArrayLike]) -> Array:
    """Join along the second axis, taking vectors as columns."""
    return concatenate([reshape(x, (x.size, 1)) if x.ndim < 2 else x for x in _pieces(tup)], 1)


@eager_jit
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """Join two arrays along an axis, or by default flattened."""
    return concatenate([arr, values], axis)


def _depth(nest: Any) -> int:
    if not isinstance(nest, list):
        return 0
    if len(depths := set(map(_depth, nest))) != 1:
        raise ValueError(located("block needs lists that are equally deep and not empty."))
    return depths.pop() + 1


def block(arrays: Any) -> Array:
    """Assemble nested lists of blocks. The innermost lists are joined along the last axis."""
    depth = _depth(arrays)
    if not depth:
        return as_array(arrays)
    pieces = list(map(block, arrays))
    ndim = max(depth, *(x.ndim for x in pieces))
    return concatenate([with_leading_axes(x, ndim) for x in pieces], -depth)


@eager_jit
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices along an axis: the inverse of `stack`."""
    a, axis = with_axis(at_least_axes("unstack", x, 1), axis)
    pieces = movement.split(a, [1] * a.shape[axis], axis) if a.shape[axis] else ()
    return tuple(squeeze(piece, axis) for piece in pieces)


@eager_jit
def _cut(x: Array, cuts: tuple[int, ...], axis: int) -> list[Array]:
    size = x.shape[axis]
    spans = [slice(*pair).indices(size)[:2] for pair in pairwise((0, *cuts, size))]
    if all(start <= stop for start, stop in spans):
        return list(movement.split(x, [stop - start for start, stop in spans], axis))
    return [slice_axis(x, axis, start, max(start, stop)) for start, stop in spans]


def _split(ary: ArrayLike, how: Any, axis: int, evenly: bool) -> list[Array]:
    x, axis = with_axis(ary, axis)
    if is_sequence(how):
        return _cut(x, integers(how), axis)
    count = operator.index(how)
    if count < 1 or (evenly and x.shape[axis] % count):
        advice = "Use array_split for unequal parts."
        raise ValueError(located(f"axis {axis} of {x.type} has no {count} equal parts. {advice}"))
    size, longer = divmod(x.shape[axis], count)
    return _cut(x, tuple(k * size + min(k, longer) for k in range(1, count)), axis)


def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cut an axis into a number of equal parts, or at the given positions."""
    return _split(ary, indices_or_sections, axis, evenly=True)


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """As `split`, but the first parts may be longer by one."""
    return _split(ary, indices_or_sections, axis, evenly=False)


def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the first axis."""
    return split(ary, indices_or_sections, 0)


def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the second axis, or along a vector."""
    return split(ary, indices_or_sections, min(as_array(ary).ndim - 1, 1))


def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2)


@eager_jit
def _tile(a: ArrayLike, counts: tuple[int, ...]) -> Array:
    x = with_leading_axes(a, len(counts))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    copies = movement.broadcast_in_dim(
        x, [n for pair in pairs for n in pair], range(1, 2 * x.ndim, 2)
    )
    return reshape(copies, [count * size for count, size in pairs])


def tile(A: ArrayLike, reps: int | Sequence[int]) -> Array:
    """Repeat the whole array along each axis."""
    return _tile(A, as_shape(reps))


@eager_jit
def _repeat_evenly(x: Array, count: int, axis: int) -> Array:
    spread = expand_dims(x, axis + 1)
    copies = broadcast_to(spread, replaced(spread.shape, axis + 1, count))
    return reshape(copies, replaced(x.shape, axis, x.shape[axis] * count))


@eager_jit
def _repeat_unevenly(x: Array, repeats: ArrayLike, axis: int, total: int) -> Array:
    counts = broadcast_to(converted(repeats, dtypes.int32), (x.shape[axis],))
    starts = arithmetic.sub(cumulative("sum", counts, 0), counts)
    places = Type((total,), dtypes.int32)
    marks = Scatter(0, "add")(movement.zeros(places), movement.full(counts.type, 1), starts)
    return gather_axis(x, arithmetic.sub(cumulative("sum", marks, 0), 1), axis)


@takes_out_sharding
def repeat(
    a: ArrayLike,
    repeats: ArrayLike,
    axis: int | None = None,
    *,
    total_repeat_length: int | None = None,
    out_sharding: Any = None,
) -> Array:
    """Repeat each element. Traced `repeats` need `total_repeat_length`, the size of the result."""
    x, axis = with_axis(a, axis)
    if total_repeat_length is None:
        counts = known(repeats, "calls repeat without `total_repeat_length` on")
        if counts.dtype.kind not in "iub" or (counts < 0).any():
            raise ValueError(located(f"repeats must be integers, none negative, not {counts}."))
        if counts.size == 1:
            return _repeat_evenly(x, int(counts.item()), axis)
        total_repeat_length = int(counts.sum())
    return _repeat_unevenly(x, asarray(repeats), axis, operator.index(total_repeat_length))


@eager_jit
def _roll_by_gather(x: Array, shift: ArrayLike, axis: int) -> Array:
    size = x.shape[axis]
    offset = converted(remainder(converted(shift, default_int()), size), dtypes.int32)
    positions = arithmetic.sub(iota(dtypes.int32, (size,)), offset)
    return gather_axis(x, wrapped(positions, size), axis)


@eager_jit
def _roll_by_slices(x: Array, shift: int, axis: int) -> Array:
    head, tail = movement.split(x, (x.shape[axis] - shift, shift), axis)
    return movement.concatenate([tail, head], axis)


def roll(a: ArrayLike, shift: ArrayLike | Sequence[int], axis: Axes = None) -> Array:
    """Shift elements along some axes, bringing those that fall off back in at the other end."""
    x = as_array(a)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    shifts: Sequence[Any] = shift if isinstance(shift, list | tuple) else [shift]
    if isinstance(shift, Array | np.ndarray) and shift.ndim:
        shifts = unstack(shift) if isinstance(shift, Array) else list(shift)
    axes = [as_axis(one, x.ndim) for one in integers(axis)]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(located(f"roll has {len(shifts)} shifts for the {len(axes)} axes {axis}."))
    for k in range(max(len(shifts), len(axes)) if x.size and shifts and axes else 0):
        amount, along = shifts[k % len(shifts)], axes[k % len(axes)]
        if isinstance(amount, Array):
            x = _roll_by_gather(x, amount, along)
        else:
            x = _roll_by_slices(x, operator.index(amount) % x.shape[along], along)
    return x


@eager_jit
def resize(a: ArrayLike, new_shape: int | Sequence[int]) -> Array:
    """The flattened array, repeated or cut off to fill a new shape."""
    x, shape = ravel(a), as_shape(new_shape)
    if not x.size:
        return movement.zeros(x.type.with_shape(shape))
    size = math.prod(shape)
    return reshape(slice_axis(tile(x, ceiling(size, x.size)), 0, 0, size), shape)
