"""Convolutions and their gradients through the compiler, against the NumPy backend."""

import numpy as np
import pytest

import fuselet
import fuselet.numpy as xp
from attention.sm90_steps import run
from compiler.planning import census, kind, plan_of, tuned
from fuselet import lax
from fuselet._compiler.plan import Strided, Target
from fuselet._composite.convolution import Convolution
from fuselet._core import config, dtypes
from fuselet._core.types import Type
from fuselet._cuda.kernels.gemm.conv.select import convolution_kernel
from fuselet._cuda.launch import scratch
from fuselet._primitives.window import Window
from kernels.test_implicit_gemm import draw

SAME = Window(3, before=1, after=1)
IN_FLOAT32 = Convolution((SAME, SAME), 1, dtypes.float32)
TMA, MMA = {"convolution", "filter_gradient"}, {"mma_convolution", "mma_filter_gradient"}
RTX_3090 = Target((8, 6), 82, 99 * 1024)
IMAGES = {
    "plain": ((2, 7, 7, 16), (SAME, SAME)),
    "uneven": ((2, 8, 9, 16), (Window(3, 2, after=1), Window(2, 1, 3, before=-1, after=2))),
    "a line": ((3, 20, 8), (Window(4, 3, before=2),)),
    "a volume": ((2, 4, 5, 6, 8), (SAME, Window(2), Window(3, 2, before=2))),
    "three channels": ((2, 9, 9, 3), (Window(5, 2, before=2, after=2),) * 2),
    "transposed": ((2, 4, 5, 16), (Window(4, before=2, after=2, spread=2),) * 2),
    "strided and spread": ((2, 9, 8), (Window(5, 2, 1, 3, 1, spread=3),)),
}


def directions(convolution):
    def all_three(images, filter, cotangent):
        out, pullback = fuselet.vjp(convolution, images, filter)
        return out, *pullback(cotangent)

    return fuselet.jit(all_three)


def beside_numpy(function, *values):
    """Each result as the default device computes it, and as the NumPy backend does."""
    with config.override(default_device=fuselet.devices("cpu")[0]), np.errstate(all="ignore"):
        expected = function(*values)
    pairs = zip(function(*values), expected, strict=True)
    return [[np.asarray(x, np.float32) for x in pair] for pair in pairs]


def check_exactly(device, function, *values):
    """Check a function of whole numbers, and return the steps that ran."""
    for got, wanted in beside_numpy(function, *values):
        np.testing.assert_array_equal(got, wanted)
    return [step for step, _ in device.profile(lambda: function(*values))]


def operands(convolution, shape, outputs=24):
    filter = *convolution.taps, shape[-1] // convolution.groups, outputs
    cotangent = shape[0], *convolution.places(shape), outputs
    return [x.astype(convolution.dtype) for x in draw(shape, filter, cotangent)]


def check_directions(device, convolution, shape, outputs=24):
    """Returns the kinds of steps that multiplied."""
    steps = check_exactly(device, directions(convolution), *operands(convolution, shape, outputs))
    return set(map(kind, steps)) & {*TMA, *MMA, "GemmStep", "small_gemm"}


@pytest.fixture(params=["tma", "mma"])
def kernels(request, cuda_device):
    """Makes convolutions of any width take one route, and gives that route's kernels."""
    if request.param == "tma" and not cuda_device.target.is_hopper:
        pytest.skip("needs a Hopper GPU")
    with tuned(cuda_device, tma_convolution_min_fill=2 * (request.param == "mma")):
        yield TMA if request.param == "tma" else MMA


@pytest.mark.parametrize(("shape", "windows"), IMAGES.values(), ids=IMAGES)
def test_all_three_directions(cuda_device, kernels, shape, windows):
    assert check_directions(cuda_device, Convolution(windows, 1, dtypes.bfloat16), shape) == kernels


@pytest.mark.parametrize("name", ["uneven", "a volume", "three channels"])
def test_all_three_directions_in_float32(cuda_device, kernels, name):
    shape, windows = IMAGES[name]
    ran = check_directions(cuda_device, Convolution(windows, 1, dtypes.float32), shape, 5)
    assert ran == kernels - {"filter_gradient"} | {"mma_filter_gradient"}


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.float32])
def test_wide_groups(cuda_device, dtype):
    assert check_directions(cuda_device, Convolution((SAME,), 2, dtype), (2, 9, 72), 88) == MMA


@pytest.mark.parametrize(
    "windows",
    [
        (Window(4, 4),) * 2,
        (Window(1, 2), Window(2, 3, before=1)),
        (Window(2, after=-1, spread=2),) * 2,
    ],
)
def test_disjoint_windows_are_matmuls(cuda_device, windows):
    convolution = Convolution(windows, 1, dtypes.bfloat16)
    assert not check_directions(cuda_device, convolution, (2, 8, 9, 3)) & {*TMA, *MMA}


@pytest.mark.parametrize(
    "last", [Window(7, 2, before=3, after=3), Window(7, 2, 3, -1, 9), Window(4, before=2)]
)
def test_a_row_of_taps_joins_few_channels(cuda_device, last):
    convolution = Convolution((Window(7, 2, before=3, after=3), last), 1, dtypes.bfloat16)
    values = operands(convolution, (2, 9, 18, 2), 64)
    values[0][0, 4, 8, 1] = values[2][1, 2, 3, 0] = np.nan
    steps = check_exactly(cuda_device, directions(convolution), *values)
    with tuned(cuda_device, folded_taps_max_growth=0):
        plain = check_exactly(cuda_device, directions(convolution), *values)
    folded, unfolded = ([x.traffic for x in each if kind(x) in MMA] for each in (steps, plain))
    assert len(folded) == 3 and len(set(folded) - set(unfolded)) == 2


def test_float32_is_written_channels_first(cuda_device, kernels):
    def channels_first(images, filter):
        return [IN_FLOAT32(images, filter).transpose(0, 3, 1, 2)]

    images, filter, _ = operands(IN_FLOAT32, (2, 5, 9, 8))
    *_, last = check_exactly(cuda_device, fuselet.jit(channels_first), images, filter)
    assert kind(last) in kernels


def test_a_nan_reaches_only_what_depends_on_it(cuda_device):
    """The boxes are larger than the outputs, and a step takes more taps than there are."""
    convolution = Convolution((Window(3, 2), Window(3)), 1, dtypes.bfloat16)
    images, filter, cotangent = operands(convolution, (3, 8, 7, 3))
    images[0, 2, 6, 0] = images[1, 7, 0, 1] = cotangent[2, 0, 0, 5] = np.nan
    for got, wanted in beside_numpy(directions(convolution), images, filter, cotangent):
        assert 0 < np.isnan(wanted).mean() < 0.2
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    ("name", "parts", "dtype"),
    [
        ("plain", 100, dtypes.bfloat16),
        ("a volume", 0, dtypes.float16),
        ("transposed", 0, dtypes.float32),
    ],
)
def test_a_bias_a_residual_and_sums_ride_in_the_epilogue(cuda_device, kernels, name, parts, dtype):
    shape, windows = IMAGES[name]
    convolution = Convolution(windows, 1, dtype)

    def layer(images, filter, residual, bias):
        y = convolution(images, filter)
        z = xp.maximum(y + bias, residual)
        return y, z, z.astype(xp.float32).reshape(-1, 64).sum(0)

    values = operands(convolution, shape, 64)
    with tuned(cuda_device, convolution_epilogue_min_elements=0, epilogue_one_pass_parts=parts):
        steps = check_exactly(cuda_device, fuselet.jit(layer), *values, values[1].ravel()[:64])
    kernel, *_ = (step.kernel for step in steps if kind(step) in kernels)
    can_fuse = kernels is MMA or dtype != dtypes.float32
    assert kernel.title == kernel.kind + "_add_max_sum" * can_fuse


def test_a_float32_result_of_narrow_operands_is_not_rounded(kernels):
    values = [(9 * x + 1).astype(dtypes.bfloat16) for x in draw((2, 7, 7, 16), (3, 3, 16, 24))]
    np.testing.assert_array_equal(fuselet.jit(IN_FLOAT32)(*values), IN_FLOAT32.numpy(*values))


def positive(*shapes):
    return [np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32) for shape in shapes]


def test_float32_is_rounded_to_tf32_and_not_cut_off(kernels):
    """Sums of positive terms would come out 7e-4 too small."""
    values = positive((2, 6, 6, 40), (3, 3, 40, 24), (2, 6, 6, 24))
    for ours, theirs in beside_numpy(directions(IN_FLOAT32), *values):
        np.testing.assert_allclose(ours, theirs, 2e-4)


def test_float32_keeps_its_range_and_its_infinities(kernels):
    images, filter, cotangent = positive((2, 6, 6, 40), (3, 3, 40, 24), (2, 6, 6, 24))
    images[..., 1] *= 1e25
    cotangent[..., 1] *= 1e-25
    images[0, 2, 2, 3], cotangent[1, 3, 3, 5], cotangent[..., 7] = np.inf, np.inf, 1
    for ours, theirs in beside_numpy(directions(IN_FLOAT32), images, filter, cotangent):
        np.testing.assert_allclose(ours, theirs, 1e-3)


def test_reads_a_turned_filter_where_it_lies(cuda_device):
    convolution = Convolution((Window(3, 1, 2, 1, 2), Window(2, spread=2)), 1, dtypes.bfloat16)
    x, w = draw((2, 6, 4, 64), (3, 2, 48, 64))
    expected = convolution.numpy(*(v.astype(dtypes.bfloat16) for v in (x, w[::-1, ::-1].mT)))
    images, stored, out = (scratch(v.shape, dtypes.bfloat16) for v in (x, w, expected))
    turned = Strided(stored.pointer + 5 * 6144, stored.dtype, (3, 2, 64, 48), (-6144, -3072, 1, 64))
    types = [Type(view.shape, view.dtype) for view in (images, turned)]
    kernel = convolution_kernel(convolution, types, Target())
    assert kernel.can_read(convolution, 1, turned, Target())
    steps = kernel.steps(convolution, [images, turned], [out], Target())
    (got,) = run(cuda_device, steps, {images: x, stored: w}, [out])
    np.testing.assert_array_equal(got, expected.astype(np.float64))


@pytest.mark.parametrize("target", [Target(), RTX_3090])
@pytest.mark.parametrize(
    ("shape", "filter", "stride"),
    [
        ((64, 224, 224, 3), (7, 7, 3, 64), 2),
        ((64, 56, 56, 250), (3, 3, 250, 256), 1),
        ((32, 64, 64, 128), (3, 3, 128, 4), 1),
        ((2, 64, 64, 64, 32), (5, 5, 5, 32, 32), 1),
        ((16, 64000, 1), (251, 1, 80), 1),
    ],
)
def test_no_patches_are_stored(target, shape, filter, stride):
    def loss(x, w):
        layout = (f"N{'XYZ'[: x.ndim - 2]}C", f"{'XYZ'[: x.ndim - 2]}IO")
        y = lax.conv_general_dilated(
            x, w, [stride] * (x.ndim - 2), "SAME", None, None, (*layout, layout[0])
        )
        return xp.square(y).sum()

    gradients = fuselet.jit(fuselet.grad(loss, (0, 1)))
    plan = plan_of(lambda: gradients(*(xp.zeros(s, xp.bfloat16) for s in (shape, filter))), target)
    assert not census(plan)["GemmStep"]
    assert max(step.shared_bytes for step in plan.steps) <= target.shared_bytes
    pixels = np.prod(shape[:-1])
    assert plan.arena_bytes < 6 * pixels * (shape[-1] + 8 + filter[-1] / stride**2)


def test_leaves_the_rest_to_patches():
    def suits(windows=(SAME, SAME), dtype=dtypes.float32, batch=2, **options):
        primitive = Convolution(windows, 1, dtype, **options)
        types = Type((batch, *[8] * len(windows), 8), dtype), Type((*primitive.taps, 8, 16), dtype)
        return convolution_kernel(primitive, types, Target())

    assert suits()
    assert not suits(batch=0)
    assert not suits(exact=True)
    assert not suits(dtype=dtypes.int32)
    assert not suits((SAME,) * 4)
    assert not suits((Window(), Window()))
