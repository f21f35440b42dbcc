"""Linear algebra, as in `jax.numpy.linalg`."""

from fuselet.numpy._products import vecdot
from fuselet.numpy._shapes import matrix_transpose
from fuselet.numpy.linalg._factorizations import (
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    qr,
    slogdet,
    svd,
    svdvals,
)
from fuselet.numpy.linalg._norms import cond, matrix_norm, matrix_rank, norm, vector_norm
from fuselet.numpy.linalg._products import cross, diagonal, matmul, outer, tensordot, trace
from fuselet.numpy.linalg._solving import (
    inv,
    lstsq,
    matrix_power,
    multi_dot,
    pinv,
    solve,
    tensorinv,
    tensorsolve,
)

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
