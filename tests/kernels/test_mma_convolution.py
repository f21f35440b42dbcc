"""The `mma.sync` convolutions under schedules that only large or odd layers would choose."""

from unittest import mock

import pytest

from compiler.planning import plan_of, tuned
from fuselet._compiler.plan import Target
from fuselet._composite.convolution import Convolution
from fuselet._core import dtypes
from fuselet._cuda.kernels.gemm.conv import select
from fuselet._cuda.kernels.gemm.conv.sm80.patches import Line, Patches, best_box
from fuselet._cuda.kernels.gemm.conv.sm80.schedule import Forward, Gradient, Warps
from fuselet._primitives.window import Window
from kernels.test_convolution import MMA, SAME, check_directions, directions, operands


@pytest.mark.parametrize("dtype", [dtypes.bfloat16, dtypes.float32])
@pytest.mark.parametrize(
    ("windows", "taps", "chunks"),
    [
        ((Window(5, before=2, after=2), SAME), (2, 3), 2),
        ((Window(2, 1, 5, 3, 3), Window(7, 2, before=3, after=3)), (1, 3), 3),
        ((Window(3, 3, 2, 2, 2), Window(3, 2, 4, 4, 4)), (3, 3), 1),
    ],
)
def test_stages_that_divide_neither_taps_nor_channels(cuda_device, dtype, windows, taps, chunks):
    def patches(problem, box):
        return Patches(problem.lines, box, (1, *taps), chunks)

    def forward(problem, target):
        return Forward(problem, Warps(2, 2, 2, 2), patches(problem, (2, 3, 7)))

    def gradient(problem, target):
        return Gradient(problem, Warps(2, 2, 3, 2), patches(problem, (1, 5, 4)), share=4)

    with (
        mock.patch.multiple(select, forward_schedule=forward, gradient_schedule=gradient),
        tuned(cuda_device, tma_convolution_min_fill=2),
    ):
        convolution = Convolution(windows, 1, dtype)
        assert check_directions(cuda_device, convolution, (3, 7, 9, 40), 40) == MMA


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [dtypes.bfloat16, dtypes.float32])
@pytest.mark.parametrize(
    ("shape", "window", "outputs"),
    [
        ((4, 112, 112, 3), Window(7, 2, before=3, after=3), 64),
        ((16, 28, 28, 128), SAME, 200),
        ((2, 20, 20, 20, 32), SAME, 32),
    ],
)
def test_large_images(cuda_device, dtype, shape, window, outputs):
    with tuned(cuda_device, tma_convolution_min_fill=2):
        convolution = Convolution((window,) * (len(shape) - 2), 1, dtype)
        assert check_directions(cuda_device, convolution, shape, outputs) == MMA


def test_a_patch_holds_each_pixel_once_unless_the_taps_lie_far_apart():
    assert Line(100, 3).places(16, 3) == 18
    assert Line(100, 7, step=2).places(16, 7) == 38
    assert Line(100, 3, dilation=512).places(16, 3) == 48
    assert best_box((Line(64), Line(64, 3), Line(64, 3)), 256) == (1, 16, 16)


@pytest.mark.parametrize(
    "target", [Target((8, 0), 108, 163 * 1024), Target((8, 6), 82, 99 * 1024), Target((10, 0), 148)]
)
def test_kernels_keep_everything_in_registers(target):
    nvrtc = pytest.importorskip("nvrtc_report")
    convolution = Convolution((SAME, SAME), 1, dtypes.bfloat16)
    values = operands(convolution, (16, 32, 32, 128), 128)
    plan = plan_of(lambda: directions(convolution)(*values), target)
    kernels = [kernel for kernel in plan.kernels if kernel.kind in MMA]
    usages = nvrtc.Compiler().report(kernels, target.architecture).values()
    assert {(usage.spilled_bytes, usage.stack_bytes) for usage in usages} == {(0, 0)}
