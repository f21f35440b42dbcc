# Generated from the source by `make stubs`. Do not edit.
from enum import Enum
from typing import Any, Literal, overload

from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike

class EigImplementation(Enum):
    CUSOLVER, MAGMA, LAPACK = ("cusolver", "magma", "lapack")

class EighImplementation(Enum):
    QR, JACOBI, QDWH = ("qr", "jacobi", "qdwh")

class SvdAlgorithm(Enum):
    DEFAULT, QR, JACOBI, POLAR = ("default", "QR", "Jacobi", "polar")
    DIVIDE_AND_CONQUER = "divide_and_conquer"

def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """The lower triangle `L` with `L @ L.conj().T == x`. It is NaN unless `x` is definite."""

def eig(
    x: ArrayLike,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
    implementation: EigImplementation | None = None,
    use_magma: bool | None = None,
) -> list[Array]:
    """The complex eigenvalues, and then the left and right eigenvectors. It runs on the host."""

def eigh(
    x: ArrayLike,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: EighImplementation | None = None,
) -> tuple[Array, Array]:
    """The eigenvectors of a Hermitian matrix as columns, and then its rising eigenvalues."""

def householder_product(a: ArrayLike, taus: ArrayLike) -> Array:
    """The first columns of the product of the reflectors that lie below the diagonal of `a`."""

def lu(x: ArrayLike) -> tuple[Array, Array, Array]:
    """`L` and `U` in one matrix, the row swaps, and the order `p` with `x[p] == L @ U`."""

def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """The order of some rows after each one, in turn, is swapped with the row that it names."""

def ormqr(
    a: ArrayLike, taus: ArrayLike, c: ArrayLike, *, left: bool = True, transpose: bool = False
) -> Array:
    """`Q @ c`, or `c @ Q`, where `Q` is the product of the reflectors in the columns of `a`."""

def qr(
    x: ArrayLike,
    *,
    pivoting: bool = False,
    full_matrices: bool = True,
    use_magma: bool | None = None,
) -> tuple[Array, ...]:
    """Orthonormal `Q` and upper triangular `R` with `Q @ R == x`."""

@overload
def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: Literal[False],
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Array:
    """`u`, falling `s` and `vh` with `u * s @ vh == x`, or without `compute_uv` only `s`."""

@overload
def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> tuple[Array, Array, Array]:
    """`u`, falling `s` and `vh` with `u * s @ vh == x`, or without `compute_uv` only `s`."""

@overload
def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Any:
    """`u`, falling `s` and `vh` with `u * s @ vh == x`, or without `compute_uv` only `s`."""

def triangular_solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """The `x` with `x @ a == b`, or with `left_side`, `a @ x == b`, from a triangle of `a`."""

def tridiagonal_solve(
    dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike, *, perturb_singular: bool = False
) -> Array:
    """The `x` with `a @ x == b`, where row `i` of `a` holds `dl[i]`, `d[i]` and `du[i]`."""

__all__ = [
    "EigImplementation",
    "EighImplementation",
    "SvdAlgorithm",
    "cholesky",
    "eig",
    "eigh",
    "householder_product",
    "lu",
    "lu_pivots_to_permutation",
    "ormqr",
    "qr",
    "svd",
    "triangular_solve",
    "tridiagonal_solve",
]
