# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Sequence
from typing import Any, Literal, overload

from fuselet._core.array import Array
from fuselet._core.axes import Axes
from fuselet._core.choices import Triangle
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.precision import PrecisionLike
from fuselet.numpy.linalg._factorizations import (
    EighResult,
    EigResult,
    QRResult,
    SlogdetResult,
    SVDResult,
)
from fuselet.numpy.linalg._norms import Order

def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The lower triangle `L` with `L @ L.conj().T == a`, or its adjoint. NaN unless definite."""

def cond(x: ArrayLike, p: Order = None) -> Array:
    """The condition number: the norm of a matrix times the norm of its inverse."""

def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross product of vectors of three elements."""

def det(a: ArrayLike) -> Array:
    """The determinant."""

def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """A diagonal of the matrices that the last two axes hold."""

def eig(a: ArrayLike) -> EigResult:
    """The complex eigenvalues of any square matrix, and its eigenvectors. It runs on the host."""

def eigh(a: ArrayLike, UPLO: Triangle | None = None, symmetrize_input: bool = True) -> EighResult:
    """The eigenvalues of a Hermitian matrix in rising order, and its eigenvectors as columns."""

def eigvals(a: ArrayLike) -> Array:
    """The complex eigenvalues of any square matrix. It runs on the host."""

def eigvalsh(a: ArrayLike, UPLO: Triangle | None = "L", *, symmetrize_input: bool = True) -> Array:
    """The eigenvalues of a Hermitian matrix in rising order."""

def inv(a: ArrayLike) -> Array:
    """The inverse. It is not finite if `a` is singular."""

def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """The least-squares solution, its squared residuals, and `a`'s rank and singular values."""

def matmul(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The matrix product, as in `numpy.matmul`."""

def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Order = "fro") -> Array:
    """The norm of the matrices that the last two axes hold."""

def matrix_power(a: ArrayLike, n: int) -> Array:
    """A square matrix multiplied by itself `n` times, or its inverse if `n` is negative."""

def matrix_rank(
    M: ArrayLike,
    rtol: ArrayLike | None = None,
    *,
    hermitian: bool = False,
    tol: ArrayLike | None = None,
) -> Array:
    """How many singular values exceed a cutoff. As in JAX, `rtol` and `tol` are both absolute."""

def matrix_transpose(x: ArrayLike, /) -> Array:
    """Exchange the last two axes."""

def multi_dot(arrays: Sequence[ArrayLike], *, precision: PrecisionLike = None) -> Array:
    """The product of a chain of matrices in the cheapest order. Its ends may be vectors."""

def norm(x: ArrayLike, ord: Order = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """A vector norm over one axis or a matrix norm over two. By default, that of all elements."""

def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The outer product of two vectors."""

def pinv(
    a: ArrayLike,
    rtol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rcond: ArrayLike | None = None,
) -> Array:
    """The pseudo-inverse. Singular values below `rtol` times the greatest count as zero."""

@overload
def qr(a: ArrayLike, mode: Literal["r"]) -> Array:
    """Orthonormal `Q` and upper triangular `R` with `Q @ R == a`. The mode "r" gives `R` alone."""

@overload
def qr(a: ArrayLike, mode: Literal["reduced", "complete", "full", "raw"] = "reduced") -> QRResult:
    """Orthonormal `Q` and upper triangular `R` with `Q @ R == a`. The mode "r" gives `R` alone."""

def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its magnitude. Both methods use LU."""

def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """The `x` with `a @ x == b`, for a vector or matrices `b`. Not finite if `a` is singular."""

@overload
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    *,
    compute_uv: Literal[False],
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Array:
    """`U`, falling `S` and `Vh` with `U * S @ Vh == a`, or without `compute_uv` only `S`."""

@overload
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> SVDResult:
    """`U`, falling `S` and `Vh` with `U * S @ Vh == a`, or without `compute_uv` only `S`."""

@overload
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """`U`, falling `S` and `Vh` with `U * S @ Vh == a`, or without `compute_uv` only `S`."""

def svdvals(x: ArrayLike, /) -> Array:
    """The singular values in falling order."""

def tensordot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axes: int | tuple[Sequence[int], Sequence[int]] = 2,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """The sum of products over pairs of axes, as in `numpy.tensordot`."""

def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse for `tensordot`, of a tensor whose first `ind` axes are its rows."""

def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """The `x` with `tensordot(a, x, x.ndim) == b`, once `axes` are moved to the end of `a`."""

def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """The sum of a diagonal of the matrices that the last two axes hold."""

def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """Dot products along one axis. The others broadcast."""

def vector_norm(
    x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: Order = 2
) -> Array:
    """The norm of the vectors that some axes hold."""

__all__ = [
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]
