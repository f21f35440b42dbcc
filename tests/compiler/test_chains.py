"""Arithmetic that repeats at the end of a program is planned as a few equations."""

import numpy as np

import fuselet as fl
import fuselet.numpy as jnp
from compiler.comparing import normal
from fuselet._compiler.rewrites.chains import Chain, with_chains
from fuselet._core import config
from fuselet._cpu.device import host


def adam(p, g, m, v):
    m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
    return p - 0.1 * (m / (jnp.sqrt(v) + 1e-8) - -p), m, v


def updates(states):
    return [adam(*state) for state in states]


def some_states(count):
    return [[abs(normal(5 + n, seed=k)) for k in range(4)] for n in range(count)]


def chained(function, *arguments):
    program = with_chains(fl.jit(function).trace(*arguments)._program)
    return program, sum(isinstance(x.primitive, Chain) for x in program.equations)


def test_chains_keep_every_bit(cuda_device):
    states = some_states(8)
    with config.override(default_device=host):
        want = fl.tree.leaves(fl.jit(updates)(states))
    program, count = chained(updates, states)
    assert count == len(program.equations) == 3 * 8
    for got in program.run(*fl.tree.leaves(states)), fl.tree.leaves(fl.jit(updates)(states)):
        for ours, theirs in zip(got, want, strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_only_repeated_arithmetic_at_the_end_is_chained():
    assert chained(updates, some_states(7))[1] == 0
    summed = lambda states: [x.sum() for x in fl.tree.leaves(updates(states))]
    assert chained(summed, some_states(8))[1] == 0
