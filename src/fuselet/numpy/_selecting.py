"""Choosing elements by condition or by position."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._control.callback import check_index
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal, as_array
from fuselet._core.axes import as_shape
from fuselet._core.choices import ChooseMode, Order, OutOfRange, TakeMode
from fuselet._core.options import one_of, unsupported
from fuselet._core.promotion import default_int
from fuselet._core.source import located
from fuselet._core.types import Shape, Type
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import arithmetic, elementwise, movement
from fuselet._primitives.compositions import common_shape
from fuselet._primitives.cumulative import cumulative
from fuselet._primitives.elementwise import convert, less
from fuselet._primitives.indexing import Scatter
from fuselet._primitives.movement import broadcast_to, iota, move_axis, reshape
from fuselet._primitives.promotion import promote
from fuselet.numpy._arguments import at_least_axes, dtype_or, known, only_copies, truth, with_axis
from fuselet.numpy._arithmetic import remainder
from fuselet.numpy._indexing import scatter
from fuselet.numpy._joining import stack
from fuselet.numpy._positions import (
    aligned,
    as_mode,
    as_positions,
    clamped,
    expects_in_range,
    gather,
    gather_axis,
)
from fuselet.numpy._shapes import expand_dims, ravel, with_leading_axes

_LONG_MASK = "calls compress with a condition longer than the axis, whose end must be false:"


@eager_jit
def _where(condition: ArrayLike, x: ArrayLike, y: ArrayLike) -> Array:
    return elementwise.select(truth(condition), *promote(x, y))


def where(
    condition: ArrayLike,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    /,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """`x` where the condition holds and `y` elsewhere. With neither, it is `nonzero`."""
    if x is None and y is None:
        return nonzero(condition, size=size, fill_value=fill_value)
    if x is None or y is None or size is not None or fill_value is not None:
        raise ValueError(located("where takes both x and y, or else size and fill_value."))
    return _where(condition, x, y)


@eager_jit
def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Array:
    """The choice of the first condition that holds, or else the default."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(located("select needs at least one condition, and a choice for each."))
    result, *choices = promote(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = _where(condition, choice, result)
    return result


@eager_jit
def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    out: None = None,
    mode: TakeMode | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: ArrayLike | None = None,
) -> Array:
    """Slices at positions along an axis. Out of range they are fillers, or "clip" or "wrap"."""
    unsupported("take", out=out)
    one_of("take", "mode", "fill" if mode is None else mode, TakeMode)
    x, axis = with_axis(a, axis)
    size, index = x.shape[axis], as_array(indices)
    if size == 0 and index.size:
        raise IndexError(located(f"cannot take from the empty axis {axis} of {x.type}."))
    if mode is None:
        check_index(index, size)
    if mode == "wrap":
        index = remainder(
            index if index.dtype.itemsize >= 4 else as_positions(index, size, False), size
        )
    positions = aligned([as_positions(index, size, wrap=mode in (None, "fill"))], x.shape[:axis])
    return gather(x, positions, axis, mode or "fill", fill_value)


def _check_axes(function: str, x: Array, index: Array) -> None:
    if x.ndim != index.ndim:
        raise ValueError(located(f"{function} needs as many axes in {index.type} as in {x.type}."))


def _common_rows(x: Array, positions: Array) -> Shape:
    """The shape to which all axes but the last broadcast."""
    return common_shape(x.shape[:-1], positions.shape[:-1])


@eager_jit
def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: Any = None,
    fill_value: ArrayLike | None = None,
    *,
    wrap_negative_indices: bool | None = None,
) -> Array:
    """Elements at positions along an axis that differ from row to row, as `argsort` gives them."""
    x, axis = with_axis(arr, axis)
    checked, mode = expects_in_range(mode), as_mode(mode, "fill")
    wrap = mode != "promise_in_bounds" if wrap_negative_indices is None else wrap_negative_indices
    if checked:
        check_index(as_array(indices), x.shape[axis], wrap)
    positions, last = as_positions(indices, x.shape[axis], wrap), x.ndim - 1
    _check_axes("take_along_axis", x, positions)
    x, positions = move_axis(x, axis, last), move_axis(positions, axis, last)
    rows = _common_rows(x, positions)
    x, positions = (broadcast_to(each, rows + each.shape[-1:]) for each in (x, positions))
    return move_axis(gather(x, [positions], last, mode, fill_value), last, axis)


@eager_jit
def put_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None,
    inplace: bool = True,
    *,
    mode: OutOfRange | None = None,
) -> Array:
    """The counterpart of `take_along_axis` for writing. It needs `inplace=False`."""
    only_copies(inplace)
    x, along = with_axis(arr, axis)
    if expects_in_range(mode):
        check_index(as_array(indices), x.shape[along])
    index, last = as_positions(indices, x.shape[along]), x.ndim - 1
    _check_axes("put_along_axis", x, index)
    rows, positions = move_axis(x, along, last), move_axis(index, along, last)
    shape = _common_rows(rows, positions) + positions.shape[-1:]
    new = move_axis(with_leading_axes(values, x.ndim), along, last)
    if shape[:-1] == rows.shape[:-1]:
        places, batch_axes = [broadcast_to(positions, shape)], last
    else:  # Several rows of positions write to one row of `x`, so each axis needs an index.
        counters = [iota(index.dtype, rows.shape[:-1], k) for k in range(last)]
        places, batch_axes = aligned([*(expand_dims(c, -1) for c in counters), positions], ()), 0
    result = scatter(rows, new, places, batch_axes, "set", as_mode(mode, "fill"))
    return reshape(move_axis(result, last, along), as_array(arr).shape)


@eager_jit
def first_positions(mask: Array, size: int) -> tuple[Array, Array]:
    """The first `size` positions at which a vector is true, then zeros, and which were found."""
    counts = cumulative("sum", convert(mask, default_int()), 0)
    # The counts show where the mask is true. With no other reader, it is computed inside the scan.
    earlier = movement.pad(counts, 0, [(1, -1, 0)])
    ranks = elementwise.select(less(earlier, counts), earlier, -1)
    blank = movement.full(Type((size,), counts.dtype), -1)
    positions = Scatter(0, "set", unique=True)(blank, iota(counts.dtype, mask.shape), ranks)
    return arithmetic.maximum(positions, 0), less(-1, positions)


def result_size(function: str, mask: Array, size: int | None) -> int:
    """The size that was asked for, or else how many elements of a concrete mask are true."""
    if size is not None:
        return as_shape(size)[0]
    return int(np.count_nonzero(known(mask, f"calls {function} without a static `size` on")))


def nonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
    """The coordinates of the elements that are not zero. Under `jit` it needs a static `size`."""
    x = at_least_axes("nonzero", a, 1)
    if size is None and not isinstance(a, Array):  # NumPy data stay concrete even under `jit`.
        size = int(np.count_nonzero(a))
    mask = ravel(truth(x))
    positions, found = first_positions(mask, result_size("nonzero", mask, size))
    coordinates = unravel_index(positions, [max(n, 1) for n in x.shape])
    if fill_value is None:
        return coordinates
    fillers = fill_value if isinstance(fill_value, tuple) else (fill_value,) * x.ndim
    if len(fillers) != x.ndim:
        raise ValueError(located(f"fill_value must be a scalar or a tuple of {x.ndim} of them."))
    return tuple(_where(found, *pair) for pair in zip(coordinates, fillers, strict=True))


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """`nonzero` of the flattened array."""
    return nonzero(ravel(a), size=size, fill_value=fill_value)[0]


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """The result of `nonzero` as a matrix, with one row for each element."""
    x = as_array(a)
    rows = stack(nonzero(with_leading_axes(x, 1), size=size, fill_value=fill_value), 1)
    return movement.slice_axis(rows, 1, 0, x.ndim)


@eager_jit
def unravel_index(indices: ArrayLike, shape: Sequence[int]) -> tuple[Array, ...]:
    """The coordinates of flat positions in a shape. Those out of range are clamped."""
    sizes = as_shape(shape)
    flat, coordinates = clamped(as_positions(indices, math.prod(sizes)), math.prod(sizes)), []
    for size in reversed(sizes):
        coordinates.append(arithmetic.rem(flat, size))
        flat = arithmetic.div(flat, size)
    return tuple(reversed(coordinates))


def ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: Sequence[int],
    mode: ChooseMode = "raise",
    order: Order = "C",
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """The flat positions of coordinates in a shape. The mode "raise" needs concrete ones."""
    one_of("ravel_multi_index", "mode", mode, ChooseMode)
    one_of("ravel_multi_index", "order", order, Order)
    if len(multi_index) != len(as_shape(dims)):
        raise ValueError(located(f"{len(multi_index)} coordinates do not fit the shape {dims}."))
    flat: Array = Literal(0, default_int())
    pairs = list(zip(multi_index, as_shape(dims), strict=True))
    for index, size in pairs if order == "C" else reversed(pairs):
        if mode == "raise":
            values = known(index, 'calls ravel_multi_index with the mode "raise" on')
            if ((values < 0) | (values >= size)).any():
                raise ValueError(located(f"a coordinate lies outside the shape {tuple(dims)}."))
        position = convert(as_positions(index, size, wrap=False), flat.dtype)
        position = remainder(position, size) if mode == "wrap" else clamped(position, size)
        flat = arithmetic.add(arithmetic.mul(flat, size), position)
    return convert(flat, dtype_or(dtype, flat.dtype))


def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
    out: None = None,
) -> Array:
    """The slices along an axis for which a vector is true. Under `jit` it needs a static `size`."""
    unsupported("compress", out=out)
    (x, axis), mask = with_axis(a, axis), truth(condition)
    is_long = mask.ndim == 1 and mask.size > x.shape[axis]
    if mask.ndim != 1 or (is_long and known(condition, _LONG_MASK)[x.shape[axis] :].any()):
        raise ValueError(
            located(f"the condition {mask.type} does not fit axis {axis} of {x.type}.")
        )
    positions, found = first_positions(mask, result_size("compress", mask, size))
    return take(x, _where(found, positions, x.shape[axis]), axis, fill_value=fill_value)


def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = 0
) -> Array:
    """`compress`, with both arrays flattened."""
    return compress(ravel(condition), arr, size=size, fill_value=fill_value)


def delete(
    arr: ArrayLike, obj: Any, axis: int | None = None, *, assume_unique_indices: bool = False
) -> Array:
    """Leave out some slices along an axis. Traced positions need `assume_unique_indices`."""
    x, axis = with_axis(arr, axis)
    size = x.shape[axis]
    if assume_unique_indices and isinstance(obj, Array) and obj.dtype in dtypes.INTEGERS:
        everything = movement.full(Type((size,), dtypes.bool_), True)
        keep = scatter(everything, as_array(False), [as_positions(obj, size)], 0, "set", "clip")
        return gather_axis(x, first_positions(keep, size - obj.size)[0], axis)
    if not isinstance(obj, slice | list):
        obj = known(obj, "calls delete with the positions in")
    return gather_axis(x, as_array(np.delete(np.arange(size), obj)), axis)
