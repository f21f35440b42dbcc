"""Every function of `random` gives JAX's numbers from the same key."""

import numpy as np
import pytest

from parity import (
    bfloat16,
    case,
    check,
    check_signature,
    expression,
    floats,
    public_functions,
    table,
    uncovered,
)

KEY = np.array([0xDEADBEEF, 12345], np.uint32)
SHAPES = floats(2, 6, low=0.1, high=4)
COVARIANCE = np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]], np.float32)
WEIGHTS = np.array([0.1, 0, 0.4, 0.2, 0.3], np.float32)


def draw(name, *args, **kwargs):
    return case(f"random.{name}", KEY, *args, **kwargs)


def typed(name, function, *args):
    """A case that makes typed keys, which are compared by their words."""
    return expression(
        f"random.{name}", lambda lib, *a: lib.random.key_data(function(lib.random, *a)), *args
    )


KEYS = [
    *[
        case("random.PRNGKey", seed)
        for seed in (0, -1, 2**40 + 5, np.array(7, np.int8), KEY[0, ...])
    ],
    typed(
        "key", lambda random, seed: random.key(seed, impl="threefry2x32"), np.array(-5, np.int32)
    ),
    typed("split", lambda random: random.split(random.key(1), (2, 3))),
    typed("fold_in", lambda random, n: random.fold_in(random.key(1), n), np.array(-3, np.int32)),
    typed(
        "wrap_key_data", lambda random, words: random.wrap_key_data(words), np.stack([KEY, KEY + 1])
    ),
    expression("random.key_dtype", lambda lib: str(lib.random.key_dtype())).but(jit=False),
    typed("clone", lambda random: random.clone(random.key(2))),
    expression("random.key_impl", lambda lib: lib.random.key_impl(lib.random.key(0))).but(
        jit=False
    ),
    expression("random.normal", lambda lib: lib.random.normal(lib.random.key(9), (4,))),
    draw("key_data"),
    draw("split"),
    draw("split", 0),
    draw("fold_in", 2**32 - 1),
    *[draw("bits", (3, 5), dtype) for dtype in (None, np.uint8, np.uint16)],
]

PLAIN = "uniform", "normal", "exponential", "laplace", "logistic", "gumbel"
CONTINUOUS = [
    *[draw(name, *args) for name in PLAIN for args in [(), ((7, 9),), ((0, 2),)]],
    draw("cauchy", (20,)),
    draw("uniform", (5, 3), np.float32, floats(3), 4),
    *[draw("gumbel", (50,), mode=mode) for mode in ("high", "highest")],
    draw("truncated_normal", -2, 2, (50,)),
    draw("truncated_normal", floats(4, high=0), floats(3, 1, low=0.5)),
    *[draw(name, SHAPES).but(tolerance=1e-4) for name in ("gamma", "loggamma", "dirichlet")],
    draw("gamma", np.array([50.0, 900.0], np.float32), (3, 2)).but(tolerance=1e-3),
    draw("gamma", 2),
    draw("gamma", 1.0, (0,)),
    draw("beta", SHAPES, floats(6, low=0.3)).but(tolerance=1e-4),
    draw("dirichlet", SHAPES[0], (3,)).but(tolerance=1e-4),
    draw("multivariate_normal", floats(3), COVARIANCE, (4,)),
    *[
        draw("multivariate_normal", floats(2, 3), COVARIANCE, method=method).but(grad=False)
        for method in ("svd", "eigh")
    ],
    draw("orthogonal", 4, (2,)),
    draw("orthogonal", 2, m=5),
]

DISCRETE = [
    draw("randint", (50,), -5, 1000),
    draw("randint", (50,), -(2**31), 2**31 - 1),
    draw("randint", (4, 3), np.array([0, 5, 9], np.int32), 5),
    *[
        draw("randint", (50,), *args)
        for args in [
            (0, 180, np.uint8),
            (-300, 300, np.int8),
            (0, 65536, np.uint16),
            (-4, 70000, np.uint32),
            (255, 256, np.uint8),
        ]
    ],
    draw("randint", (50,), 0, np.array(2**32 - 1, np.uint32)),
    draw("randint", (), 3, 1),
    draw("bernoulli"),
    draw("bernoulli", floats(50, low=0, high=1)).but(grad=False),
    draw("bernoulli", 0.3, (50,), "high"),
    draw("rademacher", (20,)),
    draw("rademacher", (20,), bfloat16),
    *[
        draw("categorical", floats(4, 5, 6), *args).but(grad=False)
        for args in [(), (0,), (1, (3, 4, 6)), (1, (2, 2, 4, 6), False), (-1, None, True, "high")]
    ],
    draw("categorical", floats(1, 6), shape=(2, 7)).but(grad=False),
    draw("permutation", 2000),
    draw("permutation", 0),
    draw("permutation", floats(9)),
    draw("permutation", floats(3, 9), 1),
    draw("permutation", floats(3, 9), -1, True),
    draw("choice", 9),
    draw("choice", 9, (2, 3), False),
    draw("choice", floats(2, 5), (3, 2), axis=1),
    draw("choice", floats(5, 2), (4,), False),
    draw("choice", floats(5), (40,), p=WEIGHTS),
    draw("choice", 5, (4,), False, WEIGHTS).but(grad=False),
    draw("choice", 5, (0,)),
    draw("poisson", 3.0, (50,)),
    draw("poisson", np.array([0, 0.5, 9, 10, 40, 500], np.float32), (8, 6), np.int16).but(
        grad=False
    ),
]

CHANCES = floats(6, low=0.05, high=0.95)
DERIVED = [
    *[
        draw(name, SHAPES).but(tolerance=1e-4)
        for name in ("chisquare", "t", "pareto", "lognormal", "rayleigh", "wald")
    ],
    draw("lognormal", shape=(5,)),
    draw("f", SHAPES + 1, 4.0).but(tolerance=1e-4),
    draw("maxwell", (4, 3)),
    draw("double_sided_maxwell", 1.0, 2.0, (7,)),
    draw("weibull_min", 2.0, SHAPES[0] + 1, (3, 6)),
    draw("generalized_normal", 1.5, (9,)),
    draw("ball", 3, 1.5, (4,)),
    draw("triangular", -SHAPES, 0.0, 2.0),
    draw("geometric", CHANCES, (5, 6)).but(grad=False),
    draw("binomial", 12, CHANCES, (5, 6)).but(grad=False),
    draw("binomial", np.array([-1, 0, 5, np.inf], np.float32), 0.3).but(grad=False),
    draw("binomial", 3, np.array([0, 1, 1.5, np.nan], np.float32)).but(grad=False),
    draw("multinomial", 9, WEIGHTS, shape=(4, 5)).but(grad=False),
]

CASES = [*KEYS, *CONTINUOUS, *DISCRETE, *DERIVED]


@table(CASES)
def test_matches_jax(case):
    check(case)


def test_every_function_has_a_case():
    assert uncovered("random", CASES) == []


@pytest.mark.parametrize("name", public_functions("random"))
def test_signature(name):
    check_signature(name)
