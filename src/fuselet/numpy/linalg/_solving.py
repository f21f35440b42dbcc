"""Linear systems, inverses and repeated products."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fuselet._api.custom import custom_jvp
from fuselet._api.eager_jit import eager_jit
from fuselet._composite import linalg
from fuselet._composite.linalg import as_row, dot, transposed
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import elementwise, functions, movement
from fuselet._primitives.arithmetic import add, div, mul, sub
from fuselet._primitives.elementwise import convert, less, select
from fuselet._primitives.movement import broadcast_to, reshape
from fuselet._primitives.precision import PrecisionLike
from fuselet._primitives.promotion import converted, promote_inexact
from fuselet.numpy import _reductions
from fuselet.numpy._creation import eye
from fuselet.numpy._einsum import einsum
from fuselet.numpy._products import matmul
from fuselet.numpy._reductions import count_nonzero
from fuselet.numpy._selecting import where
from fuselet.numpy._shapes import expand_dims, ravel
from fuselet.numpy.linalg._factorizations import matrices, svd, symmetrized


@eager_jit
def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """The `x` with `a @ x == b`, for a vector or matrices `b`. It is NaN if `a` is singular."""
    left, right = promote_inexact(a, b)
    x, dtype = matrices("solve", left, square=True)
    columns = convert(reshape(right, (right.size, 1)) if right.ndim == 1 else right, x.dtype)
    if columns.shape[-2:-1] != x.shape[-1:]:
        advice = "For a stack of vectors, pass b[..., None]."
        raise ValueError(located(f"cannot solve {x.type} for {right.type}. {advice}"))
    stack = np.broadcast_shapes(x.shape[:-2], columns.shape[:-2])
    result = linalg.solve(*(broadcast_to(m, stack + m.shape[-2:]) for m in (x, columns)))
    return convert(reshape(result, result.shape[:-1]) if right.ndim == 1 else result, dtype)


@eager_jit
def inv(a: ArrayLike) -> Array:
    """The inverse. It is NaN if `a` is singular."""
    x, dtype = matrices("inv", a, square=True)
    return convert(linalg.inverse(x), dtype)


def significant(values: Array, ratio: ArrayLike) -> Array:
    """Which singular values exceed a share of the greatest."""
    cutoff = mul(converted(ratio, values.dtype), _reductions.max(values, -1, initial=0))
    return less(expand_dims(cutoff, -1), values)


def _pseudo_inverse(x: Array, ratio: ArrayLike) -> tuple[Array, Array]:
    """The pseudo-inverse and the rank."""
    u, s, vh = svd(elementwise.stop_gradient(x), full_matrices=False)
    keep = significant(s, ratio)
    scaled = mul(transposed(vh), as_row(select(keep, div(1, s), 0)))
    return _with_derivative(dot(scaled, transposed(u)), x), count_nonzero(keep, -1)


@custom_jvp
def _with_derivative(inverse: Array, x: Array) -> Array:
    """The pseudo-inverse of `x`, with a derivative that survives equal singular values."""
    return inverse


@_with_derivative.defjvp
def _pseudo_inverse_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """Golub and Pereyra's formula, for a constant rank."""
    p, x, dx = _with_derivative(*primals), primals[1], tangents[1]
    pt, dxt = transposed(p), transposed(dx)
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
    return convert(_pseudo_inverse(symmetrized(x) if hermitian else x, ratio)[0], dtype)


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
    inverse, rank = _pseudo_inverse(x, ratio)
    target = convert(right, x.dtype)
    solution = matmul(inverse, target, precision="highest")
    misfit = sub(target, matmul(x, solution, precision="highest"))
    residuals = ravel(movement.reduce_sum(functions.square(misfit), [0]))
    if numpy_resid and (int(rank) < x.shape[1] or x.shape[0] <= x.shape[1]):
        residuals = movement.slice_axis(residuals, 0, 0, 0)
    return convert(solution, dtype), convert(residuals, dtype), rank, svd(left, compute_uv=False)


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
