"""A vector times a matrix takes in the norm before it and the maps after it, with equal results."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, check, normal
from compiler.planning import census, kind, plan_of, tuned, workload_plan
from fuselet import lax, nn, quant
from fuselet._compiler.plan import Target, walk
from nvrtc_report import Compiler


def norm(x, gain):
    wide = x.astype(xp.float32)
    centred = wide - wide.mean(-1, keepdims=True)
    return (centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain).astype(x.dtype)


def gelu_block(x, gain, up, down):
    x = x + gain
    return x + nn.gelu(norm(x, gain) @ up + 1) @ down


def gated_block(x, gain, up, down):
    y, half = norm(x, gain), up.shape[1] // 2
    return x + (nn.silu(y @ up[:, :half]) * (y @ up[:, half : 2 * half])) @ down[:half]


def transposed_block(x, gain, up, down):
    """The same memory, read as PyTorch lays its weights."""
    return gelu_block(x, gain, up.reshape(up.shape[::-1]).T, down.reshape(down.shape[::-1]).T)


def block_arguments(rows, width, hidden, dtype):
    up, down = (normal(*shape) / np.sqrt(shape[0]) for shape in [(width, hidden), (hidden, width)])
    return [x.astype(dtype) for x in (normal(rows, width), normal(width), up, down)]


def counted(function, *arguments, **options):
    return census(plan_of(lambda: fl.jit(function, **options)(*arguments)))


@pytest.mark.parametrize("block", [gelu_block, gated_block, transposed_block])
@pytest.mark.parametrize(
    ("rows", "width", "hidden", "dtype"),
    [(1, 128, 512, bf16), (1, 77, 203, np.float32), (3, 96, 160, np.float16), (4, 1500, 64, bf16)],
)
def test_a_feed_forward_block_is_two_kernels(cuda_device, block, rows, width, hidden, dtype):
    arguments = block_arguments(rows, width, hidden, dtype)
    assert counted(block, *arguments) == {"gemv": 2}
    check(block, *arguments)


@pytest.fixture(params=["registers", "ring"])
def either_mainloop(request, cuda_device):
    """With few SMs and a short ring, small matrices go round it several times."""
    if request.param == "registers":
        yield
        return
    few = replace(cuda_device.target, sm_count=3)
    with (
        mock.patch.object(cuda_device, "target", few),
        tuned(cuda_device, gemv_ring_min_bytes=1, gemv_ring_bytes=64 << 10),
    ):
        yield


def halves_turned(y, cos, sin):
    return y * cos + xp.concatenate([-y[..., 16:], y[..., :16]], -1) * sin


def halves_joined(y, cos, sin):
    (a, b), cos, sin = xp.split(y, 2, -1), cos[:16], sin[:16]
    return xp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)


def neighbours_turned(y, cos, sin):
    a, b, cos, sin = y[..., ::2], y[..., 1::2], cos[:16], sin[:16]
    return xp.stack([a * cos - b * sin, a * sin + b * cos], -1).reshape(y.shape)


@pytest.mark.usefixtures("either_mainloop")
@pytest.mark.parametrize(
    ("rotate", "is_fused", "transposed", "place"),
    [
        (halves_turned, False, False, 5),
        (halves_turned, True, True, 9),
        (halves_joined, True, False, -1),
        (neighbours_turned, False, False, 0),
        (neighbours_turned, True, True, 0),
        (neighbours_turned, True, False, 3),
    ],
)
def test_projections_rotations_and_caches_are_one_kernel(rotate, is_fused, transposed, place):
    def project(x, gain, weights, caches, cos, sin, place):
        ys = [norm(x, gain) @ (w.T if transposed else w) for w in weights]
        q, k, v = (y.reshape(-1, 32) for y in (xp.split(*ys, [128, 192], -1) if is_fused else ys))
        new = rotate(k, cos, sin), v
        return rotate(q, cos, sin), [x.at[place].set(y) for x, y in zip(caches, new, strict=True)]

    widths = [256] if is_fused else [128, 64, 64]
    weights = [normal(600, n, dtype=bf16, seed=seed) / 16 for seed, n in enumerate(widths)]
    weights = [(w.T.copy() if transposed else w).astype(bf16) for w in weights]
    caches = [normal(9, 2, 32, dtype=bf16, seed=seed) for seed in (0, 1)]
    cos, sin = normal(2, 32, dtype=bf16)
    arguments = *normal(2, 1, 600, dtype=bf16), weights, caches, cos, sin, np.int32(place)
    found = counted(project, *arguments, donate_argnums=3)
    assert found["gemv"] == 1 and "Copy" not in found and found.total() <= 2
    check(project, *arguments, donate_argnums=3)


@pytest.mark.usefixtures("either_mainloop")
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [bf16, np.float32, xp.float8_e4m3fn])
def test_a_gate_reads_both_halves_of_the_totals(transposed, dtype):
    def function(x, w):
        totals = xp.matmul(x, (w.T if transposed else w).astype(x.dtype))
        gate, value = xp.split(totals, 2, -1)
        return nn.silu(gate) * value, totals

    w = (normal(*(160, 3008)[:: 1 if transposed else -1]) / 32).astype(dtype)
    arguments = normal(1, 3008, dtype=dtype if dtype is np.float32 else bf16), w
    assert counted(function, *arguments) == {"gemv": 1}
    check(function, *arguments)


@pytest.mark.usefixtures("either_mainloop")
@pytest.mark.parametrize(
    "factor",
    [
        lambda scales: 1,
        lambda scales: xp.repeat(scales[:, :16], 128, 1),
        lambda scales: (xp.arange(2048) % 5).astype(bf16),
        lambda scales: xp.repeat(scales, 8, 1),
    ],
    ids=["plain", "block scales", "by position", "scales within a vector"],
)
@pytest.mark.parametrize("dtype", [bf16, np.float32])
def test_weights_of_bytes_meet_their_own_terms(factor, dtype):
    weights = (normal(48, 2048) / 32).astype(xp.float8_e4m3fn)
    arguments = normal(1, 2048, dtype=dtype), weights, normal(48, 256, dtype=bf16)
    check(lambda x, w, scales: x @ (w.astype(x.dtype) * factor(scales)).T, *arguments)


def test_a_batch_rotates_queries_and_updates_its_caches_in_one_kernel(cuda_device):
    def step(qkv, caches, cos, sin, places):
        q, k, v = (y.reshape(6, -1, 32) for y in xp.split(qkv, [128, 160], -1))
        pairs = zip(caches, (halves_joined(k, cos, sin), v), strict=True)
        updated = [old.at[xp.arange(6), places].set(new, unique_indices=True) for old, new in pairs]
        return halves_turned(q, cos, sin), updated

    caches, places = list(normal(2, 6, 9, 1, 32)), np.int32([3, 0, 8, 9, -1, 4])
    arguments = normal(6, 192), caches, *normal(2, 32), places
    assert counted(step, *arguments, donate_argnums=1) == {"pointwise": 1}
    check(step, *arguments, donate_argnums=1)


def test_more_terms_than_the_registers_hold(cuda_device):
    check(lambda x, w: xp.tanh(x @ w), normal(1, 4001) / 60, normal(4001, 512))
    check(lambda x, w: xp.tanh(x @ w.T), normal(1, 16001) / 120, normal(7, 16001))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("donated", [(), (3, 4)])
def test_parts_of_the_result_go_straight_into_caches(cuda_device, donated, transposed):
    def project(x, gain, weight, keys, values, place):
        weight = weight.reshape(120, 64).T if transposed else weight
        q, k, v = xp.split(norm(x, gain) @ weight + 2, 3, -1)
        pairs = (keys, k), (values, v)
        return q, *(lax.dynamic_update_slice(old, new, (place, 0)) for old, new in pairs)

    caches = normal(9, 40), normal(9, 40, seed=1)
    arguments = normal(1, 64), normal(64), normal(64, 120), *caches, np.int32(5)
    assert counted(project, *arguments, donate_argnums=donated)["gemv"] == 1
    assert "pointwise" not in counted(project, *arguments, donate_argnums=donated)
    check(project, *arguments, donate_argnums=donated)


@pytest.mark.parametrize(
    "after",
    [xp.flip, lambda y: y[:, :24] * y[:, 24:48], lambda y: y[:, ::2] + 1, lambda y: y - y[0, 3]],
)
def test_a_map_that_reads_across_columns_stays_apart(cuda_device, after):
    function, arguments = lambda x, w: after(x @ w), (normal(1, 96), normal(96, 64))
    assert counted(function, *arguments) == {"gemv": 1, "pointwise": 1}
    check(function, *arguments)


def test_what_the_prologue_and_the_totals_make_can_be_results_too(cuda_device):
    def function(x, w):
        y = x * 2 - x.max()
        totals = y @ w
        return y, x.max(), totals, totals[0, 7] + 1, xp.exp(totals[:, 10:30] / 50)

    check(function, normal(1, 200), normal(200, 72), donate_argnums=0)


@pytest.mark.parametrize("quantizer", ["Float8CurrentScalingQuantizer", "NVFP4Quantizer"])
def test_quantised_weights(cuda_device, quantizer):
    with fl.default_device("cpu"):
        weight = getattr(quant, quantizer)().quantize(xp.asarray(normal(256, 128, dtype=bf16)))
        weight = fl.tree.map(np.asarray, weight)
    check(lambda x, w: nn.relu(x @ w.dequantize(bf16)), normal(1, 256, dtype=bf16), weight)


@pytest.mark.usefixtures("launched_loops")
def test_in_a_loop(cuda_device):
    def repeat(count, x, *weights):
        return lax.fori_loop(0, count, lambda _, x: gelu_block(x, *weights) / 2, x)

    arguments = np.int32(3), *block_arguments(1, 64, 128, np.float32)
    assert counted(repeat, *arguments)["gemv"] == 2
    check(repeat, *arguments)


def test_weights_are_read_early_only_behind_a_kernel_of_our_own():
    arguments = [np.zeros(shape, np.float32) for shape in [(1, 2048), (64, 2048), (2048, 2048)]]
    chained = lambda x, big, w: (y := big @ w, xp.tanh(y[:1] @ w) @ w)
    first = lambda x, big, w: xp.tanh(x @ w) @ w
    for function in chained, first:
        steps = list(walk(plan_of(lambda f=function: fl.jit(f)(*arguments)).steps))
        assert [step.dependent_launch for step in steps if kind(step) == "gemv"] == [False, True]


def test_two_gemvs_load_their_weights_during_attention():
    layers = workload_plan("gpt2_decode").steps[:-3]
    hurried = [n for n, x in enumerate(layers) if kind(x) == "gemv" and x.arguments[-1].value]
    assert [kind(layers[n - 1]) for n in hurried] == ["attention_decode"] * 12


def test_rings_agree_on_the_split_of_l1():
    def carveouts(width):
        x, w = (np.zeros((rows, width), np.float32) for rows in (1, width))
        plan = plan_of(lambda: fl.jit(lambda x, w: xp.tanh(x @ w) @ w)(x, w))
        return [step.carveout for step in plan.steps]

    assert carveouts(2048) == [Target().tuning.gemv_ring_carveout] * 2
    assert carveouts(256) == [None] * 2


@pytest.mark.parametrize(
    "target", [Target((8, 0), 108, 163 * 1024), Target(), Target((10, 0), 148)]
)
def test_a_decoder_layer_is_six_kernels_that_do_not_spill(target):
    plan = workload_plan("gpt2_decode", target)
    assert len(plan.steps) <= 6 * 12 + 3
    assert len(plan.overwritten) == 2 * 12
    kernels = [kernel for kernel in plan.kernels if kernel.name.startswith("gemv")]
    usage = Compiler().report(kernels, target.architecture)
    assert {name: used for name, used in usage.items() if used.spilled_bytes} == {}
