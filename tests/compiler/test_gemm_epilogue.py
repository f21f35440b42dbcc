"""Maps and column sums that follow a large product run as its epilogue, with the same results."""

import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, check, normal
from compiler.planning import census, plan_of
from fuselet import nn


def gelu_block(x, up, bias, down):
    return nn.gelu(x @ up + bias.astype(x.dtype)) @ down


def swiglu_block(x, up, bias, down):
    gate, value = xp.split(x @ up, 2, -1)
    return (nn.silu(gate) * value) @ down[: gate.shape[-1]]


@pytest.mark.parametrize("block", [gelu_block, swiglu_block])
@pytest.mark.parametrize(("rows", "width", "hidden"), [(2 * 100, 72, 272), (2 * 192, 128, 384)])
def test_both_directions_of_a_feed_forward_block(cuda_device, tune, block, rows, width, hidden):
    if not cuda_device.target.is_hopper:
        pytest.skip("our own product needs Hopper")
    tune(epilogue_min_elements_per_sm=1)

    def both(*arguments):
        out, pullback = fl.vjp(block, *arguments)
        return out, pullback(out)

    x, up = normal(2, rows // 2, width, dtype=bf16), (normal(width, hidden) / 8).astype(bf16)
    arguments = x, up, normal(hidden, dtype=bf16), normal(hidden, width, dtype=bf16)
    assert census(plan_of(lambda: fl.jit(both)(*arguments), cuda_device.target))["gemm"] == 2
    check(both, *arguments)
