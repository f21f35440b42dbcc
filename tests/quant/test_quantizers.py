"""Quantised arrays: their errors, their layouts, and equal bytes on every device."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

import fuselet
import fuselet.numpy as jnp
import simulator
from fuselet import io, quant, random, tree

KEY = np.uint32(7)
TENSOR = quant.Float8CurrentScalingQuantizer()
STOCHASTIC = quant.NVFP4Quantizer(stochastic_rounding=True)
ERRORS = {
    TENSOR: 0.027,
    quant.Float8CurrentScalingQuantizer(jnp.float8_e5m2): 0.053,
    quant.Float8BlockQuantizer(): 0.027,
    quant.Float8BlockQuantizer(block=(128, 128)): 0.027,
    quant.MXFP8Quantizer(): 0.027,
    quant.NVFP4Quantizer(): 0.095,
    quant.NVFP4Quantizer(rht=True): 0.095,
    quant.NVFP4Quantizer((16, 16)): 0.111,
}
table = pytest.mark.table


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def assert_same_bytes(first, second):
    for a, b in zip(tree.leaves(first), tree.leaves(second), strict=True):
        assert a.shape == b.shape
        assert np.asarray(a).tobytes() == np.asarray(b).tobytes()


@pytest.mark.parametrize("quantizer", ERRORS)
@pytest.mark.parametrize("axis", [-1, 1])
def test_round_trips_of_odd_shapes_have_the_format_s_error(quantizer, axis):
    x = normal(2, 141, 203)
    q = quant.quantize(x, quantizer, axis=axis)
    assert (q.shape, q.dtype, q.ndim) == (x.shape, x.dtype, 3)
    assert q.nbytes < x.nbytes / 3.5
    error = np.linalg.norm(np.asarray(q.dequantize()) - x) / np.linalg.norm(x)
    assert error == pytest.approx(ERRORS[quantizer], rel=0.06)


@pytest.mark.parametrize(
    ("quantizer", "shape"),
    [
        (TENSOR, (264, 272)),
        (quant.Float8BlockQuantizer(), (128, 256)),
        (STOCHASTIC, (32, 48)),
        *(pytest.param(q, s, marks=table) for q in ERRORS for s in [(2, 256, 384), (37, 150)]),
    ],
)
def test_the_gpu_gives_the_cpu_s_bytes_both_ways(cuda_device, quantizer, shape):
    def both():
        x = normal(*shape, dtype=ml_dtypes.bfloat16)
        return quant.quantize_both(x, quantizer, key=random.key(KEY))

    found = both()
    with fuselet.default_device("cpu"):
        assert_same_bytes(found, both())


@pytest.mark.parametrize("capability", [(8, 0), (9, 0)])
def test_saturating_casts_at_and_beside_every_tie(capability):
    bits = np.arange(2**16, dtype=np.uint32) << 16
    x = np.concatenate([bits - 1, bits, bits + 1]).view(np.float32)

    def casts(x):
        narrow = [jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float4_e2m1fn]
        return [quant.saturating_cast(x, dtype) for dtype in narrow]

    target = dataclasses.replace(simulator.SMALL, capability=capability)
    with fuselet.default_device(simulator.device(target)):
        found = fuselet.jit(lambda codes: [y.astype(float) for y in codes])(fuselet.jit(casts)(x))
    with fuselet.default_device("cpu"):
        for a, b in zip(found, casts(x), strict=True):
            a, b = np.asarray(a), np.asarray(b).astype(np.float32)
            np.testing.assert_array_equal(a, b)
            np.testing.assert_array_equal(np.signbit(a[a == a]), np.signbit(b[b == b]))


def test_short_blocks_are_quantised_as_on_the_cpu(cuda_device):
    x, quantizer = normal(131, 384, dtype=ml_dtypes.bfloat16), quant.Float8BlockQuantizer()
    found = quant.quantize(x, quantizer)
    with fuselet.default_device("cpu"):
        assert_same_bytes(found, quant.quantize(x, quantizer))


@pytest.mark.parametrize("shape", [(256, 128), (130, 80), (1, 16)], ids=str)
def test_the_fused_quantiser_on_whole_and_partial_tiles(cuda_device, shape):
    x = normal(*shape, dtype=ml_dtypes.bfloat16)
    found = quant.fused_relu2_quantize(x, 100.0)
    with fuselet.default_device("cpu"):
        assert_same_bytes(found, quant.fused_relu2_quantize(x, 100.0))


def test_the_padding_of_scales_is_zero_whatever_the_multiplier():
    _, scales = quant.fused_relu2_quantize(np.ones((3, 16), np.float16), np.inf)
    assert np.count_nonzero(scales) == 3


def test_stochastic_rounding_is_unbiased_and_moves_no_exact_value():
    row = np.float32([6, -6, 0, -0.0, 0.5, 1.5, -3, 4, 0.1, -0.3, 1.2, -1.9, 2.25, 3.9, 4.5, -5.5])
    q = quant.quantize(np.tile(row, (4096, 1)), STOCHASTIC, key=random.key(KEY))
    values = np.asarray(q.dequantize())
    np.testing.assert_allclose(values[:, :8], np.tile(row[:8], (4096, 1)), rtol=1e-6)
    np.testing.assert_allclose(values.mean(0), row, atol=0.05)


@pytest.mark.parametrize("quantizer", ERRORS)
def test_nan_never_comes_back_finite_and_zeros_stay(quantizer):
    x = np.zeros((16, 32), np.float32)
    np.testing.assert_array_equal(quant.quantize(x, quantizer).dequantize(), x)
    assert quant.quantize(x[:0], quantizer).dequantize().shape == (0, 32)
    x[3, 5] = np.nan
    assert np.isnan(quant.quantize(x, quantizer).dequantize()[3, 5])


@pytest.mark.parametrize("widths", [(64, 64), (8, 40, 24), (12, 20)], ids=str)
def test_both_copies_of_a_concatenation(cuda_device, widths):
    @fuselet.jit
    def cast(parts):
        whole = jnp.concatenate([x * (n + 2) for n, x in enumerate(parts)], 1)
        return [q.data for q in quant.quantize_both(whole, quant.Float8Quantizer(), multiplier=9.0)]

    parts = [normal(24, width) for width in widths]
    with fuselet.default_device("cpu"):
        expected = cast(parts)
    for pair in zip(cast(parts), expected, strict=True):
        assert_same_bytes(*pair)


def test_layouts_invert():
    x, codes = normal(3, 32), np.arange(2 * 130 * 6).astype(np.uint8).reshape(2, 130, 6)
    turned = quant.hadamard_transform(x.T, 0)
    np.testing.assert_allclose(quant.hadamard_transform(turned, 0, inverse=True), x.T, atol=1e-6)
    np.testing.assert_array_equal(quant.pack_fp4(quant.unpack_fp4(codes)), codes)
    np.testing.assert_array_equal(
        quant.unswizzle_scales(quant.swizzle_scales(codes), 130, 6), codes
    )
    assert quant.quantize(x, quant.MXFP8Quantizer()).swizzled_scale().shape == (512,)


@pytest.mark.parametrize("quantizer", [TENSOR, quant.NVFP4Quantizer()])
def test_quantised_arrays_pass_through_jit_vmap_and_files(quantizer, tmp_path):
    x = normal(3, 4, 32) * np.float32([1, 100, 1e4])[:, None, None]
    stack = fuselet.jit(fuselet.vmap(lambda x: quant.quantize(x, quantizer)))(x)
    each = [quant.quantize(matrix, quantizer).dequantize() for matrix in x]
    io.save(tmp_path / "q.npz", stack)
    for found in (
        stack.dequantize(),
        fuselet.vmap(quant.dequantize)(io.load(tmp_path / "q.npz", stack)),
    ):
        np.testing.assert_array_equal(found, np.stack(each))


def test_mapped_examples_can_share_an_amax():
    x = normal(3, 32)
    shared = fuselet.vmap(lambda x: quant.quantize(x, TENSOR, axis_name="i"), axis_name="i")(x)
    assert_same_bytes(shared.data, quant.quantize(x, TENSOR).data)


@dataclasses.dataclass(frozen=True)
class Int8(quant.Quantizer):
    def quantize(self, x, **_):
        scale = abs(x).max() / 127
        data = jnp.round(x / scale).astype(jnp.int8)
        return quant.QuantizedArray(data, scale, quantizer=self, shape=x.shape, dtype=x.dtype)

    def dequantize(self, q):
        return q.data * q.scale


def test_a_new_format_trains():
    x, recipe = normal(8, 16), quant.CustomRecipe(Int8(), Int8(), Int8())
    found = fuselet.grad(lambda w: quant.linear(x, w, recipe=recipe).sum())(normal(4, 16))
    np.testing.assert_allclose(found, np.tile(x.sum(0), (4, 1)), atol=0.1)


X = normal(4, 32)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: quant.quantize(X, quant.Float8Quantizer()), ValueError, "needs `multiplier=`"),
        (lambda: quant.quantize(X, TENSOR, multiplier=2.0), ValueError, "takes no `multiplier`"),
        (lambda: quant.quantize(X, STOCHASTIC), ValueError, "`key=`"),
        (lambda: quant.quantize(X.astype(int), TENSOR), TypeError, "not int32"),
        (lambda: quant.quantize(X, quant.MXFP8Quantizer), TypeError, "must be a Quantizer"),
        (lambda: quant.quantize(X[0], quant.NVFP4Quantizer((16, 16))), ValueError, "matrix"),
        (lambda: quant.MXFP8Quantizer(jnp.float16), TypeError, "not float16"),
        (lambda: quant.NVFP4Quantizer((1, 32)), ValueError, r"\(1, 16\) or"),
        (lambda: quant.fused_relu2_quantize(X, 1.0), TypeError, "not float32"),
        (lambda: quant.fused_relu2_quantize(X.astype("e"), 1.0, 32), ValueError, "size=32"),
        (lambda: quant.fused_relu2_quantize(X.astype("e")[:, :8], 1.0), ValueError, "of 16"),
        (lambda: quant.DelayedScaling(fp8_format="e5m2"), ValueError, "e5m2 by e5m2"),
        (lambda: quant.Float8BlockScaling(x_block=(128, 128)), ValueError, "`x_block`"),
        (lambda: quant.linear(X, X, recipe=quant.DelayedScaling()), ValueError, "init_state"),
        (lambda: quant.linear(X, X, recipe=quant.NVFP4BlockScaling()), ValueError, "init_state"),
        (lambda: quant.linear(X, X, recipe="fp8"), TypeError, "must be a recipe"),
        (lambda: quant.linear(X, X.T, recipe=quant.MXFP8BlockScaling()), ValueError, "out, in"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
