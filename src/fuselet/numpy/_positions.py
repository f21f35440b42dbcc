"""Index arrays: making them wide enough, and what happens to those that are out of range."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array, Literal, as_array
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike
from fuselet._primitives import arithmetic, bits
from fuselet._primitives.elementwise import convert, less, less_equal, select
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import broadcast_in_dim, broadcast_to
from fuselet._primitives.promotion import converted

_MODES = {"clip": "clip", "fill": "fill", "drop": "fill", "promise_in_bounds": "promise_in_bounds"}


def as_mode(mode: Any, default: str) -> str:
    """One of "clip", "fill" (which when writing means to drop) and "promise_in_bounds"."""
    if mode is None:
        return default
    if not isinstance(mode, str):  # A `lax.GatherScatterMode`.
        mode = getattr(mode, "name", "").lower().removesuffix("_or_drop")
    one_of("indexing", "mode", mode, _MODES)
    return _MODES[mode]


def expects_in_range(mode: Any) -> bool:
    """Whether the caller made no provision for positions out of range."""
    return as_mode(mode, "promise_in_bounds") == "promise_in_bounds"


def wrapped(index: Array, size: int) -> Array:
    """Count negative positions from the end."""
    return select(less(index, 0), arithmetic.add(index, size), index)


def as_positions(index: ArrayLike, size: int, wrap: bool = True) -> Array:
    """Signed positions along an axis, in a dtype that holds its size whatever theirs was."""
    x = as_array(index)
    if x.dtype not in dtypes.INTEGERS:
        advice = "Convert it with astype(int)."
        raise TypeError(located(f"an index must hold integers, not {x.dtype}. {advice}"))
    wide = dtypes.int64 if x.dtype.itemsize == 8 or size >= 2**31 else dtypes.int32
    if x.dtype in dtypes.UNSIGNED:
        too_wide = x.dtype.itemsize == wide.itemsize
        return convert(arithmetic.minimum(x, size) if too_wide else x, wide)
    return wrapped(convert(x, wide), size) if wrap else convert(x, wide)


def clamped(positions: Array, size: int) -> Array:
    return arithmetic.clamp(0, positions, max(size - 1, 0))


def in_range(indices: Sequence[Array], sizes: Sequence[int]) -> Array:
    pairs = zip(indices, sizes, strict=True)
    return reduce(bits.bit_and, [bits.bit_and(less_equal(0, i), less(i, n)) for i, n in pairs])


def filler(fill_value: ArrayLike | None, x: Array) -> Array:
    """What is read out of range: by default NaN, the most extreme integer, or True."""
    if fill_value is not None:
        return converted(fill_value, x.dtype, x.weak_type)
    if x.dtype in dtypes.INEXACT or x.dtype is dtypes.key:
        return Literal(0 if x.dtype is dtypes.key else math.nan, x.dtype, x.weak_type)
    least, most = dtypes.extremes(x.dtype)
    return Literal(least or most, x.dtype, x.weak_type)


def aligned(indices: Sequence[Array], batch: Shape) -> list[Array]:
    """Indices as `Gather` and `Scatter` take them: of one dtype and shape, behind batch axes."""
    shape = batch + np.broadcast_shapes(*(index.shape for index in indices))
    dtype = np.result_type(*(index.dtype for index in indices))
    return [broadcast_to(convert(index, dtype), shape) for index in indices]


def gather(
    x: Array, indices: Sequence[Array], batch_axes: int, mode: str, fill_value: ArrayLike | None
) -> Array:
    """`Gather`, with positions out of range clamped, or under the mode "fill" reading a filler."""
    sizes = x.shape[batch_axes:][: len(indices)]
    if mode != "fill":
        return Gather(batch_axes)(x, *map(clamped, indices, sizes))
    picked, fill = Gather(batch_axes)(x, *indices), filler(fill_value, x)
    if isinstance(fill, Literal) and not any(fill._data.tobytes()):
        return picked  # `Gather` itself reads zero out of range.
    inside = in_range(indices, sizes)
    return select(broadcast_in_dim(inside, picked.shape, range(inside.ndim)), picked, fill)


def gather_axis(x: Array, positions: Array, axis: int) -> Array:
    """Whole slices of `x` at positions along one axis, which must be in range."""
    return Gather(axis)(x, *aligned([positions], x.shape[:axis]))
