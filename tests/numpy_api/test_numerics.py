"""Where the obvious formula overflows, cancels or leaks NaN. Expected values are exact."""

import numpy as np
import pytest

import fuselet
import fuselet.numpy as jnp


def check(function, *args, want, rtol=0.0):
    for run in (function, fuselet.jit(function)):
        got = np.asarray(run(*map(jnp.asarray, args))).astype(np.float64)
        np.testing.assert_allclose(got, want, rtol=rtol)


def gradient(function):
    return fuselet.grad(lambda x: function(x).sum())


def half(*values):
    return np.array(values, np.float16)


@pytest.mark.parametrize(
    ("function", "want"),
    [
        (jnp.mean, 0),
        (jnp.std, 60000),
        (lambda x: jnp.mean(abs(x)), 60000),
        (lambda x: jnp.nanmean(abs(x)), 60000),
        (lambda x: jnp.median(abs(x)), 60000),
        (lambda x: jnp.average(abs(x), weights=abs(x)), 60000),
        (lambda x: jnp.linalg.norm(x / 100), 1200),
        (lambda x: jnp.hypot(x[0] / 200, 400), 500),
        (lambda x: jnp.interp(0.5, jnp.arange(4, dtype=x.dtype), x), 0),
        (lambda x: jnp.round(x[0], 3), 60000),
        (lambda x: jnp.isclose(x[0], x[1], rtol=2.5), 1),
        (lambda x: jnp.corrcoef(x, -x)[0, 1], -1),
    ],
)
def test_float16_steps_do_not_overflow(function, want):
    check(function, half(60000, -60000, 60000, -60000), want=want, rtol=1e-3)


def test_counts_and_positions_outgrow_narrow_floats():
    ones = jnp.ones(70_000, jnp.float16)
    check(lambda x: x.mean(where=x > 0), ones, want=1)
    check(lambda x: jnp.cumsum(x.astype(jnp.bfloat16))[4095], ones, want=4096)
    check(lambda x: jnp.quantile(x.at[-1].set(9), 1), ones, want=9)
    assert jnp.arange(1025, dtype=jnp.bfloat16)[-1] == 1024


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_indices_narrower_than_the_axis(dtype):
    x, index = np.arange(300), np.array([5, -1], np.int8).astype(dtype)
    want = x[index]
    check(lambda x, i: x[i], x, index, want=want)
    check(lambda x, i: x[i[1]], x, index, want=want[1])
    check(jnp.take, x, index, want=want)
    check(jnp.take_along_axis, x, index, want=want)
    check(lambda x, i: jnp.take(x, i, mode="wrap"), x, index, want=want)
    check(lambda x, i: x.at[i].add(1000)[want], x, index, want=want + 1000)
    check(lambda x, i: jnp.roll(x, i[1]), x, index, want=np.roll(x, int(index[1])))
    check(lambda i: jnp.ravel_multi_index((i, i), (300, 300), "wrap"), index, want=301 * want)
    check(lambda i: jnp.bincount(i, length=300)[5], index, want=1)


def test_large_unsigned_index_does_not_turn_negative():
    check(lambda x, i: x[i], np.arange(4), np.array([2**32 - 3], np.uint32), want=[3])


def test_integers_compare_by_value():
    check(lambda x: x < 256, np.array([0, 255], np.uint8), want=[1, 1])
    check(jnp.greater, np.array([2**32 - 1], np.uint32), np.array([-1]), want=[1])
    check(lambda x: jnp.clip(x, -1000, 1000), np.array([-128, 127], np.int8), want=[-128, 127])
    check(lambda x: jnp.isclose(x, x + 1, rtol=0), np.array([2**30]), want=[0])


def test_integer_powers_and_rounding():
    check(jnp.power, np.array([-1, 2, 1, 3]), np.array([65, -1, -7, 4]), want=[-1, 0, 1, 81])
    check(lambda x: jnp.round(x, -1), np.array([15, 25, -15, 26]), want=[20, 20, -20, 30])


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "copysign", "maximum"])
def test_signed_zeros(name):
    a, b = np.array([0, -0.0, 4, -4, 1], np.float32)[:, None], np.array([2, -2], np.float32)
    got, want = np.asarray(getattr(jnp, name)(a, b)), getattr(np, name)(a, b)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got), np.signbit(want))


def test_floor_division_by_zero_is_infinite():
    check(jnp.floor_divide, [1.0, -1.0, 0.0], 0.0, want=[np.inf, -np.inf, np.nan])


def test_log2_is_exact_at_powers_of_two():
    check(jnp.log2, 2.0 ** np.arange(-30, 31), want=np.arange(-30, 31))


@pytest.mark.parametrize(
    "function",
    [
        jnp.std,
        jnp.linalg.norm,
        lambda x: jnp.linalg.norm(x, 3),
        lambda x: jnp.hypot(x, x),
        jnp.sinc,
    ],
)
def test_gradient_at_zero_is_zero(function):
    check(gradient(function), np.zeros(3), want=np.zeros(3))


def test_what_is_left_out_does_not_reach_the_gradient():
    x, keep = np.array([1, np.inf, 3, np.nan]), np.array([True, False, True, False])
    check(gradient(lambda t: t.var(where=keep)), x, want=[-1, 0, 1, 0])
    check(gradient(lambda t: t.prod(where=keep)), x, want=[3, 0, 1, 0])
    check(gradient(jnp.nanstd), x[[0, 2, 3]], want=[-0.5, 0.5, 0])
    check(gradient(lambda t: jnp.logaddexp(t, -np.inf)), [0, -1e30, np.inf], want=[1, 1, 1])
    far = np.array([np.inf, 0.5])
    check(gradient(lambda t: jnp.interp(far, jnp.arange(2), t)), np.ones(2), want=[0.5, 1.5])


def test_logaddexp_is_smooth_at_a_tie():
    check(fuselet.grad(fuselet.grad(lambda t: jnp.logaddexp(t, 0))), 0.0, want=0.25, rtol=1e-6)


def test_variance_far_from_zero():
    check(jnp.var, 6000 + np.array([-0.125, 0.125]), want=0.125**2)


def test_norms_of_high_order_and_hypot_stay_in_range():
    check(lambda x: jnp.linalg.norm(x, 8), [1e10, 0], want=1e10, rtol=1e-6)
    check(jnp.hypot, [3e30, 3e-30], [4e30, 4e-30], want=[5e30, 5e-30], rtol=1e-6)


def test_quantiles_of_infinite_and_empty_rows():
    check(lambda x: jnp.quantile(x, jnp.array([0, 1])), [1, 2, np.inf], want=[1, np.inf])
    check(lambda x: jnp.median(x, 1), np.zeros((2, 0)), want=[np.nan, np.nan])


def test_equal_eigenvalues_and_singular_values_leave_gradients_finite():
    identity = np.eye(3)
    check(gradient(jnp.linalg.eigvalsh), identity, want=identity)
    check(gradient(jnp.linalg.pinv), identity, want=-np.ones((3, 3)))
    assert jnp.isfinite(gradient(lambda x: jnp.linalg.eigh(x)[1])(jnp.asarray(identity))).all()


def test_second_derivative_of_the_determinant():
    along = fuselet.grad(fuselet.grad(lambda t: jnp.linalg.det(t * jnp.diag(jnp.arange(1.0, 4)))))
    check(along, 2.0, want=72, rtol=1e-5)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 6])
def test_second_derivative_of_the_determinant_of_a_singular_matrix(size):
    singular = np.outer(np.arange(size), np.arange(size) + 1).astype(np.float32)
    units = np.eye(size * size).reshape(-1, size, size)
    det = lambda change: np.linalg.det(singular + change)
    # The determinant is linear in each element, so these differences are exact.
    want = [[det(a + b) - det(a) - det(b) + det(0) for b in units] for a in units]
    got = fuselet.hessian(jnp.linalg.det)(singular).reshape(size * size, -1)
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_derivatives_of_a_power_with_a_zero_exponent():
    slope, bases = fuselet.grad(jnp.power), np.float32([0, 1e-44, 0.5, 4, np.inf])
    check(fuselet.vmap(slope), bases, 0 * np.ones(5), want=np.zeros(5))
    mixed = fuselet.vmap(fuselet.grad(slope, 1))
    check(mixed, bases[2:4], np.zeros(2), want=[2, 0.25], rtol=1e-6)
    curvature = fuselet.vmap(fuselet.grad(slope), (None, 0))
    check(curvature, 0.0, np.arange(4.0), want=[0, 0, 2, 0])


def test_second_derivative_of_a_scattered_product_with_a_zero():
    product = lambda x: jnp.ones(1).at[jnp.zeros(3, int)].multiply(x)[0]
    check(fuselet.hessian(product), [0.0, 2, 3], want=[[0, 3, 2], [3, 0, 0], [2, 0, 0]])


@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 1), (3, 1, 3), (3, 2, 3)])
def test_the_spacings_of_trapezoid_broadcast_against_the_samples(shape):
    y, dx = np.arange(27.0).reshape(3, 3, 3) ** 2, np.arange(np.prod(shape)).reshape(shape) + 1.0
    check(lambda y, dx: jnp.trapezoid(y, dx=dx, axis=1), y, dx, want=np.trapezoid(y, dx=dx, axis=1))


def test_covariance_of_columns_with_a_single_row():
    m, y = np.arange(6.0).reshape(3, 2) ** 2, np.array([[1.0, 5, 2]])
    check(lambda m, y: jnp.cov(m, y, False), m, y, want=np.cov(m, y, False), rtol=1e-5)


def test_partition_puts_the_kth_element_in_place():
    x = np.random.default_rng(0).permutation(9)
    for got in (jnp.partition(x, 4), x[np.asarray(jnp.argpartition(x, 4))]):
        assert sorted(got[:4].tolist()) == [0, 1, 2, 3]
        assert got[4] == 4


def test_a_copy_survives_the_donation_of_its_source():
    x = jnp.arange(4.0) + 1
    copies = [jnp.array(x), x.copy(), x.astype(x.dtype, copy=True)]
    fuselet.jit(lambda t: t * 2, donate_argnums=0)(x)
    assert [copy.tolist() for copy in copies] == [[1, 2, 3, 4]] * 3


def test_the_sharding_that_a_result_has_anyway_does_not_reorder_it():
    x = jnp.arange(6).reshape(2, 3)
    assert jnp.ravel(x, out_sharding=x.sharding).tolist() == list(range(6))


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: x[xp.ix_([False, True], [True, False, True])],
        lambda xp, x: x[xp.ix_([], [1])],
        lambda xp, x: xp.compress(xp.array([1, 0, 1, 0]), x, axis=1),
        lambda xp, x: xp.tensordot(x, x, np.array([[0], [0]])),
        lambda xp, x: xp.einsum("ij,ij,ij", x, x, x, optimize=None if xp is jnp else False),
    ],
)
def test_rare_arguments_give_what_numpy_does(call):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(call(jnp, jnp.asarray(x)), call(np, x), strict=True)


@pytest.mark.parametrize(("rows", "index"), [(1, [[0], [1]]), (2, [[2]])])
def test_put_along_axis_broadcasts_either_way(rows, index):
    wanted, values = np.zeros((rows, 3), np.float32), np.float32([[7], [8]])
    got = jnp.put_along_axis(jnp.zeros((rows, 3)), np.array(index), values, 1, inplace=False)
    np.put_along_axis(wanted, np.array(index), values, 1)
    np.testing.assert_array_equal(got, wanted)


def test_rounding_to_a_place_beyond_the_dtype():
    x = jnp.array([1.25, -3e38, jnp.inf])
    np.testing.assert_array_equal(jnp.round(x, 400), x)
    assert jnp.round(x, -40).tolist() == [0, 0, np.inf]


def test_weights_of_a_covariance_count_by_their_magnitude():
    x, weights = jnp.array([0.0, 1, 5]), jnp.array([1, 2, -1])
    np.testing.assert_allclose(jnp.cov(x, fweights=weights), np.cov([0, 1, 1, 5]), rtol=1e-6)


def test_a_deep_float32_product_on_the_cpu_adds_short_runs():
    a, b = np.random.default_rng(0).standard_normal((2, 64, 1000), np.float32)
    with fuselet.default_device("cpu"):
        found = np.asarray(jnp.matmul(a, b.T))
    exact = a.astype(np.float64) @ b.T
    assert np.linalg.norm(found - exact) < 2e-7 * np.linalg.norm(exact)


@pytest.mark.parametrize("shape", [(100, 20), (3, 37, 300)])
def test_a_gram_matrix_of_two_copies_is_exactly_symmetric(shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    with fuselet.default_device(fuselet.devices("cpu")[0]):
        gram = np.asarray(jnp.square(x) @ jnp.square(x).mT)
    np.testing.assert_array_equal(gram, gram.mT)
