"""Making arrays, and rearranging their elements. Under `jit`, none of this moves any data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fuselet._api.constraints import reshard, takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, Concrete, Literal, as_array, to_numpy
from fuselet._core.axes import as_axes, as_axis, as_shape, integers
from fuselet._core.mesh import NamedSharding, named
from fuselet._core.options import unsupported
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import elementwise, movement
from fuselet._primitives.compositions import common_shape, with_unit_axes, without_unit_axes
from fuselet._primitives.promotion import converted
from fuselet.lax._arguments import agreeing, as_dtype


@eager_jit
def full(
    shape: Sequence[int],
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    sharding: Any = None,
) -> Array:
    """An array that holds one value everywhere."""
    value = as_array(fill_value) if dtype is None else converted(fill_value, as_dtype(dtype))
    if value.shape:
        raise TypeError(located(f"lax.full needs a scalar, not {value.type}. Use numpy.full."))
    if isinstance(sharding := named(sharding), NamedSharding):
        return in_blocks(value, as_shape(shape), sharding)
    unsupported("full", sharding=sharding)
    return movement.broadcast_to(value, as_shape(shape))


@eager_jit
def in_blocks(value: Array, shape: Shape, sharding: NamedSharding) -> Array:
    """A value broadcast to a shape. Each rank makes only its own block."""
    return reshard(movement.broadcast_to(value, shape), sharding)


def sharding_of(model: Any, shape: Any) -> NamedSharding | None:
    """The sharding for an array like `model`. Under `jit`, propagation chooses it instead."""
    is_same = isinstance(model, Concrete) and (shape is None or as_shape(shape) == model.shape)
    return model._device._sharding if is_same else None


@eager_jit
def full_like(
    x: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    shape: Sequence[int] | None = None,
    sharding: Any = None,
) -> Array:
    """As `full`, with the shape and dtype of `x` unless others are given."""
    x = as_array(x)
    value = converted(fill_value, as_dtype(dtype, x.dtype), dtype is None and x.weak_type)
    sharding = sharding or sharding_of(x, shape)
    return full(x.shape if shape is None else shape, value, sharding=sharding)


def iota(dtype: DTypeLike, size: int) -> Array:
    """The numbers from 0 to `size`, excluded."""
    return broadcasted_iota(dtype, (size,), 0)


@eager_jit
@takes_out_sharding
def broadcasted_iota(
    dtype: DTypeLike, shape: Sequence[int], dimension: int, *, out_sharding: Any = None
) -> Array:
    """An array in which each element holds its own position along one axis."""
    shape = as_shape(shape)
    return movement.iota(as_dtype(dtype), shape, as_axis(dimension, len(shape)))


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape to which NumPy's rules broadcast all the given ones."""
    return common_shape(*map(as_shape, shapes))


@eager_jit
@takes_out_sharding
def broadcast(operand: ArrayLike, sizes: Sequence[int], *, out_sharding: Any = None) -> Array:
    """Repeat an array along new leading axes."""
    x = as_array(operand)
    return movement.broadcast_to(x, (*as_shape(sizes), *x.shape))


@eager_jit
@takes_out_sharding
def broadcast_in_dim(
    operand: ArrayLike,
    shape: Sequence[int],
    broadcast_dimensions: Sequence[int],
    *,
    out_sharding: Any = None,
) -> Array:
    """Broadcast to `shape`, with axis `k` of the operand as axis `broadcast_dimensions[k]`."""
    x, shape = as_array(operand), as_shape(shape)
    axes = as_axes(broadcast_dimensions, len(shape))
    if len(axes) == x.ndim:
        x, axes = movement.transpose(x, [axes.index(a) for a in sorted(axes)]), tuple(sorted(axes))
    return movement.broadcast_in_dim(x, shape, axes)


@eager_jit
def broadcast_to_rank(x: ArrayLike, rank: int) -> Array:
    """Put axes of size 1 in front until there are `rank` axes."""
    return broadcast(x, (1,) * (rank - as_array(x).ndim))


@eager_jit
@takes_out_sharding
def reshape(
    operand: ArrayLike,
    new_sizes: Sequence[int],
    dimensions: Sequence[int] | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The same elements under another shape, after transposing by `dimensions` if given."""
    x = as_array(operand) if dimensions is None else transpose(operand, dimensions)
    return movement.reshape(x, as_shape(new_sizes))


@eager_jit
def collapse(operand: ArrayLike, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """Merge a run of axes into one."""
    x = as_array(operand)
    start, stop, _ = slice(start_dimension, stop_dimension).indices(x.ndim)
    if stop < start:
        raise ValueError(located(f"there are no axes from {start} to {stop} to collapse."))
    return movement.reshape(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


@eager_jit
def squeeze(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Remove axes of size 1."""
    x = as_array(array)
    return without_unit_axes(x, as_axes(dimensions, x.ndim))


@eager_jit
def expand_dims(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Insert axes of size 1, at these positions of the result."""
    x = as_array(array)
    return with_unit_axes(x, as_axes(dimensions, x.ndim + len(dimensions)))


@eager_jit
def transpose(operand: ArrayLike, permutation: Sequence[int]) -> Array:
    """Axis `k` of the result is axis `permutation[k]` of the operand."""
    return movement.transpose(as_array(operand), integers(permutation))


@eager_jit
def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Reverse the order of the elements along some axes."""
    x = as_array(operand)
    return movement.reverse(x, as_axes(dimensions, x.ndim))


@eager_jit
def concatenate(operands: Array | Sequence[ArrayLike], dimension: int) -> Array:
    """Join arrays of one dtype along an axis."""
    if len(operands) == 0:
        raise ValueError(located("lax.concatenate needs at least one array."))
    if isinstance(operands, Array):
        rows = movement.split(operands, [1] * len(operands), 0)
        operands = [squeeze(row, [0]) for row in rows]
    pieces = agreeing("concatenate", *operands)
    return movement.concatenate(pieces, as_axis(dimension, pieces[0].ndim))


@eager_jit
def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> Sequence[Array]:
    """Cut an axis into pieces of the given sizes."""
    x = as_array(operand)
    return list(movement.split(x, integers(sizes), as_axis(axis, x.ndim)))


@eager_jit
def pad(
    operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[tuple[int, int, int]]
) -> Array:
    """Put a value `(before, after, between)` the elements of each axis. Negative widths cut."""
    x, filler = agreeing("pad", operand, padding_value)
    widths = [(low, high, gap) for low, high, gap in map(integers, padding_config)]
    if len(widths) != x.ndim or filler.shape or any(gap < 0 for *_, gap in widths):
        needs = "a scalar, and for each axis (low, high, interior) with interior >= 0"
        raise ValueError(located(f"to pad {x.type}, give {needs}; not {filler.type} and {widths}."))
    if isinstance(filler, Literal):
        return movement.pad(x, to_numpy(filler)[()], widths)
    kept = movement.pad(movement.full(x.type.with_dtype(dtypes.bool_), True), False, widths)
    return elementwise.select(kept, movement.pad(x, 0, widths), filler)


@takes_out_sharding
def empty(shape: Sequence[int], dtype: DTypeLike, *, out_sharding: Any = None) -> Array:
    """An array whose values do not matter. They are zeros."""
    return full(shape, 0, dtype)


@eager_jit
def broadcast_like(arr: ArrayLike, like_arr: ArrayLike) -> Array:
    """Broadcast an array to the shape of another."""
    x, shape = as_array(arr), as_array(like_arr).shape
    return broadcast_in_dim(x, shape, range(len(shape) - x.ndim, len(shape)))


@eager_jit
def stack(operands: Sequence[ArrayLike], axis: int = 0) -> Array:
    """Join arrays of one shape and dtype along a new axis."""
    thick = [expand_dims(x, [axis]) for x in operands]
    return concatenate(thick, as_axis(axis, thick[0].ndim) if thick else 0)


@eager_jit
def unstack(x: ArrayLike, axis: int = 0) -> tuple[Array, ...]:
    """The slices along an axis: the inverse of `stack`."""
    array = as_array(x)
    count = array.shape[as_axis(axis, array.ndim)]
    return tuple(squeeze(row, [axis]) for row in split(array, [1] * count, axis)) if count else ()


@eager_jit
def tile(operand: ArrayLike, reps: Sequence[int]) -> Array:
    """Repeat the whole array, along each axis as often as `reps` says."""
    x, counts = as_array(operand), as_shape(reps)
    if len(counts) != x.ndim:
        raise TypeError(located(f"tile needs a count for each axis of {x.type}, not {counts}."))
    pairs = list(zip(counts, x.shape, strict=True))
    copies = broadcast_in_dim(x, [n for pair in pairs for n in pair], range(1, 2 * x.ndim, 2))
    return reshape(copies, [count * size for count, size in pairs])
