"""What the attention functions compute, on whichever backend is the default."""

import jax
import numpy as np
import pytest

import fuselet
import fuselet.numpy as xp
from attention.mixes import random_mix, reference
from fuselet import nn, random

pytestmark = pytest.mark.filterwarnings("ignore:jit has traced")

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def assert_close(found, expected, tolerance=2e-5):
    pairs = zip(fuselet.tree.leaves(found), fuselet.tree.leaves(expected), strict=True)
    for x, y in pairs:
        assert x.shape == y.shape
        np.testing.assert_allclose(np.asarray(x), np.asarray(y), tolerance, tolerance, False)


Q, K, V, BIAS = normal(2, 20, 4, 8), normal(2, 23, 2, 8), normal(2, 23, 2, 8), normal(1, 4, 20, 23)
LENGTHS = np.array([20, 9], np.int32)
JAX_OPTIONS = {
    "none": {},
    "causal": {"is_causal": True, "scale": 0.3},
    "window": {"local_window_size": (3, 2)},
    "symmetric window": {"local_window_size": 2, "is_causal": True},
    "mask": {"mask": RNG.random((20, 23)) < 0.7},
    "lengths": {"query_seq_lengths": LENGTHS, "key_value_seq_lengths": LENGTHS[::-1]},
}


@pytest.mark.parametrize("implementation", [None, "xla"])
@pytest.mark.parametrize("case", JAX_OPTIONS)
def test_values_and_gradients_are_those_of_jax(case, implementation):
    def results(library, attend):
        def function(*arrays):
            return attend(*arrays, **JAX_OPTIONS[case], implementation=implementation)

        out, pull = library.vjp(function, Q, K, V, BIAS)
        return out, *pull(Q[::-1])

    expected = results(jax, jax.nn.dot_product_attention)
    assert_close(fuselet.jit(lambda: results(fuselet, nn.dot_product_attention))(), expected)


@pytest.mark.parametrize("size", [4, 8, 264])
def test_unbatched_inputs_of_any_head_size_with_their_residual(size):
    arrays = normal(5, 4, size), normal(7, 1, size), normal(7, 1, size)
    expected = jax.nn.dot_product_attention(*arrays, return_residual=True)
    assert_close(nn.dot_product_attention(*arrays, return_residual=True), expected)


@pytest.mark.table
@pytest.mark.parametrize("seed", range(40))
def test_every_option_means_what_is_documented(seed):
    mix = random_mix(seed, np.float32, 40, (8, 12), dropout=False)
    floats, indices, _ = mix.arguments()
    found = nn.attention(**floats, **indices, **mix.settings, return_lse=True)
    assert_close(found, reference(mix))


def test_dropout_zeroes_its_share_of_the_probabilities_and_scales_the_rest():
    q, identity = np.zeros((2, 128, 2, 8), np.float32), np.eye(128, dtype=np.float32)
    v = np.broadcast_to(identity[None, :, None], (2, 128, 2, 128))
    first, again, other = (
        np.asarray(nn.attention(q, q, v, dropout=0.25, key=random.key(seed))) for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    np.testing.assert_allclose(first[first != 0], 1 / 128 / 0.75, 1e-5)
    dropped = first == 0
    assert abs(dropped.mean() - 0.25) < 0.01
    for neighbours in (other == 0, *(np.roll(dropped, 1, axis) for axis in range(4))):
        assert abs((dropped & neighbours).mean() - 0.25**2) < 0.005


def test_a_query_that_sees_nothing_gives_zeros_and_no_gradient():
    mask = np.tril(np.ones((20, 23), bool), -1)
    out, pull = fuselet.vjp(lambda *qkv: nn.attention(*qkv, mask=mask), Q, K, V)
    gradients = pull(xp.asarray(Q))
    assert not np.asarray(out)[:, 0].any()
    assert not np.asarray(gradients[0])[:, 0].any()
    assert all(np.isfinite(np.asarray(x)).all() for x in (out, *gradients))


def test_empty_axes():
    assert nn.attention(Q[:, :0], K, V).shape == (2, 0, 4, 8)
    assert_close(nn.attention(Q, K[:, :0], V[:, :0]), np.zeros_like(Q))


def test_heads_first_functions():
    expected = np.asarray(nn.dot_product_attention(Q, K, V, is_causal=True)).swapaxes(1, 2)
    arrays = [x.swapaxes(1, 2) for x in (Q, K, V)]
    assert_close(nn.scaled_dot_product_attention(*arrays, True), expected)
    assert_close(nn.flash_attention(*arrays, causal=True), expected)


def test_alibi_slopes():
    assert_close(nn.alibi_slopes(8), 2.0 ** -np.arange(1, 9))
    assert_close(nn.alibi_slopes(6), 2.0 ** -np.array([2, 4, 6, 8, 1, 3]))


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("fraction", [1.0, 0.5])
def test_rope_multiplies_pairs_as_complex_numbers(interleaved, fraction):
    positions, turned = RNG.integers(50, size=(2, 20)), int(8 * fraction)
    a, b = np.arange(turned).reshape(-1, 2).T if interleaved else np.arange(turned).reshape(2, -1)
    angles = positions[..., None, None] / 2 * 100.0 ** (-np.arange(0, turned, 2) / turned)
    pairs, expected = (Q[..., a] + 1j * Q[..., b]) * np.exp(1j * angles), Q.copy()
    expected[..., a], expected[..., b] = pairs.real, pairs.imag
    options = {"base": 100.0, "fraction": fraction, "interleaved": interleaved, "interpolation": 2}
    assert_close(nn.rope(Q, positions, **options), expected)
    assert_close(nn.rope(Q, **options), nn.rope(Q, np.arange(20), **options))


def fused(q, k, v, bias):
    return nn.dot_product_attention(q, k, v, bias, is_causal=True)


def plain(q, k, v, bias):
    return nn.dot_product_attention(q, k, v, bias, is_causal=True, implementation="xla")


def gradient(function):
    return fuselet.grad(lambda *arrays: xp.sin(function(*arrays)).sum(), (0, 1, 2, 3))


def mapped(function, *axes):
    def call(*arrays):
        pairs = zip(arrays, axes, strict=True)
        stacked = [x if axis is None else xp.stack([x, -x, x / 2], axis) for x, axis in pairs]
        return fuselet.vmap(function, axes)(*stacked)

    return call


TRANSFORMS = {
    "jvp": lambda f: lambda *arrays: fuselet.jvp(f, arrays, arrays),
    "vmap": lambda f: mapped(f, 0, 1, None, None),
    "grad of vmap": lambda f: gradient(mapped(f, None, 0, 0, 0)),
    "vmap of grad": lambda f: mapped(gradient(f), 0, None, None, None),
    "checkpoint": lambda f: gradient(fuselet.checkpoint(f)),
    "grad of grad": lambda f: gradient(lambda *arrays: gradient(f)(*arrays)[1]),
    "jvp of grad": lambda f: lambda *arrays: fuselet.jvp(gradient(f), arrays, arrays),
    "grad of jvp": lambda f: gradient(lambda *arrays: fuselet.jvp(f, arrays, arrays)[1]),
    "transposed pullback": lambda f: (
        lambda *arrays: fuselet.linear_transpose(fuselet.vjp(f, *arrays)[1], arrays[0])(arrays)
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformations_agree_with_those_of_the_plain_composition(name):
    found, expected = (fuselet.jit(TRANSFORMS[name](f))(Q, K, V, BIAS) for f in (fused, plain))
    assert_close(found, expected, 1e-4)


def test_a_soft_cap_in_both_modes_of_differentiation_and_in_a_layer():
    def capped(q):
        return nn.attention(q, K, V, bias=BIAS, softcap=0.5)

    def written_out(q):
        scores = jax.numpy.einsum("bthd,bshd->bhts", q, K.repeat(2, 2)) / 8**0.5
        weights = jax.nn.softmax(0.5 * jax.numpy.tanh(scores / 0.5) + BIAS)
        return jax.numpy.einsum("bhts,bshd->bthd", weights, V.repeat(2, 2))

    assert_close(fuselet.vjp(capped, Q)[1](Q[::-1]), jax.vjp(written_out, Q)[1](Q[::-1]), 1e-4)
    assert_close(fuselet.jvp(capped, [Q], [Q[::-1]]), jax.jvp(written_out, [Q], [Q[::-1]]), 1e-4)
    layer = fuselet.layers.DotProductAttention(4, 8, num_kv_heads=2, causal=False, softcap=0.5)
    assert_close(layer(Q, K, V, bias=BIAS), written_out(Q).reshape(2, 20, -1), 1e-4)


def test_gradients_through_slopes_sinks_scale_and_the_log_sum_exp():
    def with_options(q, slopes, sinks, scale):
        return nn.attention(q, K, V, alibi_slopes=slopes, sinks=sinks, scale=scale, return_lse=True)

    def written_out(q, slopes, sinks, scale):
        distance = abs(np.arange(20)[:, None] - np.arange(23))
        scores = jax.numpy.einsum("bthd,bshd->bhts", q, K.repeat(2, 2)) * scale
        scores -= slopes[:, None, None] * distance
        lse = jax.numpy.logaddexp(jax.nn.logsumexp(scores, -1), sinks[:, None])
        weights = jax.numpy.exp(scores - lse[..., None])
        return jax.numpy.einsum("bhts,bshd->bthd", weights, V.repeat(2, 2)), lse.swapaxes(1, 2)

    arrays = Q, abs(normal(4)) / 8, normal(4), np.float32(0.4)
    cotangents = Q[::-1], normal(2, 20, 4)
    found = fuselet.jit(lambda *arrays: fuselet.vjp(with_options, *arrays)[1](cotangents))(*arrays)
    assert_close(found, jax.vjp(written_out, *arrays)[1](cotangents), 1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.attention(Q[:, :, :3], K, V), r"query f32\[2,20,3,8\].*multiple"),
        (lambda: nn.attention(Q, K[..., :4], V), r"key f32\[2,23,2,4\].*one head size"),
        (lambda: nn.attention(Q, K, V[:, :5]), r"value f32\[2,5,2,8\].*as many keys"),
        (lambda: nn.attention(Q[:1], K, V), "one batch size"),
        (lambda: nn.attention(Q.astype(np.float16), K, V), "one dtype"),
        (lambda: nn.attention(Q, K, V, bias=BIAS[..., :5]), r"bias f32\[1,4,20,5\] does not"),
        (lambda: nn.attention(Q, K, V, mask=BIAS), "mask must be boolean"),
        (lambda: nn.attention(Q, K, V, kv_lengths=LENGTHS[:1]), r"kv_lengths .* shape \(2,\)"),
        (lambda: nn.attention(Q, K, V, sinks=normal(2)), "sinks needs a value for each of 4"),
        (lambda: nn.attention(Q, K, V, dropout=0.1), "needs a random key"),
        (lambda: nn.attention(Q, K, V, window=(-2, 0)), "-1 for no limit"),
        (lambda: nn.attention(Q, K, V, softcap=0), "softcap must be a positive"),
        (lambda: nn.attention(Q, K, V, align="left"), "align must be"),
        (lambda: nn.attention(Q, K, V, layout="thd"), "needs 3 axes"),
        (lambda: nn.attention(Q[0], K[0], V[0], layout="thd"), "needs cu_seqlens_q"),
        (lambda: nn.attention(Q, K, V, cu_seqlens_q=LENGTHS), "use layout='thd'"),
        (lambda: nn.dot_product_attention(Q, K, V[..., :4]), "need one shape"),
        (lambda: nn.dot_product_attention(Q, K, V, implementation="flash"), "must be None"),
        (lambda: nn.rope(Q, fraction=0.4), "even number"),
        (lambda: nn.rope(Q, np.arange(19)), "do not broadcast"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_insisting_on_the_fused_kernels_raises_where_they_cannot_run():
    x = normal(1, 2, 1, 264)
    with pytest.raises(NotImplementedError, match="up to 256"):
        nn.dot_product_attention(x, x, x, implementation="cudnn")


@pytest.mark.parametrize("dtype", [xp.float32, xp.bfloat16])
@pytest.mark.parametrize("queries", [2, 40])
def test_the_least_finite_bias_over_a_whole_row_gives_the_mean_of_the_values(dtype, queries):
    q, k, v = (xp.asarray(normal(1, n, 2, 64), dtype) for n in (queries, 40, 40))
    bias = xp.zeros((queries, 40), dtype).at[0].set(xp.finfo(dtype).min)
    out, pull = fuselet.vjp(lambda *qkv: nn.dot_product_attention(*qkv, bias=bias), q, k, v)
    assert_close(out[:, 0].astype(xp.float32), v.astype(xp.float32).mean(1), 4e-3)
    assert all(xp.isfinite(gradient).all() for gradient in pull(out))
