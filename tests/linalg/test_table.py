"""Linear algebra against JAX: real and complex, tiny and larger, stacked, empty and singular."""

import numpy as np
import pytest

from linalg.matrices import conditioned, definite, general
from parity import (
    case,
    check,
    check_signature,
    expression,
    public_functions,
    resolve,
    table,
    uncovered,
)

MODULES = "lax.linalg", "scipy.linalg", "scipy.sparse.linalg"


def magnitudes(name, *operands, **options):
    """Eigenvectors and singular vectors are defined only up to their phases."""
    function = lambda lib, *xs: [abs(y) for y in resolve(lib, name)(*xs, **options)]
    return expression(name, function, *operands)


def solved_by_lu(trans):
    return lambda lib, a, b: lib.scipy.linalg.lu_solve(lib.scipy.linalg.lu_factor(a), b, trans)


def solved_by_cholesky(lower):
    return lambda lib, a, b: lib.scipy.linalg.cho_solve(lib.scipy.linalg.cho_factor(a, lower), b)


def systems(size, dtype):
    a, b = definite(size, dtype=dtype), general(size, 2, dtype=dtype)
    shuffled, stack = np.roll(a, 1, 0), definite(2, size, dtype=dtype)
    sides = general(2, size, 3, dtype=dtype)
    return [
        case("scipy.linalg.solve_triangular", a, b),
        *(case("scipy.linalg.solve_triangular", a, b[:, 0], trans, True) for trans in "TC"),
        case("scipy.linalg.solve_triangular", stack / 4, sides, 0, True, True),
        case("lax.linalg.triangular_solve", a, b.T),
        case("lax.linalg.triangular_solve", a, b.T, lower=True, transpose_a=True),
        case("lax.linalg.triangular_solve", a, b[:, 0], left_side=True, conjugate_a=True),
        *(case("scipy.linalg.lu_factor", x) for x in (shuffled, shuffled[:, 1:], shuffled[1:])),
        *(expression("scipy.linalg.lu_solve", solved_by_lu(k), shuffled, b) for k in range(3)),
        *(expression("scipy.linalg.cho_solve", solved_by_cholesky(k), a, b) for k in (False, True)),
        case("lax.linalg.lu", stack[:, ::-1]),
        case("scipy.linalg.lu", shuffled[:, 1:]),
        case("scipy.linalg.lu", shuffled, permute_l=True),
        case("lax.linalg.cholesky", stack),
        case("numpy.linalg.cholesky", a, upper=True),
        case("scipy.linalg.cholesky", a),
        expression("scipy.linalg.cho_factor", lambda lib, a: lib.scipy.linalg.cho_factor(a)[0], a),
        case("scipy.linalg.solve", shuffled, b),
        case("scipy.linalg.solve", a, b[:, 0], assume_a="pos").but(grad=False),
        case("numpy.linalg.solve", shuffled, sides),
        case("numpy.linalg.solve", stack[:, None], sides),
        case("scipy.linalg.inv", shuffled),
        case("scipy.linalg.det", stack[:, ::-1] / 2),
        case("numpy.linalg.slogdet", stack[:, ::-1]),
    ]


def orthogonal(size, dtype):
    tall, a = general(2, size + 2, size, dtype=dtype), definite(size, dtype=dtype)
    square, wide, scales = tall[0, :size], tall.swapaxes(1, 2), general(2, size, dtype=dtype) / 4
    other = general(2, size + 2, size + 2, dtype=dtype)
    return [
        case("lax.linalg.qr", tall, full_matrices=False),
        case("lax.linalg.qr", tall[0], full_matrices=False, pivoting=True),
        *(case("lax.linalg.qr", x, pivoting=True).but(grad=False) for x in (tall, wide)),
        case("scipy.linalg.qr", square),
        case("scipy.linalg.qr", tall[0], mode="economic"),
        case("scipy.linalg.qr", tall[0], mode="r").but(grad=False),
        case("numpy.linalg.qr", wide, "raw").but(grad=False),
        case("lax.linalg.householder_product", tall / 2, scales[:, 1:]).but(grad=False),
        *(
            case("lax.linalg.ormqr", tall / 2, scales, other, left=left, transpose=flip).but(
                grad=False
            )
            for left in (True, False)
            for flip in (True, False)
        ),
        magnitudes("lax.linalg.eigh", a),
        magnitudes("lax.linalg.eigh", square, lower=False, symmetrize_input=False).but(grad=False),
        magnitudes("scipy.linalg.eigh", a),
        case("scipy.linalg.eigh", a, eigvals_only=True),
        *(magnitudes("lax.linalg.svd", x, full_matrices=False) for x in (square, tall, wide)),
        case("scipy.linalg.svd", wide, compute_uv=False),
        magnitudes("numpy.linalg.svd", a - 2 * np.eye(size, dtype=dtype), hermitian=True),
        case("numpy.linalg.pinv", tall),
        case("numpy.linalg.lstsq", tall[0], other[0, 0]),
        case("numpy.linalg.cond", a),
        *(case("numpy.linalg.norm", square, order) for order in (None, 1, "nuc")),
        *(case("numpy.linalg.norm", square, order, 0) for order in (0, 3, -np.inf)),
        case("scipy.linalg.polar", tall[0], method="svd"),
        case("scipy.linalg.polar", wide[0], "left", method="svd"),
        case("scipy.linalg.polar", a).but(grad=False, vmap=False),
        case("scipy.linalg.expm", square / 4),
        case("scipy.linalg.sqrtm", a + square / 8).but(grad=False),
        case("numpy.linalg.eigvals", square),
        magnitudes("lax.linalg.eig", square).but(grad=False),
        magnitudes("lax.linalg.eig", square, enable_eigvec_derivs=True).but(tolerance=2e-3),
    ]


def iterative(dtype):
    a, b = definite(12, dtype=dtype), general(12, dtype=dtype)
    lopsided, guess = a + np.triu(a, 1) / 2, general(12, dtype=dtype, seed=1)

    def on_trees(name):
        def solve(lib, a, b):
            split = lambda x: {"first": x[:8].reshape(2, 4), "second": x[8:]}
            matvec = lambda x: split(a @ lib.numpy.append(x["first"], x["second"]))
            scale = lambda x: {name: part / 2 for name, part in x.items()}
            return resolve(lib, name)(matvec, split(b), M=scale)

        return expression(name, solve, a, b)

    cg, bicgstab, gmres = names = [f"scipy.sparse.linalg.{x}" for x in ("cg", "bicgstab", "gmres")]
    return [
        *map(on_trees, names),
        *(case(name, a, 0 * b).but(grad=False) for name in names),
        case(cg, a, b, guess, maxiter=2),
        case(cg, a, b, M=np.diag(1 / a.diagonal())),
        case(bicgstab, lopsided, b),
        case(bicgstab, lopsided, b, guess, maxiter=2),
        case(gmres, lopsided, b, guess, restart=3, maxiter=2),
        case(gmres, lopsided, b, solve_method="incremental"),
        case(gmres, np.eye(12, dtype=dtype), b),
    ]


def empty(shape):
    a = general(*shape)
    cases = [case("lax.linalg.lu", a), case("numpy.linalg.qr", a), case("numpy.linalg.svd", a)]
    names = "cholesky", "inv", "det", "slogdet", "eigh", "eig"
    square = [case(f"numpy.linalg.{name}", a) for name in names] * (shape[-1] == shape[-2])
    return [one.but(grad=False) for one in (*cases, *square)]


def singular(size):
    """The infinities and NaNs are JAX's."""
    a, b = definite(size), general(size, 2)
    a[-1] = a[:, -1] = 0
    names = "inv", "slogdet", "det", "cholesky"
    cases = [case(f"numpy.linalg.{name}", np.stack([a, definite(size)])) for name in names]
    cases += case("numpy.linalg.solve", a, b), case("scipy.linalg.solve_triangular", a, b)
    cases.append(case("lax.linalg.lu", a[::-1, ::-1]))
    return [one.but(grad=False, vmap=False) for one in cases]


BANDS = np.array([[0, 2, -1, 3], [0, 1, 4, 0.5], [1, -2, 1, 0]], np.float32)  # It needs pivoting.
DTYPES = np.float32, np.complex64
CASES = [
    one.but(tolerance=one.tolerance or 2e-4)
    for one in [
        *(one for size in (3, 10) for dtype in DTYPES for one in systems(size, dtype)),
        *(one for dtype in DTYPES for one in (*orthogonal(4, dtype), *iterative(dtype))),
        *(one for shape in [(0, 0), (0, 5, 5), (3, 0), (2, 0, 3)] for one in empty(shape)),
        *(one for size in (2, 9) for one in singular(size)),
        case("numpy.linalg.svdvals", conditioned(9, 1e9)).but(grad=False),
        case("numpy.linalg.matrix_rank", conditioned(9, 1e9)),
        case("numpy.linalg.slogdet", conditioned(9, 1e3)).but(tolerance=2e-3),
        case("lax.linalg.lu_pivots_to_permutation", np.array([2, 2], np.int32), 5),
        case("lax.linalg.lu_pivots_to_permutation", np.full((2, 10), 10, np.int32), 12),
        case("lax.linalg.tridiagonal_solve", *BANDS, general(4, 2)),
        case("scipy.linalg.toeplitz", general(4, dtype=np.complex64)),
        case("scipy.linalg.toeplitz", general(3), general(5)),
        case("scipy.linalg.block_diag", general(3, 4), general(4), general(1, 2)),
        case("scipy.linalg.hadamard", 8),
        case("scipy.linalg.hadamard", 1, np.float32),
        case("scipy.linalg.expm", -4 * definite(4)),
    ]
]


@table(CASES)
def test_matches_jax(case):
    check(case)


@pytest.mark.parametrize("module", MODULES)
def test_every_function_has_a_case(module):
    assert uncovered(module, CASES) == []


@pytest.mark.parametrize("name", [name for module in MODULES for name in public_functions(module)])
def test_signature(name):
    check_signature(name)
