"""A bias's gradient runs beside the GEMM for the weight's gradient."""

from itertools import pairwise

import pytest

import fuselet as fl
import fuselet.numpy as jnp
from compiler.comparing import assert_agree, normal
from compiler.planning import kind, plan_of
from fuselet._core import config
from fuselet._cpu.device import host


def gradients(x, dy, w):
    dy = jnp.sort(dy)  # No other kernel could take the sum.
    db, dw = dy.sum(0), x.T @ dy
    return db, dw, (dy * db * dw[0]) @ w  # This overwrites `dy`, so it must wait for both.


def gemm_first(x, dy, w):
    return x.T @ dy, dy.sum(0)


def dependent(x, dy, w):
    return (x.T * dy.sum(0)[:768, None]) @ dy


@pytest.mark.parametrize(
    ("function", "rows", "expected"),
    [
        (gradients, 16384, {"GemmStep"}),
        (gemm_first, 16384, {"GemmStep"}),
        (gradients, 1024, set()),
        (dependent, 16384, set()),
    ],
)
def test_only_a_large_independent_sum_runs_beside_its_gemm(function, rows, expected):
    shapes = (rows, 768), (rows, 2304), (2304, 2304)
    plan = plan_of(lambda: fl.jit(function)(*[jnp.zeros(x, "bfloat16") for x in shapes]))
    assert {kind(step) for step in plan.steps if step.stream} == expected
    assert not any(b.dependent_launch for a, b in pairwise(plan.steps) if a.stream)


@pytest.mark.parametrize("function", [gradients, gemm_first])
def test_the_values_are_right_when_launched_and_when_replayed(cuda_device, tune, function):
    tune(side_sum_min_elements=1, overwrite_min_bytes=1)
    arguments = normal(700, 72), normal(700, 200), normal(200, 200) / 200
    with config.override(default_device=host):
        want = function(*arguments)
    compiled, given = fl.jit(lambda *xs: function(*xs)), fl.device_put(arguments)
    assert any(step.stream for step, _ in cuda_device.profile(lambda: compiled(*given)))
    for _ in range(3):
        assert_agree(compiled(*given), want)
