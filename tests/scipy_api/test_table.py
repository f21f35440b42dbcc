"""Every function of `scipy`, `image` and `ops` against JAX."""

import numpy as np
import pytest

from parity import (
    bfloat16,
    case,
    check,
    check_signature,
    expression,
    floats,
    integers,
    public_functions,
    table,
    uncovered,
)

X, UNIT, POSITIVE = (
    floats(3, 4, low=-4, high=4),
    floats(3, 4, low=0.02, high=0.98),
    floats(4, low=0.2),
)


def special(names, *args, **kwargs):
    return [case(f"scipy.special.{name}", *args, **kwargs) for name in names.split()]


SPECIAL = [
    *special("erf erfc expit ndtr log_ndtr logsumexp softmax log_softmax", X),
    *special("erfinv logit ndtri entr gammaln digamma", UNIT),
    *special("gammaln digamma", np.array([-2.5, -0.3, 7, 40], np.float32)),
    *special("erf erfc erfinv expit logit gammaln digamma entr", UNIT.astype(bfloat16)),
    *special("erf erfc erfinv expit logit gammaln digamma entr ndtr", floats(0)),
    *special("erf expit gammaln entr", integers(low=1)),
    *[c.but(grad=False) for c in special("entr logit ndtri", np.array([-1, 0, 1, 2], np.float32))],
    *special("log_ndtr", np.array([-60, -13, 8], np.float32)),
    *special("xlogy xlog1py", X, POSITIVE),
    *special("xlogy xlog1py", np.zeros(4, np.float32), POSITIVE),
    case("scipy.special.xlogy", 0, np.array([0, np.inf, np.nan, -1], np.float32)).but(grad=False),
    case("scipy.stats.norm.logpdf", integers(3)),
    case("scipy.stats.norm.ppf", UNIT, 1, 2.0),
]

METHODS = "nearest", "bilinear", "cubic", "lanczos3", "lanczos5", "cubic-pytorch", "area"
IMAGE = [
    *[
        case("image.resize", floats(2, 5, 8), (2, 9, 3), method, antialias)
        for method in METHODS
        for antialias in (True, False)
    ],
    *[case("image.resize", integers(3, 4, low=0, dtype=np.uint8), (6, 2), m) for m in METHODS[:2]],
    case("image.resize", floats(3, 4, dtype=bfloat16), (6, 4), "linear"),
    case("image.resize", floats(3, 4), (0, 4), "linear"),
    *[
        case(
            "image.scale_and_translate",
            floats(2, 5, 8),
            (2, 9, 4),
            (1, 2),
            np.float32([1.7, 0.45]),
            np.float32([1.3, -0.2]),
            method,
            antialias,
        ).but(tolerance=1e-4)
        for method in METHODS[1:4]
        for antialias in (True, False)
    ],
]

ROWS, IDS = floats(7, 2), np.array([2, 0, -1, 2, 5, 3, 0], np.int32)
OPS = [
    *[
        case(f"ops.segment_{name}", *args, **kwargs).but(grad=name != "prod")
        for name in ("sum", "prod", "max", "min")
        for args, kwargs in [
            ((ROWS, IDS, 4), {}),
            ((integers(7), IDS, 4), {"bucket_size": 3}),
            ((ROWS[:0], IDS[:0], 2), {}),
        ]
    ],
    case("ops.segment_sum", ROWS, IDS).but(jit=False, vmap=False),
    case("ops.segment_sum", ROWS, IDS, 4, mode="clip"),
    case("ops.segment_sum", ROWS.astype(bfloat16), IDS, 4, bucket_size=2),
    case("ops.segment_max", ROWS[:3], np.arange(3, dtype=np.uint8), 4, True, True),
]

WIDE = np.array([-40, -19.5, -3, -0.01, 0.5, 7, 21, 80], np.float32)
INTEGRALS = [
    *[case(f"scipy.special.{name}", WIDE).but(tolerance=1e-4) for name in ("i0e", "i1e")],
    *[case(f"scipy.special.{name}", X).but(tolerance=1e-4) for name in ("i0", "i1", "gamma")],
    *[
        case(f"scipy.special.{name}", POSITIVE, 5 * UNIT).but(tolerance=1e-4)
        for name in ("gammainc", "gammaincc", "betaln", "beta", "rel_entr", "kl_div")
    ],
    case("scipy.special.betainc", 2.5, 0.7, UNIT).but(tolerance=1e-4),
    case("scipy.special.betainc", POSITIVE, 9 * UNIT, UNIT).but(grad=False, tolerance=1e-4),
    case("scipy.special.multigammaln", POSITIVE + 1, 3),
]

POLES = np.float32([-3, -2.5, -1.5, -0.0, 0, 0.5, 4, np.nan])
RARE = [
    one.but(tolerance=1e-4)
    for one in [
        *special("erfcx exp1 expi factorial loggamma", 9 * UNIT),
        *special("erfcx exp1 expi factorial loggamma gammasgn", floats(0)),
        *special("erfcx", WIDE[2:]),
        *[c.but(grad=False) for c in special("gamma loggamma", X + 1j * X[::-1])],
        *special("expi", WIDE[:-1]),
        *[c.but(grad=False, vmap=False) for c in special("gammasgn factorial loggamma", POLES)],
        *special("boxcox boxcox1p", POSITIVE, X),
        *[c.but(grad=False) for c in special("boxcox boxcox1p", POSITIVE, 0)],
        *special("poch comb", 4 + X[0] ** 2, 4 * UNIT),
        *[
            case("scipy.special.comb", integers(5, 1, high=9), integers(6, low=-1), repetition=r)
            for r in (False, True)
        ],
        case("scipy.special.polygamma", np.int32([0, 1, 2, 4]), 0.5 + 9 * UNIT),
        case("scipy.special.zeta", 1.2 + 9 * UNIT, POSITIVE + 0.5),
    ]
]


def definite(size, *stack):
    root = floats(*stack, size, size)
    return root @ np.swapaxes(root, -1, -2) / size + np.eye(size, dtype=np.float32)


def solved_by_lu(lib, a, b, trans=0):
    return lib.scipy.linalg.lu_solve(lib.scipy.linalg.lu_factor(a), b, trans)


def solved_by_cholesky(lib, a, b):
    return lib.scipy.linalg.cho_solve(lib.scipy.linalg.cho_factor(a), b)


def systems(size):
    """Small sizes are unrolled, and large ones go to LAPACK."""
    a, b = definite(size), floats(size, 2)
    shuffled = np.roll(a, 1, 0)
    return [
        case("scipy.linalg.solve_triangular", a, b),
        case("scipy.linalg.solve_triangular", a, b[:, 0], "T", True),
        case(
            "scipy.linalg.solve_triangular",
            definite(size, 2) / 4,
            floats(2, size, 3),
            0,
            True,
            True,
        ),
        case("scipy.linalg.lu_factor", shuffled),
        case("scipy.linalg.lu_factor", shuffled[:, 1:]).but(grad=False),
        expression("scipy.linalg.lu_solve", solved_by_lu, shuffled, b),
        expression("scipy.linalg.lu_solve", lambda *x: solved_by_lu(*x, 1), shuffled, b[:, 0]),
        expression("scipy.linalg.cho_solve", solved_by_cholesky, a, b),
        case("lax.linalg.lu", shuffled),
        case("lax.linalg.lu_pivots_to_permutation", np.array([2, 2], np.int32), size),
        case("lax.linalg.triangular_solve", a, b.T),
        case("lax.linalg.triangular_solve", a, b.T, lower=True, transpose_a=True),
        case("lax.linalg.triangular_solve", a, b[:, 0], left_side=True),
    ]


BANDS = np.array([[0, 2, -1, 3], [0, 1, 4, 0.5], [1, -2, 1, 0]], np.float32)  # It needs pivoting.
LINALG = [
    one.but(tolerance=2e-4)
    for one in [
        *systems(3),
        *systems(10),
        case("lax.linalg.cholesky", definite(4)),
        *[
            case(
                "lax.linalg.ormqr",
                floats(4, 3),
                UNIT[0, :3],
                floats(4, 4),
                left=left,
                transpose=flip,
            ).but(grad=False)
            for left in (True, False)
            for flip in (True, False)
        ],
        case("lax.linalg.tridiagonal_solve", *BANDS, floats(4, 2)),
        case("scipy.linalg.cholesky", definite(4)).but(grad=False),
        expression(
            "scipy.linalg.cho_factor",
            lambda lib, a: lib.scipy.linalg.cho_factor(a, True)[0],
            definite(3),
        ),
        case("scipy.linalg.solve", definite(4), floats(4)),
        case("scipy.linalg.solve", definite(4), floats(4), assume_a="pos").but(grad=False),
        case("scipy.linalg.inv", definite(3)),
        case("scipy.linalg.det", definite(3)),
        case("scipy.linalg.svd", X, compute_uv=False),
        case("scipy.linalg.toeplitz", POSITIVE),
        case("scipy.linalg.toeplitz", floats(3), floats(5)),
        case("scipy.linalg.block_diag", X, POSITIVE, floats(1, 2)),
        case("scipy.linalg.expm", floats(3, 3) / 4),
        case("scipy.linalg.expm", -4 * definite(4)),
        case("scipy.stats.multivariate_normal.logpdf", X, POSITIVE, definite(4)),
        case("scipy.stats.multivariate_normal.pdf", POSITIVE, POSITIVE / 2, 2.0),
    ]
]

CASES = [*SPECIAL, *IMAGE, *OPS, *INTEGRALS, *RARE, *LINALG]
MODULES = (
    "scipy.special",
    "scipy.linalg",
    "scipy.stats.multivariate_normal",
    "lax.linalg",
    "image",
    "ops",
)


@table(CASES)
def test_matches_jax(case):
    check(case)


@pytest.mark.parametrize("module", MODULES)
def test_every_function_has_a_case(module):
    assert uncovered(module, CASES) == []


@pytest.mark.parametrize("name", [name for module in MODULES for name in public_functions(module)])
def test_signature(name):
    check_signature(name)
