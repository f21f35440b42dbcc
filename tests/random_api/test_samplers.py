"""Samplers against their distributions, in 64-bit mode, and with bad input."""

import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import fuselet
import fuselet.numpy as xp
from fuselet import nn, random
from parity import assert_same, bfloat16


def test_64_bit_mode_gives_jaxs_numbers():
    def draws(random):
        key = random.key(2**40 + 3)
        return (
            random.key_data(key),
            random.bits(key, (5,)),
            random.normal(key, (5,)),
            random.randint(key, (5,), -7, 2**40),
            random.gamma(key, 0.7, (5,)),
        )

    with fuselet.enable_x64(), jax.enable_x64():
        assert_same(draws(random), draws(jax.random))


def test_arrays_of_typed_keys_map_and_index():
    keys = random.split(random.key(0), 3)
    assert_same(fuselet.vmap(random.normal)(keys), xp.stack([random.normal(key) for key in keys]))


@pytest.mark.parametrize("a", [0.05, 1.0, 30.0])
def test_gammas_gradient_keeps_the_quantile(a):
    shapes = xp.full(64, a)
    x, slope = fuselet.jvp(lambda a: random.loggamma(random.key(1), a), (shapes,), (xp.ones(64),))
    quantile, step = scipy.special.gammainc(a, np.exp(np.asarray(x, np.float64))), a * 1e-5
    above, below = (np.log(scipy.special.gammaincinv(a + d, quantile)) for d in (step, -step))
    assert_allclose(slope, (above - below) / (2 * step), rtol=1e-4)


def test_tiny_concentrations_give_finite_samples_and_gradients():
    draw = lambda alpha: random.dirichlet(random.key(0), alpha, (20,))
    assert_allclose(draw(xp.full(3, 1e-4)).sum(1), 1, rtol=1e-6)
    assert np.isfinite(fuselet.grad(lambda alpha: draw(alpha)[:, 0].sum())(xp.full(3, 1e-4))).all()


def test_poisson_keeps_its_variance_at_huge_rates():
    counts = np.asarray(random.poisson(random.key(0), 1e8, (4000,)), np.float64)
    assert counts.var() == pytest.approx(1e8, rel=0.1)


def test_narrow_weights_reach_every_position():
    drawn = random.choice(random.key(0), 2000, (500,), p=xp.full(2000, 1 / 2000, bfloat16))
    assert float(drawn.mean()) == pytest.approx(1000, rel=0.1)


NARROW = [bfloat16, np.float16, xp.float8_e4m3fn, xp.float8_e5m2]
UNBOUNDED = {
    **{
        name: getattr(random, name)
        for name in ("normal", "exponential", "laplace", "logistic", "gumbel", "cauchy")
    },
    "fine gumbel": lambda *request: random.gumbel(*request, mode="highest"),
    "orthogonal": lambda key, shape, dtype: random.orthogonal(key, 9, (), dtype),
    "normal weights": nn.initializers.normal(0.3),
    "scaled weights": nn.initializers.variance_scaling(2.0, "fan_in", "normal"),
    "orthogonal weights": nn.initializers.orthogonal(0.7),
}
BOUNDED = {
    "unit": (random.uniform, 0, 1),
    "uniform": (lambda *request: random.uniform(*request, 1.3, 3.3), 1.3, 3.3),
    "negative": (lambda *request: random.uniform(*request, -3, -1), -3, -1),
    "truncated": (lambda key, *rest: random.truncated_normal(key, -0.7, 1, *rest), -0.7, 1),
    "one side": (lambda key, *rest: random.truncated_normal(key, 1, np.inf, *rest), 1, 400),
    "uniform weights": (nn.initializers.uniform(0.3), 0, 0.3),
    "truncated weights": (nn.initializers.truncated_normal(0.3), -0.6, 0.6),
    "scaled weights": (nn.initializers.he_uniform(), -0.25, 0.25),
}


def narrow_and_wide(sampler, dtype):
    narrow, wide = (sampler(random.key(0), (96, 50), each) for each in (dtype, np.float32))
    assert narrow.dtype == dtype
    return np.asarray(narrow).astype(np.float32), np.asarray(wide)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("name", UNBOUNDED)
def test_narrow_floats_are_float32_draws_rounded_once(name, dtype):
    narrow, wide = narrow_and_wide(UNBOUNDED[name], dtype)
    top = float(xp.finfo(dtype).max)
    np.testing.assert_array_equal(narrow, wide.clip(-top, top).astype(dtype).astype(np.float32))


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("name", BOUNDED)
def test_rounding_keeps_draws_in_their_range(name, dtype):
    (sampler, low, high), info = BOUNDED[name], xp.finfo(dtype)
    narrow, wide = narrow_and_wide(sampler, dtype)
    assert narrow.min() > low if "truncated" in name else narrow.min() >= low
    assert narrow.max() < min(high, float(np.float32(high).astype(dtype)))
    assert_allclose(narrow, wide, 1.5 * float(info.eps), float(info.smallest_subnormal))


def test_a_narrow_range_without_width_gives_its_bound_and_bounds_have_gradients():
    assert random.uniform(random.key(0), (), bfloat16, 0.3, 0.3) == bfloat16(0.3)
    assert not nn.initializers.truncated_normal(0.0)(random.key(0), (3,), bfloat16).any()
    mean = lambda top: random.uniform(random.key(0), (2000,), bfloat16, 0, top).astype("f").mean()
    assert float(fuselet.grad(mean)(3.0)) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("dtype", [bfloat16, np.float16])
def test_narrow_parameters_draw_as_their_float32_values_do(dtype):
    key, p = random.key(0), xp.full(4000, 1e-3, dtype)
    for draw in [
        lambda p: random.bernoulli(key, p),
        lambda p: random.bernoulli(key, p, mode="high"),
        lambda p: random.categorical(key, p, shape=(20,)),
        lambda p: random.categorical(key, p, shape=(20,), replace=False),
        lambda p: nn.dropout(p, 1e-3, key=key) == 0,
    ]:
        assert_same(draw(p), draw(p.astype(np.float32)))
    draw = lambda dtype: random.multivariate_normal(key, xp.ones(2, dtype), xp.eye(2, dtype=dtype))
    assert_same(draw(dtype), draw(np.float32).astype(dtype))


def test_a_parallel_sum_gives_no_chance_to_a_weight_of_zero(cuda_device):
    p = np.random.RandomState(0).rand(20_000).astype(np.float32) * (np.arange(20_000) % 2)
    assert p[np.asarray(random.choice(random.key(0), len(p), (40_000,), p=p))].all()


def test_a_singular_covariance_gives_no_nan():
    samples = random.multivariate_normal(
        random.key(0), xp.zeros(3), xp.ones((3, 3)), (4,), method="eigh"
    )
    assert_allclose(samples[:, 0], samples[:, 2], atol=1e-2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda key: random.normal(0), TypeError, "random.key"),
        (lambda key: random.normal(random.split(key)), ValueError, "one key"),
        (lambda key: random.key(1.5), TypeError, "one integer"),
        (lambda key: random.key(0, impl="philox"), NotImplementedError, "impl"),
        (lambda key: random.uniform(key, (), np.int32), ValueError, "floating-point"),
        (lambda key: random.randint(key, (), 0, 3, np.float32), TypeError, "integer dtype"),
        (lambda key: random.bernoulli(key, xp.ones(3), ()), ValueError, "broadcast"),
        (lambda key: random.choice(key, 3, (4,), False), ValueError, "cannot draw"),
        (lambda key: random.choice(key, 3, (2,), False, xp.eye(3)[0]), ValueError, "only 1 have"),
        (
            lambda key: random.categorical(key, xp.log(xp.tri(3)), -1, (2, 3), False),
            ValueError,
            "only 1 have",
        ),
        (lambda key: random.gumbel(key, mode="best"), ValueError, "mode"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(random.key(0))


def test_bernoulli_compares_a_uniform_number_with_its_probability():
    key = random.key(5)
    drawn = np.asarray(random.uniform(key, (64,)))
    edges = [np.float32(x) for x in (0, -0.0, -1, 1, 2, np.inf, np.nan, 1e-30, 1 - 2**-24)]
    for p in (drawn, np.nextafter(drawn, 1), np.nextafter(drawn, 0), *edges):
        np.testing.assert_array_equal(random.bernoulli(key, p, (64,)), drawn < p)


@pytest.mark.parametrize(("n", "p"), [(50, 0.3), (400, 0.9), (10_000, 0.5)])
def test_large_binomials_have_the_right_distribution(n, p):
    draws = np.asarray(random.binomial(random.key(n), n, p, (20_000,)))
    values = np.unique(draws)
    shares = (draws[:, None] <= values).mean(0)
    assert np.abs(shares - scipy.stats.binom.cdf(values, n, p)).max() < 1.63 / np.sqrt(draws.size)
