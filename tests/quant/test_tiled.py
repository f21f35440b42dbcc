"""Blocks across the lines of a matrix go by tiles, and give the bytes that the CPU does."""

import ml_dtypes
import numpy as np
import pytest

import fuselet
import fuselet.numpy as jnp
from compiler.planning import census, plan_of
from fuselet import _formats, quant, tree

BLOCKS = quant.Float8BlockQuantizer()
SQUARES = quant.Float8BlockQuantizer(block=(128, 128))
MX, FP4 = quant.MXFP8Quantizer(), quant.NVFP4Quantizer()
FP4_SQUARES = quant.NVFP4Quantizer((16, 16))
HADAMARD = quant.NVFP4Quantizer(rht=True)
BF16 = ml_dtypes.bfloat16
table = pytest.mark.table
pytestmark = pytest.mark.filterwarnings("ignore:jit has traced")


def spread(shape, dtype=BF16):
    """Values whose blocks all have scales of their own."""
    rng = np.random.default_rng(0)
    return (rng.standard_normal(shape) * np.exp(2 * rng.standard_normal(shape))).astype(dtype)


def check(function, *arguments):
    assert census(plan_of(lambda: fuselet.jit(function)(*arguments)))["block_reduce"] == 1
    found = fuselet.jit(function)(*arguments)
    with fuselet.default_device("cpu"):
        expected = function(*arguments)
    for pair in zip(tree.leaves(found), tree.leaves(expected), strict=True):
        a, b = (np.asarray(x).astype(np.float32) for x in pair)
        np.testing.assert_array_equal(a, b)
        np.testing.assert_array_equal(np.signbit(a[a == a]), np.signbit(b[b == b]))


@pytest.mark.parametrize(
    ("quantizer", "shape", "dtype"),
    [
        (BLOCKS, (256, 384), BF16),
        (MX, (192, 320), np.float16),
        pytest.param(SQUARES, (384, 256), BF16, marks=table),
        pytest.param(BLOCKS, (3, 256, 128), np.float32, marks=table),
        pytest.param(MX, (2, 128, 192), BF16, marks=table),
        pytest.param(quant.MXFP8Quantizer(jnp.float8_e5m2), (192, 128), np.float32, marks=table),
        pytest.param(FP4, (192, 320), np.float16, marks=table),
        pytest.param(FP4, (3, 128, 128), BF16, marks=table),
        pytest.param(FP4_SQUARES, (256, 192), BF16, marks=table),
    ],
)
def test_both_copies_with_zeros_infinities_and_nans(cuda_device, quantizer, shape, dtype):
    x = spread(shape, dtype)
    x[..., :32, :32] = -0.0
    x[..., 40, 7], x[..., 77, 100], x[..., -1, -3] = np.inf, -np.nan, -np.inf
    options = {"multiplier": 3.0} if quantizer in (FP4, FP4_SQUARES) else {}
    check(lambda x: quant.quantize_both(x, quantizer, **options), x)


def test_packed_fp4_at_and_beside_every_tie(cuda_device):
    bits = np.arange(2**16, dtype=np.uint32) << 16
    nearby = [bits + np.uint32(step % 2**32) for step in (-1, 0, 1, 1 << 12, 1 << 13)]
    x = np.concatenate(nearby).view(np.float32).reshape(256, -1)

    def rule(amax):
        return amax, jnp.where(amax < 0, 0, 1.0)  # Always 1, which the compiler cannot know.

    def cast(x):
        return _formats.quantize_fp4_pairs(_formats.in_blocks(jnp.transpose(x), (1, 16)), rule)

    assert "packed_fp4" in plan_of(lambda: fuselet.jit(cast)(x)).kernels[0].source
    check(cast, x)


@table
@pytest.mark.parametrize("quantizer", [BLOCKS, SQUARES, MX, FP4])
def test_a_columnwise_copy_and_its_decoded_values(cuda_device, quantizer):
    def round_trip(x):
        q = quant.quantize(x, quantizer, axis=0)
        return q, q.dequantize()

    check(round_trip, spread((256, 256)))


@table
@pytest.mark.parametrize("quantizer", [BLOCKS, MX])
@pytest.mark.parametrize(
    "make",
    [
        lambda x, row: x[:, :256] * x[:, 256:] + row[:256],
        lambda x, row: jnp.concatenate([x[:, :128] * 3, x[:, 128:] - row[128:]], 1),
        lambda x, row: x[jnp.arange(256) * 7 % 256],
    ],
    ids=["gated", "joined", "gathered"],
)
def test_values_that_are_made_in_the_same_kernel(cuda_device, quantizer, make):
    def both(x, row):
        y = make(x, row)
        return y, quant.quantize_both(y, quantizer)

    check(both, spread((256, 512)), spread(512))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: quant.hadamard_transform(x.T), (192, 128)),
        pytest.param(
            lambda x: quant.hadamard_transform(x.T, inverse=True), (128, 192), marks=table
        ),
        pytest.param(lambda x: quant.quantize(x, HADAMARD, axis=-2), (2, 256, 192), marks=table),
        pytest.param(lambda x: quant.quantize_both(x, HADAMARD), (192, 256), marks=table),
    ],
)
def test_the_hadamard_transform_across_lines(cuda_device, function, shape):
    check(function, spread(shape))


def test_the_hadamard_transform_rounds_its_sums_as_the_cpu_does(cuda_device):
    check(lambda x: quant.hadamard_transform(x.T), x := spread((192, 128), np.float32))
    with fuselet.default_device("cpu"):
        expected = quant.hadamard_transform(x)
    np.testing.assert_array_equal(quant.hadamard_transform(x), expected)


def test_any_maximum_or_minimum_of_such_blocks(cuda_device):
    def ranges(x):
        blocks = x.T.reshape(128, 4, 64)
        low, high = blocks.min(-1, keepdims=True), blocks.max(-1, keepdims=True)
        return low, high - blocks

    check(ranges, np.random.default_rng(0).integers(-999, 999, (256, 128), np.int32))
