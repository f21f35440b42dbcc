"""Narrow floats are drawn in float32 and rounded once, since their few bits would lose tails."""

from __future__ import annotations

from ml_dtypes import finfo

from fuselet import lax
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.arithmetic import clamp
from fuselet._primitives.elementwise import convert, less, select, stop_gradient
from fuselet._primitives.promotion import converted
from fuselet.lax._arguments import as_dtype
from fuselet.random._arguments import float_dtype


def is_complex(dtype: DTypeLike | None) -> bool:
    return as_dtype(dtype, float) in dtypes.COMPLEX


def drawing_dtype(dtype: DTypeLike | None) -> DType:
    """The dtype in which samples of `dtype` are computed."""
    return dtypes.widened(float_dtype(dtype))


def rounded(x: Array, dtype: DTypeLike | None) -> Array:
    """Samples in their own dtype, which stay finite if that is a narrow one."""
    dtype = float_dtype(dtype)
    if dtype == x.dtype:
        return x
    largest = float(finfo(dtype).max)
    return convert(clamp(-largest, x, largest), dtype)


def rounded_within(
    x: Array, dtype: DTypeLike | None, low: ArrayLike, high: ArrayLike, *, includes_low: bool
) -> Array:
    """As `rounded`, for samples that must stay between bounds, be those rounded or not."""
    if float_dtype(dtype) == x.dtype:
        return x
    low, high = (stop_gradient(converted(bound, x.dtype)) for bound in (low, high))
    x, start, stop = (rounded(each, dtype) for each in (x, low, high))
    largest = float(finfo(x.dtype).max)
    least, most = lax.nextafter(start, largest), lax.nextafter(stop, -largest)
    if includes_low:
        least = select(less(convert(start, low.dtype), low), least, start)
    return select(
        less(most, least), x, select(less(x, least), least, select(less(most, x), most, x))
    )
