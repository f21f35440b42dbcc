"""Reading and replacing blocks, at static positions or at positions that are arrays.

A dynamic position counts from the end if it is negative, and moves back to make its block fit.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

from fuselet._api.eager_jit import eager_jit
from fuselet._control.callback import check_index
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal, as_array
from fuselet._core.axes import as_axis, integers
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike
from fuselet._primitives import indexing
from fuselet._primitives.arithmetic import add, minimum
from fuselet._primitives.elementwise import convert, less, select
from fuselet._primitives.movement import replaced, slice_axis, take_slice
from fuselet.lax._arguments import agreeing
from fuselet.lax._shapes import expand_dims, squeeze


@eager_jit
def slice(
    operand: ArrayLike,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Array:
    """The elements from each start to each limit, which must lie within the operand."""
    x = as_array(operand)
    bounds = start_indices, limit_indices, (1,) * x.ndim if strides is None else strides
    if any(len(values) != x.ndim for values in bounds):
        raise TypeError(located(f"lax.slice needs a start, limit and stride per axis of {x.type}."))
    return take_slice(x, list(zip(*map(integers, bounds), strict=True)))


@eager_jit
def slice_in_dim(
    operand: ArrayLike,
    start_index: int | None,
    limit_index: int | None,
    stride: int = 1,
    axis: int = 0,
) -> Array:
    """`slice` along one axis. Negative bounds count from the end."""
    x = as_array(operand)
    axis = as_axis(axis, x.ndim)
    size = x.shape[axis]
    bounds = integers([start_index or 0, size if limit_index is None else limit_index])
    start, limit = (bound + size if bound < 0 else bound for bound in bounds)
    return slice_axis(x, axis, start, limit, operator.index(stride))


@eager_jit
def index_in_dim(operand: ArrayLike, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """The elements at one static position along an axis."""
    x, index = as_array(operand), operator.index(index)
    size = x.shape[as_axis(axis, x.ndim)]
    if not -size <= index < size:
        raise IndexError(located(f"index {index} is out of bounds for axis {axis} of {x.type}."))
    picked = slice_in_dim(x, index % size, index % size + 1, 1, axis)
    return picked if keepdims else squeeze(picked, [axis])


def _start(index: ArrayLike, size: int, wraps: bool) -> Array:
    """A start in a signed dtype that is wide enough for the axis."""
    index = as_array(index)
    if index.shape or index.dtype not in dtypes.INTEGERS:
        raise TypeError(located(f"a start index must be an integer scalar, not {index.type}."))
    if isinstance(index, Literal):
        value = int(index) + size if wraps and int(index) < 0 else int(index)
        return Literal(min(max(value, 0), size), dtypes.int32 if size < 2**31 else dtypes.int64)
    if index.dtype in (dtypes.uint32, dtypes.uint64):
        index, wraps = minimum(index, size), False
    wide = index.dtype.itemsize == 8 or size >= 2**31
    index = convert(index, dtypes.int64 if wide else dtypes.int32)
    return select(less(index, 0), add(index, size), index) if wraps else index


def _starts(
    x: Array, indices: Array | Sequence[ArrayLike], block: Shape, negative: bool | Sequence[bool]
) -> list[Array]:
    if len(indices) != x.ndim:
        raise ValueError(located(f"{x.type} needs {x.ndim} start indices, not {len(indices)}."))
    if isinstance(indices, Array):
        indices = [index_in_dim(indices, axis, keepdims=False) for axis in range(x.ndim)]
    wraps = [negative] * x.ndim if isinstance(negative, bool) else negative
    if len(wraps) != x.ndim:
        raise ValueError(located(f"allow_negative_indices must be one bool, or {x.ndim} of them."))
    for index, size, wrap, length in zip(indices, x.shape, wraps, block, strict=False):
        if length <= size:  # A larger block is refused whatever its start.
            check_index(as_array(index), size, wrap, length)
    return [_start(*each) for each in zip(indices, x.shape, wraps, strict=True)]


@eager_jit
def dynamic_slice(
    operand: ArrayLike,
    start_indices: Array | Sequence[ArrayLike],
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """A block of static sizes that starts at a computed position."""
    x, sizes = as_array(operand), integers(slice_sizes)
    starts = _starts(x, start_indices, sizes, allow_negative_indices)
    return indexing.DynamicSlice(sizes)(x, *starts)


@eager_jit
def dynamic_slice_in_dim(
    operand: ArrayLike,
    start_index: ArrayLike,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_slice` along one axis."""
    x = as_array(operand)
    axis = as_axis(axis, x.ndim)
    starts, sizes = replaced([0] * x.ndim, axis, start_index), replaced(x.shape, axis, slice_size)
    return dynamic_slice(x, starts, sizes, allow_negative_indices=allow_negative_indices)


@eager_jit
def dynamic_index_in_dim(
    operand: ArrayLike,
    index: ArrayLike,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """The elements at one computed position along an axis."""
    picked = dynamic_slice_in_dim(
        operand, index, 1, axis, allow_negative_indices=allow_negative_indices
    )
    return picked if keepdims else squeeze(picked, [axis])


@eager_jit
def dynamic_update_slice(
    operand: ArrayLike,
    update: ArrayLike,
    start_indices: Array | Sequence[ArrayLike],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """The operand with the block at a computed position replaced by `update`."""
    x, update = agreeing("dynamic_update_slice", operand, update)
    starts = _starts(x, start_indices, update.shape, allow_negative_indices)
    return indexing.dynamic_update_slice(x, update, *starts)


@eager_jit
def dynamic_update_slice_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    start_index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_update_slice` along one axis."""
    x = as_array(operand)
    starts = replaced([0] * x.ndim, as_axis(axis, x.ndim), start_index)
    return dynamic_update_slice(x, update, starts, allow_negative_indices=allow_negative_indices)


@eager_jit
def dynamic_update_index_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """As `dynamic_update_slice_in_dim`, but `update` may lack the axis."""
    x, update = as_array(operand), as_array(update)
    if update.ndim != x.ndim:
        update = expand_dims(update, [axis])
    return dynamic_update_slice_in_dim(
        x, update, index, axis, allow_negative_indices=allow_negative_indices
    )
