"""`associative_scan` gives what a loop of its combiner gives, and is one kernel each way."""

from functools import partial

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import assert_agree, bf16, check, integers, normal
from compiler.planning import census, plan_of
from fuselet import lax
from fuselet._core import config
from fuselet._cpu.device import host


def affine(p, q):
    return p[0] * q[0], q[0] * p[1] + q[1]


def turning(*shape):
    return np.exp(1j * normal(*shape) - 0.1).astype(np.complex64)


def product_of_matrices(p, q):
    (a, b, c, d), (e, f, g, h) = p, q
    return e * a + f * c, e * b + f * d, g * a + h * c, g * b + h * d


def rotations(*shape):
    return [f(normal(*shape)) * s for f, s in ((np.cos, 1), (np.sin, -1), (np.sin, 1), (np.cos, 1))]


# Each has a combiner, and makes its elements from a shape.
SCANS = {
    "affine": (affine, lambda *shape: (normal(*shape) / 2, normal(*shape, seed=1))),
    "complex": (affine, lambda *shape: (turning(*shape), turning(*shape)[::-1].copy())),
    "shared decay": (affine, lambda *shape: (normal(*shape[:-1], 1) / 2, normal(*shape))),
    "matrices": (product_of_matrices, lambda *shape: tuple(rotations(*shape))),
    "logaddexp": (lambda p, q: (xp.logaddexp(p[0], q[0]),), lambda *shape: (normal(*shape),)),
    "zeros": (lambda p, q: (p[0] * q[0],), lambda *shape: (np.sign(normal(*shape).round(2)),)),
    "segments": (
        lambda p, q: (p[0] | q[0], xp.where(q[0], q[1], p[1] + q[1])),
        lambda *shape: (integers(40, *shape) == 0, normal(*shape)),
    ),
    "argmax": (
        lambda p, q: (xp.maximum(p[0], q[0]), xp.where(q[0] > p[0], q[1], p[1])),
        lambda *shape: (normal(*shape), integers(99, *shape).astype(np.int8)),
    ),
}


def by_prefixes(combine, reverse, xs):
    return lax.associative_scan(combine, xs, reverse, axis=1)


def by_steps(combine, reverse, xs):
    def step(total, row):
        return (combine(total, row),) * 2

    rows = [xp.flip(x, [1] * reverse).swapaxes(0, 1) for x in xs]
    first, rest = (tuple(x[part] for x in rows) for part in (0, slice(1, None)))
    pairs = zip(first, lax.scan(step, first, rest)[1], strict=True)
    return tuple(xp.flip(xp.vstack([x[None], y]).swapaxes(0, 1), [1] * reverse) for x, y in pairs)


def with_gradients(function, xs):
    def inexact(xs):
        return [x for x in xs if xp.issubdtype(x.dtype, xp.inexact)]

    def of_inexact(*given):
        moving = iter(given)
        ys = function(tuple(next(moving) if inexact([x]) else x for x in xs))
        return inexact(ys), ys

    floats, pullback, ys = fl.vjp(of_inexact, *inexact(xs), has_aux=True)
    return ys, pullback(
        [xp.cos(xp.arange(y.size)).reshape(y.shape).astype(y.dtype) for y in floats]
    )


@pytest.mark.table
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "shape", [(2, 40, 3), (1, 70, 4096), (2, 96, 1), (1, 2311, 5), (2, 700, 37)], ids=str
)
@pytest.mark.parametrize("name", SCANS)
def test_it_is_the_loop_that_it_stands_for(name, shape, reverse, cuda_device):
    combine, make = SCANS[name]
    ours, loop = (
        fl.jit(partial(with_gradients, partial(way, combine, reverse)))
        for way in (by_prefixes, by_steps)
    )
    got = ours(make(*shape))
    with config.override(default_device=host):
        assert_agree(got, want := loop(make(*shape)))
        assert_agree(ours(make(*shape)), want)


@pytest.mark.parametrize("length", [30_011, pytest.param(20_000_003, marks=pytest.mark.gpu)])
def test_many_tiles_combine_in_order(length, cuda_device):
    a, b = integers(99, length) * 2 + 1, integers(98, length)
    check(lambda a, b: lax.associative_scan(affine, (a, b)), a, b)


def test_wide_elements_and_long_tuples(cuda_device):
    with fl.enable_x64():
        combine = SCANS["segments"][0]
        check(partial(lax.associative_scan, combine), (normal(5000) > 2, normal(5000, dtype=float)))
    many = [normal(70, 32, seed=n) for n in range(20)]
    check(partial(lax.associative_scan, partial(fl.tree.map, xp.add)), many)


@pytest.mark.parametrize("shape", [(3000, 2), (600, 4096)])
def test_narrow_floats_are_rounded_once(shape, cuda_device):
    counts = fl.jit(partial(lax.associative_scan, xp.add))(xp.ones(shape, bf16))
    np.testing.assert_array_equal(counts[:, 1], np.arange(1, shape[0] + 1).astype(bf16))


@pytest.mark.parametrize("name", ["affine", "logaddexp"])
@pytest.mark.parametrize(
    "transformed",
    [
        lambda f: lambda xs: fl.jvp(fl.grad(f), (xs,), (xs,)),
        lambda f: fl.grad(lambda xs: sum(xp.sum(g**2) for g in fl.grad(f)(xs))),
        lambda f: fl.grad(lambda xs: fl.jvp(f, (xs,), (xs,))[1]),
        lambda f: lambda xs: fl.vmap(fl.grad(f))(tuple(xp.stack([x, x / 2]) for x in xs)),
        fl.jacfwd,
    ],
)
def test_transformations_compose(name, transformed):
    combine, make = SCANS[name]

    def total(way, xs):
        return xp.sin(way(combine, False, xs)[-1]).sum()

    with fl.enable_x64():
        xs = tuple(x.astype(float) for x in make(1, 75, 2))
        assert_agree(*(transformed(partial(total, way))(xs) for way in (by_prefixes, by_steps)))


def test_a_combiner_that_differs_on_scalars_gets_arrays():
    x = normal(100, 3)
    for combine in lambda p, q: p + q + p.ndim, lambda p, q: p + q + p.shape[-1] - 1:
        want = x.cumsum(0) + 2 * np.arange(100, dtype=np.float32)[:, None]
        assert_agree(lax.associative_scan(combine, x), want)


@pytest.mark.parametrize("dtype", [xp.float32, xp.bfloat16, xp.complex64])
@pytest.mark.parametrize("shape", [(8, 4096, 1024), (16, 4096, 64), (1, 1 << 22), (4096, 2048)])
def test_it_is_one_kernel_in_each_direction(shape, dtype):
    def forward(a, b):
        return lax.associative_scan(affine, (a, b), axis=1)[1]

    def both(a, b):
        y, pullback = fl.vjp(forward, a, b)
        return y, pullback(b)

    def kinds(function):
        found = census(plan_of(lambda: fl.jit(function)(*[xp.zeros(shape, dtype)] * 2)))
        return found["prefixes"] + found["thread_loop"], found.total() - found["clear_posts"]

    assert kinds(forward) == (1, 1)
    assert kinds(both) in [(2, count) for count in range(2, 6)]
