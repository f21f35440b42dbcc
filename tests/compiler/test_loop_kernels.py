"""A loop that runs as one kernel gives what its steps give, whichever team runs an example."""

import math

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import check, integers
from compiler.loop_programs import PROGRAMS
from compiler.planning import census, kind, plan_of, tuned
from fuselet import lax
from fuselet._core import config

LOOPS = {"thread_loop", "block_loop"}


@pytest.mark.table
@pytest.mark.parametrize("threads", [1, 32])
@pytest.mark.parametrize("name", PROGRAMS)
def test_each_kind_of_loop_is_right(name, threads, cuda_device):
    with tuned(cuda_device, loop_min_team=threads, loop_max_time_ratio=math.inf):
        check(*PROGRAMS[name](150 if threads == 1 else 5, 37))


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_launch_is_left_in_a_loop(name):
    function, *arguments = PROGRAMS[name](1024 if name == "knapsack" else 4096, 200)
    kinds = census(plan_of(lambda: fl.jit(function)(*arguments)))
    assert LOOPS & set(kinds)
    assert "WhileStep" not in kinds
    assert kinds.total() < 20


def test_updates_of_one_element_add_up(cuda_device):
    step = lambda total, row: (total.at[(row * 0).clip(0, 0)].add(row), None)
    check(fl.vmap(lambda rows: lax.scan(step, rows[0, :1], rows)[0]), integers(9, 5, 20, 6))


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda x: xp.sort(-x), "`sort` cannot run inside a kernel"),
        (lambda x: x @ x, "its steps mix all their elements"),
        (lambda x: x @ xp.ones((2048, 2048)), "each of its 2,048 examples is too much work"),
    ],
)
def test_explain_says_why_a_loop_is_not_one_kernel(step, reason):
    repeated = lambda x: lax.fori_loop(0, 3, lambda _, x: step(x), x)
    plan = fl.profiler.explain(repeated, fl.ShapeDtypeStruct((2048, 2048), np.float32))
    assert reason in " ".join(plan.report(reasons=True).split())


@pytest.mark.parametrize(
    ("name", "options", "team"),
    [("chains", {}, 32), ("recurrent_cell", {}, 128), ("recurrent_cell", {"width": 96}, 1024)],
)
def test_blocks_and_clusters_multiply_on_the_tensor_cores(name, options, team, cuda_device):
    if team > 512 and not cuda_device.target.is_hopper:
        pytest.skip("clusters need Hopper")
    function, *arguments = PROGRAMS[name](5, 5, **options)
    with fl.default_device("cpu"):
        want = fl.jit(function)(*arguments)
    rounding = config.override(default_matmul_precision=None)
    with rounding, tuned(cuda_device, loop_min_team=team, loop_max_time_ratio=math.inf):
        got = fl.jit(function)(*arguments)
        plan = plan_of(lambda: fl.jit(function)(*arguments), cuda_device.target)
    loops = [step for step in plan.steps if kind(step) == "block_loop"]
    assert loops
    assert all("::multiply" in x.kernel.source and (x.cluster > 1) == (team > 512) for x in loops)
    for ours, theirs in zip(*map(fl.tree.leaves, fl.device_get((got, want))), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=3e-3 * abs(theirs).max())
