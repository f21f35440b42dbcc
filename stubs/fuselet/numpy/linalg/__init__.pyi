# Generated from the source by `make stubs`. Do not edit.
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.numpy._products import vecdot
from fuselet.numpy.linalg._factorizations import (
    cholesky,
    det,
    eigh,
    eigvalsh,
    qr,
    slogdet,
    svd,
    svdvals,
)
from fuselet.numpy.linalg._norms import cond, matrix_norm, matrix_rank, norm, vector_norm
from fuselet.numpy.linalg._solving import inv, matrix_power, multi_dot, pinv, solve

def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """The least-squares solution, its squared residuals, and `a`'s rank and singular values."""

def matrix_transpose(x: ArrayLike, /) -> Array:
    """Exchange the last two axes."""

__all__ = [
    "cholesky",
    "cond",
    "det",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "vecdot",
    "vector_norm",
]
