"""What the assembler makes of the product's kernels."""

from dataclasses import replace

import pytest

from fuselet._compiler.plan import Plan, Target
from fuselet._core import dtypes
from fuselet._cuda.kernels.gemm import dense
from fuselet._cuda.kernels.gemm.conv import implicit
from fuselet._cuda.kernels.gemm.conv.axes import Axis
from fuselet._cuda.kernels.gemm.mainloop import TileConfig
from fuselet._cuda.launch import scratch
from kernels.test_dense_gemm import epilogue_source

nvrtc = pytest.importorskip("nvrtc_report")


def test_kernels_keep_everything_in_registers():
    target, axes = Target(), (Axis(stride=2, padding=1),) * 2
    matrix, images, out, filter = (
        scratch(shape, dtypes.bfloat16)
        for shape in [(1000, 1024), (8, 8, 8, 64), (8, 4, 4, 64), (3, 3, 64, 64)]
    )
    steps = [
        *implicit.convolve(images, filter, out, axes, target, TileConfig(1, 2)),
        *implicit.filter_gradient(images, out, filter, axes, target, TileConfig(3, 2, 2, splits=2))[
            :1
        ],
    ]
    wide = [replace(view, dtype=dtypes.float32) for view in (images, filter, out)]
    wide[1] = replace(wide[1], strides=(*filter.strides[:2], 1, 64))
    for tiles in TileConfig(3, 2, 2), TileConfig(2, 3):
        steps += implicit.convolve(*wide, axes, target, tiles)
    for tiles, paired in (TileConfig(2, 3, 2), False), (TileConfig(3, 2), True):
        source, sums = epilogue_source(dtypes.bfloat16, paired), (out.pointer,) * 2
        epilogue = dense.Epilogue(source, (out.pointer,), sums, paired)
        steps += dense.steps(matrix, scratch((1024, 768), matrix.dtype), epilogue, target, tiles)
    usages = nvrtc.Compiler().report(Plan((), (), (), tuple(steps)).kernels, target.architecture)
    # With fewer registers at launch, the warpgroups would wait for ever for their share.
    assert [usage[:3] for usage in usages.values()] == [(168, 0, 0)] * 6
