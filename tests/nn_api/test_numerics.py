"""Activations and softmax where plain formulas overflow, cancel or leak NaN."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import fuselet
import fuselet.numpy as xp
from fuselet import nn, random
from parity import bfloat16

RAMPS = [
    nn.relu,
    nn.silu,
    nn.gelu,
    nn.mish,
    nn.softplus,
    nn.hard_silu,
    nn.sparse_plus,
    nn.squareplus,
    lambda x: nn.gelu(x, approximate=False),
]
STEPS = [nn.sigmoid, nn.tanh, nn.soft_sign, nn.hard_sigmoid, nn.sparse_sigmoid, nn.hard_tanh]


def wide(x):
    return np.asarray(x).astype(np.float64)


def slope(function):
    return fuselet.grad(lambda x: function(x).astype(np.float32).sum())


def extremes(dtype):
    largest = float(xp.finfo(dtype).max)
    return xp.asarray(np.array([-np.inf, -largest, largest, np.inf]).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
@pytest.mark.parametrize("function", RAMPS)
def test_ramps_reach_their_limits(function, dtype):
    x = extremes(dtype)
    assert_allclose(wide(function(x)), np.maximum(wide(x), 0), atol=1e-4)
    assert_allclose(wide(slope(function)(x)), [0, 0, 1, 1], atol=1e-6)


@pytest.mark.parametrize("function", STEPS)
def test_steps_flatten_out(function):
    x = extremes(np.float32)
    assert_allclose(wide(function(x))[2:], 1, rtol=1e-6)
    assert_allclose(wide(slope(function)(x)), 0, atol=1e-30)


@pytest.mark.parametrize(
    "function", [*RAMPS, *STEPS, nn.elu, nn.celu, nn.selu, nn.relu6, nn.leaky_relu]
)
def test_nan_passes_through(function):
    assert np.isnan(function(np.float32("nan")))


@pytest.mark.parametrize("function", [nn.elu, nn.celu, nn.selu, nn.log_sigmoid, nn.leaky_relu])
def test_an_untaken_branch_leaves_the_slope_finite(function):
    assert np.isfinite(slope(function)(extremes(np.float32))).all()


def tanh_gelu(x):
    return x * scipy.special.expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))


@pytest.mark.parametrize(
    ("function", "reference", "points"),
    [
        (nn.gelu, tanh_gelu, [-5, -7, -9]),
        (lambda x: nn.gelu(x, False), lambda x: x * scipy.special.ndtr(x), [-5, -7, -11]),
        (nn.silu, lambda x: x * scipy.special.expit(x), [-20, -70]),
        (nn.mish, lambda x: x * np.tanh(np.logaddexp(x, 0)), [-20, -70]),
        (nn.softplus, lambda x: np.logaddexp(x, 0), [-20, -70]),
        (nn.log_sigmoid, scipy.special.log_expit, [20, 70]),
        (nn.squareplus, lambda x: 2 / (np.hypot(x, 2) - x), [-1e3, -1e5, -1e12]),
        (nn.log1mexp, lambda x: np.log1p(-np.exp(-x)), [1e-6, 30]),
    ],
)
def test_tails_keep_their_relative_accuracy(function, reference, points):
    x = np.array(points, np.float64)
    step = np.abs(x) * 1e-4
    difference = (reference(x + step) - reference(x - step)) / (2 * step)
    assert_allclose(function(xp.asarray(x)), reference(x), rtol=1e-4)
    assert_allclose(slope(function)(xp.asarray(x)), difference, rtol=2e-3)


@pytest.mark.parametrize("function", [nn.sigmoid, nn.silu, nn.gelu, nn.tanh, nn.mish, nn.selu])
def test_narrow_floats_round_once(function):
    x = xp.linspace(-6, 6, 97).astype(bfloat16)
    for each in (function, slope(function)):
        assert_allclose(wide(each(x)), wide(each(x.astype(np.float32))), rtol=2**-8)


def test_higher_derivatives_of_custom_slopes():
    x = np.array([-1.5, 0.0, 2.0])
    s = scipy.special.expit(x)
    assert_allclose(
        slope(slope(slope(nn.softplus)))(xp.asarray(x)), s * (1 - s) * (1 - 2 * s), atol=1e-6
    )
    assert_allclose(
        slope(slope(nn.silu))(xp.asarray(x)), s * (1 - s) * (2 + x * (1 - 2 * s)), atol=1e-6
    )
    assert_allclose(slope(slope(nn.squareplus))(xp.asarray(x)), 2 / (x**2 + 4) ** 1.5, atol=1e-6)


@pytest.mark.parametrize("function", [nn.softmax, nn.log_softmax, nn.logsumexp, nn.logmeanexp])
def test_masked_entries_reach_no_gradient(function):
    x = xp.asarray([[0.5, np.nan, -1.0, np.inf], [1.0, 2.0, 400.0, 4.0]])
    where = xp.asarray([[True, False, True, False], [False] * 4])
    weights = xp.arange(4.0)

    def loss(x, where):
        y = function(x, axis=-1, where=where)
        return xp.where(xp.isfinite(y), y * weights[: y.shape[-1]] + y, 0).sum()

    gradient = np.asarray(fuselet.grad(loss)(x, where))
    clean = fuselet.grad(loss)(xp.where(where, x, 0), where)
    assert np.isfinite(gradient).all()
    assert_array_equal(gradient[~np.asarray(where)], 0)
    assert_allclose(gradient, clean)


def test_logsumexp_of_nothing_has_a_gradient_of_zero():
    assert_array_equal(fuselet.grad(nn.logsumexp)(xp.full(3, -np.inf)), 0)
    assert_array_equal(nn.logsumexp(xp.zeros((2, 0)), 1), [-np.inf] * 2)


def test_float16_rows_longer_than_its_range():
    x = xp.zeros(70_000, np.float16)
    assert_allclose(wide(nn.logsumexp(x)), np.log(70_000), rtol=1e-3)
    assert_allclose(wide(nn.logmeanexp(x)), 0, atol=1e-3)
    assert_allclose(wide(slope(nn.log_softmax)(x)), 0, atol=1e-3)
    assert_allclose(wide(nn.standardize(x.at[::2].set(600)))[:2], [1, -1], rtol=1e-3)


def test_standardize_does_not_cancel():
    x = 6000 + np.arange(16) / 8
    want = (x - x.mean()) / np.sqrt(x.var() + 1e-5)
    assert_allclose(nn.standardize(xp.asarray(x)), want, atol=1e-4)
    assert_allclose(nn.standardize(xp.asarray(x), mean=x.mean()), want, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.bool_, bfloat16])
def test_one_hot_counts_past_the_labels_range(dtype):
    labels = np.array([0, 1]).astype(dtype)
    assert_array_equal(nn.one_hot(labels, 600), np.eye(600)[:2])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_standardize_keeps_what_is_left_out_from_the_gradient(bad):
    mask = np.array([True, True, True, False])
    slopes = fuselet.grad(lambda x: nn.standardize(x, where=mask)[0])
    assert slopes(xp.array([1, 2, 4, bad])).tolist() == slopes(xp.array([1, 2, 4, 0.0])).tolist()


def test_a_variance_below_float16s_range_still_initialises():
    init = nn.initializers.variance_scaling(1e-6, "fan_in", "normal")
    assert wide(init(random.key(0), (1000, 8), np.float16)).std() == pytest.approx(
        1e-9**0.5, rel=0.05
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.glu(xp.ones(3)), "must be even"),
        (lambda: nn.softmax(xp.ones(3), 1), "out of bounds"),
        (lambda: nn.standardize(xp.ones(3), algorithm="quick"), "algorithm"),
        (lambda: nn.one_hot(1, 3, axis="i"), "mapped axis"),
        (lambda: nn.initializers.he_normal()(random.key(0), (3,)), "in_axis"),
        (
            lambda: nn.initializers.variance_scaling(1, "in", "normal")(random.key(0), (3, 3)),
            "mode",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_second_derivatives_where_an_activation_is_flat():
    assert fuselet.grad(fuselet.grad(nn.log1mexp))(200.0) == 0
    assert fuselet.grad(fuselet.grad(nn.sparse_plus))(-1.0) == 0
