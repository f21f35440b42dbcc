"""Linear systems and factorisations, under SciPy's names.

Arrays are immutable and are not searched for NaN, so `overwrite_*` and `check_finite` do nothing.
"""

from __future__ import annotations

from typing import Any

from fuselet import lax
from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._composite.linalg import systems
from fuselet._composite.linalg.base import adjoint, as_row, dot, grid, unit_lower
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.choices import Structure
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import promote_inexact, widen
from fuselet.lax._matrices import matrices
from fuselet.scipy._matrix_functions import block_diag, expm, hadamard, polar, sqrtm, toeplitz

__all__ = [
    "block_diag", "cho_factor", "cho_solve", "cholesky", "det", "eigh", "expm", "hadamard", "inv",
    "lu", "lu_factor", "lu_solve", "polar", "qr", "solve", "solve_triangular", "sqrtm", "svd",
    "toeplitz",
]  # fmt: skip


def _transposes(name: str, trans: int | str) -> tuple[bool, bool]:
    """Whether the matrix is to be transposed, and whether it is to be conjugated."""
    one_of(name, "trans", trans, (0, 1, 2, "N", "T", "C"))
    return trans not in (0, "N"), trans in (2, "C")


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
    transposed, conjugated = _transposes("solve_triangular", trans)
    x = lax.linalg.triangular_solve(
        xp.expand_dims(matrix, range(columns.ndim - matrix.ndim)),
        xp.expand_dims(columns, range(matrix.ndim - columns.ndim)),
        left_side=True,
        lower=lower,
        transpose_a=transposed,
        conjugate_a=conjugated,
        unit_diagonal=unit_diagonal,
    )
    return x[..., 0] if is_vector else x


@eager_jit
def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The upper triangle `U` with `U.conj().T @ U == a`, or with `lower`, its adjoint."""
    x, dtype = matrices("cholesky", a, square=True)
    factor = lax.linalg.cholesky(x if lower else adjoint(x), symmetrize_input=False).astype(dtype)
    return factor if lower else adjoint(factor)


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
    halfway = solve_triangular(factor, columns, "N" if lower else "C", lower)
    x = solve_triangular(factor, halfway, "C" if lower else "N", lower)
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
    (both, dtype), (x, is_vector) = matrices("lu_solve", both, True), _columns(both, right)
    pivots = as_array(lu_and_piv[1]).astype(dtypes.int32)
    if x.shape[-2:-1] != both.shape[-1:] or pivots.shape[-1:] != both.shape[-1:]:
        problem = f"lu_solve cannot solve {both.type} with pivots {pivots.type} for {right.type}."
        raise ValueError(located(problem))
    transposed, conjugated = _transposes("lu_solve", trans)
    x = systems.lu_solve(xp.conj(both) if conjugated else both, pivots, widen(x), transposed)
    return (x[..., 0] if is_vector else x).astype(dtype)


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: Structure = "gen",
) -> Array:
    """The `x` with `a @ x == b`. With `assume_a="pos"` only one triangle of `a` is read."""
    one_of("solve", "assume_a", assume_a, Structure)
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
def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """`P`, `L` and `U` with `P @ L @ U == a`, or with `permute_l`, `P @ L` and `U`."""
    both, pivots, order = lax.linalg.lu(a)
    height, rank = both.shape[-2], min(both.shape[-2:])
    lower, upper = unit_lower(both[..., :rank]), xp.triu(both[..., :rank, :])
    if permute_l:
        return systems.reordered(lower, systems.Permutation(height, True)(pivots)), upper
    return (as_row(order) == grid((height, 1))[0]).astype(dtypes.real_of(both.dtype)), lower, upper


@eager_jit
def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    """`Q` unless the mode is "r", then `R`, and with `pivoting` the order of the columns."""
    one_of("qr", "mode", mode, ("full", "r", "economic"))
    return lax.linalg.qr(a, pivoting=pivoting, full_matrices=mode != "economic")[mode == "r" :]


@eager_jit
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: tuple[int, int] | None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Any:
    """The rising eigenvalues of a Hermitian matrix, and unless `eigvals_only`, its eigenvectors.

    With a positive definite `b`, the types 1, 2 and 3 solve `a v = w b v`, `a b v = w v` and
    `b a v = w v`. `eigvals` gives the first and the last eigenvalue to keep.
    """
    one_of("eigh", "type", type, (1, 2, 3))
    subset = None if eigvals is None else (eigvals[0], eigvals[1] + 1)
    if b is None:
        vectors, values = lax.linalg.eigh(a, lower=lower, subset_by_index=subset)
        return values if eigvals_only else (values, vectors)
    x, metric = xp.broadcast_arrays(*promote_inexact(a, b))
    factor = lax.linalg.cholesky(metric)
    if type == 1:
        x = solve_triangular(factor, adjoint(solve_triangular(factor, x, 0, True)), 0, True)
    else:
        x = dot(adjoint(factor), dot(x, factor))
    vectors, values = lax.linalg.eigh(x, subset_by_index=subset)
    vectors = dot(factor, vectors) if type == 3 else solve_triangular(factor, vectors, "C", True)
    return values if eigvals_only else (values, vectors)


def __dir__() -> list[str]:
    return __all__
