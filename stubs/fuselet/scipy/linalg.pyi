# Generated from the source by `make stubs`. Do not edit.
from typing import Any, Literal, overload

from fuselet._core.array import Array
from fuselet._core.choices import Structure
from fuselet._core.typing import ArrayLike, DTypeLike

def block_diag(*arrs: ArrayLike) -> Array:
    """A matrix with the given ones along its diagonal, and zeros elsewhere."""

def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """`cholesky` and `lower`, as `cho_solve` takes them."""

def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """The `x` with `a @ x == b`, from the Cholesky factor of `a`."""

def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The upper triangle `U` with `U.conj().T @ U == a`, or with `lower`, its adjoint."""

def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The determinant."""

@overload
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: Literal[False] = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: tuple[int, int] | None = None,
    type: int = 1,
    check_finite: bool = True,
) -> tuple[Array, Array]:
    """The rising eigenvalues of a Hermitian matrix, and unless `eigvals_only`, its eigenvectors."""

@overload
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    *,
    eigvals_only: Literal[True],
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: tuple[int, int] | None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Array:
    """The rising eigenvalues of a Hermitian matrix, and unless `eigvals_only`, its eigenvectors."""

@overload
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
    """The rising eigenvalues of a Hermitian matrix, and unless `eigvals_only`, its eigenvectors."""

def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:
    """The matrix exponential. It is NaN if the norm needs more than `max_squarings` squarings."""

def hadamard(n: int, dtype: DTypeLike = ...) -> Array:
    """Sylvester's matrix of ones and minus ones with `n` orthogonal rows, for a power of two."""

def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The inverse."""

def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """`P`, `L` and `U` with `P @ L @ U == a`, or with `permute_l`, `P @ L` and `U`."""

def lu_factor(
    a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, Array]:
    """The two triangles of the LU factorisation in one matrix, and its row swaps."""

def lu_solve(
    lu_and_piv: tuple[Array, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """The `x` with `a @ x == b`, or with `trans`, `a.T @ x == b`, from `lu_factor(a)`."""

def polar(
    a: ArrayLike,
    side: str = "right",
    *,
    method: str = "qdwh",
    eps: float | None = None,
    max_iterations: int | None = None,
) -> tuple[Array, Array]:
    """A unitary `u` and a semidefinite `p` with `u @ p == a`, or on the left side, `p @ u == a`."""

def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    """`Q` unless the mode is "r", then `R`, and with `pivoting` the order of the columns."""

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

def sqrtm(A: ArrayLike, blocksize: int = 1) -> Array:
    """The principal square root, as a complex matrix. It runs on the host."""

@overload
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    *,
    compute_uv: Literal[False],
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Array:
    """`u`, the singular values and `v.T`, or without `compute_uv` only the values."""

@overload
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> tuple[Array, Array, Array]:
    """`u`, the singular values and `v.T`, or without `compute_uv` only the values."""

@overload
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """`u`, the singular values and `v.T`, or without `compute_uv` only the values."""

def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant diagonals whose first column is `c`, and whose first row is `r`."""

__all__ = [
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "eigh",
    "expm",
    "hadamard",
    "inv",
    "lu",
    "lu_factor",
    "lu_solve",
    "polar",
    "qr",
    "solve",
    "solve_triangular",
    "sqrtm",
    "svd",
    "toeplitz",
]
