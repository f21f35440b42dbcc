"""Special functions in their tails, and segments with narrow types. References are float64."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import fuselet
import fuselet.numpy as xp
from fuselet import image, ops
from fuselet.scipy import special, stats
from fuselet.test_util import check_grads
from parity import bfloat16


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("ndtr", [-12, -5, 0, 5]),
        ("log_ndtr", [-1e10, -40, -12.1, -11.9, 0, 6, 12]),
        ("ndtri", [1e-37, 1e-9, 0.009, 0.011, 0.5000001, 1 - 1e-7]),
        ("logit", [1e-30, 0.4999999, 0.5000001, 1 - 1e-7]),
    ],
)
def test_relative_accuracy_in_the_tails(name, points):
    x = np.array(points, np.float32)
    function = getattr(special, name)
    assert_allclose(function(x), getattr(scipy.special, name)(x.astype(np.float64)), rtol=3e-5)
    assert np.isfinite(fuselet.vmap(fuselet.grad(function))(x)).all()


def test_a_term_of_zero_weight_has_finite_gradients():
    assert fuselet.grad(special.xlogy, (0, 1))(0.0, 0.0) == (0, 0)
    assert fuselet.grad(special.xlog1py, (0, 1))(0.0, -1.0) == (0, 0)
    assert not np.signbit(special.xlogy(0.0, 0.5))


@pytest.mark.parametrize(
    ("dtype", "scale"), [(np.float32, 1e-30), (np.float32, 1e30), (np.float16, 300)]
)
def test_logpdf_never_squares_the_scale(dtype, scale):
    got = stats.norm.logpdf(dtype(scale), 0, dtype(scale))
    assert float(got) == pytest.approx(scipy.stats.norm.logpdf(scale, 0, scale), rel=1e-3)


def test_segments_beyond_the_range_of_narrow_types():
    ids = np.full(1000, 255, np.uint8)
    totals = ops.segment_sum(xp.ones(1000, bfloat16), ids)
    assert totals.shape == (256,)
    assert_array_equal(totals.astype(int)[-2:], [0, 1000])


def test_bad_input_is_named():
    with pytest.raises(fuselet.errors.ConcretizationTypeError, match="num_segments"):
        fuselet.jit(ops.segment_sum)(xp.ones(2), xp.arange(2))
    with pytest.raises(ValueError, match="method"):
        image.resize(xp.ones(2), (3,), "smooth")
    with pytest.raises(ValueError, match="one size per axis"):
        image.resize(xp.ones(2), (3, 3), "linear")


def curvature(function, points):
    return fuselet.vmap(fuselet.grad(fuselet.grad(function)))(np.float32(points))


def test_second_derivative_of_log_ndtr_where_ndtr_nearly_underflows():
    x = np.array([-11.5, -9.5, 0, 3])
    slope = np.exp(scipy.stats.norm.logpdf(x) - scipy.special.log_ndtr(x))
    assert_allclose(curvature(special.log_ndtr, x), -slope * (x + slope), rtol=2e-3)


def test_second_derivative_of_digamma_halfway_between_its_poles():
    x = np.array([-0.5, -1.5, -2.5])
    assert_allclose(curvature(special.digamma, x), scipy.special.polygamma(2, x), rtol=1e-3)


def test_a_weight_of_zero_in_logsumexp_has_its_slope():
    a, b = np.float32([1, 2, 500, np.nan]), np.float32([2, 0, 0, 0])
    value, (da, db) = fuselet.value_and_grad(lambda a, b: special.logsumexp(a, b=b), (0, 1))(a, b)
    assert_allclose(value, 1 + np.log(2), rtol=1e-6)
    assert_array_equal(da, [1, 0, 0, 0])
    assert_allclose(db[:2], [0.5, np.e / 2], rtol=1e-6)


def test_the_incomplete_functions_are_exact_in_float64():
    a, x = np.meshgrid([1e-3, 0.5, 1, 3, 40, 2000], [0, 1e-6, 0.9, 1.1, 4, 45, 1990, np.inf])
    shares = np.minimum(x / 4.1, 1)
    with fuselet.enable_x64():
        for name, operands in [
            ("gammainc", (a, x)),
            ("gammaincc", (a, x)),
            ("betainc", (a, a[:, ::-1], shares)),
            ("betaln", (a, 1e9 * a[:, ::-1])),
            ("i0e", (-x,)),
            ("i1e", (-x,)),
        ]:
            wanted = getattr(scipy.special, name)(*operands)
            np.testing.assert_allclose(getattr(special, name)(*operands), wanted, 1e-9, 1e-300)


def test_the_incomplete_functions_have_derivatives_in_whole_parameters():
    with fuselet.enable_x64():
        check_grads(special.gammainc, (np.array([1.0, 3.0]), np.array([6.0, 1.0])), 2, eps=1e-5)
        check_grads(special.betainc, (2.0, 3.0, np.array([0.2, 0.8])), 1, eps=1e-5)


WIDE_RANGES = [
    ("erfcx", [np.r_[-20, -1, 0, 3, 19.9, 20.1, 1e5, 1e200, np.inf]]),
    ("exp1", [np.r_[-1, 0, 1e-9, 1.99, 2.01, 30, 600, np.inf]]),
    ("expi", [np.r_[-np.inf, -50, -2.01, -1.99, 0, 1, 39.9, 40.1, 700]]),
    ("zeta", [np.c_[[1.001, 2, 3, 30, 200]], np.r_[0.3, 1, 25]]),
    ("zeta", [np.c_[[2, 3]], np.r_[-40.3, -2, -0.7, 1e9]]),
    ("polygamma", [np.c_[[0, 1, 2, 50]], np.r_[-20.3, 0.1, 7, 1e4]]),
    ("poch", [np.c_[[-4, -2.5, 0, 3, 100]], np.r_[-3, 0, 0.5, 2, 6]]),
    ("loggamma", [np.c_[[-30.4, -2, 0.2, 0.7, 50]] + np.r_[-400, -1, 1e-9, 3] * 1j]),
    ("ndtri", [np.r_[0, 1e-300, 9e-10, 2e-9, 9e-3, 0.4, 1]]),
    ("gammainc", [np.r_[np.inf, 2], np.r_[1, 1e30]]),
    ("comb", [np.r_[10, 1000, 1e6], np.r_[3, 500, 2]]),
]


@pytest.mark.parametrize(("name", "operands"), WIDE_RANGES)
def test_special_functions_keep_float64_over_wide_ranges(name, operands):
    with fuselet.enable_x64(True):
        got = getattr(special, name)(*operands)
    np.testing.assert_allclose(got, getattr(scipy.special, name)(*operands), rtol=1e-11)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-7), (np.float64, 1e-10)])
@pytest.mark.parametrize("size", [0.3, 1000])
def test_incomplete_integrals_converge_where_they_are_slowest(dtype, rtol, size):
    """That is where one tail's formula takes over from the other's."""
    a, near = dtype(size), np.r_[0.9, 0.999, 1.001, 1.03]
    x, b = ((a + 1) * near).astype(dtype), np.c_[[0.5, 3000]].astype(dtype)
    share = np.minimum((a + 1) / (a + b + 2) * near, 0.9999).astype(dtype)
    for name, operands in ("gammainc", (a, x)), ("gammaincc", (a, x)), ("betainc", (a, b, share)):
        with fuselet.enable_x64(True):
            got = getattr(special, name)(*operands)
        want = getattr(scipy.special, name)(*map(np.float64, operands))
        assert_allclose(got, want, rtol=rtol, atol=1e-37, err_msg=name)
