"""A slice of rows moves back through the matmuls before it."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import check, normal
from fuselet import nn
from fuselet._compiler.rewrites.algebra import ALGEBRA
from fuselet._compiler.rewrites.needed_rows import keep_needed_rows
from fuselet._compiler.rewrites.rewriter import decomposition, rewrite
from fuselet._primitives.matmul import Matmul

ARGUMENTS = normal(3, 10, 16), normal(16, 16) / 4, normal(16, 32) / 4, normal(32)


def block(x, square, up, bias):
    x = x + x @ square * xp.arange(10)[:, None]
    gate, value = xp.split(nn.standardize(x) @ up + bias, 2, -1)
    return x + (nn.silu(gate) * value) @ square


def rows_of_matmuls(function):
    program = fl.jit(function).trace(*ARGUMENTS)._program
    program = keep_needed_rows(rewrite(program, (*ALGEBRA, decomposition(lambda *_: False))))
    return [x.inputs[0].type.shape[0] for x in program.equations if isinstance(x.primitive, Matmul)]


@pytest.mark.parametrize(
    ("after", "rows"),
    [
        (lambda y: y[:, -1], 3),
        (lambda y: y[:, 2:7], 15),
        (lambda y: y[1], 10),
        (lambda y: y[:, 0].sum(-1), 3),
        (lambda y: y.sum(-1)[:, :2], 6),
        (lambda y: y[:, 1:], 30),
        (lambda y: y[..., :4], 30),
        (lambda y: y[:, ::5], 30),
        (lambda y: y[:, 0] + y[:, 1], 30),
        (lambda y: (y[:, 0], y), 30),
        (lambda y: (y - y.mean(1, keepdims=True))[:, 0], 30),
    ],
)
def test_only_the_rows_that_are_kept_are_multiplied(cuda_device, after, rows):
    function = lambda *arguments: after(block(*arguments))
    assert rows_of_matmuls(function) == [rows] * 3
    check(function, *ARGUMENTS)


def test_a_value_that_is_needed_whole_stops_the_slice(cuda_device):
    def function(x, square, up, bias):
        keys = x.reshape(30, 16) @ square
        return (xp.tanh(keys @ keys.T) @ keys)[-1:], np.float32(2) * bias

    assert rows_of_matmuls(function) == [30, 1, 1]
    check(function, *ARGUMENTS)
