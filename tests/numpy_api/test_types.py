"""Promotion and scalar types against JAX's."""

import itertools
import pickle

import jax
import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet._core import config

NAMES = """bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
    float8_e4m3fn float8_e5m2 complex64 complex128""".split()  # noqa: SIM905


def outcome(function, *args):
    try:
        return function(*args)
    except ValueError:
        return "no common dtype"


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
@pytest.mark.parametrize("x64", [False, True])
def test_promotion_lattice(x64):
    kinds = [*(getattr(jnp, name).dtype for name in NAMES), int, float, bool]
    with jax.enable_x64(x64), config.override(enable_x64=x64):
        for pair in itertools.product(kinds, kinds):
            got, want = (outcome(lib.result_type, *pair) for lib in (jnp, jax.numpy))
            assert str(got) == str(want), pair


@pytest.mark.parametrize("name", NAMES)
def test_scalar_type(name):
    ours, theirs = getattr(jnp, name), getattr(jax.numpy, name)
    assert np.dtype(ours) == theirs.dtype == ours
    assert ours == ours.dtype.type
    assert {ours.dtype.type: 1}[ours] == 1
    assert ours(1).dtype == jax.dtypes.canonicalize_dtype(theirs)
    assert pickle.loads(pickle.dumps(ours)) is ours
    for kind in (jnp.floating, jnp.integer, jnp.inexact, jnp.number, jnp.complexfloating):
        assert jnp.issubdtype(ours, kind) == jax.numpy.issubdtype(theirs, kind)


def test_limits():
    assert jnp.finfo(jnp.bfloat16).eps == 2**-7
    assert jnp.finfo(jnp.float8_e4m3fn).max == 448
    assert jnp.finfo(jnp.ones(1).dtype).eps == 2**-23
    assert jnp.iinfo(jnp.int8).min == -128


def test_64_bits_when_enabled():
    with config.override(enable_x64=True):
        x = jnp.arange(5) * 0.1
        assert (x.dtype, x.argmax().dtype, (x > 0).sum().dtype) == (np.float64, np.int64, np.int64)
        assert jnp.sort(-x)[jnp.array(1)].item() == -3 * 0.1
        assert x.at[1:3].set(1 / 3)[1].item() == 1 / 3


def test_other_operands_get_their_turn():
    class Scale:
        def __rmul__(self, other):
            return "reflected"

    assert jnp.ones(2) * Scale() == "reflected"
    assert (jnp.ones(2) == None) is False  # noqa: E711
    assert isinstance(np.ones(2) + jnp.ones(2), jnp.ndarray)


@pytest.mark.filterwarnings("error")
def test_losing_an_imaginary_part_warns_except_in_a_gradient():
    z = jnp.asarray([[1 + 2j] * 11])
    for lossy in (lambda: z.astype(jnp.float32), lambda: z.real.at[0].set(z[0])):
        with pytest.warns(jnp.ComplexWarning, match="discards the imaginary part"):
            assert lossy().tolist() == [[1] * 11]
    assert fl.grad(lambda x: (z * x @ z.T).imag.sum())(jnp.ones(11)).tolist() == [4] * 11


@pytest.mark.parametrize("name", ["median", "interp", "heaviside"])
def test_functions_of_real_numbers_refuse_complex_ones(name):
    operands = [jnp.ones(3, complex)] * {"interp": 3, "heaviside": 2}.get(name, 1)
    with pytest.raises(TypeError, match="complex64"):
        getattr(jnp, name)(*operands)
