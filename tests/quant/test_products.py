"""Scaled products against the float64 formula, on tensor cores and emulated."""

from dataclasses import replace

import numpy as np
import pytest

import fuselet
import fuselet.numpy as jnp
import simulator
from compiler.planning import plan_of
from fuselet import nn, quant
from fuselet._compiler.plan import GemmStep, Target
from fuselet._core import config
from fuselet._cuda.runtime.gemm_call import describe
from simulator.scales import are_supported

E4M3, E5M2 = jnp.float8_e4m3fn, jnp.float8_e5m2
TENSOR, MX, FP4 = (
    quant.Float8CurrentScalingQuantizer(), quant.MXFP8Quantizer(), quant.NVFP4Quantizer()
)  # fmt: skip
LINES, TILES, ROWS = (
    quant.Float8BlockQuantizer(block=block, pow2_scale=False)
    for block in ((1, 128), (128, 128), (1, 600))
)
ROTATED = quant.NVFP4Quantizer(rht=True)
# Hopper's FP8 tensor cores keep about 14 bits of each partial sum.
TOLERANCE = 2e-3


def uneven(rows, depth, seed):
    """Each block has a size of its own, so that a scale in the wrong place is far off."""
    rng = np.random.default_rng(seed)
    sizes = np.exp2(rng.integers(-3, 4, (rows, 1)) + rng.integers(-3, 4, (3, 8)).repeat(128, 0)
                    [:rows].repeat(128, 1)[:, :depth])  # fmt: skip
    return (rng.standard_normal((rows, depth)) * sizes).astype(np.float32)


def assert_product(found, a, b):
    """Compare with `a @ b.T`, each element by the lengths of its own row and column."""
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    lengths = np.linalg.norm(a, axis=-1)[..., None] * np.linalg.norm(b, axis=-1)[..., None, :]
    error = (np.asarray(found, np.float64) - a @ b.swapaxes(-1, -2)) / lengths
    assert np.abs(error).max() < TOLERANCE / 4


def operands(left, right, rows=134):
    with fuselet.default_device("cpu"):
        a, b = uneven(rows, 600, 0), uneven(260, 600, 1)
        a, b = (quant.quantize(x, q) if q else x for x, q in ((a, left), (b, right)))
        values = [x.dequantize() if q else x for x, q in ((a, left), (b, right))]
    return fuselet.device_get((a, b.mT)), values


def scalings(run, target=None):
    steps = plan_of(run, target).steps
    return [step.scalings for step in steps if isinstance(step, GemmStep) and step.scales]


@pytest.mark.parametrize(
    ("left", "right", "native"),
    [
        (TENSOR, TENSOR, ("tensor", "tensor")),
        (LINES, TILES, ("1x128", "128x128")),
        pytest.param(TILES, LINES, ("128x128", "1x128"), marks=pytest.mark.table),
        pytest.param(LINES, LINES, ("1x128", "1x128"), marks=pytest.mark.table),
        pytest.param(TILES, TILES, ("1x128", "128x128"), marks=pytest.mark.table),
        (ROWS, TENSOR, ("row", "row")),
        pytest.param(MX, MX, (), marks=pytest.mark.table),
        (FP4, FP4, ()),
        pytest.param(ROTATED, ROTATED, (), marks=pytest.mark.table),
        pytest.param(None, TENSOR, (), marks=pytest.mark.table),
    ],
)
def test_products_with_uneven_scales(cuda_device, left, right, native):
    pair, values = operands(left, right)
    assert scalings(lambda: quant.matmul(*pair)) == [native] * bool(native)
    assert_product(quant.matmul(*pair), *values)


@pytest.mark.parametrize(("quantizer", "scaling"), [(MX, "1x32"), (FP4, "1x16")])
def test_blackwell_formats_are_opt_in(quantizer, scaling):
    blackwell = Target((10, 0), 4)
    pair, values = operands(quantizer, quantizer)
    assert scalings(lambda: quant.matmul(*pair), blackwell) == []
    with config.override(blackwell_formats=True):
        assert scalings(lambda: quant.matmul(*pair)) == []
        assert scalings(lambda: quant.matmul(*pair), blackwell) == [(scaling, scaling)]
        with fuselet.default_device(simulator.device(blackwell)):
            assert_product(quant.matmul(*pair), *values)


def test_deep_and_small_products_take_their_row_scales_afterwards(cuda_device):
    a, b = (fp8(seed, rows, 1536) for seed, rows in enumerate((20, 40)))
    left, right = (np.exp2(np.arange(len(x), dtype=np.float32) % 7)[:, None] for x in (a, b))

    def multiply():
        return quant.matmul(a, b.T, scales={"a": left, "b": right.T}, out_dtype=jnp.float32)

    assert scalings(multiply) == [("tensor", "tensor")]
    assert_product(multiply(), a.astype(np.float32) * left, b.astype(np.float32) * right)


@pytest.mark.filterwarnings("ignore:jit has traced")
def test_the_library_is_asked_only_for_what_it_documents():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(40):
        rows, columns, depth = rng.choice([5, 17, 130, 256, 1000], 3).tolist()
        stack, result = rng.choice([0, 0, 0, 3]).item(), rng.choice(["bfloat16", "float32"]).item()
        quantizers = [
            replace(quantizer, dtype=(E4M3, E4M3, E5M2)[rng.integers(3)])
            for quantizer in rng.choice([TENSOR, TENSOR, LINES, TILES, ROWS], 2)
        ]

        def multiply(a, b, quantizers=quantizers, result=result):
            a, b = map(quant.quantize, (a[..., 1:, :], b[..., 1:]), quantizers)
            return quant.matmul(a, b.mT, out_dtype=result, fast_accum=True).mT

        shapes = [(stack,) * bool(stack) + x for x in ((rows + 1, depth), (columns, depth + 1))]
        plan = plan_of(lambda f=multiply, shapes=shapes: fuselet.jit(f)(*map(jnp.zeros, shapes)))
        for step in (step for step in plan.steps if isinstance(step, GemmStep) and step.scales):
            product = describe(step)
            seen.add(product.scalings)
            assert are_supported(product, (9, 0))
            assert (product.a.transposed, product.b.transposed) == (True, False)
            assert "float8_e4m3fn" in (product.a.dtype, product.b.dtype)
            for x in product[:4]:
                assert x.rows % 16 == x.leading % 16 == x.batch_stride % 16 == x.alignment % 16 == 0
            assert all(pointer.offset % 16 == 0 for pointer in step.scales)
    assert len(seen) >= 4


def test_older_gpus_emulate():
    pair, _ = operands(TENSOR, TENSOR)
    assert scalings(lambda: quant.matmul(*pair), Target((8, 0))) == []
    assert scalings(lambda: quant.matmul(*pair), Target((8, 9))) == [("tensor", "tensor")]


@pytest.mark.parametrize("right", [FP4, pytest.param(TILES, marks=pytest.mark.table), TENSOR])
def test_a_few_rows_times_narrow_weights(cuda_device, right):
    pair, values = operands(None, right, rows=3)
    assert_product(quant.matmul(*pair), *values)


def test_one_rotated_operand_is_turned_back():
    pair, values = operands(ROTATED, FP4)
    assert_product(quant.matmul(*pair), *values)


def test_replays_follow_new_scales(cuda_device):
    a = jnp.ones((32, 32), E4M3)
    for scale in (1.0, 2.0, 3.0, 4.0):
        found = quant.matmul(a, a, scales={"a": jnp.full(1, scale), "b": 2}, out_dtype=jnp.float32)
        np.testing.assert_array_equal(found, np.full((32, 32), 64 * scale))


def fp8(seed, *shape, dtype=E4M3):
    return np.random.default_rng(seed).uniform(0, 10, shape).astype(dtype)


def test_every_term_of_the_formula():
    a, b, c = fp8(0, 20, 50), fp8(1, 50, 7, dtype=E5M2), fp8(2, 20, 7)
    rows = np.linspace(1, 2, 20, dtype=np.float32)[:, None]
    scales = quant.MatmulScales(a=rows, b=0.5, c=8.0, d=0.1)
    found, amax = quant.matmul(a, b, c, scales=scales, alpha=3, beta=2, return_amax=True)
    total = 1.5 * rows * a.astype(float) @ b.astype(float) + 16 * c.astype(float)
    assert found.dtype == E4M3
    np.testing.assert_allclose(amax, total.max(), rtol=TOLERANCE)
    np.testing.assert_allclose(found.astype(float), np.minimum(total / 10, 448), rtol=2**-4 + 1e-2)


@pytest.mark.parametrize("shapes", [((2, 3, 9), (9,)), ((2, 9), (2, 9)), ((9,), (2, 9))])
def test_stacks_broadcast(shapes):
    a, b = (fp8(seed, *shape, 40) for seed, shape in enumerate(shapes))
    found = quant.matmul(a, b.mT, scales={"a": 2, "b": 0.5}, out_dtype=jnp.float32)
    assert_product(found, a, b)


def test_scaled_matmul_has_the_same_native_route():
    a, scales = fp8(0, 1, 32, 256), np.ones((1, 32, 2), np.float32)
    assert scalings(lambda: nn.scaled_matmul(a, a, scales, scales)) == [("1x128", "1x128")]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({}, ValueError, "scale `a`.*missing"),
        ({"scales": {"a": 1, "b": 1}}, ValueError, "scale `d`.*missing"),
        ({"scales": {"a": 1, "b": 1, "d": 1}, "out_dtype": "float32"}, ValueError, "`d` cannot"),
        ({"scales": {"a": 1, "b": 1, "c": 1, "d": 1}}, ValueError, "`c` cannot"),
        ({"scales": {"a": np.ones(3, "f"), "b": 1, "d": 1}}, ValueError, r"`a`.*\(16, 1\)"),
        ({"scales": {"a": np.ones(1, "e"), "b": 1, "d": 1}}, TypeError, "`a` must be float32"),
        ({"beta": 1.0}, ValueError, "Pass `c`"),
        ({"out_dtype": "int32"}, TypeError, "not int32"),
        ({"a": np.ones((16, 16), "f")}, TypeError, "`a` must be float8"),
        ({"a": fp8(0, 16, 8)}, ValueError, r"\(16, 8\) and \(16, 16\)"),
    ],
)
def test_mistakes_are_named(options, error, words):
    with pytest.raises(error, match=words):
        quant.matmul(**{"a": fp8(0, 16, 16), "b": fp8(1, 16, 16)} | options)
