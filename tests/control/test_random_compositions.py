"""Random nests of control flow, against the same computation written with Python's loops."""

import random

import numpy as np
import pytest

import fuselet
import fuselet.numpy as xp
from compiler.test_loops import optimized
from control.reference import assert_close, composed, gradient, jitted, mapped, normal, tangent
from fuselet import lax

SIMPLE = [
    lambda h, w: xp.sin(h),
    lambda h, w: xp.tanh(h @ w),
    lambda h, w: h * xp.cos(w[0]),
    lambda h, w: xp.tanh(xp.concatenate([w[1], h]) @ xp.concatenate([w, w.T])),
    lambda h, w: h,
    lambda h, w: w[2],
    lambda h, w: h / (1 + (h * h).sum()),
]


def scanned(rng, f, g):
    reverse = rng.random() < 0.5

    def step(w, carry, x):
        h, total = carry
        return (f(xp.concatenate([x, h]) @ xp.concatenate([w, -w]), w), total + g(x, w) @ w), h @ w

    def run(h, w):
        (h, total), ys = lax.scan(lambda *args: step(w, *args), (h, h), w[:2], reverse=reverse)
        return 0.3 * (h + total + ys[0] - ys[1])

    return run


def counted(rng, f, g):
    return lambda h, w: lax.fori_loop(0, 2, lambda i, c: f(c, w) + w[i], g(h, w))


def branched(rng, f, g):
    return lambda h, w: lax.cond(h[0] + w[0, 0] > 0.01, f, lambda a, _: g(a, w), h, w)


def with_true_rule(rng, f, g):
    custom = fuselet.custom_jvp(f)
    custom.defjvp(lambda primals, tangents: fuselet.jvp(f, primals, tangents))
    return lambda h, w: g(custom(h, w), w)


def checkpointed(rng, f, g):
    policy = rng.choice([None, fuselet.checkpoint_policies.dots_saveable])
    return lambda h, w: fuselet.checkpoint(lambda a: f(g(a, w), w), policy=policy)(h)


def over_rows(rng, f, g):
    each = rng.choice([lambda k, xs: fuselet.vmap(k)(xs), lax.map])
    return lambda h, w: each(lambda row: f(row * h, w), w[:2]).mean(0) + g(h, w)


def compiled(rng, f, g):
    return lambda h, w: fuselet.jit(f, inline=True)(h, w) * g(h, w)


NESTS = [scanned, scanned, counted, branched, with_true_rule, checkpointed, over_rows, compiled]


def random_function(rng, depth):
    if not depth:
        return rng.choice(SIMPLE)
    return rng.choice(NESTS)(rng, random_function(rng, depth - 1), random_function(rng, 0))


@pytest.mark.parametrize("seed", range(30))
def test_transformations_agree_with_python_control_flow(seed):
    rng = random.Random(seed)
    transforms = rng.choices([gradient, gradient, tangent, mapped(0), mapped(1), jitted], k=2)
    function = composed(*transforms)(fuselet, random_function(rng, 3))
    args = normal(3, seed=seed), 0.5 * normal(3, 3, seed=seed)
    with fuselet.disable_jit():
        want = function(*map(xp.asarray, args))
    assert_close(fuselet.jit(function, inline=True)(*args), fuselet.tree.leaves(want), 3e-4)
    optimized(function, *args, tolerance=3e-4)


@pytest.mark.parametrize("seed", range(30, 40))
def test_gradients_agree_with_finite_differences(seed):
    function = random_function(random.Random(seed), 3)
    with fuselet.enable_x64():
        h, w, change = (
            np.float64(x) for x in (normal(3), 0.5 * normal(3, 3), normal(3, 3, seed=1))
        )
        loss = lambda t: xp.sin(function(h, w + t * change)).sum()
        for f in map(fuselet.jit, (loss, fuselet.grad(loss))):
            difference = (f(1e-6) - f(-1e-6)) / 2e-6
            assert_close(fuselet.grad(f)(0.0), np.asarray(difference), 1e-6)
