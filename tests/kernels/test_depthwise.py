"""Depthwise and narrow grouped convolutions, in all three directions, against the NumPy backend."""

import numpy as np
import pytest

import fuselet
from compiler.planning import kind
from fuselet._compiler.plan import Target
from fuselet._composite.convolution import Convolution
from fuselet._core import config
from fuselet._core.dtypes import bfloat16, float16, float32, float64
from fuselet._core.types import Type
from fuselet._cuda.backend import compile_program
from fuselet._cuda.kernels.depthwise.select import schedule_of
from fuselet._primitives.window import Window
from kernels.test_convolution import beside_numpy, directions, positive
from kernels.test_implicit_gemm import draw
from nvrtc_report import Compiler


def same(size, stride=1, dilation=1):
    return Window(size, stride, dilation, size // 2 * dilation, size // 2 * dilation)


# A case has the images' shape without channels, the windows, the groups, and one group's channels.
DIRECT = {
    "3x3": ((3, 9, 11), [same(3)] * 2, 24, 1, 1, bfloat16),
    "7x7": ((2, 9, 17), [same(7)] * 2, 70, 1, 1, float16),
    "strided": ((2, 9, 12), [same(5, 2), Window(3, 2, after=1)], 12, 1, 1, float32),
    "dilated": ((2, 11, 14), [same(3, 1, 4), same(3, 2, 6)], 7, 1, 1, bfloat16),
    "transposed": (
        (2, 5, 6),
        [Window(4, 1, 1, 2, 2, 2), Window(3, 2, 2, -1, 3, 3)],
        4,
        1,
        1,
        float32,
    ),
    "causal": ((3, 50), [Window(4, before=3)], 300, 1, 1, bfloat16),
    "volume": ((2, 4, 5, 6), [same(3, 2), same(3), Window(2)], 6, 1, 1, bfloat16),
    "large filter": ((1, 8, 20), [same(13), same(31)], 4, 1, 1, float32),
    "multiplier": ((2, 6, 7), [same(3)] * 2, 6, 1, 2, bfloat16),
    "odd groups": ((2, 6, 7), [same(3), Window(2)], 5, 3, 6, float16),
    "groups of 4": ((2, 6, 7), [same(3, 2)] * 2, 6, 4, 4, bfloat16),
    "one channel": ((2, 20, 21), [same(5)] * 2, 1, 1, 1, float32),
}
TENSOR_CORES = {
    "groups of 8": ((5, 9, 19), [same(3)] * 2, 11, 8, 8, bfloat16),
    "strided groups": ((2, 9, 8), [same(3, 2), same(3, 2, 2)], 3, 16, 24, float16),
    "groups of 32": ((2, 7, 7), [same(3)] * 2, 3, 32, 32, bfloat16),
    "groups in TF32": ((2, 7, 9), [same(3), Window(2, spread=2)], 5, 8, 16, float32),
    "groups along a line": ((2, 300), [same(5)], 2, 24, 8, bfloat16),
    "groups in a volume": ((1, 4, 5, 6), [same(3), same(3, 2), same(3)], 2, 8, 8, bfloat16),
}
CASES = DIRECT | TENSOR_CORES


def drawn(name):
    """The convolution, and whole numbers for its images, its filter and its cotangent."""
    pixels, windows, groups, inputs, outputs, dtype = CASES[name]
    convolution, shape = Convolution(tuple(windows), groups, dtype), (*pixels, groups * inputs)
    filter = (*convolution.taps, inputs, groups * outputs)
    values = draw(shape, filter, (shape[0], *convolution.places(shape), groups * outputs))
    return convolution, [x.astype(dtype) for x in values]


@pytest.mark.parametrize("name", CASES)
def test_all_three_directions(cuda_device, name):
    convolution, values = drawn(name)
    for got, wanted in beside_numpy(directions(convolution), *values):
        np.testing.assert_array_equal(got, wanted)
    kinds = [
        kind(step) for step, _ in cuda_device.profile(lambda: directions(convolution)(*values))
    ]
    stem = "depthwise" if name in DIRECT else "narrow_groups"
    assert (kinds.count(stem), kinds.count(f"{stem}_filter")) == (2, 1)


@pytest.mark.parametrize("name", ["7x7", "strided", "groups of 4", "groups of 8", "strided groups"])
def test_nan_reaches_only_what_depends_on_it(cuda_device, name):
    """The last pixels lie beside the places that only fill up a tile."""
    convolution, (images, filter, cotangent) = drawn(name)
    images[0, -1, -1, 1] = images[-1, -1, 2, -1] = np.nan
    for got, wanted in beside_numpy(directions(convolution), images, filter, cotangent):
        assert not np.isnan(wanted).all()
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("name", ["3x3", "groups of 8"])
def test_a_float32_result_of_narrow_operands_is_not_rounded(cuda_device, name):
    convolution, (images, filter, _) = drawn(name)
    convolution, values = convolution.replace(dtype=float32), [9 * x + 1 for x in (images, filter)]
    values = [x.astype(bfloat16) for x in values]
    np.testing.assert_array_equal(fuselet.jit(convolution)(*values), convolution.numpy(*values))


@pytest.mark.parametrize(("exact", "tolerance"), [(False, 2e-4), (True, 2e-6)])
def test_float32_is_rounded_to_tf32_only_if_allowed(cuda_device, exact, tolerance):
    """Cut off in place of rounded, sums of positive terms would come out 7e-4 too small."""
    convolution = Convolution((same(3), same(3)), 2, float32, exact)
    values = positive((2, 6, 6, 64), (3, 3, 32, 64), (2, 6, 6, 64))
    for got, wanted in beside_numpy(directions(convolution), *values):
        np.testing.assert_allclose(got, wanted, tolerance)


@pytest.mark.parametrize("name", ["3x3", "groups of 8"])
def test_reads_a_slice_of_the_channels_where_it_lies(cuda_device, name):
    convolution, (images, filter, _) = drawn(name)
    half = fuselet.jit(lambda x, w: convolution(x[..., images.shape[-1] :], w))
    values = np.concatenate([np.full_like(images, np.nan), images], -1), filter
    np.testing.assert_array_equal(half(*values), convolution.numpy(images, filter))
    assert len(cuda_device.profile(lambda: half(*values))) == 1


@pytest.mark.parametrize(
    "name", ["3x3", "7x7", "dilated", "causal", "multiplier", "groups of 8", "groups in TF32"]
)
@pytest.mark.parametrize("sums", [False, True])
def test_the_work_after_it_is_its_epilogue(cuda_device, name, sums):
    convolution, (images, filter, addend) = drawn(name)

    @fuselet.jit
    def layer(images, filter, addend, bias):
        out = fuselet.nn.relu(convolution(images, filter) + bias) - addend
        wide, pixels = out.astype(float32), tuple(range(out.ndim - 1))
        return [out, wide.sum(pixels), (wide * addend).sum(pixels)] if sums else [out]

    values = images, filter, addend, addend.reshape(-1, addend.shape[-1])[0]
    with config.override(default_device=fuselet.devices("cpu")[0]):
        wanted = layer(*values)
    for pair in zip(layer(*values), wanted, strict=True):
        np.testing.assert_array_equal(*pair)
    steps = [step for step, _ in cuda_device.profile(lambda: layer(*values))]
    assert len(steps) == 1 + sums
    assert "max" in steps[0].kernel.title


def test_each_example_may_have_its_own_filter(cuda_device):
    convolution, (images, filter, _) = drawn("strided")
    got = fuselet.jit(fuselet.vmap(convolution))(
        np.stack([images] * 2), np.stack([filter, -filter])
    )
    wanted = convolution.numpy(images, filter)
    np.testing.assert_array_equal(got, [wanted, -wanted])


def test_leaves_the_rest_to_other_kernels():
    def suits(shape=(2, 8, 8, 64), groups=64, dtype=bfloat16):
        convolution = Convolution((same(3),) * (len(shape) - 2), groups, dtype)
        filter = Type((*convolution.taps, shape[-1] // groups, shape[-1]), dtype)
        return schedule_of(convolution, Type(shape, dtype), filter, Target())

    assert suits()
    assert suits((1 << 12, 128, 128, 64))
    assert not suits((1 << 18, 128, 128, 64))
    assert not suits((1, 1 << 13, 1 << 13, 64))
    assert not suits((0, 8, 8, 64))
    assert not suits((2, 4, 4, 4, 4, 64))
    assert not suits(groups=1)
    assert not suits((2, 8, 8, 256), groups=2)
    assert not suits(dtype=float64)


@pytest.mark.table
@pytest.mark.parametrize("capability", [(8, 0), (8, 6), (9, 0), (10, 0)])
@pytest.mark.parametrize(
    ("size", "width", "dtype"),
    [(7, 1, bfloat16), (3, 4, float32), (3, 32, float16), (3, 8, float32)],
)
def test_fits_in_registers(capability, size, width, dtype):
    """Tiles fill the registers, so a few words of the outer loop's state may spill."""
    convolution = Convolution((same(size),) * 2, 256 // width, dtype)
    shapes = (64, 28, 28, 256), (size, size, width, 256), (64, 28, 28, 256)
    traced = directions(convolution).trace(*(fuselet.ShapeDtypeStruct(x, dtype) for x in shapes))
    target = Target(capability, shared_bytes=(99 if capability == (8, 6) else 163) << 10)
    plan = compile_program(traced._program, {}, target)
    assert all(step.shared_bytes <= target.shared_bytes for step in plan.steps)
    usages = Compiler().report(plan.kernels, target.architecture).values()
    assert len(usages) == len(plan.kernels)
    assert max(usage.spilled_bytes for usage in usages) <= 16
