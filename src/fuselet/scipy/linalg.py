"""Linear systems and factorisations, under SciPy's names.

Arrays are immutable and are not searched for NaN, so `overwrite_*` and `check_finite` do nothing.
"""

from __future__ import annotations

import math
from typing import Any

from fuselet import lax
from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._composite import triangular
from fuselet._core.array import Array, as_array
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import promote, promote_inexact

__all__ = [
    "block_diag", "cho_factor", "cho_solve", "cholesky", "det", "expm", "inv", "lu_factor",
    "lu_solve", "solve", "solve_triangular", "svd", "toeplitz",
]  # fmt: skip


def _transposes(name: str, trans: int | str) -> bool:
    one_of(name, "trans", trans, (0, 1, 2, "N", "T", "C"))
    return trans not in (0, "N")


def _columns(a: Array, b: Array) -> tuple[Array, bool]:
    """The right-hand sides as matrices, and whether they were vectors."""
    is_vector = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape[-1:] == a.shape[-1:])
    return b[..., None] if is_vector else b, is_vector


@eager_jit
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> Array:
    """The `x` with `a @ x == b`, or with `trans`, `a.T @ x == b`, from a triangle of `a`."""
    matrix, right = promote_inexact(a, b)
    columns, is_vector = _columns(matrix, right)
    x = lax.linalg.triangular_solve(
        xp.expand_dims(matrix, range(columns.ndim - matrix.ndim)),
        xp.expand_dims(columns, range(matrix.ndim - columns.ndim)),
        left_side=True,
        lower=lower,
        transpose_a=_transposes("solve_triangular", trans),
        unit_diagonal=unit_diagonal,
    )
    return x[..., 0] if is_vector else x


@eager_jit
def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The upper triangle `U` with `U.T @ U == a`, or with `lower`, its transpose."""
    factor = lax.linalg.cholesky(a if lower else as_array(a).mT, symmetrize_input=False)
    return factor if lower else factor.mT


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """`cholesky` and `lower`, as `cho_solve` takes them."""
    return cholesky(a, lower), lower


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """The `x` with `a @ x == b`, from the Cholesky factor of `a`."""
    factor, lower = as_array(c_and_lower[0]), bool(c_and_lower[1])
    columns, is_vector = _columns(factor, as_array(b))
    halfway = solve_triangular(factor, columns, int(not lower), lower)
    x = solve_triangular(factor, halfway, int(lower), lower)
    return x[..., 0] if is_vector else x


@eager_jit
def lu_factor(
    a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, Array]:
    """The two triangles of the LU factorisation in one matrix, and its row swaps."""
    return lax.linalg.lu(a)[:2]


@eager_jit
def lu_solve(
    lu_and_piv: tuple[Array, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """The `x` with `a @ x == b`, or with `trans`, `a.T @ x == b`, from `lu_factor(a)`."""
    both, right = promote_inexact(lu_and_piv[0], b)
    x, is_vector = _columns(both, right)
    order = lax.linalg.lu_pivots_to_permutation(lu_and_piv[1], both.shape[-1])
    stack = xp.broadcast_shapes(both.shape[:-2], x.shape[:-2])
    if x.shape[-2] != both.shape[-1]:
        raise ValueError(located(f"lu_solve cannot solve {both.type} for {right.type}."))
    x, order = (
        xp.broadcast_to(x, stack + x.shape[-2:]),
        xp.broadcast_to(order, (*stack, x.shape[-2])),
    )
    if _transposes("lu_solve", trans):
        x = solve_triangular(both, solve_triangular(both, x, 1), 1, True, True)
        x = triangular.reordered(x, order, inverse=True)
    else:
        x = solve_triangular(both, triangular.reordered(x, order), 0, True, True)
        x = solve_triangular(both, x)
    return x[..., 0] if is_vector else x


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    """The `x` with `a @ x == b`. With `assume_a="pos"` only one triangle of `a` is read."""
    one_of("solve", "assume_a", assume_a, ("gen", "sym", "her", "pos"))
    return cho_solve(cho_factor(a, lower), b) if assume_a == "pos" else xp.linalg.solve(a, b)


def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The inverse."""
    return xp.linalg.inv(a)


def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The determinant."""
    return xp.linalg.det(a)


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """`u`, the singular values and `v.T`, or without `compute_uv` only the values."""
    result = xp.linalg.svd(a, full_matrices, compute_uv)
    return tuple(result) if compute_uv else result


@eager_jit
def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant diagonals whose first column is `c`, and whose first row is `r`."""
    column, row = map(xp.atleast_1d, promote(c, c if r is None else r))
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


@eager_jit
def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:
    """The matrix exponential. It is NaN if the norm needs more than `max_squarings` squarings."""
    (a,) = promote_inexact(A)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(located(f"expm needs square matrices, not {a.type}."))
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
    return xp.where(squarings > max_squarings, xp.nan, result)


def __dir__() -> list[str]:
    return __all__
