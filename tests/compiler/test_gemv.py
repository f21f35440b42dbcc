"""A vector times a matrix takes in the norm before it and the maps after it, with equal results."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, check, normal
from compiler.planning import census, kind, plan_of, workload_plan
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
    [xp.flip, lambda y: y[:, :32] * y[:, 32:], lambda y: y[:, ::2] + 1, lambda y: y - y[0, 3]],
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
