"""Beyond the table: expansions, transposes of transposes, narrow types and bad input."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fuselet
import fuselet.numpy as xp
from fuselet import lax
from fuselet._primitives.window import Fold, Window, Windows
from parity import assert_same, bfloat16, floats

NHWC = "NHWC", "HWIO", "NHWC"


@pytest.mark.parametrize(
    "window", [Window(3, 2), Window(2, 3), Window(3, 1), Window(3, 2, 2), Window(2, 2, 3)]
)
def test_folding_expands_to_the_transpose_of_windows(window):
    windows, shape = (window, Window(2, 1)), (10, 3)
    x = xp.asarray(floats(*shape))
    seen = Windows(windows)(x)
    at = Windows(windows).index(list(np.indices(seen.shape)), shape)
    assert_array_equal(seen, np.asarray(x)[tuple(at)])
    taps, want = floats(*seen.shape), np.zeros(shape)
    np.add.at(want, tuple(at), taps)
    assert_allclose(Fold(windows, shape)(xp.asarray(taps)), want, atol=1e-6)
    assert_allclose(Fold(windows, shape).decompose(xp.asarray(taps))[0], want, atol=1e-6)


def test_second_derivatives_and_per_example_gradients_of_a_convolution_and_pooling():
    def results(lib, x, w):
        def loss(x, w):
            y = lib.lax.conv_general_dilated(x, w, (2, 1), "SAME", None, (1, 2), NHWC, 2)
            y = lib.lax.reduce_window(y**2, 0.0, lib.lax.add, (1, 2, 2, 1), (1, 1, 1, 1))
            return lib.numpy.sin(y / 20).sum()

        def penalty(x, w):
            return sum((g**2).sum() for g in lib.grad(loss, (0, 1))(x, w))

        each = lib.vmap(lib.grad(loss, (0, 1)), (0, None))
        return lib.grad(penalty, (0, 1))(x, w), each(x[:, None], w)

    operands = floats(3, 5, 4, 4), floats(2, 2, 2, 6)
    ours, theirs = (lib.jit(results, static_argnums=0)(lib, *operands) for lib in (fuselet, jax))
    assert_same(ours, theirs, tolerance=1e-3)


def test_a_wider_result_type_has_narrow_gradients():
    x = w = xp.ones((1, 1, 301), bfloat16)
    convolve = lambda x, w: lax.conv(x, w, (1,), "VALID", None, np.float32).sum()
    value, gradients = fuselet.value_and_grad(convolve, (0, 1))(x, w)
    assert value == 301
    assert all(g.dtype == bfloat16 and (g == 1).all() for g in gradients)


@pytest.mark.parametrize("size", [255, 256, 300])
def test_large_windows_neither_stall_nor_wrap(size):
    x = xp.ones(size, bfloat16)
    assert lax.reduce_window(x, 0.0, lax.add, (size,)) == size
    gradient = fuselet.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (size,))[0])
    assert_array_equal(gradient(x.at[-1].set(2)).astype(int), np.arange(size) == size - 1)


def test_any_computation_is_differentiable_over_windows():
    x = xp.asarray(floats(5))
    pooled = lambda x: lax.reduce_window(x, -np.inf, xp.logaddexp, (5,))[0]
    assert_allclose(fuselet.grad(pooled)(x), fuselet.nn.softmax(x), rtol=1e-5)


@pytest.mark.parametrize(
    ("start", "want"), [(np.int8(-3), 297), (np.uint8(250), 250), (np.uint32(2**32 - 1), 298)]
)
def test_start_indices_of_any_width(start, want):
    take = lambda start: lax.dynamic_slice(xp.arange(300), (start,), (2,))
    assert take(start)[0] == fuselet.jit(take)(start)[0] == want


def test_negative_powers_do_not_overflow_on_the_way():
    assert float(lax.integer_pow(np.float16(300), -2)) == pytest.approx(300.0**-2, rel=1e-2)
    assert float(fuselet.grad(lax.integer_pow)(1e12, -2)) == pytest.approx(-2e-36, rel=1e-5)


@pytest.mark.parametrize("accuracy", [lax.AccuracyMode.HIGHEST, lax.Tolerance(ulps=1)])
def test_accuracy_gives_the_correctly_rounded_result(accuracy):
    x = floats(100, low=-30, high=30)
    assert_array_equal(
        lax.exp(x, accuracy=accuracy), np.exp(x.astype(np.float64)).astype(np.float32)
    )


def test_ragged_dot_keeps_groups_apart_and_takes_an_offset():
    a, b, sizes = floats(7, 3), floats(3, 3, 2), np.array([2, 4, 1], np.uint8)
    want = np.einsum("mk,mkn->mn", a, b.repeat(sizes, 0))
    poisoned = np.asarray(lax.ragged_dot(a, xp.asarray(b).at[1].set(np.nan), sizes))
    assert_allclose(poisoned[[0, 1, 6]], want[[0, 1, 6]], atol=1e-5)
    want[[0, 1, 6]] = 0
    assert_allclose(lax.ragged_dot(a, b[1:2], sizes, group_offset=np.array([1])), want, atol=1e-5)


X = floats(2, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lax.add(X, X.astype(np.float16)), TypeError, "one dtype"),
        (lambda: lax.add(X.astype(np.int32), 1.5), TypeError, "one dtype"),
        (lambda: lax.exp(1), TypeError, "does not accept"),
        (lambda: lax.select(True, X, X.T), TypeError, "equal shapes"),
        (lambda: lax.iota(np.int32, -1), TypeError, "negative"),
        (lambda: lax.reshape(X, (6,), out_sharding="x"), NotImplementedError, "out_sharding"),
        (lambda: lax.broadcast_shapes((2,), (3,)), ValueError, "broadcast"),
        (lambda: lax.index_in_dim(X, 2), IndexError, "out of bounds"),
        (lambda: lax.dynamic_slice(X, (0.5, 0), (1, 1)), TypeError, "integer scalar"),
        (lambda: lax.dynamic_slice(X, (0, 0), (3, 1)), TypeError, "does not fit"),
        (lambda: lax.dot(X, X), ValueError, "inner sizes"),
        (lambda: lax.dot_general(X, X, ((0,), (0,))), ValueError, "dimension_numbers must be"),
        (lambda: lax.top_k(X, 4), ValueError, "top 4"),
        (lambda: lax.argmax(floats(300), 0, np.int8), ValueError, "wider"),
        (lambda: lax.conv(X[None], X.T[None], (1,), "SAME"), ValueError, "channels"),
        (lambda: lax.conv(X[None], X[None], (1, 1), "SAME"), TypeError, "window_strides"),
        (lambda: lax.conv(X[None], X[None], (1,), (1,)), ValueError, "pairs"),
        (lambda: lax.conv_dimension_numbers((1,) * 4, (1,) * 4, ("NHWC",) * 3), TypeError, "once"),
        (lambda: lax.reduce_window(X, 0.0, lax.add, (1, 1), padding="FULL"), ValueError, "padding"),
        (lambda: lax.ragged_dot(X, X, np.array([2])), TypeError, "G integers"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_stop_gradient_narrows_numpy_arrays():
    stopped = lax.stop_gradient([np.ones(2), np.arange(2), np.int64(1)])
    assert [x.dtype for x in stopped] == [np.float32, np.int32, np.int32]


@pytest.mark.parametrize("dtype", [np.float32, np.uint32, np.int8])
@pytest.mark.parametrize(("length", "k", "values"), [(4097, 9, 1), (5003, 50, 100), (9000, 500, 3)])
def test_top_k_of_long_rows_is_the_start_of_a_stable_sort(length, k, values, dtype):
    x = np.random.default_rng(k).integers(values, size=(length, 3)).astype(dtype)
    x[-1, 0], x[40:60, 1] = 101, 102  # In the last run, which is short, and many in one run.
    wanted = np.argsort(-x.astype(np.float64), 0, kind="stable")[:k]
    best, positions = lax.top_k(x, k, axis=0)
    np.testing.assert_array_equal(positions, wanted)
    np.testing.assert_array_equal(best, np.take_along_axis(x, wanted, 0))
