"""Contractions of two arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._composite.attention.handwritten.call import users_product
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_axes, is_sequence
from fuselet._core.dtypes import DType
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import matmul
from fuselet._primitives.precision import PrecisionLike, is_exact
from fuselet._primitives.promotion import promote
from fuselet.lax._arguments import as_dtype

DotDimensionNumbers = tuple[
    tuple[Sequence[int], Sequence[int]], tuple[Sequence[int], Sequence[int]]
]


def factors(
    lhs: ArrayLike, rhs: ArrayLike, preferred: DTypeLike | None
) -> tuple[Array, Array, DType]:
    """The operands of a matmul, and its dtype. 8-bit floats may differ from the other operand."""
    a, b = as_array(lhs), as_array(rhs)
    if a.weak_type or b.weak_type or not {a.dtype, b.dtype} & dtypes.BYTE_FLOATS:
        a, b = promote(a, b)
    dtype = as_dtype(preferred, max(a.dtype, b.dtype, key=lambda dtype: dtype.itemsize))
    if a.dtype in dtypes.INEXACT and dtype not in dtypes.INEXACT:
        raise TypeError(located(f"a product of floats cannot have preferred_element_type {dtype}."))
    return a, b, dtype


def paired_axes(numbers: DotDimensionNumbers, a: Type, b: Type) -> DotDimensionNumbers:
    """Dimension numbers, checked, and with their axes counted from zero."""
    if not all(is_sequence(pair) and len(pair) == 2 for pair in (numbers, *numbers)):
        form = "((lhs_summed, rhs_summed), (lhs_batch, rhs_batch))"
        raise ValueError(located(f"dimension_numbers must be {form}, not {numbers}."))
    (a_summed, b_summed), (a_batch, b_batch) = numbers
    a_summed, a_batch = as_axes(a_summed, a.ndim), as_axes(a_batch, a.ndim)
    b_summed, b_batch = as_axes(b_summed, b.ndim), as_axes(b_batch, b.ndim)
    if {*a_summed} & {*a_batch} or {*b_summed} & {*b_batch}:
        raise TypeError(located(f"in {numbers}, an axis is both contracted and a batch axis."))
    return (a_summed, b_summed), (a_batch, b_batch)


@eager_jit
@takes_out_sharding
def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sum products over pairs of axes: `((lhs_summed, rhs_summed), (lhs_batch, rhs_batch))`.

    The result has the batch axes, then the other axes of `lhs`, then those of `rhs`.
    """
    a, b, dtype = factors(lhs, rhs, preferred_element_type)
    contracted, batch = paired_axes(dimension_numbers, a.type, b.type)
    options = dtype, is_exact(precision), users_product
    return matmul.dot_general(a, b, contracted, batch, *options)


@eager_jit
def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    dimension_numbers: DotDimensionNumbers | None = None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """The product of vectors or matrices; with `dimension_numbers`, the same as `dot_general`."""
    a, b = as_array(lhs), as_array(rhs)
    if dimension_numbers is None:
        if not {a.ndim, b.ndim} <= {1, 2} or a.shape[-1] != b.shape[0]:
            advice = "Give vectors or matrices whose inner sizes agree, or dimension_numbers."
            raise ValueError(located(f"cannot multiply {a.type} by {b.type}. {advice}"))
        dimension_numbers = ((a.ndim - 1,), (0,)), ((), ())
    return dot_general(
        a, b, dimension_numbers, precision, preferred_element_type, out_sharding=out_sharding
    )


@eager_jit
def batch_matmul(lhs: ArrayLike, rhs: ArrayLike, precision: PrecisionLike = None) -> Array:
    """The matmul of two stacks of matrices."""
    a, b = as_array(lhs), as_array(rhs)
    if a.ndim != b.ndim or a.ndim < 2:
        raise ValueError(located(f"{a.type} and {b.type} are not stacks of matrices of one rank."))
    batch = range(a.ndim - 2)
    return dot_general(a, b, (((-1,), (-2,)), (batch, batch)), precision)
