"""Bad input raises an error that names the cause."""

import pytest

import fuselet
import fuselet.numpy as jnp

REFUSALS = [
    (lambda x: x.sum(2), ValueError, "axis 2 is out of bounds"),
    (lambda x: x.sum((0, -2)), ValueError, "repeated"),
    (lambda x: x.sum(out=x), NotImplementedError, "`out`"),
    (lambda x: x.max(where=x > 0), ValueError, "needs `initial`"),
    (lambda x: x[:0].max(), ValueError, "empty axis"),
    (lambda x: x[:0].argmin(), ValueError, "empty axis"),
    (lambda x: x.reshape(4, -1), TypeError, "cannot reshape"),
    (lambda x: x.squeeze(0), ValueError, "cannot squeeze"),
    (lambda x: x + x.T, TypeError, "cannot broadcast"),
    (lambda x: x * [1, 2, 3], TypeError, "list"),
    (lambda x: x @ x, TypeError, "sizes \\[3\\] and \\[2\\]"),
    (lambda x: x.astype(int) ** -1, TypeError, "Convert the base"),
    (lambda x: jnp.floor(x * 1j), TypeError, "does not accept complex64"),
    (lambda x: x.astype(jnp.float8_e5m2) + x, ValueError, "no common dtype"),
    (lambda x: x[0, 0, 0], IndexError, "too many indices"),
    (lambda x: x[..., ...], IndexError, "one ellipsis"),
    (lambda x: x[0.5], TypeError, "cannot index"),
    (lambda x: x[x], TypeError, "cannot index"),
    (lambda x: x[x[0] > 0], IndexError, "mask of shape"),
    (lambda x: x[:0][0], IndexError, "empty axis"),
    (lambda x: x[jnp.arange(2), jnp.arange(3)], IndexError, "do not broadcast"),
    (lambda x: x.at[0].get(mode="wrap"), ValueError, "mode must be"),
    (lambda x: x.at[0].set(x), ValueError, "cannot broadcast"),
    (lambda x: x.__setitem__(0, 1), TypeError, "x.at"),
    (fuselet.jit(lambda x: x[x > 0]), fuselet.errors.NonConcreteBooleanIndexError, "mask"),
    (fuselet.jit(lambda x: x[: x.argmax()]), IndexError, "dynamic_slice"),
    (fuselet.jit(jnp.nonzero), fuselet.errors.ConcretizationTypeError, "static `size`"),
    (fuselet.jit(jnp.unique), fuselet.errors.ConcretizationTypeError, "static `size`"),
    (fuselet.jit(lambda x: jnp.arange(x.sum())), fuselet.errors.ConcretizationTypeError, "arange"),
    (lambda x: jnp.zeros(-1), TypeError, "negative"),
    (lambda x: jnp.zeros(2, out_sharding="x"), NotImplementedError, "out_sharding"),
    (lambda x: jnp.array([1, None]), ValueError, "None"),
    (lambda x: jnp.array(["a"]), TypeError, "floats or complex numbers"),
    (lambda x: jnp.stack([x, x.T]), ValueError, "one shape"),
    (lambda x: jnp.concatenate([]), ValueError, "at least one"),
    (lambda x: jnp.split(x, 2, 1), ValueError, "array_split"),
    (lambda x: jnp.pad(x, -1), ValueError, "negative"),
    (lambda x: jnp.pad(x, 1, "edge", constant_values=1), ValueError, "constant_values"),
    (lambda x: jnp.einsum("ij,jk", x, x), ValueError, "'j' has the sizes 3 and 2"),
    (lambda x: jnp.einsum("ijk", x), ValueError, "do not fit"),
    (lambda x: jnp.einsum("ij->k", x), ValueError, "result letter"),
    (lambda x: jnp.dot(x, x.T, precision="best"), ValueError, "unknown precision"),
    (lambda x: jnp.quantile(x, 0.5, method="best"), ValueError, "method must be"),
    (lambda x: jnp.vectorize(jnp.dot, signature="(n),(n)->()")(x, x.T), ValueError, "not fit"),
    (lambda x: jnp.einsum("ij,ij,ij", x, x, x, optimize=[(0, 1)]), ValueError, "leaves 2 of"),
    (lambda x: jnp.einsum("ij,ij,ij", x, x, x, optimize=[(0, 3)]), ValueError, "fit 3 operands"),
    (lambda x: jnp.einsum(x, [0, -1]), ValueError, "from 0 to 51"),
    (lambda x: jnp.pad(x, {0: 1}), TypeError, "not a dict"),
    (lambda x: jnp.pad(x, 1, "mean", stat_length=0), ValueError, "stat_length must be positive"),
    (lambda x: jnp.compress(jnp.ones(3), x, 0), ValueError, "does not fit axis 0"),
    (lambda x: jnp.roll(x, (1, 2, 3), (0, 1)), ValueError, "3 shifts for the 2 axes"),
    (lambda x: jnp.rot90(x, 1, (0,)), ValueError, "two axes"),
    (lambda x: jnp.partition(x, 3), ValueError, "kth=3"),
    (lambda x: jnp.tensordot(x, x, [0, 0, 0]), ValueError, "pair of lists"),
    (lambda x: jnp.ravel_multi_index((0, 1), (6,)), ValueError, "2 coordinates"),
    (lambda x: jnp.histogram(x, "auto"), TypeError, "no rule 'auto'"),
    (lambda x: jnp.vander(x[0], -1), ValueError, "-1 columns"),
    (lambda x: jnp.arange(jnp.inf), ValueError, "cannot count"),
    (lambda x: jnp.linspace([0, 1], [2, 3]), TypeError, "not list"),
    (lambda x: x.reshape(6, order=None), ValueError, "order must be"),
    (jnp.linalg.inv, ValueError, "square"),
]


@pytest.mark.parametrize(("function", "error", "words"), REFUSALS)
def test_refusal(function, error, words):
    with pytest.raises(error, match=words):
        function(jnp.ones((2, 3)))
