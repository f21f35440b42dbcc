"""Convolutions as implicit products against exact sums, launched without the compiler."""

from dataclasses import replace

import numpy as np
import pytest

from attention.sm90_steps import run
from fuselet._compiler.plan import Target
from fuselet._core import dtypes
from fuselet._cuda.kernels.gemm.conv import implicit
from fuselet._cuda.kernels.gemm.conv.axes import Axis
from fuselet._cuda.kernels.gemm.conv.images import Boxes
from fuselet._cuda.kernels.gemm.mainloop import TileConfig
from fuselet._cuda.launch import scratch

FEW_BLOCKS = Target(sm_count=2)
SAME, HALVING = (Axis(padding=1),) * 2, (Axis(stride=2, padding=1),) * 2


def patches(images, filter_shape, out_shape, axes):
    """Each tap's place, and the pixel that it sees from each output."""
    padded = np.pad(images, [(0, 0), (0, 1), (0, 1), (0, 0)])
    for tap in np.ndindex(*filter_shape):
        places = []
        for t, axis, size, outputs in zip(tap, axes, images.shape[1:], out_shape, strict=False):
            place = np.arange(outputs) * axis.stride + t * axis.dilation - axis.padding
            index, between = np.divmod(place, axis.spread)
            places.append(np.where((between == 0) & (index >= 0) & (index < size), index, -1))
        yield tap, padded[:, places[0][:, None], places[1]]


def draw(*shapes):
    """Small integers make every sum exact, so the only rounding is that of the result."""
    random = np.random.default_rng(0)
    return [random.integers(-2, 3, shape).astype(np.float32) for shape in shapes]


def check_convolution(device, shape, filter_shape, sides, axes, tiles=None, **options):
    dtype, target = options.get("dtype", dtypes.bfloat16), options.get("target", FEW_BLOCKS)
    x, w = draw(shape, filter_shape)
    images, filter = scratch(shape, dtype), scratch(filter_shape, dtype)
    out, stored = scratch((len(x), *sides, filter_shape[3]), dtype), w
    if options.get("inputs_last"):
        stored, filter = w.mT, scratch(w.mT.shape, dtype)
        filter = replace(filter, shape=w.shape, strides=(*filter.strides[:2], 1, w.shape[2]))
    steps = implicit.convolve(images, filter, out, axes, target, tiles)
    (got,) = run(device, steps, {images: x, filter: stored}, [out])
    taps = patches(x, w.shape[:2], sides, axes)
    expected = sum(np.tensordot(seen, w[tap], 1) for tap, seen in taps)
    np.testing.assert_array_equal(got, expected.astype(dtype).astype(np.float64))


def check_filter_gradient(device, shape, filter_shape, sides, axes, tiles=None, target=FEW_BLOCKS):
    x, dy = draw(shape, (shape[0], *sides, filter_shape[3]))
    images, cotangent, out = (scratch(s, dtypes.bfloat16) for s in (shape, dy.shape, filter_shape))
    steps = implicit.filter_gradient(images, cotangent, out, axes, target, tiles)
    (got,) = run(device, steps, {images: x, cotangent: dy}, [out])
    expected = np.zeros(filter_shape, dtypes.bfloat16)
    for tap, seen in patches(x, filter_shape[:2], sides, axes):
        expected[tap] = np.tensordot(seen, dy, [(0, 1, 2)] * 2)
    np.testing.assert_array_equal(got, expected.astype(np.float64))


@pytest.mark.parametrize(
    ("shape", "filter_shape", "sides", "axes", "tiles"),
    [
        ((5, 7, 7, 72), (3, 3, 72, 24), (7, 7), SAME, TileConfig(4, 1)),
        ((3, 12, 11, 8), (3, 3, 8, 136), (6, 6), HALVING, TileConfig(3, 2, cluster=2)),
        ((2, 9, 1, 8), (2, 5, 8, 200), (5, 1), (Axis(1, -1, 3), Axis(2, 2)), TileConfig(1, 4)),
    ],
)
def test_convolution(cuda_device, shape, filter_shape, sides, axes, tiles):
    check_convolution(cuda_device, shape, filter_shape, sides, axes, tiles)


@pytest.mark.parametrize(
    "tiles", [TileConfig(4, 1), TileConfig(3, 2, cluster=2), TileConfig(2, 3, cluster=2)]
)
def test_tf32(cuda_device, tiles):
    options = {"tiles": tiles, "inputs_last": True, "dtype": dtypes.float32}
    check_convolution(cuda_device, (5, 7, 6, 40), (3, 3, 40, 136), (4, 3), HALVING, **options)


@pytest.mark.parametrize(
    ("taps", "sides", "axes"),
    [
        ((3, 3), (8, 7), (Axis(padding=1, spread=2),) * 2),
        ((1, 1), (8, 7), (Axis(spread=2),) * 2),
        ((3, 2), (5, 1), (Axis(stride=2, padding=1, spread=3), Axis(spread=2))),
    ],
)
def test_spread_images(cuda_device, taps, sides, axes):
    options = {"tiles": TileConfig(2, 1, cluster=2), "inputs_last": True, "dtype": dtypes.float16}
    check_convolution(cuda_device, (3, 4, 4, 16), (*taps, 16, 40), sides, axes, **options)


@pytest.mark.parametrize(
    ("shape", "filter_shape", "sides", "axes", "tiles"),
    [
        ((9, 7, 7, 8), (3, 3, 8, 24), (7, 7), SAME, TileConfig(3, 1, splits=5)),
        ((3, 12, 11, 72), (2, 2, 72, 136), (6, 6), HALVING, TileConfig(2, 3, cluster=2, splits=2)),
        (
            (1, 16, 8, 16),
            (1, 3, 16, 72),
            (16, 4),
            (Axis(), Axis(1, 0, 2)),
            TileConfig(3, 2, cluster=2),
        ),
    ],
)
def test_filter_gradient(cuda_device, shape, filter_shape, sides, axes, tiles):
    check_filter_gradient(cuda_device, shape, filter_shape, sides, axes, tiles)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("side", "inputs", "outputs"), [(56, 64, 64), (14, 256, 128), (4, 512, 512)]
)
@pytest.mark.parametrize("axes", [SAME, HALVING])
@pytest.mark.parametrize("check", [check_convolution, check_filter_gradient])
def test_large_images(cuda_device, check, side, inputs, outputs, axes):
    shapes = (32, side, side, inputs), (3, 3, inputs, outputs), (side // axes[0].stride,) * 2
    check(cuda_device, *shapes, axes, target=cuda_device.target)


@pytest.mark.gpu
@pytest.mark.parametrize(("side", "inputs", "outputs"), [(56, 64, 64), (14, 256, 384)])
def test_large_images_in_tf32(cuda_device, side, inputs, outputs):
    shapes = (32, side, side, inputs), (3, 3, inputs, outputs), (side, side)
    options = {"target": cuda_device.target, "inputs_last": True, "dtype": dtypes.float32}
    check_convolution(cuda_device, *shapes, SAME, **options)


@pytest.mark.parametrize("side", [56, 28, 14, 7, 32, 4])
def test_boxes_waste_no_pixels_of_a_large_batch(side):
    assert 64 * len(Boxes.fewest(scratch((64, side, side, 8)))) == 64 * side * side
