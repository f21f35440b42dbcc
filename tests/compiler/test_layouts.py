"""Routines that write a result straight into the transpose of it that is stored."""

import numpy as np
import pytest

import fuselet
import fuselet.numpy as xp
from compiler.planning import census, plan_of
from fuselet import nn, optim
from fuselet._compiler.plan import GemmStep, Target, step_name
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


def gemm_names(plan):
    return [step_name(step) for step in plan.steps if isinstance(step, GemmStep)]


@pytest.mark.parametrize(
    ("sides", "dtype", "precision", "orders"),
    [
        ((1024, 4096), float32, None, "NN"),
        ((4096, 1024), float32, None, "TT"),
        ((512, 512), float32, None, "TN"),
        ((1024, 4096), float32, "highest", "TN"),
        ((1024, 4096), bfloat16, None, "TN"),
    ],
)
def test_a_wide_tf32_gradient_transposes_its_smaller_operand(sides, dtype, precision, orders):
    product = fuselet.jit(lambda x, dy: xp.matmul(x.T, dy, precision=precision))
    plan = plan_of(lambda: product(*(xp.zeros((8192, side), dtype) for side in sides)))
    assert gemm_names(plan) == [f"matmul {sides[0]}x8192x{sides[1]} {orders}"]
    assert len(plan.steps) == 1 + (orders != "TN")


@pytest.mark.parametrize("sides", [(64, 136), (136, 64)])
def test_a_transposed_copy_keeps_a_gradients_values(tune, sides):
    tune(float32_transpose_min_results=1, float32_transpose_min_multiplies=1)
    arrays = [np.random.default_rng(n).integers(-4, 5, (200, n)).astype(float32) for n in sides]
    with config.override(default_matmul_precision=None):
        assert_as_on_the_cpu(lambda x, dy: (x.T @ dy, (x.T @ (dy + 1)).T), arrays, 0)


def test_layers_for_one_vector_are_planned_as_those_for_a_batch():
    """Equinox maps `w @ x + b` over tokens and over examples."""

    def for_one_vector(w, b, x):
        return fuselet.vmap(fuselet.vmap(lambda x: nn.gelu(w @ x + b)))(x)

    def planned(layer):
        def step(params, x):
            loss = lambda params: layer(*params[1], layer(*params[0], x)).astype(float32).var()
            updates, _ = optim.clip_by_global_norm(1.0).update(fuselet.grad(loss)(params), ())
            return optim.apply_updates(params, updates)

        def run():
            shapes = (4096, 1024), (1024, 4096)
            params = [(xp.zeros(shape, bfloat16), xp.zeros(shape[0], bfloat16)) for shape in shapes]
            fuselet.jit(step)(params, xp.zeros((8, 1024, 1024), bfloat16))

        return plan_of(run)

    mapped, batched = planned(for_one_vector), planned(lambda w, b, x: nn.gelu(x @ w.T + b))
    assert (census(mapped), gemm_names(mapped)) == (census(batched), gemm_names(batched))
    assert not any(step_name(step).startswith("tiled") for step in mapped.steps)
