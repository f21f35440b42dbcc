"""Maps and column sums that follow a product run as its epilogue, with the same results."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import bf16, check, integers, normal
from compiler.planning import census, plan_of
from fuselet import nn, quant
from fuselet._primitives.packing import saturate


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


def fp8_product(x, w):
    scales = {"a": 0.25, "b": np.float32(0.125)}
    return quant.matmul(x, w.T, scales=scales, out_dtype=bf16, fast_accum=True)


@pytest.fixture
def check_hosted(cuda_device, tune):
    """Checks a layer's values, and that only its scales and the end of its amax have kernels."""
    if not cuda_device.target.is_hopper:
        pytest.skip("our own product needs Hopper")
    tune(epilogue_min_elements_per_sm=1, amax_by_rows_min_elements=1)

    def checked(layer, *arguments):
        found = census(plan_of(lambda: fl.jit(layer)(*arguments), cuda_device.target))
        assert found == {"pointwise": 1, "gemm": 1, "column_reduce": 1, "row_reduce": 1}
        check(layer, *arguments)

    return checked


@pytest.mark.parametrize("is_gated", [False, True])
@pytest.mark.parametrize("spoiled", [0, np.nan])
def test_an_fp8_gemm_takes_the_amax_of_its_activation(check_hosted, is_gated, spoiled):
    def layer(x, w, bias):
        y = fp8_product(x, w)
        h = nn.relu(y[:, :144]) * y[:, 144:] if is_gated else nn.relu(y + bias)
        return y, h, abs(h).max()

    x, w = (integers(3, rows, 272, low=-2).astype(xp.float8_e4m3fn) for rows in (208, 288))
    x[200, 7] = spoiled
    arguments = x, w, normal(288, dtype=bf16)
    check_hosted(layer, *arguments)


@pytest.mark.parametrize(("rows", "is_gated"), [(208, True), (400, False)])
def test_an_fp8_gemm_stores_both_quantised_copies(check_hosted, rows, is_gated):
    def layer(x, w, scale):
        y = fp8_product(x, w)
        h = nn.relu(y[:, :144]) * y[:, 144:] if is_gated else nn.relu(y)
        codes = saturate(h.astype(np.float32) * scale, np.dtype(xp.float8_e4m3fn))
        return codes, codes.T, abs(h).max()

    x, w = (integers(3, count, 272, low=-2).astype(xp.float8_e4m3fn) for count in (rows, 288))
    arguments = x, w, np.float32(3)
    check_hosted(layer, *arguments)


@pytest.mark.parametrize("dtype", [np.float32, bf16])
def test_a_small_gemm_takes_its_bias_and_activation(cuda_device, dtype):
    def layer(x, w, b, residual):
        y = x @ w
        return nn.relu(y + b) * residual, y

    x, w = integers(3, 37, 130).astype(dtype), integers(3, 130, 45, low=-2).astype(dtype)
    arguments = x, w, normal(45, dtype=dtype), normal(37, 45, dtype=dtype)
    assert census(plan_of(lambda: fl.jit(layer)(*arguments))) == {"small_gemm": 1}
    with fl.default_matmul_precision("default"):
        check(layer, *arguments)
