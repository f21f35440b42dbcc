"""Ordinary idioms whose plans could take far more memory, traffic or time than the job needs.

They need no GPU: `explain` plans for an H100 from shapes alone.
"""

import sys
import tracemalloc
from functools import reduce
from itertools import count

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import lax
from fuselet._compiler.plan import Target
from fuselet._cuda.backend import compile_program
from fuselet.flatten_util import ravel_pytree

MIB = 2**20


def spec(*shape, dtype="float32"):
    return fl.ShapeDtypeStruct(shape, dtype)


def plan(function, *args, donate=()):
    return fl.profiler.explain(fl.jit(function, donate_argnums=donate), *args)


UPDATES = {
    "set": lambda x, i: x.at[i].set(1.0),
    "add": lambda x, i: x.at[i].add(1.0),
    "column": lambda x, i: x.at[:, i].set(1.0),
    "constant index": lambda x, i: x.at[5].add(1.0),
    "loop": lambda x, n: lax.fori_loop(1, n, lambda i, x: x.at[i].set(x[i - 1] * 2), x),
    "border": lambda x, i: x.at[0].set(x[1]).at[-1].set(x[-2]),
    "branch": lambda x, i: lax.cond(
        i > 0, lambda x: lax.dynamic_update_slice(x, jnp.ones((1, 8)), (i, 0)), lambda x: x, x
    ),
}


@pytest.mark.parametrize("name", UPDATES)
def test_a_donated_array_is_updated_in_place(name):
    planned = plan(UPDATES[name], spec(2**18, 256), spec(dtype="int32"), donate=0)
    assert planned.temporary_bytes < 16 * MIB and planned.bytes_moved < 16 * MIB


def test_setting_a_few_elements_takes_little_memory():
    args = spec(2**26), spec(256, dtype="int32")
    assert plan(lambda x, i: x.at[i].set(1.0), *args, donate=0).temporary_bytes < MIB


def test_a_scan_counts_the_bytes_that_each_step_reads():
    def total(xs):
        return lax.scan(lambda c, x: (jnp.tanh(c + x), None), xs[0], xs)[0]

    assert plan(total, spec(512, 8192)).bytes_moved < 64 * MIB


def test_a_numpy_constant_is_captured_once():
    table = np.ones((1024, 1024))  # Each use converts it to float32.

    def layers_sharing_it(x):
        for _ in range(12):
            x = jnp.tanh(x @ table) @ table.T
        return x

    assert plan(layers_sharing_it, spec(1, 1024)).peak_bytes < 8 * MIB


def test_a_numpy_constant_may_change_between_its_uses():
    def sums(x):
        table, results = np.zeros(1000, np.float32), []
        for value in 0, 1, 0, 2:
            table[777] = value
            results.append((x + table).sum())
        return results

    assert fl.jit(sums)(0.0) == [0, 1, 0, 2]


def test_equal_numpy_constants_remain_separate_arrays():
    def second_of_two(x):
        first, second = (jnp.asarray(np.ones(100, np.float32)) for _ in range(2))
        first.delete()
        return (x * second).sum()

    assert fl.jit(second_of_two)(2.0) == 200


def repeated(step):
    return lambda size: (lambda x: reduce(lambda x, _: step(x), range(size), x), spec(210))


def of_leaves(function):
    return lambda size: (function, [spec(64 + n % 7, 8) for n in range(size)])


def normalised(tree):
    flat, rebuild = ravel_pytree(tree)
    return rebuild(flat / jnp.linalg.norm(flat))


def clipped(tree):
    norm = jnp.sqrt(sum((x * x).sum() for x in tree))
    return [x / norm for x in tree]


GROWING = {
    "ravel_pytree": (100, of_leaves(normalised)),
    "norm of a tree": (50, of_leaves(clipped)),
    "stack": (100, of_leaves(lambda tree: jnp.stack([x[:64] for x in tree], -1))),
    "slices": (100, lambda size: (lambda x: [2 * row for row in x], spec(size, 64))),
    "chain": (100, repeated(lambda x: jnp.sin(x) * x)),
    "pads": (10, repeated(lambda x: jnp.pad(x, 1, "wrap"))),
    "rolls": (10, repeated(lambda x: jnp.roll(x.reshape(6, 35).T, 4).ravel())),
    "transposes": (2, repeated(lambda x: x.reshape(6, 35).T.reshape(10, 21).T.ravel())),
}


def planning_effort(function, argument):
    """The calls that planning makes, which a busy machine does not change, and its source."""
    program, calls = fl.jit(function).trace(argument)._program, count()
    sys.setprofile(lambda *_: next(calls))
    try:
        kernels = compile_program(program, {}, Target()).kernels
    finally:
        sys.setprofile(None)
    return next(calls), sum(len(kernel.source) for kernel in kernels)


@pytest.mark.parametrize("name", GROWING)
def test_planning_is_about_linear(name):
    size, make = GROWING[name]
    small, large = (planning_effort(*make(n)) for n in (size, 4 * size))
    assert large[0] < 7 * small[0] and large[1] < 7 * small[1]


def test_a_resize_takes_no_quadratic_memory():
    def resampled(x):
        return fl.image.resize(x, (48_000,), "lanczos3")

    tracemalloc.start()
    fl.eval_shape(resampled, spec(44_100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * MIB
    assert plan(fl.grad(lambda x: resampled(x).var()), spec(44_100)).bytes_moved < 16 * MIB


def test_planning_a_chain_of_dependent_loads_is_not_exponential():
    """Each load of a bisection needs all those before it for its address."""
    search = lambda pair: jnp.searchsorted(*pair)
    short, long = (planning_effort(search, (spec(2**bits), spec(2**22))) for bits in (8, 16))
    assert long[0] < 16 * short[0] and long[1] < 4 * short[1]


def test_a_volume_is_convolved_without_a_copy_for_each_tap():
    def loss(x, w):
        layout = "NDHWC", "DHWIO", "NDHWC"
        y = lax.conv_general_dilated(x, w, (1, 1, 1), "SAME", dimension_numbers=layout)
        return (y.astype("float32") ** 2).sum()

    args = spec(2, 128, 128, 128, 32, dtype="bfloat16"), spec(3, 3, 3, 32, 32, dtype="bfloat16")
    assert plan(fl.grad(loss, (0, 1)), *args).temporary_bytes < 1024 * MIB
