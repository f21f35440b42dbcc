"""The matmul for few rows, which decodes its matrix in registers."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, check, integers, normal
from compiler.planning import census, plan_of, tuned
from fuselet import quant
from fuselet._compiler.plan import Target, step_bytes
from nvrtc_report import Compiler


def counted(function, *arguments, target=None):
    return census(plan_of(lambda: fl.jit(function)(*arguments), target))


@pytest.fixture(params=[1 << 20, 16], ids=["registers", "ring"])
def skinny(cuda_device, request):
    """Checks a function, with thresholds under which small matrices reach the kernel."""

    def checked(function, *arguments, **options):
        assert counted(function, *arguments, target=cuda_device.target)["skinny_gemm"]
        check(function, *arguments, **options)

    lowered = dict.fromkeys(
        ["skinny_min_elements", "skinny_min_matrix", "gemv_small_multiplies"], 1
    )
    with tuned(cuda_device, **lowered, skinny_ring_min_side=request.param):
        yield checked


def codes(*shape, dtype=np.int8):
    return integers(256, *shape).astype(dtype)


def whole(*shape, dtype=np.float32):
    """Numbers whose products TF32 and float32 sums hold exactly."""
    return integers(8, *shape, low=-8).astype(dtype)


@pytest.mark.parametrize("k_major", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.float64])
def test_weights_with_a_wider_factor_for_each_element(skinny, dtype, k_major):
    def function(x, w, factors):
        decoded = w.astype(bf16) * factors.astype(bf16)
        return x @ (decoded.T if k_major else decoded)

    shape = (48, 288) if k_major else (288, 48)
    with fl.enable_x64(dtype == np.float64):
        skinny(function, normal(5, 288, dtype=bf16), codes(*shape), whole(*shape, dtype=dtype))


@pytest.mark.parametrize("k_major", [False, True])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(1, 64, 32), (5, 1100, 136), (16, 77, 203), (40, 128, 64), (70, 48, 72), (20, 2064, 144)],
)
def test_int8_weights_with_a_scale_for_each_column(skinny, m, k, n, k_major):
    def function(x, w, scale):
        return x @ ((w.T if k_major else w).astype(bf16) * scale)

    w = codes(n, k) if k_major else codes(k, n)
    skinny(function, normal(m, k, dtype=bf16), w, normal(n, dtype=bf16))


@pytest.mark.parametrize("dtype", [bf16, np.float16])
def test_the_weights_are_rounded_as_written(skinny, dtype):
    def function(x, w, zero, scale):
        decoded = ((w.astype(dtype).reshape(2, 16, -1) - zero) * scale).reshape(w.shape)
        return xp.matmul(x, decoded, preferred_element_type=np.float32)

    groups = [normal(2, 1, 40, dtype=dtype, seed=seed) for seed in (0, 1)]
    skinny(function, np.eye(32, dtype=dtype), codes(32, 40, dtype=np.uint8), *groups)


@pytest.mark.parametrize("rows", [2, 24])
@pytest.mark.parametrize(
    "quantizer", ["Float8CurrentScalingQuantizer", "MXFP8Quantizer", "NVFP4Quantizer"]
)
def test_quantised_arrays(skinny, quantizer, rows):
    with fl.default_device("cpu"):
        weight = getattr(quant, quantizer)().quantize(xp.asarray(normal(128, 256, dtype=bf16)))
        weight = fl.tree.map(np.asarray, weight)
    skinny(lambda x, w: quant.matmul(x, w.mT), normal(rows, 256, dtype=bf16), weight)
    skinny(lambda x, w: x @ w.dequantize(bf16), normal(rows, 128, dtype=bf16), weight)


def test_a_code_book_and_a_chosen_expert(skinny):
    def function(x, w, book, expert):
        return x @ (book[w[expert] >> 4] * 2).T

    w, book = codes(3, 40, 64, dtype=np.uint8), normal(16, dtype=bf16)
    skinny(function, normal(3, 64, dtype=bf16), w, book, np.int32(2))


@pytest.mark.parametrize("dtype", [bf16, np.float32])
@pytest.mark.parametrize(
    ("formula", "left", "right"),
    [
        ("mk,kn->mn", (3, 1030), (1030, 50)),
        ("mk,kn->mn", (300, 40), (40, 3)),
        ("km,nk->mn", (36, 200), (4, 36)),
        ("bmk,bkn->bmn", (7, 12, 12), (7, 12, 12)),
        ("bmk,bnk->bmn", (5, 9, 70), (5, 20, 70)),
        ("bkgh,bskh->bkgs", (2, 3, 4, 32), (2, 70, 3, 32)),
        ("bkgs,bskh->bkgh", (2, 3, 4, 600), (2, 600, 3, 32)),
    ],
)
def test_layouts_and_stacks(skinny, formula, left, right, dtype):
    def function(a, b):
        return xp.einsum(formula, a, b, precision="default", preferred_element_type=np.float32)

    skinny(function, whole(*left, dtype=dtype), whole(*right, dtype=dtype))


@pytest.mark.parametrize("left", [np.int8, np.uint8])
@pytest.mark.parametrize("right", [np.int8, np.uint8])
def test_bytes_by_bytes(skinny, left, right):
    a, b = codes(9, 600, dtype=left), codes(600, 40, dtype=right)
    skinny(lambda a, b: a.astype(np.int32) @ b.astype(np.int32), a, b)
    skinny(lambda a, b: b @ a.T, a, b.T.copy())


def test_what_is_not_finite_stays_in_its_row_or_column(skinny):
    x, scale = normal(3, 50, dtype=bf16), normal(21, dtype=bf16)
    x[1, 49], scale[20], scale[3] = np.nan, np.inf, np.nan
    w = np.ones((50, 21), np.int8)
    skinny(lambda x, w, scale: abs(x) @ (w.astype(bf16) * scale), x, w, scale)


def test_slices_of_a_scan(skinny, cuda_device):
    def function(x, stack):
        return fl.lax.scan(lambda x, w: (xp.tanh(x @ (w.astype(bf16) / 512)), None), x, stack)[0]

    with tuned(cuda_device, loop_max_time_ratio=0):  # So small a loop would be one kernel.
        skinny(function, normal(3, 18, dtype=bf16), codes(3, 18, 18))


@pytest.mark.parametrize(
    "target",
    [Target(), Target((8, 0), 108, 163 << 10), Target((8, 6), 84, 99 << 10), Target((10, 0), 148)],
)
@pytest.mark.parametrize("rows", [16, 64])
def test_large_weights_are_read_once_without_spills(rows, target):
    def function(x, up, down, scale):
        return (x @ (up.astype(bf16) * scale)) @ (down.astype(bf16) * scale).T

    w = np.broadcast_to(np.int8(0), (4096, 14336))
    arguments = np.zeros((rows, 4096), bf16), w, w, np.zeros(14336, bf16)
    plan = plan_of(lambda: fl.jit(function)(*arguments), target)
    assert census(plan)["skinny_gemm"] == 2
    assert sum(map(step_bytes, plan.steps)) < 3 * w.size
    usage = Compiler().report(plan.kernels, target.architecture)
    assert not any(used.spilled_bytes or used.stack_bytes for used in usage.values())
