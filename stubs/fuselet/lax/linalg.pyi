# Generated from the source by `make stubs`. Do not edit.
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike

def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """The lower triangle `L` with `L @ L.T == x`. It is NaN unless `x` is positive definite."""

def lu(x: ArrayLike) -> tuple[Array, Array, Array]:
    """`L` and `U` in one matrix, the row swaps, and the order `p` with `x[p] == L @ U`."""

def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """The order of some rows after each one, in turn, is swapped with the row that it names."""

def ormqr(
    a: ArrayLike, taus: ArrayLike, c: ArrayLike, *, left: bool = True, transpose: bool = False
) -> Array:
    """`Q @ c`, or `c @ Q`, where `Q` is the product of the reflectors in the columns of `a`."""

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
    "cholesky",
    "lu",
    "lu_pivots_to_permutation",
    "ormqr",
    "triangular_solve",
    "tridiagonal_solve",
]
