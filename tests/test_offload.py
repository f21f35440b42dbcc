"""Offloading: the same gradients from less memory, and side streams that never race."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fuselet as fl
from compiler.planning import plan_of
from fuselet import cuda, lax
from fuselet import numpy as jnp
from fuselet._compiler.plan import Swap, pointers

ROWS, WIDTH = 640, 32  # Enough bytes to be worth moving.


def block(x, weight):
    return x + jnp.tanh(x @ weight) @ weight.T


def loss(weights, x, wrap):
    for weight in weights:
        x = wrap(block)(x, weight)
    return (x * x).mean()


def inputs(layers=3):
    random = np.random.default_rng(0)
    normal = lambda *shape: jnp.asarray(random.normal(size=shape) / 6, jnp.float32)
    return [normal(WIDTH, WIDTH) for _ in range(layers)], normal(ROWS, WIDTH)


def plain(function):
    return function


def swaps(function, *args):
    specs = fl.tree.map(np.asarray, args)
    return [s for s in plan_of(lambda: fl.jit(function)(*specs)).steps if isinstance(s, Swap)]


def assert_close(got, want):
    for ours, theirs in zip(fl.tree.leaves(got), fl.tree.leaves(want), strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-7)


def assert_no_races(plan):
    """Any step that uses the bytes of a copy is ordered before or after that copy."""
    follows, last = [], {}
    for number, step in enumerate(plan.steps):
        earlier = [*step.after, *([last[step.stream]] if step.stream in last else [])]
        follows.append(set(earlier).union(*(follows[n] for n in earlier)))
        last[step.stream] = number

    def collide(a, b):
        if a not in plan.offsets or b not in plan.offsets:
            return a is b
        return -a.type.nbytes < plan.offsets[a] - plan.offsets[b] < b.type.nbytes

    buffers = [{pointer.buffer for pointer in pointers(step)} for step in plan.steps]
    for n, copy in enumerate(plan.steps):
        for m in range(len(buffers)) if isinstance(copy, Swap) else ():
            if m != n and min(m, n) not in follows[max(m, n)]:
                # Others may go on reading what is being copied out.
                others = buffers[m] - {copy.origin.buffer}
                assert not any(collide(a, b) for a in buffers[n] for b in others)
    return follows


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks" / "memory")
    return importlib.import_module("activations")


def test_checkpoint_and_offload_halve_the_activations_of_llama(script):
    plans = {k: plan_of(lambda w=w: script.llama_train(w)()) for k, w in script.WRAPPERS.items()}
    most = plans["plain"].arena_bytes
    assert plans["checkpoint"].arena_bytes < most / 2 and plans["offload"].arena_bytes < most / 2
    steps, follows = plans["offload"].steps, assert_no_races(plans["offload"])
    kernels = [n for n, step in enumerate(steps) if not step.stream]
    assert len(kernels) < 1.02 * len(plans["plain"].steps)
    copies = [n for n, step in enumerate(steps) if isinstance(step, Swap)]
    assert sum(steps[n].nbytes for n in copies) / 2 < 0.6 * most
    beside = [n for n in copies if any(k > n and n not in follows[k] for k in kernels)]
    assert len(beside) > 0.95 * len(copies)


@pytest.mark.table
def test_a_small_llama_keeps_its_gradients(script, cuda_device):
    small = type(script.LLAMA)(2, 256, 128, 2, 2, 1, 128, 256)
    steps = (script.llama_train(wrap, small) for wrap in script.WRAPPERS.values())
    reference, *others = map(script.gradient_samples, steps)
    assert all(script.worst_error(x, reference) < script.MOST_ERROR for x in others)


def test_replayed_gradients_are_the_same(cuda_device):
    args, gradient = inputs(), fl.jit(fl.grad(loss), static_argnums=2)
    want, hits = gradient(*args, plain), cuda_device.graph_stats()["hits"]
    pinned = cuda_device.runtime.pinned
    taken, in_use = pinned.taken, pinned.in_use
    for _ in range(4):
        assert_close(gradient(*args, cuda.offload), want)
    assert pinned.taken > taken and pinned.in_use == in_use
    assert cuda_device.graph_stats()["hits"] > hits or not cuda_device.runtime.replays


def test_manual_offload_frees_the_device(cuda_device):
    (weights, x), runtime = inputs(1), cuda_device.runtime
    y, pullback = fl.vjp(fl.jit(block), x, *weights)
    want, before, pinned = pullback(y), runtime.allocator.in_use, runtime.pinned.in_use
    handle = cuda.start_offload(pullback)
    del pullback
    assert runtime.allocator.in_use <= before - x.nbytes <= before + runtime.pinned.in_use - pinned
    assert_close(cuda.start_reload(handle)(y), want)
    del handle
    cuda_device.empty_cache()
    assert runtime.pinned.in_use == pinned


@pytest.mark.table
def test_eagerly_and_inside_a_loop(cuda_device):
    weights, x = inputs(2)
    want = fl.grad(loss)(weights, x, plain)
    assert_close(fl.grad(loss)(weights, x, cuda.offload), want)
    looped = fl.jit(lambda xs: lax.map(lambda x: fl.grad(loss)(weights, x, cuda.offload), xs))
    assert_close([g[1] for g in looped(jnp.stack([2 * x, x]))], want)


def test_composes_with_other_transformations():
    weights, x = inputs(1)

    def derivatives(wrap):
        gradient = lambda x: fl.grad(loss)(weights, x, wrap)[0]
        return fl.vmap(gradient)(jnp.stack([x, -x])), fl.grad(lambda x: gradient(x).sum())(x)

    assert_close(derivatives(cuda.offload), derivatives(plain))
    assert_array_equal(cuda.offload(block)(x, *weights), block(x, *weights))


def test_what_moves():
    def through(weights, x, count, mark=plain):
        layers = [lambda x, w=w: mark(x @ w) ** 2 for w in weights]
        for layer in cuda.offload_layers(layers, count):
            x = layer(x)
        return x.sum()

    moved = lambda *options: len(swaps(fl.grad(lambda *a: through(*a, *options)), *inputs()))
    assert moved(0) == 0 < moved(1) < moved(2)
    assert moved(1, cuda.mark_not_offload) < moved(1)

    def manual(x, weight):
        y, pullback = fl.vjp(jnp.matmul, x, weight)
        return cuda.start_reload(cuda.start_offload(pullback))(y)

    assert not swaps(manual, np.ones((512, 512), np.float32), np.ones((512, 512), np.float32))


def test_graphed_callables_are_recorded_and_differentiable(cuda_device):
    (weight, *_), x = inputs()
    deep = lambda x, weight, scale: scale * block(block(x, weight), weight)
    graphed, other = cuda.make_graphed_callables(
        (deep, jnp.sin), ((x, weight), (x,)), sample_kwargs=({"scale": 2.0}, None)
    )
    before = cuda_device.graph_stats()
    assert_close(graphed(x, weight, scale=2.0), deep(x, weight, 2.0))
    assert cuda_device.graph_stats()["misses"] == before["misses"]
    assert_close(fl.grad(lambda x: other(x).sum())(x), jnp.cos(x))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: cuda.offload(3), TypeError, "offload"),
        (lambda: cuda.offload_layers([block], 2), ValueError, "2 of 1 layers"),
        (lambda: cuda.start_reload(block), TypeError, "result of start_offload"),
        (lambda: cuda.make_graphed_callables((block, block), ((),)), ValueError, "2 functions"),
        (lambda: cuda.make_graphed_callables(jnp.sin, np.ones(3)), TypeError, "a tuple"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()
