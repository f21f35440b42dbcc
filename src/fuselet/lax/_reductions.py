"""Reductions and running reductions over whole axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_axes, as_axis
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import bits, movement, reduction
from fuselet._primitives.compositions import log_of_sum
from fuselet._primitives.cumulative import Kind, cumulative
from fuselet._primitives.movement import Reduction
from fuselet.lax._arguments import as_dtype
from fuselet.lax._control_prefixes import associative_scan
from fuselet.lax._formulas import holomorphic
from fuselet.lax._windows import reduce


def _over(operand: ArrayLike, axes: Sequence[int]) -> tuple[Array, tuple[int, ...]]:
    x = as_array(operand)
    return x, as_axes(axes, x.ndim)


@eager_jit
@takes_out_sharding
def reduce_sum(operand: ArrayLike, axes: Sequence[int], *, out_sharding: Any = None) -> Array:
    """The sum over some axes, in the operand's dtype."""
    return movement.reduce_sum(*_over(operand, axes))


@eager_jit
def reduce_prod(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The product over some axes, in the operand's dtype."""
    return reduction.reduce_product(*_over(operand, axes))


@eager_jit
def reduce_max(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The maximum over some axes."""
    return reduction.reduce_max(*_over(operand, axes))


@eager_jit
def reduce_min(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The minimum over some axes."""
    return reduction.reduce_min(*_over(operand, axes))


def _position(kind: type[Reduction], operand: ArrayLike, axis: int, dtype: DTypeLike) -> Array:
    x, dtype = as_array(operand), as_dtype(dtype)
    axis = as_axis(axis, x.ndim)
    if x.shape[axis] == 0:
        raise ValueError(located(f"axis {axis} of {x.type} is empty, so it has no extreme."))
    if dtype not in dtypes.INTEGERS or x.shape[axis] - 1 > dtypes.extremes(dtype)[1]:
        advice = "Choose a wider integer index_dtype."
        raise ValueError(located(f"{dtype} cannot index axis {axis} of {x.type}. {advice}"))
    return reduction.first_extreme(kind((axis,)), x, dtype)


@eager_jit
def argmax(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The position of the first maximum along an axis, or of the first NaN."""
    return _position(reduction.Maximum, operand, axis, index_dtype)


@eager_jit
def argmin(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The position of the first minimum along an axis, or of the first NaN."""
    return _position(reduction.Minimum, operand, axis, index_dtype)


def _running(kind: Kind, operand: ArrayLike, axis: int, reverse: bool) -> Array:
    x = as_array(operand)
    return cumulative(kind, x, as_axis(axis, x.ndim), bool(reverse))


@eager_jit
def cumsum(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running sum along an axis."""
    return _running("sum", operand, axis, reverse)


@eager_jit
def cumprod(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running product along an axis."""
    return _running("product", operand, axis, reverse)


@eager_jit
def cummax(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running maximum along an axis."""
    return _running("max", operand, axis, reverse)


@eager_jit
def cummin(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running minimum along an axis."""
    return _running("min", operand, axis, reverse)


@eager_jit
def cumlogsumexp(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running `logsumexp` along an axis."""
    return holomorphic(lambda x: associative_scan(log_of_sum, x, reverse, axis), operand)


def _bitwise(combine: Callable[..., Array], x: Array, axes: Sequence[int]) -> Array:
    if x.dtype not in dtypes.INTEGERS:
        raise TypeError(located(f"a bitwise reduction needs integers or booleans, not {x.type}."))
    result: Array = reduce(x, 0, combine, axes)
    return result


@eager_jit
def reduce_and(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The bits that all elements have, over some axes."""
    return ~reduce_or(~as_array(operand), axes)


@eager_jit
def reduce_or(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The bits that any element has, over some axes."""
    x, over = _over(operand, axes)
    return x.any(over) if x.dtype == dtypes.bool_ else _bitwise(bits.bit_or, x, over)


@eager_jit
def reduce_xor(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The bits that an odd number of elements have, over some axes."""
    x, over = _over(operand, axes)
    return x.sum(over) % 2 == 1 if x.dtype == dtypes.bool_ else _bitwise(bits.bit_xor, x, over)
