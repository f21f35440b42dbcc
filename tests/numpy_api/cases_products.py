"""Calls of the products and of `linalg`."""

import numpy as np

from numpy_api.cases_elementwise import each
from parity import bfloat16, booleans, case, expression, floats, integers

VECTOR, TALL, WIDE, STACK = floats(3), floats(4, 3), floats(3, 5), floats(2, 4, 3)
SQUARE = floats(2, 3, 3) + 3 * np.eye(3, dtype=np.float32)
DEFINITE = SQUARE @ SQUARE.mT
SINGULAR = np.array([[1, 2, 3], [2, 4, 6], [1, 0, 1]], np.float32)
MATMULS = [
    (VECTOR, VECTOR), (TALL, VECTOR), (VECTOR, WIDE), (STACK, WIDE), (TALL, SQUARE),
    (STACK, SQUARE), (VECTOR, SQUARE), (floats(2, 1, 4, 3), floats(5, 3, 2)),
    (floats(2, 0), floats(0, 3)),
    (floats(2, 1), floats(1, 3)), (integers(2, 3), WIDE), (integers(2, 3), integers(3, 2)),
    (booleans(2, 3), booleans(3, 2)), (TALL.astype(bfloat16), WIDE.astype(bfloat16)),
]  # fmt: skip
EINSUMS = {
    "ij,jk": (TALL, WIDE),
    "ij,jk->ki": (TALL, WIDE),
    "bij,bjk->ibk": (STACK, SQUARE),
    "...j,...j->...": (STACK, TALL[:1]),
    "bii->ib": (SQUARE,),
    "bii": (SQUARE,),
    "a...b->b...": (STACK,),
    "ij->": (integers(2, 3, dtype=np.int8),),
    "i,j->ji": (VECTOR, floats(2)),
    "bij,j,->ib": (STACK, VECTOR, 2.0),
    "ij,kl->i": (TALL, WIDE),
    "ij,jk,bil,lk->b": (TALL, WIDE, STACK, WIDE),
    "ij,jk->ik": (floats(2, 1), WIDE),
}
MATRIX_ORDERS = None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf


def linalg(names, *args, **kwargs):
    return [
        case(f"numpy.linalg.{name}", *args, **kwargs).but(tolerance=2e-4) for name in names.split()
    ]


def up_to_sign(name, x, **options):
    """Eigenvectors and singular vectors are defined only up to their signs."""

    def magnitudes(lib, x):
        return [abs(factor) for factor in getattr(lib.numpy.linalg, name)(x, **options)]

    return expression(f"numpy.linalg.{name}", magnitudes, x).but(tolerance=2e-4)


CASES = [
    *(one for pair in MATMULS for one in each("matmul dot", *pair)),
    *each("dot inner outer kron", 2.0, TALL),
    *each("matmul dot", *MATMULS[-1], preferred_element_type=np.float32),
    *each(
        "matmul",
        *(integers(3, 3, low=99, high=127, dtype=np.int8),) * 2,
        preferred_element_type=int,
    ),
    *each("matmul", TALL, WIDE, precision="highest"),
    *each("inner vecdot outer kron cross", STACK, TALL),
    *each("vdot", TALL, TALL.T),
    *each("vecdot", TALL, floats(4), axis=0),
    *each("matvec", STACK, VECTOR),
    *each("vecmat", VECTOR, SQUARE),
    *each("cross", floats(2), floats(4, 2)),
    *each("cross", floats(2, 4), TALL.T, axis=0),
    *each("tensordot", STACK, TALL),
    *(case("numpy.tensordot", STACK, SQUARE, axes) for axes in (0, (2, 1), ([0, -1], [0, 1]))),
    *(case("numpy.einsum", subscripts, *operands) for subscripts, operands in EINSUMS.items()),
    *each("einsum", TALL, [0, 1], STACK, [..., 2, 1], [..., 2, 0]),
    *(
        case("numpy.einsum", "ij,jk,lk", TALL, WIDE, WIDE, optimize=how)
        for how in (False, [(1, 2), (0, 1)])
    ),
    *each("einsum", "ij,jk", *MATMULS[-1], preferred_element_type=np.float32),
    *(
        one
        for mode in ("full", "same", "valid")
        for pair in [(floats(7), floats(4)), (floats(2), integers(5))]
        for one in each("convolve correlate", *pair, mode)
    ),
    *linalg(
        "det inv slogdet matrix_rank cond pinv svdvals qr matrix_norm norm vector_norm", SQUARE
    ),
    *linalg("cholesky eigvalsh", DEFINITE),
    *linalg("cholesky", DEFINITE[0], upper=True),
    *(one.but(grad=False) for one in linalg("cholesky", np.stack([-DEFINITE[0], DEFINITE[1]]))),
    *linalg("det matrix_rank pinv", SINGULAR),
    *linalg("inv det norm", np.array([[2, 1], [1, 3]])),
    *linalg("qr pinv svdvals", STACK),
    *linalg("pinv", DEFINITE, hermitian=True),
    *linalg("qr", TALL, "r"),
    *(one.but(grad=False) for mode in ("complete", "raw") for one in linalg("qr", TALL, mode)),
    *(one.but(grad=False) for one in linalg("qr", WIDE)),
    up_to_sign("eigh", DEFINITE),
    up_to_sign("eigh", SQUARE, UPLO="U", symmetrize_input=False).but(grad=False),
    up_to_sign("svd", SQUARE),
    up_to_sign("svd", SQUARE + SQUARE.mT - 5, hermitian=True),
    up_to_sign("svd", TALL).but(grad=False),
    *(up_to_sign("svd", x, full_matrices=False) for x in (STACK, WIDE)),
    *linalg("svd", WIDE, compute_uv=False),
    *(one for b in (VECTOR, WIDE, floats(4, 1, 3, 2)) for one in linalg("solve", SQUARE, b)),
    *(one for b in (floats(4), floats(4, 2)) for one in linalg("lstsq", TALL, b)),
    *(one for n in (0, 5, -2) for one in linalg("matrix_power", SQUARE, n)),
    *linalg("matrix_rank", SQUARE, 0.5),
    *linalg("matrix_rank", SQUARE, tol=2.0),
    *linalg("multi_dot", [floats(4), TALL, WIDE, WIDE.T]),
    *linalg("matrix_transpose diagonal trace", STACK),
    *linalg("diagonal trace", STACK, offset=1),
    *linalg("cross", TALL, VECTOR),
    *linalg("outer", VECTOR, floats(2)),
    *linalg("matmul", TALL, WIDE),
    *linalg("tensordot", TALL, WIDE, axes=1),
    *linalg("tensorinv", np.kron(SQUARE[0], DEFINITE[0, :2, :2]).reshape(2, 3, 6)),
    *linalg(
        "tensorsolve", np.kron(SQUARE[0], DEFINITE[0, :2, :2]).reshape(2, 6, 3), floats(6), [0, 2]
    ),
    *linalg("eigvals", SQUARE),
    *(one.but(grad=False) for one in linalg("eig", SQUARE)),
    *linalg("vecdot", STACK, VECTOR),
    *(one for order in (1, -2, "fro") for one in linalg("cond", SQUARE, order)),
    *(one for order in MATRIX_ORDERS for one in linalg("norm", STACK, order, (2, 1), True)),
    *(
        one
        for order in (0, 1, 2, 3, -1.5, np.inf, -np.inf)
        for one in linalg("norm", TALL, order, 0)
    ),
    *linalg("vector_norm", STACK, axis=(0, 2), keepdims=True, ord=1),
    *each("linalg.norm", TALL.astype(bfloat16)),
    *each("linalg.norm", floats(0)),
]
