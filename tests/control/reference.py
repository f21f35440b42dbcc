"""Run one piece of code on fuselet and on JAX, under the transformations, and compare."""

import jax
import jax.ad_checkpoint
import numpy as np

import fuselet
import fuselet.ad_checkpoint
import fuselet.lax
import fuselet.numpy


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def assert_close(got, want, tolerance=2e-5):
    got, want = fuselet.tree.leaves(got), jax.tree.leaves(want)
    assert len(got) == len(want)
    for ours, theirs in zip(map(np.asarray, got), map(np.asarray, want), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale)


def agrees(make, *args, tolerance=2e-5):
    """`make(lib)` is a function. Fuselet's, eager and under jit, must give what JAX's does."""
    want = jax.jit(make(jax))(*args)
    arrays = fuselet.tree.map(fuselet.numpy.asarray, args)
    assert_close(make(fuselet)(*arrays), want, tolerance)
    assert_close(fuselet.jit(make(fuselet), inline=True)(*arrays), want, tolerance)


def scalar(lib, function):
    """A function whose gradient depends on every floating result of another."""

    def total(*args):
        leaves = lib.tree.leaves(function(*args))
        return sum(lib.numpy.sin(y + n).sum() for n, y in enumerate(leaves))

    return total


def gradient(lib, function):
    return lambda *args: lib.grad(scalar(lib, function), tuple(range(len(args))))(*args)


def tangent(lib, function):
    return lambda *args: lib.jvp(function, args, lib.tree.map(lib.numpy.cos, args))


def linearized(lib, function):
    return lambda *args: lib.linearize(function, *args)[1](*lib.tree.map(lib.numpy.cos, args))


def mapped(position):
    def transform(lib, function):
        def over_three(*args):
            n = position % len(args)
            axes = tuple(0 if k == n else None for k in range(len(args)))
            copies = lib.tree.map(lambda x: lib.numpy.stack([x, -0.5 * x, x + 0.7]), args[n])
            return lib.vmap(function, axes)(*args[:n], copies, *args[n + 1 :])

        return over_three

    return transform


def composed(*transforms):
    def transform(lib, function):
        for inner in reversed(transforms):
            function = inner(lib, function)
        return function

    return transform


def checkpointed(lib, function):
    return lib.checkpoint(function)


def jitted(lib, function):
    return lib.jit(function, inline=True)


FORWARD = {
    "value": composed(),
    "vmap first": mapped(0),
    "vmap last": mapped(-1),
    "vmap twice": composed(mapped(0), mapped(-1)),
}
TANGENTS = {
    "jvp": tangent,
    "linearize": linearized,
    "jvp of vmap": composed(tangent, mapped(0)),
}
REVERSE = {
    "grad": gradient,
    "grad of jit": composed(gradient, jitted),
    "grad of vmap": composed(gradient, mapped(0)),
    "vmap of grad": composed(mapped(-1), gradient),
    "grad of grad": composed(gradient, gradient),
    "grad of checkpoint": composed(gradient, checkpointed),
}


def equations(program):
    """All the equations of a program, at any depth."""
    for equation in program.equations:
        yield equation
        for body in equation.primitive.programs:
            yield from equations(body)


def program_of(function, *args):
    return fuselet.jit(function).trace(*args)._program


def primitives(program, kind):
    return [step.primitive for step in equations(program) if isinstance(step.primitive, kind)]
