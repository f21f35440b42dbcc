"""Each of Hopper's hardware parts alone, so that a failure on a GPU points at its cause."""

import numpy as np
import pytest

from attention.sm90_steps import run
from fuselet._compiler.plan import Launch, TensorMap
from fuselet._core import dtypes
from fuselet._cuda.launch import named_kernel, scratch

DTYPES = {"bf16": dtypes.bfloat16, "f16": dtypes.float16, "float": dtypes.float32}
DTYPES["f8_e4m3fn"] = dtypes.float8_e4m3fn

# Loads two tiles, and then runs `body` in one warpgroup.
KERNEL = """
struct Shared {{
  SharedTile<{element}, {a[0]}, {a[1]}> a;
  SharedTile<{element}, {b[0]}, {b[1]}> b;
  Pipeline<1> loads;
}};

extern "C" __global__ void __launch_bounds__(128, 1) KERNEL(
    const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
    const __grid_constant__ TensorMap out_map, {result}* out) {{
  using T = {element};
  Shared& shared = *dynamic_shared<Shared>();
  if (threadIdx.x == 0) shared.loads.initialize(1, 4), fence_async_shared();
  __syncthreads();
  if (threadIdx.x < 32 && elect_one()) {{
    Barrier& full = shared.loads.acquire({{}});
    full.arrive_expecting(shared.a.BYTES + shared.b.BYTES);
    shared.a.load(a, full, 0, 0);
    shared.b.load(b, full, 0, 0);
  }}
  shared.loads.wait({{}});
  {body}
}}
"""

PRODUCT = """
  u32 registers[32];
  for (int i = 0; i < 32 * {in_registers}; ++i)
    registers[i] = *(u32*)shared.a.at(fragment_row(2 * i), fragment_column(2 * i));
  float d[{n} / 2];
  start_product<T, 128>(d, {left}, {right}, false);
  wgmma_wait();
  pin(d);
  for (int i = 0; i < {n} / 2; ++i) out[fragment_row(i) * {n} + fragment_column(i)] = d[i];
"""


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float64)


def map_of(view, rows):
    size, (height, width) = view.dtype.itemsize, view.shape
    strides = (width * size, 16, 16)
    return TensorMap(
        view.pointer, view.dtype, (width, height, 1, 1), strides, (128 // size, rows, 1, 1)
    )


def run_body(device, body, a, b, shape, element="bf16", result="float", a_tile=None):
    a_tile = a_tile or a.shape
    source = KERNEL.format(body=body, a=a_tile, b=b.shape, element=element, result=result)
    kernel = named_kernel("part", source, ("attention/sm90/fp8.cuh",))
    a_view, b_view = (scratch(x.shape, DTYPES[element]) for x in (a, b))
    out = scratch(shape, DTYPES[result])
    maps = (map_of(a_view, a_tile[0]), map_of(b_view, len(b)), map_of(out, a_tile[0]))
    launch = Launch(kernel, (1, 1, 1), 128, (*maps, out.pointer), 100 << 10)
    return run(device, [launch], {a_view: a, b_view: b}, [out])[0]


@pytest.mark.parametrize("shape", [(64, 128), (50, 72), (3, 8)])
def test_a_load_swizzles_and_fills_the_rest_of_the_tile_with_zeros(cuda_device, shape):
    body = "for (int row = 0; row < 64; ++row) out[row * 128 + threadIdx.x] = "
    body += "widen(*shared.a.at(row, threadIdx.x));"
    a = whole_numbers(*shape)
    out = run_body(cuda_device, body, a, whole_numbers(8, 64), (64, 128), a_tile=(64, 128))
    np.testing.assert_array_equal(out, np.pad(a, [(0, 64 - shape[0]), (0, 128 - shape[1])]))


def test_boxes_are_stored_and_added_within_the_tensor(cuda_device):
    body = """
      if (threadIdx.x == 0) {
        tma_store(shared.a.at(0, 0), out_map, 0, 0), tma_commit(), tma_wait_until_written();
        tma_add(shared.b.at(0, 0), out_map, 8, 5), tma_commit(), tma_wait_until_written();
      }"""
    a, b = whole_numbers(64, 32), whole_numbers(64, 32)[::-1]
    expected = a[:60, :24].copy()
    expected[5:, 8:] += b[:55, :16]
    np.testing.assert_array_equal(run_body(cuda_device, body, a, b, (60, 24), "float"), expected)


@pytest.mark.parametrize(
    ("element", "n", "left", "right"),
    [
        ("bf16", 128, "rows", "rows"),
        ("bf16", 176, "rows", "rows"),
        ("bf16", 64, "columns", "columns"),
        ("bf16", 64, "registers", "rows"),
        *(("bf16", n, "registers", "columns") for n in (16, 64, 80, 128, 256)),
        ("f16", 96, "registers", "columns"),
        ("float", 64, "rows", "rows"),
        ("f8_e4m3fn", 128, "rows", "rows"),
    ],
)
def test_products(cuda_device, element, n, left, right):
    in_registers = left == "registers"
    operand = "RegisterOperand{registers}" if in_registers else f"shared.a.{left}()"
    body = PRODUCT.format(
        n=n, left=operand, right=f"shared.b.{right}()", in_registers=+in_registers
    )
    a, b = whole_numbers(64, 128), whole_numbers(128, n)
    stored = a.T if left == "columns" else a, b.T if right == "rows" else b
    np.testing.assert_array_equal(run_body(cuda_device, body, *stored, (64, n), element), a @ b)


def test_accumulators_become_fp8_weights_of_reordered_values(cuda_device):
    body = """
      float weights[64], d[40];
      u32 registers[16];
      for (int i = 0; i < 64; ++i)
        weights[i] = widen(*shared.a.at(fragment_row(i), fragment_column(i)));
      attention::sm90::pack_fp8_fragment(registers, weights);
      pin(registers);
      start_product<T, 128>(d, RegisterOperand{registers}, shared.b.rows(), false);
      wgmma_wait();
      pin(d);
      for (int i = 0; i < 40; ++i) out[fragment_row(i) * 80 + fragment_column(i)] = d[i];"""
    a, b = whole_numbers(64, 128), whole_numbers(128, 80)
    keys = np.arange(0, 128, 16)[:, None] + [0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15]
    out = run_body(cuda_device, body, a, b[keys.ravel()].T, (64, 80), "f8_e4m3fn")
    np.testing.assert_array_equal(out, a @ b)


def test_accumulators_are_stored_in_rows(cuda_device):
    body = """
      float d[40];
      for (int i = 0; i < 40; ++i) d[i] = widen(*shared.a.at(fragment_row(i), fragment_column(i)));
      const int row = threadIdx.x / 32 * 16;
      auto& staging = *(SharedTile<T, 16, 64>*)shared.b.at(row, 0);
      store_rows(out + row * 72, 72, 60 - row, 72, d, {1.0f, 2.0f}, staging);"""
    a = whole_numbers(64, 80)
    out = run_body(cuda_device, body, a, whole_numbers(64, 64), (60, 72), result="bf16")
    np.testing.assert_array_equal(out, a[:60, :72] * (1 + np.arange(60)[:, None] // 8 % 2))
