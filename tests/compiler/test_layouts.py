"""Routines that write a result straight into the transpose of it that is stored."""

import numpy as np
import pytest

import fuselet
import fuselet.numpy as xp
from fuselet import nn
from fuselet._compiler.plan import Target
from fuselet._core import config
from fuselet._core.dtypes import bfloat16, float32
from fuselet._cuda.backend import compile_program

pytestmark = pytest.mark.filterwarnings("ignore:jit has traced")

# What becomes of a product [4, 24, 32], and how many steps that takes with the product itself.
USES = {
    "transposed": (lambda y: y.swapaxes(0, 1), 1),
    "reshaped around": (lambda y: y.reshape(4, 24, 2, 16).swapaxes(0, 1).reshape(24, -1), 1),
    "also summed": (lambda y: (y.swapaxes(0, 1), y.sum((0, 2))), 2),
    "also multiplied": (lambda y: (y.swapaxes(0, 1), y @ y.mT), 2),
    "also returned": (lambda y: (y.swapaxes(0, 1), y), 2),
    "transposed two ways": (lambda y: (y.swapaxes(0, 1), y.mT), 2),
    "in a layout that is declined": (lambda y: y.transpose(1, 2, 0), 2),
    "updated": (lambda y: (y.swapaxes(0, 1).at[xp.array([1, 4])].add(1), y * 2), None),
    "concatenated": (lambda y: (z := y.swapaxes(0, 1), xp.concatenate([z, z + 1])), None),
}


def assert_as_on_the_cpu(function, arrays, tolerance):
    found = fuselet.jit(function)(*arrays)
    with config.override(default_device=fuselet.devices("cpu")[0]):
        expected = function(*arrays)
    for x, y in zip(*map(fuselet.tree.leaves, (found, expected)), strict=True):
        x, y = np.asarray(x, float32), np.asarray(y, float32)
        np.testing.assert_allclose(x, y, 0, tolerance * abs(y).max(), equal_nan=False)


@pytest.mark.parametrize(("use", "steps"), USES.values(), ids=USES)
def test_a_batch_of_products(cuda_device, use, steps):
    def function(a, b):
        return use(xp.matmul(a, b))

    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, float32) for shape in ((4, 24, 40), (4, 40, 32))]
    assert_as_on_the_cpu(function, arrays, 1e-5)
    if steps:
        program = fuselet.jit(function).trace(*arrays)._program
        assert len(compile_program(program, {}, Target()).steps) == steps


@pytest.mark.parametrize("dtype", [bfloat16, float32])
def test_attention_with_heads_first(cuda_device, dtype):
    def both_ways(q, k, v, cotangent):
        out, pull = fuselet.vjp(lambda *qkv: nn.flash_attention(*qkv, causal=True), q, k, v)
        return out, pull(cotangent)

    arrays = np.random.default_rng(0).standard_normal((4, 2, 3, 40, 64)).astype(dtype)
    assert_as_on_the_cpu(both_ways, list(arrays), 2**-6 if dtype == bfloat16 else 2e-5)
