"""Convolving and correlating vectors: the shorter one slides along the longer."""

from __future__ import annotations

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.choices import Extent
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import arithmetic, elementwise, movement
from fuselet._primitives.complex import conj
from fuselet._primitives.precision import PrecisionLike, is_exact
from fuselet._primitives.promotion import promote_inexact
from fuselet.numpy._arguments import dtype_or
from fuselet.numpy._positions import gather_axis


def _slide(
    a: ArrayLike,
    v: ArrayLike,
    mode: Extent,
    flip: bool,
    precision: PrecisionLike,
    dtype: DTypeLike | None,
) -> Array:
    """Dot products of the shorter vector with each window of the longer."""
    one_of("convolve or correlate", "mode", mode, Extent)
    x, y = promote_inexact(a, v)
    if x.ndim != 1 or y.ndim != 1 or not x.size or not y.size:
        raise ValueError(
            located(f"expected vectors that are not empty, not {x.type} and {y.type}.")
        )
    y = y if flip else conj(y)
    swapped = x.size < y.size
    x, y = (y, x) if swapped else (x, y)
    before, after = {
        "full": (y.size - 1,) * 2,
        "same": (y.size // 2, (y.size - 1) // 2),
        "valid": (0, 0),
    }[mode]
    padded = movement.pad(x, 0, [(before, after, 0)])
    shape = padded.size - y.size + 1, y.size
    positions = arithmetic.add(*(movement.iota(dtypes.int32, shape, axis) for axis in (0, 1)))
    dtype = dtype_or(dtype, x.dtype)
    is_exact(precision)  # Checked only: these products never use TF32.
    factors = gather_axis(padded, positions, 0), movement.reverse(y, [0] * flip)
    products = arithmetic.mul(*(elementwise.convert(f, dtypes.widened(dtype)) for f in factors))
    sums = elementwise.convert(movement.reduce_sum(products, [1]), dtype)
    return movement.reverse(sums, [0] * (swapped and not flip))


@eager_jit
def convolve(
    a: ArrayLike,
    v: ArrayLike,
    mode: Extent = "full",
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The convolution of two vectors."""
    return _slide(a, v, mode, True, precision, preferred_element_type)


@eager_jit
def correlate(
    a: ArrayLike,
    v: ArrayLike,
    mode: Extent = "valid",
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The cross-correlation of two vectors."""
    return _slide(a, v, mode, False, precision, preferred_element_type)
