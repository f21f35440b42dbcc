"""What the tables leave out of the rarer functions: extremes, errors, and what JAX refuses."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fuselet
import fuselet.numpy as xp
from fuselet import lax

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_exponents_are_exact_for_subnormal_numbers(dtype):
    info = np.finfo(dtype)
    x = np.array([info.smallest_subnormal, -0.3 * info.tiny, 1.1, info.max], dtype)
    powers = np.int32([-9999, -info.maxexp - 3, -1, 5, 2 * info.maxexp])[:, None]
    with fuselet.enable_x64(True), np.errstate(over="ignore"):
        for got, want in zip(xp.frexp(x), np.frexp(x), strict=True):
            assert_array_equal(got, want)
        assert_array_equal(xp.ldexp(x, powers), np.ldexp(x, powers))
        assert_array_equal(xp.spacing(x[:3]), np.copysign(np.spacing(abs(x[:3])), x[:3]))


def test_names_from_numpy_take_arrays():
    assert xp.fromiter(range(3), np.int8).tolist() == [0, 1, 2]
    assert xp.array_str(xp.asarray(X)) == np.array_str(X)
    assert xp.array_repr(xp.asarray(X)) == np.array_repr(X).replace("array", "Array")
    assert xp.can_cast(xp.int8, xp.float32) and xp.iterable(xp.ones(2))


def test_built_in_ufuncs_are_ufuncs():
    assert isinstance(xp.add, xp.ufunc) and not isinstance(xp.sum, xp.ufunc)
    assert (xp.add.identity, xp.add.nin, xp.negative.nin) == (0, 2, 1)


def test_platform_dependent_follows_the_default_device():
    chosen = lax.platform_dependent(3, cpu=lambda x: "cpu", cuda=lambda x: "gpu", tpu=print)
    assert chosen == fuselet.default_backend()
    assert lax.platform_dependent(3, default=abs, tpu=print) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xp.put(X, 0, 1), "inplace=False"),
        (lambda: xp.add.at(X, 0, 1), "inplace=False"),
        (lambda: xp.choose(np.int32([2]), X), "outside its 2 choices"),
        (lambda: xp.gcd(X, 2), "needs integers"),
        (lambda: xp.insert(X, 0.5, 1), "integers or a slice"),
        (lambda: xp.r_["x", X], "a directive is"),
        (lambda: xp.subtract.reduce(X[:0]), "give `initial`"),
        (lambda: xp.negative.reduce(X), "two operands"),
        (lambda: xp.polyder(X[0], -1), "cannot be negative"),
        (lambda: xp.cumulative_sum(X), "an `axis`"),
        (lambda: fuselet.scipy.signal.convolve(X, X.T, "valid"), "hold the other"),
        (lambda: fuselet.scipy.signal.stft(X, nperseg=2, noverlap=2), "shorter overlap"),
        (lambda: fuselet.scipy.stats.gaussian_kde(X)(np.ones((3, 4))), r"\[2, count\]"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
