"""Operations with their own gradients, registered fusions, and users' CUDA kernels."""

from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fuselet as fl
from compiler.planning import plan_of
from fuselet import fusion, layers, quant, random
from fuselet import numpy as jnp

X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
calls = []


def assert_close(got, want):
    for ours, theirs in zip(fl.tree.leaves(got), fl.tree.leaves(want), strict=True):
        assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


class ScaleAndAdd(fusion.Operation):
    scale: fl.Array

    def forward(self, x, extra):
        return x * self.scale + extra, x

    def backward(self, x, dy):
        calls.append("own")
        return (dy * self.scale, dy), {"scale": (dy * x).sum(0)}


class BiasRelu(fusion.FusedOperation):
    def forward(self, x):
        calls.append("forward")
        biased = x + self.ops[0].bias
        return jnp.maximum(biased, 0), ((x,), (biased,))


class ReluScale(fusion.FusedOperation):
    def backward(self, residuals, dy):
        calls.append("backward")
        (before,), after = residuals
        dx = jnp.where(before > 0, dy * self.ops[1].scale, 0)
        return (dx, dy), (None, {"scale": (dy * after).sum(0)})


def pairing(first, second, fused):
    def rule(ops, *, recipe):
        for k in reversed(range(len(ops) - 1)):
            if isinstance(ops[k], first) and isinstance(ops[k + 1], second):
                ops[k : k + 2] = [fused(ops[k : k + 2])]
        return ops

    return rule


FORWARD = pairing(layers.Bias, layers.ReLU, BiasRelu)
BACKWARD = pairing(layers.ReLU, ScaleAndAdd, ReluScale)


@pytest.fixture
def register():
    calls.clear()
    with ExitStack() as stack:

        def register(direction, rule, **options):
            handle = getattr(fusion, f"register_{direction}_fusion")(rule, **options)
            stack.callback(handle.remove)
            return handle

        yield register


def chain():
    bias = layers.tree_at(lambda m: m.bias, layers.Bias(4), jnp.asarray(X[0]))
    parts = layers.Linear(4, 4, key=random.key(0)), bias, layers.ReLU(), ScaleAndAdd(jnp.sin(X[1]))
    return layers.Sequential([*parts, layers.Dropout(0.3)])


def loss(model, x, extra):
    return jnp.sin(model(x, extra, key=random.key(1))).sum()


def test_an_operation_brings_its_gradient(register):
    op = ScaleAndAdd(jnp.asarray(X[0]))
    gradients = lambda f: fl.grad(lambda *args: jnp.sin(f(*args)).sum(), (0, 1, 2))(op, X, -X)
    assert_close(gradients(lambda op, *xs: op(*xs)), gradients(lambda op, *xs: op.forward(*xs)[0]))
    assert calls == ["own"]


@pytest.mark.parametrize("directions", [["forward"], ["backward"], ["forward", "backward"]])
def test_fusions_keep_values_and_gradients(register, directions):
    step, args = fl.jit(fl.value_and_grad(loss, (0, 1, 2))), (chain(), X, -X)
    want = step(*args)
    rules = {"forward": FORWARD, "backward": BACKWARD}
    handles = [register(direction, rules[direction]) for direction in directions]
    calls.clear()
    assert_close(step(*args), want)
    assert set(calls) == {*directions, *([] if "backward" in directions else ["own"])}
    for handle in handles:
        handle.remove()
    calls.clear()
    step(*args)
    assert calls == ["own"]


def test_rules_run_in_order_and_see_the_recipe(register):
    noting = lambda name: lambda ops, *, recipe: calls.append((name, len(ops), recipe)) or ops
    register("forward", FORWARD)
    register("forward", noting("last"))
    register("forward", noting("first"), prepend=True)
    with quant.autocast(recipe := quant.Float8CurrentScaling()):
        loss(chain(), X, X)
    assert calls == [("first", 5, recipe), ("last", 4, recipe), "forward"]


def test_a_fused_run_keeps_its_recipe_backwards(register):
    def rounded(model):
        with quant.autocast(quant.Float8CurrentScaling()):
            return loss(model, X, X)

    want = fl.grad(rounded)(chain())
    register("forward", pairing(layers.Linear, layers.Bias, fusion.FusedOperation))
    assert_close(fl.grad(rounded)(chain()), want)


def test_mistakes_are_named(register):
    class Misnamed(ScaleAndAdd):
        def backward(self, x, dy):
            return (dy, dy), {"gain": dy}

    with pytest.raises(ValueError, match=r"names \['gain'\]"):
        fl.grad(lambda op: op(X, X).sum())(Misnamed(jnp.ones(4)))
    with pytest.raises(ValueError, match="Dropout cannot be fused"):
        fusion.FusedOperation([layers.Dropout()])
    register("backward", lambda ops, *, recipe: ops[1:])
    with pytest.raises(ValueError, match="the layers that it got"):
        loss(chain(), X, X)


AXPY = """
// Not the entry: __global__ void other(int a)
#define AT (blockIdx.x * blockDim.x + threadIdx.x)
__global__ void axpy(float a, const float* __restrict__ x, const float* y, int n, float* out) {
  if (AT < n) out[AT] = a * x[AT] + y[AT];
}
"""
axpy = fusion.kernel(
    AXPY,
    results=lambda a, x, y, n: x,
    grid=lambda a, x, y, n: -(-n // 32),
    threads=32,
    reference=lambda a, x, y, n: a * x + y,
)


@fl.custom_vjp
def tripled(x):
    return axpy(2.0, x, x, x.size)


tripled.defvjp(lambda x: (tripled(x), None), lambda _, dy: (tripled(dy),))


def check_kernel():
    assert_close(axpy(2, X, -X, X.size), X)
    function = lambda triple: fl.jit(fl.value_and_grad(lambda x: jnp.sin(triple(x.T)).sum()))(X)
    assert_close(function(tripled), function(lambda x: 3 * x))
    assert_close(fl.vmap(tripled)(X), 3 * X)


def test_a_kernel_under_jit_grad_and_vmap(cuda_device):
    check_kernel()


def test_a_kernels_reference_runs_on_the_cpu():
    with fl.default_device(fl.devices("cpu")[0]):
        check_kernel()
        with pytest.raises(RuntimeError, match="`reference`"):
            fusion.kernel(AXPY, results=X, grid=1)(1.0, X, X, X.size)


def test_a_kernel_tells_the_two_zeros_apart(cuda_device):
    x = np.ones(1, np.float32)
    signs = [np.signbit(axpy(zero, x, x * -0.0, 1)).item() for zero in (0.0, -0.0)]
    assert signs == [False, True]


def test_a_kernel_with_zeroed_results(cuda_device):
    source = """extern "C" __global__ void __launch_bounds__(8) count(
        const int* ids, int* counts, bf16* halves) {
      atomicAdd(counts + ids[threadIdx.x], 1);
      halves[threadIdx.x] = narrow<bf16>(ids[threadIdx.x] * 0.5f);
    }"""
    shapes = {"counts": np.zeros(5, np.int32), "halves": fl.ShapeDtypeStruct((8,), jnp.bfloat16)}
    ids = np.array([0, 3, 3, 1, 0, 3, 4, 4], np.int32)
    results = fusion.kernel(source, results=shapes, grid=(1, 1), threads=8, zeroed=True)(ids)
    assert_array_equal(results["counts"], np.bincount(ids))
    assert_array_equal(results["halves"].astype(jnp.float32), ids / 2)


def test_nvrtc_takes_a_users_kernel():
    compiler = pytest.importorskip("nvrtc_report").Compiler()
    kernels = plan_of(lambda: fl.jit(tripled)(X)).kernels
    assert list(compiler.report(kernels, "sm_90a")) == [kernels[0].name]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: axpy(1.0, X.astype(np.int32), X, 24), TypeError, "cannot point at i32"),
        (lambda: axpy(1.0, X, X, 2.5), TypeError, "`int n` cannot be 2.5"),
        (lambda: axpy(1.0, X, X, 2**40), OverflowError, "cannot hold"),
        (lambda: fl.jit(axpy)(1.0, X, X, 24), TypeError, "goes by pointer"),
        (lambda: axpy(1.0, X, X, 24, X), TypeError, "5 parameters"),
        (lambda: fl.grad(lambda x: axpy(1, x, x, 24).sum())(X), NotImplementedError, "custom_vjp"),
        (lambda: fusion.kernel(AXPY, results=X, grid=-1)(1, X, X, 24), ValueError, "grid"),
        (lambda: fusion.kernel("void f() {}", results=X, grid=1), ValueError, "__global__"),
        (lambda: fusion.kernel("#include <a>" + AXPY, results=X, grid=1), ValueError, "headers"),
    ],
)
def test_bad_kernel_calls(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_kernel_may_have_brackets_and_slashes_in_strings(cuda_device):
    source = """__global__ void copy(const float x[], float y[]) {
      y[0] = x[0] + sizeof("a//b") + ('"' == 34);  // A "comment".
    }"""
    assert fusion.kernel(source, results=lambda x: x, grid=1, threads=1)(jnp.ones(1))[0] == 7
    with pytest.raises(TypeError, match="ShapeDtypeStructs or arrays, not 1"):
        fusion.kernel(source, results=(1,), grid=1)(jnp.ones(1))
