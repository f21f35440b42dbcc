"""The cost model against measured timings, and plans against the cost model."""

import importlib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from compiler.planning import census, plan_of
from fuselet import nn
from fuselet._compiler.cost import model
from fuselet._compiler.cost.workload import workload
from fuselet._compiler.plan import Target
from fuselet._cuda.codegen import select


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks" / "tuning")
    return importlib.import_module("cost_model")


def test_the_model_agrees_with_the_committed_timings(script):
    rows = [row for row in script.timings() if row[3] > 10 and script.is_modelled(row)]
    assert len(rows) > 800, "the compiler makes other kernels now: record the timings again"
    ratios, regrets = script.errors(rows)
    assert np.mean(abs(np.log(ratios)) < np.log(1.5)) > 0.85
    assert np.mean(abs(np.log(ratios)) < np.log(2)) > 0.94
    assert np.mean(regrets < 1.3) > 0.88


def planned(function, *shapes, dtype="float32"):
    """The plan, and the model's estimate for it over the time that its least bytes take."""
    estimates = []

    def noting(body, regions, target):
        estimates.append((choice := model.cheapest(body, regions, target)).microseconds)
        return choice

    with mock.patch.object(select, "cheapest", noting):
        plan = plan_of(lambda: fl.jit(function)(*[jnp.zeros(x, dtype) for x in shapes]))
    nbytes = sum(buffer.type.nbytes for buffer in (*plan.inputs, *plan.outputs))
    return plan, sum(estimates) / (nbytes / Target().memory_rate)


def normalized(axes):
    return lambda x: (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)


# A function, its operands, and the most passes over them that its kernels may take.
PLANS = {
    "odd broadcast": (jnp.add, [(4001, 5003), (5003,)], 1.4),
    "odd transpose": (lambda x: x.T + 1, [(5001, 4003)], 1.7),
    "odd concatenation": (lambda *x: jnp.concatenate(x, 1), [(20000, 1001), (20000, 76)], 1.5),
    "to planes": (lambda x: x.transpose(0, 2, 1), [(100, 50176, 3)], 1.6),
    "short rows": (nn.softmax, [(2**21, 12)], 1.6),
    "odd vocabulary": (lambda x: nn.logsumexp(x, 1), [(512, 50257)], 1.3),
    "few long rows": (nn.softmax, [(3, 2**23)], 2.6),
    "middle axis": (lambda x: nn.softmax(x, 1), [(32, 19, 2**15)], 2),
    "group norm": (normalized((1, 3)), [(16, 4096, 32, 6)], 2.8),
    "sum of a transpose": (lambda x: jnp.exp(x.T).sum(), [(4096, 8192)], 1.3),
    "few results": (lambda x: x.sum((0, 2)), [(4096, 3, 2048)], 1.3),
    "few terms": (lambda x: x.sum(0), [(49, 2**20)], 1.3),
}


@pytest.mark.parametrize("name", PLANS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_plan_has_no_cliff(name, dtype):
    function, shapes, passes = PLANS[name]
    _, ratio = planned(function, *shapes, dtype=dtype)
    assert ratio < passes * (1 if dtype == "float32" else 1.5)


def test_random_programs_have_no_cliff(script):
    slow = []
    for seed in range(5000, 5060):
        for body, regions in script.bodies_of(script.Program.numbered(seed), final=True).values():
            choice, work = model.cheapest(body, regions, script.H200), workload(body, regions, 1)
            floor = max(work.least_bytes / script.H200.memory_rate, choice.arithmetic, 10)
            is_scatter = any(stream.is_atomic for stream in work.streams)
            slow += [seed] * (choice.microseconds > 7 * floor and not is_scatter)
    assert slow == []


def test_a_merge_that_would_idle_the_gpu_is_refused():
    assert census(planned(nn.softmax, (4096, 1024))[0]) == {"row_reduce": 1}
    assert census(planned(nn.softmax, (2, 2**22))[0]) == {"row_reduce": 4, "pointwise": 1}
    report = fl.profiler.explain(fl.jit(nn.softmax), fl.ShapeDtypeStruct((2, 2**22), "float32"))
    assert "the cost model finds them faster apart" in report.report(reasons=True)


def test_all_pairs_keep_their_own_points_in_registers():
    nearest = lambda x: ((x[:, None] - x) ** 2).sum(-1).max(1)
    plan, _ = planned(nearest, (8192, 3))
    assert set(census(plan)) == {"column_reduce"}
    assert plan.arena_bytes < 2**21


def test_sectors_and_lines_follow_the_strides():
    seen = []

    def noting(body, regions, target):
        seen.extend(workload(body, regions, 1).streams)
        return model.cheapest(body, regions, target)

    with mock.patch.object(select, "cheapest", noting):
        plan_of(lambda: fl.jit(lambda x: x.T)(jnp.zeros((512, 1024))))
    load, store = seen
    assert (store.granules((1, 32, 1), 32), store.granules((1, 32, 1), 128)) == (4, 1)
    assert (load.granules((1, 32, 1), 32), load.granules((1, 32, 1), 128)) == (32, 32)
    assert load.granules((1, 8 * 512, 1), 32) == 512  # Eight rows of the result share each sector.
