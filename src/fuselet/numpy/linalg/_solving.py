"""Linear systems, inverses and repeated products."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fuselet._api.custom import custom_jvp
from fuselet._api.eager_jit import eager_jit
from fuselet._composite.linalg.base import adjoint, as_row, dot, hermitian_part, times
from fuselet._composite.linalg.systems import Solve, inverse
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import elementwise, movement
from fuselet._primitives.arithmetic import add, div, mul, sub
from fuselet._primitives.complex import squared_magnitude
from fuselet._primitives.elementwise import convert, less, select
from fuselet._primitives.movement import broadcast_to, reshape
from fuselet._primitives.precision import PrecisionLike
from fuselet._primitives.promotion import converted, promote_inexact
from fuselet.lax._matrices import matrices, narrowed
from fuselet.numpy import _reductions
from fuselet.numpy._creation import eye
from fuselet.numpy._einsum import einsum
from fuselet.numpy._products import matmul
from fuselet.numpy._reductions import count_nonzero
from fuselet.numpy._selecting import where
from fuselet.numpy._shapes import expand_dims, moveaxis, ravel
from fuselet.numpy.linalg._factorizations import svd


@eager_jit
def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """The `x` with `a @ x == b`, for a vector or matrices `b`. Not finite if `a` is singular."""
    left, right = promote_inexact(a, b)
    x, dtype = matrices("solve", left, square=True)
    columns = convert(reshape(right, (right.size, 1)) if right.ndim == 1 else right, x.dtype)
    if columns.shape[-2:-1] != x.shape[-1:]:
        advice = "For a stack of vectors, pass b[..., None]."
        raise ValueError(located(f"cannot solve {x.type} for {right.type}. {advice}"))
    result = Solve()(x, columns)
    return convert(reshape(result, result.shape[:-1]) if right.ndim == 1 else result, dtype)


@eager_jit
def inv(a: ArrayLike) -> Array:
    """The inverse. It is not finite if `a` is singular."""
    x, dtype = matrices("inv", a, square=True)
    return convert(inverse(x), dtype)


@eager_jit
def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse for `tensordot`, of a tensor whose first `ind` axes are its rows."""
    x = as_array(a)
    size = math.prod(x.shape[:ind])
    if ind <= 0 or size != math.prod(x.shape[ind:]):
        problem = f"the first {ind} axes of {x.type} must hold as many elements as the others."
        raise ValueError(located(problem))
    return reshape(inv(reshape(x, (size, size))), x.shape[ind:] + x.shape[:ind])


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """The `x` with `tensordot(a, x, x.ndim) == b`, once `axes` are moved to the end of `a`."""
    x, right = as_array(a), as_array(b)
    x = moveaxis(x, tuple(axes), tuple(range(-len(axes), 0))) if axes else x
    if x.shape[: right.ndim] != right.shape or math.prod(x.shape[right.ndim :]) != right.size:
        problem = f"{x.type} must start with the axes of {right.type}, and be square."
        raise ValueError(located(problem))
    return reshape(solve(reshape(x, (right.size,) * 2), ravel(right)), x.shape[right.ndim :])


def significant(values: Array, ratio: ArrayLike) -> Array:
    """Which singular values exceed a share of the greatest."""
    cutoff = mul(converted(ratio, values.dtype), _reductions.max(values, -1, initial=0))
    return less(expand_dims(cutoff, -1), values)


def _pseudo_inverse(x: Array, ratio: ArrayLike) -> tuple[Array, Array, Array]:
    """The pseudo-inverse, the rank and the singular values."""
    results = svd(x, full_matrices=False)
    u, s, vh = map(elementwise.stop_gradient, results)
    keep = significant(s, ratio)
    scaled = times(adjoint(vh), as_row(select(keep, div(1, s), 0)))
    return _with_derivative(dot(scaled, adjoint(u)), x), count_nonzero(keep, -1), results.S


@custom_jvp
def _with_derivative(p: Array, x: Array) -> Array:
    """The pseudo-inverse `p` of `x`, with a derivative that survives equal singular values."""
    return p


@_with_derivative.defjvp
def _pseudo_inverse_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """Golub and Pereyra's formula, for a constant rank."""
    p, x, dx = _with_derivative(*primals), primals[1], tangents[1]
    pt, dxt = adjoint(p), adjoint(dx)
    left, right = dot(dot(p, pt), dxt), dot(dxt, dot(pt, p))
    outside = add(sub(left, dot(dot(left, x), p)), sub(right, dot(p, dot(x, right))))
    return p, sub(outside, dot(dot(p, dx), p))


@eager_jit
def pinv(
    a: ArrayLike,
    rtol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rcond: ArrayLike | None = None,
) -> Array:
    """The pseudo-inverse. Singular values below `rtol` times the greatest count as zero."""
    x, dtype = matrices("pinv", a)
    if rtol is not None and rcond is not None:
        raise ValueError(located("give either rtol or rcond, not both."))
    default = 10 * max(x.shape[-2:]) * float(np.finfo(x.dtype).eps)
    ratio = next(value for value in (rtol, rcond, default) if value is not None)
    return convert(_pseudo_inverse(hermitian_part(x) if hermitian else x, ratio)[0], dtype)


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """The least-squares solution, its squared residuals, and `a`'s rank and singular values."""
    left, right = promote_inexact(a, b)
    x, dtype = matrices("lstsq", left)
    if x.ndim != 2 or right.ndim not in (1, 2) or len(x) != len(right):
        raise ValueError(located(f"lstsq cannot fit {right.type} with the matrix {x.type}."))
    epsilon = float(np.finfo(x.dtype).eps)
    ratio = epsilon * max(x.shape) if rcond is None else where(rcond < 0, epsilon, rcond)
    pseudo_inverse, rank, values = _pseudo_inverse(x, ratio)
    target = convert(right, x.dtype)
    solution = matmul(pseudo_inverse, target, precision="highest")
    misfit = sub(target, matmul(x, solution, precision="highest"))
    residuals = ravel(movement.reduce_sum(squared_magnitude(misfit), [0]))
    if numpy_resid and (int(rank) < x.shape[1] or x.shape[0] <= x.shape[1]):
        residuals = movement.slice_axis(residuals, 0, 0, 0)
    solution, residuals, values = narrowed([solution, residuals, values], dtype)
    return solution, residuals, rank, values


@eager_jit
def matrix_power(a: ArrayLike, n: int) -> Array:
    """A square matrix multiplied by itself `n` times, or its inverse if `n` is negative."""
    matrices("matrix_power", a, square=True)
    result = base = inv(a) if n < 0 else as_array(a)
    if n == 0:
        return broadcast_to(eye(base.shape[-1], dtype=base.dtype), base.shape)
    for digit in f"{abs(n):b}"[1:]:
        result = matmul(result, result)
        result = matmul(result, base) if digit == "1" else result
    return result


@eager_jit
def multi_dot(arrays: Sequence[ArrayLike], *, precision: PrecisionLike = None) -> Array:
    """The product of a chain of matrices in the cheapest order. Its ends may be vectors."""
    chain = list(map(as_array, arrays))
    if len(chain) < 2:
        raise ValueError(located("multi_dot needs at least two arrays."))
    labels = [[k, k + 1] for k in range(len(chain))]
    labels[0], labels[-1] = labels[0][-chain[0].ndim :], labels[-1][: chain[-1].ndim]
    operands = [item for pair in zip(chain, labels, strict=True) for item in pair]
    return einsum(*operands, precision=precision)
