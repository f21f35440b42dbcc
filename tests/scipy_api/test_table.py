"""Every function of `scipy`, `image` and `ops` against JAX."""

import numpy as np
import pytest

from linalg.matrices import definite
from parity import (
    bfloat16,
    case,
    check,
    check_signature,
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


MULTIVARIATE = [
    one.but(tolerance=2e-4)
    for one in [
        case("scipy.stats.multivariate_normal.logpdf", X, POSITIVE, definite(4)),
        case("scipy.stats.multivariate_normal.pdf", POSITIVE, POSITIVE / 2, 2.0),
    ]
]

CASES = [*SPECIAL, *IMAGE, *OPS, *INTEGRALS, *RARE, *MULTIVARIATE]
MODULES = (
    "scipy.special",
    "scipy.stats.multivariate_normal",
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
