"""The product with an epilogue against float64, launched without the compiler."""

from dataclasses import replace

import numpy as np
import pytest

from attention.sm90_steps import run
from fuselet._compiler.plan import Scalar, Target
from fuselet._core import dtypes
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.kernels.gemm import dense
from fuselet._cuda.kernels.gemm.mainloop import TileConfig
from fuselet._cuda.launch import scratch

FEW_BLOCKS = Target(sm_count=2)  # So that each warpgroup takes several tiles.

# out = product * factor + other, with the column sums of that and of the product.
EPILOGUE = """
struct Epilogue {{
  const {T}* factor;
  f32* out;
  u32 width;
  struct Loaded {{ Vector<{T}, 8> factor; }};

  Loaded fetch(u32 row, u32 vector) const {{
    return {{load<8>(factor + row * width + 8 * vector)}};
  }}

  void finish(u32 row, u32 vector, Vector<{T}, 8> product, {parameter} const Loaded& loaded,
              f32 (&sums)[2][8]) const {{
    f32 values[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {{
      values[i] = product.get(i) * loaded.factor.get(i) + {other};
      sums[0][i] += values[i], sums[1][i] += product.get(i);
    }}
    store(out + row * width + 8 * vector, Vector<f32, 8>::of(values));
  }}
}};
"""


def epilogue_source(dtype, paired):
    element = c_type(dtype)
    parameter, other = (f"Vector<{element}, 8> other,", "other.get(i)") if paired else ("", "1")
    return EPILOGUE.format(T=element, parameter=parameter, other=other)


def laid_out(values, dtype, transposed):
    """A view of a matrix inside a wider buffer, and what that buffer holds."""
    lines = values.T if transposed else values
    stored = np.full((len(lines), lines.shape[1] // 8 * 8 + 16), np.nan)
    stored[:, 8 : 8 + lines.shape[1]] = lines
    whole = scratch(stored.shape, dtype)
    strides = whole.strides[::-1] if transposed else whole.strides
    return replace(whole, pointer=whole.pointer + 16, shape=values.shape, strides=strides), stored


def check(device, shape, orders="NN", tiles=None, paired=False, dtype=dtypes.bfloat16, target=None):
    """Small integers make every sum exact, so the only rounding is that of the product."""
    (rows, depth, columns), random = shape, np.random.default_rng(0)
    width, target = columns // (1 + paired), target or FEW_BLOCKS
    sizes = (rows, depth), (depth, columns), (rows, width)
    x, y, factors = (random.integers(-3, 4, size).astype(np.float32) for size in sizes)
    (a, a_stored), (b, b_stored) = map(laid_out, (x, y), [dtype] * 2, [o == "T" for o in orders])
    factor, out = scratch((rows, width), dtype), scratch((rows, width))
    sums = [scratch((dense.parts(rows, paired), width)) for _ in range(2)]
    source = epilogue_source(dtype, paired)
    arguments = (factor.pointer, out.pointer, Scalar("I", width))
    epilogue = dense.Epilogue(source, arguments, tuple(s.pointer for s in sums), paired)
    assert dense.supports(a, b, target, paired)
    steps = dense.steps(a, b, epilogue, target, tiles)
    got, *partial = run(device, steps, {a: a_stored, b: b_stored, factor: factors}, [out, *sums])

    exact = (x @ y).astype(dtype).astype(np.float64)
    expected = exact[:, :width] * factors + (exact[:, width:] if paired else 1)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(partial[0].sum(0), expected.sum(0))
    np.testing.assert_array_equal(partial[1].sum(0), exact[:, :width].sum(0))


@pytest.mark.parametrize(
    ("orders", "tiles"),
    [
        ("NN", TileConfig(2, 3, cluster=2)),
        ("NT", TileConfig(2, 3)),
        ("TN", TileConfig(2, 2, group_rows=2)),
        ("TT", TileConfig(2, 1, cluster=2)),
        ("TN", TileConfig(2, 1, cluster=2, shares_a=True)),
    ],
)
def test_every_order_with_ragged_edges(cuda_device, orders, tiles):
    check(cuda_device, (261, 139, 264), orders, tiles)


def test_whole_warps_of_rows_in_float16(cuda_device):
    check(cuda_device, (144, 64, 72), dtype=dtypes.float16)


@pytest.mark.parametrize(
    ("orders", "cluster", "shares_a"), [("NN", 2, False), ("NN", 2, True), ("NT", 1, False)]
)
def test_paired_halves(cuda_device, orders, cluster, shares_a):
    tiles = TileConfig(3, 2, cluster, shares_a=shares_a)
    check(cuda_device, (203, 130, 272), orders, tiles, paired=True)


@pytest.mark.parametrize("shape", [(1, 1, 8), (9, 700, 8)])
def test_small_results(cuda_device, shape):
    check(cuda_device, shape)


@pytest.mark.gpu
@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(
    ("shape", "orders"), [((8192, 768, 3072), "NN"), ((5003, 1001, 2000), "TT")]
)
def test_large_products(cuda_device, shape, orders, paired):
    if not cuda_device.target.is_hopper:
        pytest.skip("needs a Hopper GPU")
    check(cuda_device, shape, orders, paired=paired, target=cuda_device.target)


def test_declines_what_the_copy_engine_cannot_read():
    a, b = scratch((64, 64), dtypes.bfloat16), scratch((64, 72), dtypes.bfloat16)
    assert dense.supports(a, b, Target())
    assert not dense.supports(a, b, Target(), paired=True)
    assert not dense.supports(a, b, Target(capability=(8, 0)))
    assert not dense.supports(a, replace(b, shape=(64, 68)), Target())
    assert not dense.supports(scratch((64, 64)), scratch((64, 72)), Target())
    for strides in (68, 1), (0, 1), (128, 2):
        assert not dense.supports(replace(a, strides=strides), b, Target())
    assert not dense.supports(replace(a, pointer=a.pointer + 8), b, Target())
