"""The ragged products' kernels against NumPy, launched without the compiler."""

import numpy as np
import pytest

from attention.sm90_steps import run
from fuselet._compiler.plan import Plan, Target
from fuselet._composite.ragged import RaggedMatmul, RaggedOuter
from fuselet._core import dtypes
from fuselet._cuda.kernels.gemm import grouped
from fuselet._cuda.kernels.gemm.mainloop import TileConfig
from fuselet._cuda.launch import scratch

FEW_BLOCKS = Target(sm_count=2)  # So that each warpgroup takes tasks of several lengths.
BF16 = dtypes.bfloat16
# Gaps, empty groups, a group of one row, one of whole blocks, and one longer than a tile.
SPANS = np.array([[3, 3], [3, 4], [4, 132], [140, 140], [140, 411], [411, 440]], np.int32)
ROWS = 450


def operands(*shapes):
    """Small integers, which make every sum exact. Rows in no group hold NaN."""
    random = np.random.default_rng(0)
    arrays = [random.integers(-2, 3, shape).astype(np.float32) for shape in shapes]
    for array in arrays:
        if array.ndim == 2:
            array[:3] = array[132:140] = array[440:] = np.nan
    return arrays


def check(device, steps, primitive, a, b, tiles):
    views = scratch(a.shape, BF16), scratch(b.shape, BF16), scratch(SPANS.shape, dtypes.int32)
    want = primitive.numpy(a, b, SPANS)
    out = scratch(want.shape, BF16)
    launches = steps(primitive, views, [out], FEW_BLOCKS, tiles)
    (got,) = run(device, launches, dict(zip(views, (a, b, SPANS), strict=True)), [out])
    assert np.isfinite(got).all()
    np.testing.assert_array_equal(got, want.astype(np.float64))


def table(*values):
    return pytest.param(*values, marks=pytest.mark.table)


@pytest.mark.parametrize(
    ("tiles", "transposed"),
    [
        (TileConfig(2, 3, 2), True),
        table(TileConfig(2, 1), False),
        table(TileConfig(2, 2, 2), False),
    ],
)
def test_rows_times_their_matrices(cuda_device, tiles, transposed):
    a, b = operands((ROWS, 72), (len(SPANS), *((200, 72) if transposed else (72, 200))))
    check(cuda_device, grouped.multiply, RaggedMatmul(BF16, transposed=transposed), a, b, tiles)


@pytest.mark.parametrize("tiles", [TileConfig(2, 3, 2), table(TileConfig(2, 1))])
def test_gradient_of_the_matrices(cuda_device, tiles):
    a, b = operands((ROWS, 136), (ROWS, 200))
    check(cuda_device, grouped.sum_outer, RaggedOuter(BF16), a, b, tiles)


@pytest.mark.table
def test_kernels_keep_everything_in_registers():
    nvrtc, target = pytest.importorskip("nvrtc_report"), Target()
    rows, stack = scratch((4096, 1024), BF16), scratch((8, 1024, 1024), BF16)
    spans, steps = scratch((8, 2), dtypes.int32), []
    for tiles in TileConfig(2, 3), TileConfig(2, 3, 2):
        steps += grouped.multiply(RaggedMatmul(BF16), [rows, stack, spans], [rows], target, tiles)[
            1:
        ]
        steps += grouped.sum_outer(RaggedOuter(BF16), [rows, rows, spans], [stack], target, tiles)
    usages = nvrtc.Compiler().report(Plan((), (), (), tuple(steps)).kernels, target.architecture)
    assert [usage[:3] for usage in usages.values()] == [(168, 0, 0)] * 4
