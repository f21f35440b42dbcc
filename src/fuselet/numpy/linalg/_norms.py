"""Norms. Narrow floats are summed in float32, and the gradient at zero is zero."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.axes import Axes, as_axes
from fuselet._core.dtypes import real_of
from fuselet._core.options import one_of
from fuselet._core.promotion import default_int
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import arithmetic, elementwise, functions, movement
from fuselet._primitives.complex import magnitude, squared_magnitude
from fuselet._primitives.compositions import kept
from fuselet._primitives.elementwise import convert
from fuselet._primitives.promotion import promote_inexact, widen
from fuselet.lax._matrices import matrices
from fuselet.numpy import _reductions
from fuselet.numpy._arguments import truth
from fuselet.numpy._logic import greater, isfinite, isnan, logical_and, logical_not
from fuselet.numpy._moments import flat_root
from fuselet.numpy._reductions import count_nonzero
from fuselet.numpy._shapes import expand_dims, moveaxis
from fuselet.numpy.linalg._factorizations import svd, svdvals
from fuselet.numpy.linalg._solving import inv, significant

Order = int | float | str | None


def _vector_norm(x: Array, order: Order, axes: Sequence[int]) -> Array:
    if isinstance(order, str):
        raise ValueError(located(f"the order of a vector norm is a number or inf, not {order!r}."))
    if order is None or order == 2:
        return flat_root(_reductions.sum(squared_magnitude(x), axes))
    if order == math.inf:
        return _reductions.max(magnitude(x), axes, initial=None if x.size else 0)
    if order == -math.inf:
        return _reductions.min(magnitude(x), axes)
    if order in (0, 1):
        return _reductions.sum(magnitude(x) if order else truth(x), axes, real_of(x.dtype))
    # Dividing by the greatest magnitude, or least for a negative order, keeps the powers in range.
    scale = elementwise.stop_gradient(_vector_norm(x, math.copysign(math.inf, order), axes))
    scale = elementwise.select(logical_and(scale, isfinite(scale)), scale, 1)
    scaled = arithmetic.div(magnitude(x), expand_dims(scale, axes))
    total = _reductions.sum(functions.power(scaled, order), axes)
    return arithmetic.mul(scale, flat_root(total, lambda t: functions.power(t, 1 / order)))


def _matrix_norm(x: Array, order: Order) -> Array:
    """The norm over the last two axes."""
    one_of(
        "a matrix norm", "ord", order, (None, "f", "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
    )
    if order == "nuc":
        return _reductions.sum(svdvals(x), -1)
    if order is None or isinstance(order, str):
        return _vector_norm(x, 2, (-2, -1))
    if abs(order) == 2:
        sizes = svdvals(x)
    else:  # The sums of the columns for 1, and those of the rows for infinity.
        sizes = _reductions.sum(magnitude(x), -2 if abs(order) == 1 else -1)
    return _vector_norm(sizes, math.copysign(math.inf, order), (-1,))


def _norm(
    measure: Callable[[Array, Sequence[int]], Array], a: ArrayLike, axis: Axes, keepdims: bool
) -> Array:
    (x,) = promote_inexact(a)
    axes = as_axes(axis, x.ndim)
    result = convert(measure(widen(x), axes), real_of(x.dtype))
    return movement.reshape(result, kept(x.shape, axes)) if keepdims else result


@eager_jit
def vector_norm(
    x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: Order = 2
) -> Array:
    """The norm of the vectors that some axes hold."""
    return _norm(lambda wide, axes: _vector_norm(wide, ord, axes), x, axis, keepdims)


@eager_jit
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Order = "fro") -> Array:
    """The norm of the matrices that the last two axes hold."""
    return norm(x, ord, (-2, -1), keepdims)


@eager_jit
def norm(x: ArrayLike, ord: Order = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """A vector norm over one axis or a matrix norm over two. By default, that of all elements."""
    count = len(as_axes(axis, as_array(x).ndim))
    if count == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    if count != 2:
        raise ValueError(located(f"a norm is over one or two axes, not {count}. Use vector_norm."))
    return _norm(
        lambda wide, axes: _matrix_norm(moveaxis(wide, axes, (-2, -1)), ord), x, axis, keepdims
    )


@eager_jit
def matrix_rank(
    M: ArrayLike,
    rtol: ArrayLike | None = None,
    *,
    hermitian: bool = False,
    tol: ArrayLike | None = None,
) -> Array:
    """How many singular values exceed a cutoff. As in JAX, `rtol` and `tol` are both absolute."""
    if rtol is not None and tol is not None:
        raise ValueError(located("give either rtol or tol, not both."))
    if as_array(M).ndim < 2:
        return convert(_reductions.any(M), default_int())
    x, _ = matrices("matrix_rank", M)
    values = svd(x, compute_uv=False, hermitian=hermitian)
    cutoff = tol if rtol is None else rtol
    if cutoff is not None:
        return count_nonzero(greater(values, expand_dims(cutoff, -1)), -1)
    return count_nonzero(significant(values, max(x.shape[-2:]) * float(np.finfo(x.dtype).eps)), -1)


@eager_jit
def cond(x: ArrayLike, p: Order = None) -> Array:
    """The condition number: the norm of a matrix times the norm of its inverse."""
    a, dtype = matrices("cond", x)
    if p in (None, 2, -2):
        sign = -1 if p == -2 else 1
        result = arithmetic.div(_matrix_norm(a, 2 * sign), _matrix_norm(a, -2 * sign))
    else:
        result = arithmetic.mul(_matrix_norm(a, p), _matrix_norm(inv(a), p))
    singular = logical_and(isnan(result), logical_not(_reductions.any(isnan(a), (-2, -1))))
    return convert(elementwise.select(singular, math.inf, result), real_of(dtype))
