"""Reductions and their running forms. Narrow floats accumulate in float32 and round once."""

from __future__ import annotations

from typing import Any

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import Axes, as_axes, as_axis
from fuselet._core.options import unsupported
from fuselet._core.promotion import default_int
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import arithmetic, movement, reduction
from fuselet._primitives.arithmetic import add, mul, sub
from fuselet._primitives.compositions import kept
from fuselet._primitives.cumulative import Kind, cumulative
from fuselet._primitives.elementwise import convert, select
from fuselet._primitives.movement import Reduction, Sum, broadcast_to, reshape
from fuselet._primitives.promotion import converted
from fuselet._primitives.reduction import Maximum, Minimum, Product
from fuselet.numpy._arguments import dtype_or, truth, with_axis

_COMBINERS = {Sum: add, Product: mul, Maximum: arithmetic.maximum, Minimum: arithmetic.minimum}
_ON_BOOLEANS = {Sum: Maximum, Product: Minimum}


def as_mask(where: ArrayLike, shape: Shape) -> Array:
    """The argument `where` of a reduction, broadcast to its operand."""
    mask = as_array(where)
    if mask.dtype != dtypes.bool_:
        raise ValueError(located(f"`where` must be boolean, not {mask.dtype}. Compare it with 0."))
    return broadcast_to(mask, shape)


def reduced(
    kind: type[Reduction],
    x: Array,
    axis: Axes,
    keepdims: bool,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """A reduction in the dtype of `x`, with the options that NumPy gives them all."""
    if x.dtype == dtypes.bool_:
        kind = _ON_BOOLEANS.get(kind, kind)
    axes = tuple(sorted(as_axes(axis, x.ndim)))
    primitive, x = kind(axes), convert(x, x.dtype)
    if where is not None:
        x = select(as_mask(where, x.shape), x, primitive.identity(x.dtype))
    result = primitive(x) if axes else x
    if initial is not None:
        start = converted(initial, x.dtype)
        if start.shape:
            raise ValueError(located(f"`initial` must be a scalar, not {start.type}."))
        result = _COMBINERS[kind](start, result)
    return reshape(result, kept(x.shape, axes)) if keepdims else result


def _accumulate(
    kind: type[Reduction],
    a: ArrayLike,
    dtype: DTypeLike | None,
    promote_integers: bool,
    *options: Any,
) -> Array:
    x = as_array(a)
    if dtype is None:
        dtype = x.dtype
        if x.dtype == dtypes.bool_ or (promote_integers and x.dtype in dtypes.INTEGERS):
            dtype = dtypes.uint64 if x.dtype in dtypes.UNSIGNED else dtypes.int64
    dtype = dtypes.canonical(dtype)
    working = dtype if x.dtype == dtype else dtypes.widened(dtype)
    return convert(reduced(kind, convert(x, working), *options), dtype)


@eager_jit
def sum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """The sum along some axes. Booleans and narrow integers are summed as the default integer."""
    unsupported("sum", out=out)
    return _accumulate(Sum, a, dtype, promote_integers, axis, keepdims, initial, where)


@eager_jit
def prod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """The product along some axes. Booleans and narrow integers become the default integer."""
    unsupported("prod", out=out)
    return _accumulate(Product, a, dtype, promote_integers, axis, keepdims, initial, where)


def _extreme(
    kind: type[Reduction],
    a: ArrayLike,
    axis: Axes,
    keepdims: bool,
    initial: ArrayLike | None,
    where: ArrayLike | None,
) -> Array:
    x = as_array(a)
    if initial is None and (where is not None or 0 in [x.shape[k] for k in as_axes(axis, x.ndim)]):
        cause = f"an empty axis of {x.type}" if where is None else "a selection by `where`"
        raise ValueError(located(f"the {kind(()).name} of {cause} needs `initial`."))
    return reduced(kind, x, axis, keepdims, initial, where)


@eager_jit
def max(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The greatest element along some axes, or NaN if there is one."""
    unsupported("max", out=out)
    return _extreme(Maximum, a, axis, keepdims, initial, where)


@eager_jit
def min(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The least element along some axes, or NaN if there is one."""
    unsupported("min", out=out)
    return _extreme(Minimum, a, axis, keepdims, initial, where)


@eager_jit
def ptp(a: ArrayLike, axis: Axes = None, out: None = None, keepdims: bool = False) -> Array:
    """The distance from the least element to the greatest."""
    return sub(max(a, axis, out, keepdims), min(a, axis, out, keepdims))


@eager_jit
def all(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Whether no element along some axes is zero."""
    unsupported("all", out=out)
    return reduced(Minimum, truth(a), axis, keepdims, where=where)


@eager_jit
def any(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Whether some element along some axes is not zero."""
    unsupported("any", out=out)
    return reduced(Maximum, truth(a), axis, keepdims, where=where)


@eager_jit
def count_nonzero(a: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Array:
    """How many elements along some axes are not zero."""
    return sum(truth(a), axis, keepdims=keepdims)


def _position(
    kind: type[Reduction], a: ArrayLike, axis: int | None, keepdims: bool | None
) -> Array:
    x, along = with_axis(a, axis)
    if x.shape[along] == 0:
        raise ValueError(located(f"an empty axis of {x.type} has no {kind(()).name} to find."))
    position = reduction.first_extreme(kind((along,)), x, default_int())
    shape = as_array(a).shape
    return reshape(position, kept(shape, as_axes(axis, len(shape)))) if keepdims else position


@eager_jit
def argmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The position of the first greatest element, or of the first NaN."""
    unsupported("argmax", out=out)
    return _position(Maximum, a, axis, keepdims)


@eager_jit
def argmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The position of the first least element, or of the first NaN."""
    unsupported("argmin", out=out)
    return _position(Minimum, a, axis, keepdims)


def running(kind: Kind, a: ArrayLike, axis: int | None, dtype: DTypeLike | None) -> Array:
    """Each element combined with all before it, along an axis or in the flattened array."""
    x, along = with_axis(a, axis)
    dtype = dtype_or(dtype, default_int() if x.dtype == dtypes.bool_ else x.dtype)
    if dtype == dtypes.bool_ and kind in ("sum", "product"):
        kind = "max" if kind == "sum" else "min"
    return cumulative(kind, convert(x, dtype), along)


@eager_jit
def cumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    """Running sums along an axis, or along the flattened array."""
    unsupported("cumsum", out=out)
    return running("sum", a, axis, dtype)


@eager_jit
def cumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    """Running products along an axis, or along the flattened array."""
    unsupported("cumprod", out=out)
    return running("product", a, axis, dtype)


def _standard_running(
    kind: Kind, a: ArrayLike, axis: int | None, dtype: DTypeLike | None, include_initial: bool
) -> Array:
    x = as_array(a)
    if not x.ndim or (axis is None and x.ndim > 1):
        raise ValueError(located(f"a running {kind} needs a vector or an `axis`, not {x.type}."))
    along = as_axis(axis or 0, x.ndim)
    dtype = sum(x).dtype if dtype is None and kind == "sum" else dtype
    widths = [(int(include_initial and k == along), 0, 0) for k in range(x.ndim)]
    return movement.pad(running(kind, x, along, dtype), int(kind == "product"), widths)


@eager_jit
def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Array:
    """The running sum, which with `include_initial` starts with a zero."""
    return _standard_running("sum", x, axis, dtype, include_initial)


@eager_jit
def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Array:
    """The running product, which with `include_initial` starts with a one."""
    return _standard_running("product", x, axis, dtype, include_initial)
