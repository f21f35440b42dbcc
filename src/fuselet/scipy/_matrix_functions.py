"""Functions of whole matrices, and matrices of special forms."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet import lax
from fuselet import numpy as xp
from fuselet._api.custom import custom_jvp
from fuselet._api.eager_jit import eager_jit
from fuselet._composite.linalg.base import (
    adjoint,
    as_column,
    as_row,
    dot,
    hermitian_part,
    reciprocal,
    times,
)
from fuselet._composite.linalg.spectral import SquareRoot
from fuselet._core.array import Array
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.promotion import promote
from fuselet.lax._matrices import matrices, narrowed


@eager_jit
def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant diagonals whose first column is `c`, and whose first row is `r`."""
    column, row = map(xp.atleast_1d, promote(c, xp.conj(c) if r is None else r))
    stack = xp.broadcast_shapes(column.shape[:-1], row.shape[:-1])
    parts = [xp.broadcast_to(x, stack + x.shape[-1:]) for x in (column[..., ::-1], row[..., 1:])]
    height, width = column.shape[-1], row.shape[-1]
    return xp.concatenate(parts, -1)[..., xp.arange(height)[::-1, None] + xp.arange(width)]


@eager_jit
def block_diag(*arrs: ArrayLike) -> Array:
    """A matrix with the given ones along its diagonal, and zeros elsewhere."""
    blocks = list(map(xp.atleast_2d, promote(*arrs))) if arrs else [xp.zeros((1, 0))]
    if any(block.ndim > 2 for block in blocks):
        raise ValueError(located("block_diag takes arrays of at most two axes."))
    widths = [block.shape[1] for block in blocks]
    sides = (((0, 0), (sum(widths[:n]), sum(widths[n + 1 :]))) for n in range(len(blocks)))
    return xp.concatenate(list(map(xp.pad, blocks, sides)))


def hadamard(n: int, dtype: DTypeLike = int) -> Array:
    """Sylvester's matrix of ones and minus ones with `n` orthogonal rows, for a power of two."""
    if n < 1 or n & (n - 1):
        raise ValueError(located(f"hadamard needs a positive power of two, not {n}."))
    places = xp.arange(n)
    return (1 - 2 * (lax.population_count(places[:, None] & places[None]) & 1)).astype(dtype)


@eager_jit
def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:
    """The matrix exponential. It is NaN if the norm needs more than `max_squarings` squarings."""
    a, dtype = matrices("expm", A, square=True)
    norm = lax.stop_gradient(xp.abs(a).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0))
    squarings = xp.maximum(xp.ceil(xp.log2(norm / 4)), 0)  # Below a norm of 4, order 13 is exact.
    scaled, power = (
        a * xp.exp2(-squarings),
        xp.broadcast_to(xp.eye(a.shape[-1], dtype=a.dtype), a.shape),
    )
    halves = [power, xp.zeros_like(a)]  # The even and the odd terms of Padé's approximation.
    for k in range(1, 14):
        power = xp.matmul(power, scaled, precision="highest")
        halves[k % 2] += math.comb(13, k) / math.perm(26, k) * power

    def square(x: Array, step: Array) -> tuple[Array, None]:
        factor = xp.where(step < squarings, x, 0)
        return xp.where(step < squarings, xp.matmul(factor, factor, precision="highest"), x), None

    start = xp.linalg.solve(halves[0] - halves[1], halves[0] + halves[1])
    result: Array = lax.scan(square, start, xp.arange(max_squarings))[0]
    return xp.where(squarings > max_squarings, xp.nan, result).astype(dtype)


@eager_jit
def sqrtm(A: ArrayLike, blocksize: int = 1) -> Array:
    """The principal square root, as a complex matrix. It runs on the host."""
    return SquareRoot().bind(matrices("sqrtm", A, square=True)[0])[0]


@custom_jvp
def _unitary_factor(a: Array) -> Array:
    u, _, vh = lax.linalg.svd(a, full_matrices=False)
    return dot(u, vh)


@_unitary_factor.defjvp
def _unitary_tangent(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """Unlike the singular vectors, their product has a derivative at equal singular values."""
    (a,), (da,) = primals, tangents
    u, s, vh = lax.linalg.svd(a, full_matrices=False)
    image = dot(da, adjoint(vh))
    change = dot(adjoint(u), image)
    turn = dot(u, times(change - adjoint(change), reciprocal(as_row(s) + as_column(s))))
    if a.shape[-2] > a.shape[-1]:
        turn += times(image - dot(u, change), reciprocal(as_row(s)))
    return dot(u, vh), dot(turn, vh)


@eager_jit
def polar(
    a: ArrayLike,
    side: str = "right",
    *,
    method: str = "qdwh",
    eps: float | None = None,
    max_iterations: int | None = None,
) -> tuple[Array, Array]:
    """A unitary `u` and a semidefinite `p` with `u @ p == a`, or on the left side, `p @ u == a`.

    Both methods use the SVD, so `eps` and `max_iterations` have no effect.
    """
    one_of("polar", "side", side, ("right", "left"))
    one_of("polar", "method", method, ("qdwh", "svd"))
    x, dtype = matrices("polar", a)
    is_wide = x.shape[-2] < x.shape[-1]
    u = adjoint(_unitary_factor(adjoint(x))) if is_wide else _unitary_factor(x)
    p = hermitian_part(dot(adjoint(u), x) if side == "right" else dot(x, adjoint(u)))
    u, p = narrowed([u, p], dtype)
    return u, p
