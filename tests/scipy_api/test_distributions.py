"""`scipy.stats` against JAX, and against SciPy in the tails, where JAX's formulas cancel."""

import numpy as np
import pytest
import scipy.stats

import fuselet as fl
from fuselet.scipy import stats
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

UNIT, SHAPE = floats(3, 4, low=0.05, high=0.95), floats(4, low=0.6, high=4)
LOC, SCALE = floats(3, 1, low=-0.04, high=0.0), floats(4, low=1.1, high=2)
COUNTS = integers(3, 4, low=-1, high=9)
# The shape parameters of each family.
FAMILIES = {
    **dict.fromkeys(
        ["cauchy", "expon", "gumbel_l", "gumbel_r", "laplace", "logistic", "norm", "uniform"], ()
    ),
    **dict.fromkeys(["chi2", "gamma", "t"], (SHAPE,)),
    "beta": (2.5, 0.7),
    "pareto": (SHAPE,),
    "truncnorm": (-SHAPE, SHAPE + 1),
}


def continuous(family, name):
    shapes, x = FAMILIES[family], UNIT + 2 * (family == "pareto" and "ppf" not in name)
    # JAX cannot differentiate some of Gumbel's functions, and answers for any `q` in Cauchy's.
    cases = [case(name, x, *shapes, LOC, SCALE).but(grad="gumbel" not in family or "cdf" in name)]
    if family == "truncnorm" or not name.endswith(("logcdf", "logsf", "cauchy.ppf", "cauchy.isf")):
        cases.append(
            case(name, np.float32([-9, -0.5, 1.5, 9]), *shapes).but(grad=False, vmap=False)
        )
    if name.endswith("logpdf"):
        cases.append(case(name, floats(0, 4), *shapes))
    return [one.but(tolerance=1e-4) for one in cases]


def both(family, kind, *args):
    return [
        case(f"scipy.stats.{family}.{name}", *args).but(tolerance=1e-4)
        for name in (kind, f"log{kind}")
    ]


def estimated(use, *args, **options):
    def call(lib, data, *rest):
        return use(lib, lib.scipy.stats.gaussian_kde(data, **options), *rest)

    return expression("scipy.stats.gaussian_kde", call, *args).but(tolerance=2e-4, weak=False)


SHARES, POINTS = UNIT / UNIT.sum(0), floats(2, 12)
TIES = np.float32([[3, 1, 3, 2, 1], [0, np.nan, 5, 5, 5]])
CASES = [
    *[
        one
        for family in FAMILIES
        for name in public_functions(f"scipy.stats.{family}")
        for one in continuous(family, name)
    ],
    *both("gennorm", "pdf", UNIT - 0.5, SHAPE),
    case("scipy.stats.gennorm.cdf", UNIT - 0.5, SHAPE).but(tolerance=1e-4),
    *both("vonmises", "pdf", 3 * UNIT, SHAPE),
    *both("wrapcauchy", "pdf", 6 * UNIT, UNIT[0]),
    *[
        one.but(vmap=False)
        for x in (SHARES, SHARES[:2])
        for one in both("dirichlet", "pdf", x, SHAPE[:3])
    ],
    *[one.but(grad=False) for one in both("dirichlet", "pdf", UNIT, SHAPE[:3])],
    *both("multinomial", "pmf", np.int32([2, 0, 3]), 5, SHARES[:, 0]),
    *both("bernoulli", "pmf", COUNTS % 2, UNIT),
    *[
        case(f"scipy.stats.bernoulli.{name}", 3 * UNIT - 1, UNIT[0]).but(grad=False)
        for name in ("cdf", "ppf")
    ],
    *[
        one.but(grad=counts.min() > 0)
        for counts in (COUNTS, COUNTS % 4 + 1)
        for one in [
            *both("binom", "pmf", counts, 6, UNIT),
            *both("betabinom", "pmf", counts, 6, SHAPE, SCALE),
            *both("nbinom", "pmf", counts, SHAPE, UNIT),
            *both("geom", "pmf", counts, UNIT),
            *both("poisson", "pmf", counts, SHAPE, 1),
            case("scipy.stats.poisson.cdf", counts, SHAPE).but(tolerance=1e-4),
        ]
    ],
    case("scipy.stats.poisson.entropy", np.float32([-1, 0.01, 3, 39, 41, 500])).but(
        grad=False, tolerance=1e-3
    ),
    case("scipy.stats.norm.logpdf", UNIT.astype(bfloat16), 1, 2),
    *[
        case("scipy.stats.rankdata", TIES, method, axis=1).but(grad=False)
        for method in ("average", "min", "max", "dense", "ordinal")
    ],
    case("scipy.stats.rankdata", COUNTS),
    case("scipy.stats.rankdata", floats(0)).but(grad=False),
    *[case("scipy.stats.mode", COUNTS, axis, keepdims=axis != 0) for axis in (0, 1, None)],
    case("scipy.stats.sem", UNIT, 1, keepdims=True),
    case("scipy.stats.sem", TIES, 1, nan_policy="omit").but(grad=False),
    estimated(lambda lib, kde, x: (kde.logpdf(x), kde(x[:, 0]), kde.inv_cov), POINTS, floats(2, 5)),
    estimated(lambda lib, kde: kde.integrate_box_1d(-1, 0.5), POINTS[0], bw_method="silverman"),
    estimated(
        lambda lib, kde: kde.integrate_kde(kde), POINTS, bw_method=0.4, weights=floats(12, low=1)
    ),
    estimated(lambda lib, kde, x: kde.integrate_gaussian(x, lib.numpy.eye(2)), POINTS, floats(2)),
    estimated(lambda lib, kde: kde.resample(lib.random.key(1), (5,)), POINTS),
]
MODULES = ["scipy.stats"] + [
    f"scipy.stats.{name}"
    for name in stats.__all__
    if hasattr(getattr(stats, name), "__all__") and name != "multivariate_normal"
]


@table(CASES)
def test_matches_jax(case):
    with fl.default_matmul_precision("highest"):
        check(case)


def test_every_function_has_a_case_and_the_signature_of_jax():
    for module in MODULES:
        assert uncovered(module, CASES) == []
        for name in public_functions(module):
            check_signature(name)


TAILS = [
    ("cauchy", "logpdf logcdf logsf cdf", [-1e25, -1e6, 1e6], ()),
    ("cauchy", "ppf isf", [1e-12, 1 - 2**-20], ()),
    ("expon", "logcdf cdf logsf", [-1, 0, 1e-12, 30], ()),
    ("gumbel_r", "logsf sf", [-3, 20, 500], ()),
    ("gamma", "logcdf logsf", [-1, 0, 1e-5, 50], (3.0,)),
    ("beta", "logcdf logsf", [-1, 0, 1e-5, 1, 2], (2.0, 3.0)),
    ("logistic", "logpdf sf", [-200, 50], ()),
    ("t", "logpdf", [0, 3], (1e7,)),
    ("truncnorm", "logpdf logcdf logsf", [19, 20, 20.125, 21, 22], (20.0, 21.0)),
    ("truncnorm", "logpdf cdf sf", [-3, 0.5], (-np.inf, 1.0)),
    ("poisson", "entropy", [0.01, 39, 41, 100], ()),
]


@pytest.mark.table
@pytest.mark.parametrize(("family", "names", "points", "shapes"), TAILS)
def test_tails_are_those_of_scipy(family, names, points, shapes):
    x = np.float32(points)
    for name in names.split():
        want = getattr(getattr(scipy.stats, family), name)(x.astype(float), *shapes)
        got = getattr(getattr(stats, family), name)(x, *shapes)
        np.testing.assert_allclose(got, want, rtol=2e-5, atol=1e-37, err_msg=name)


def test_points_outside_the_support_put_no_nan_into_a_gradient():
    def total(x, a):
        densities = stats.gamma.pdf(x, a) + stats.beta.pdf(x, a, a) + stats.gamma.cdf(x, a)
        return (densities + stats.truncnorm.cdf(x, -a, np.inf) + stats.pareto.pdf(x, a)).sum()

    slopes = fl.grad(total, (0, 1))(np.float32([-9, 0.5, 3]), 1.5)
    assert all(np.isfinite(slope).all() for slope in slopes)
