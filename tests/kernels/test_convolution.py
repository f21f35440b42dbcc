"""Convolutions and their gradients through the compiler, against the NumPy backend."""

import numpy as np
import pytest

import fuselet
from attention.sm90_steps import run
from fuselet._compiler.plan import Launch, Strided, Target
from fuselet._composite.convolution import Convolution, FilterGradient
from fuselet._core import config, dtypes
from fuselet._core.types import Type
from fuselet._cuda.kernels.gemm.conv.select import convolution_kernel
from fuselet._cuda.launch import scratch
from fuselet._primitives.window import Window
from kernels.test_implicit_gemm import draw

SAME = Window(3, before=1, after=1)
IN_FLOAT32 = Convolution((SAME, SAME), 1, dtypes.float32)
IMAGES = [
    ((2, 7, 7, 16), (SAME, SAME)),
    ((2, 8, 9, 16), (Window(3, 2, after=1), Window(2, 1, 3, before=-1, after=2))),
]


@fuselet.jit(static_argnums=0)
def directions(convolution, images, filter, cotangent):
    out, pullback = fuselet.vjp(convolution, images, filter)
    return out, *pullback(cotangent)


def beside_numpy(convolution, *values):
    """Each direction as the default device computes it, and as the NumPy backend does."""
    with config.override(default_device=fuselet.devices("cpu")[0]), np.errstate(all="ignore"):
        expected = directions(convolution, *values)
    pairs = zip(directions(convolution, *values), expected, strict=True)
    return [[np.asarray(x, np.float32) for x in pair] for pair in pairs]


def check_exactly(device, shape, windows, dtype):
    """Check all three directions on whole numbers, and return the kinds of steps that ran."""
    if not device.target.is_hopper:
        pytest.skip("needs a Hopper GPU")
    convolution = Convolution(windows, 1, dtype)
    shapes = shape, (*convolution.taps, shape[-1], 24), (shape[0], *convolution.places(shape), 24)
    values = [x.astype(dtype) for x in draw(*shapes)]
    for got, wanted in beside_numpy(convolution, *values):
        np.testing.assert_array_equal(got, wanted)
    steps = [step for step, _ in device.profile(lambda: directions(convolution, *values))]
    return {step.kernel.kind if isinstance(step, Launch) else step for step in steps}


@pytest.mark.parametrize(("shape", "windows"), [*IMAGES, ((3, 20, 8), (Window(4, 3, before=2),))])
def test_all_three_directions(cuda_device, shape, windows):
    stems = check_exactly(cuda_device, shape, windows, dtypes.bfloat16)
    assert stems - {"filter_sum", "pointwise"} == {"convolution", "filter_gradient"}


@pytest.mark.parametrize(("shape", "windows"), [*IMAGES, ((3, 20, 8), (Window(5, 3, before=2),))])
def test_all_three_directions_in_float32(cuda_device, shape, windows):
    stems = check_exactly(cuda_device, shape, windows, dtypes.float32)
    assert stems - {"filter_sum", "pointwise", "multi_tensor"} == {"convolution", "filter_gradient"}


def test_a_float32_result_of_narrow_operands_is_not_rounded(cuda_device):
    values = [(9 * x + 1).astype(dtypes.bfloat16) for x in draw((2, 7, 7, 16), (3, 3, 16, 24))]
    np.testing.assert_array_equal(fuselet.jit(IN_FLOAT32)(*values), IN_FLOAT32.numpy(*values))


def positive(*shapes):
    return [np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32) for shape in shapes]


def test_float32_is_rounded_to_tf32_and_not_cut_off(cuda_device):
    """Sums of positive terms would come out 7e-4 too small."""
    values = positive((2, 6, 6, 40), (3, 3, 40, 24), (2, 6, 6, 24))
    for ours, theirs in beside_numpy(IN_FLOAT32, *values):
        np.testing.assert_allclose(ours, theirs, 2e-4)


def test_float32_keeps_its_range_and_its_infinities(cuda_device):
    images, filter, cotangent = positive((2, 6, 6, 40), (3, 3, 40, 24), (2, 6, 6, 24))
    images[..., 1] *= 1e25
    cotangent[..., 1] *= 1e-25
    images[0, 2, 2, 3], cotangent[1, 3, 3, 5], cotangent[..., 7] = np.inf, np.inf, 1
    for ours, theirs in beside_numpy(IN_FLOAT32, images, filter, cotangent):
        np.testing.assert_allclose(ours, theirs, 1e-3)


def test_reads_a_turned_filter_where_it_lies(cuda_device):
    convolution = Convolution((Window(3, 1, 2, 1, 2), Window(2, spread=2)), 1, dtypes.bfloat16)
    x, w = draw((2, 6, 4, 24), (3, 2, 16, 24))
    expected = convolution.numpy(*(v.astype(dtypes.bfloat16) for v in (x, w[::-1, ::-1].mT)))
    images, stored, out = (scratch(v.shape, dtypes.bfloat16) for v in (x, w, expected))
    turned = Strided(stored.pointer + 5 * 768, stored.dtype, (3, 2, 24, 16), (-768, -384, 1, 24))
    types = [Type(view.shape, view.dtype) for view in (images, turned)]
    kernel = convolution_kernel(convolution, types, Target())
    assert kernel.can_read(convolution, 1, turned, Target())
    steps = kernel.steps(convolution, [images, turned], [out], Target())
    (got,) = run(cuda_device, steps, {images: x, stored: w}, [out])
    np.testing.assert_array_equal(got, expected.astype(np.float64))


def test_leaves_the_rest_to_patches():
    def suits(windows=(SAME, SAME), inputs=8, groups=1, dtype=dtypes.bfloat16, batch=2, **options):
        primitive = Convolution(windows, groups, dtype, **options)
        images = Type((batch, *[8] * len(windows), inputs * groups), dtype)
        return convolution_kernel(
            primitive, [images, Type((*primitive.taps, inputs, 16), dtype)], Target()
        )

    assert suits()
    assert not suits(inputs=3)
    assert not suits(groups=2)
    assert not suits(batch=0)
    assert suits(dtype=dtypes.float32)
    assert not suits(dtype=dtypes.float32, exact=True)
    assert not suits((SAME,) * 3)
    assert not suits((Window(), Window()))
    assert not suits((Window(8, 8),) * 2)
    spread = FilterGradient((Window(2, spread=2),), 1, dtypes.bfloat16)
    assert not convolution_kernel(spread, [Type((1, n, 8), spread.dtype) for n in (3, 4)], Target())
