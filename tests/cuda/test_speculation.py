"""A branch that calls Python costs nothing until it is taken."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import lax
from fuselet._compiler.plan import Host, SwitchStep, walk
from fuselet._cuda.cache import plans


def fail(x):
    raise ValueError(f"{x} is too large")


def checked(x, limit):
    return lax.cond(x.max() > limit, lambda: fl.pure_callback(fail, x, x), lambda: x)


@fl.jit
def doubled(x, limit):
    """It never ends unless the check stops it."""
    return lax.while_loop(lambda x: x.min() != 64, lambda x: checked(2 * x, limit), x)


@pytest.fixture
def loaded(cuda_device, monkeypatch):
    """The steps of each plan that the device loads."""
    found, load = [], cuda_device.load
    monkeypatch.setattr(cuda_device, "load", lambda plan: found.append(plan) or load(plan))
    fl.clear_caches()
    return lambda: [{type(step) for step in walk(plan.steps)} for plan in found]


@pytest.mark.usefixtures("launched_loops")
def test_a_loop_with_a_check_is_one_graph(cuda_device, loaded):
    x, hits = jnp.asarray(np.ones(3, np.float32)), cuda_device.graph_stats()["hits"]
    for _ in range(6):
        assert doubled(x, 100.0).tolist() == [64] * 3
    (steps,) = loaded()
    assert not steps & {Host, SwitchStep}
    assert cuda_device.graph_stats()["hits"] > hits


def test_a_failed_check_raises_with_the_first_bad_value_and_the_bets_go_on(cuda_device, loaded):
    for _ in range(3):
        with pytest.raises(fl.errors.JaxRuntimeError, match=r"ValueError: \[192.\] is too large"):
            doubled(np.full(1, 3, np.float32), 100.0)
        assert doubled(np.ones(1, np.float32), 100.0).tolist() == [64]
    assert [Host in steps for steps in loaded()] == [False, True]


def test_a_callback_that_returns_gives_its_value(cuda_device):
    def step(total, x):
        branches = [jnp.sin, lambda x: fl.pure_callback(np.negative, x, x), jnp.square]
        y = fl.checkpoint(lambda x: lax.switch(x.astype(int), branches, x))(x)
        return total + y, y

    run = fl.jit(lambda xs: lax.scan(step, 0.0, xs))
    for xs, wanted in ([0.5, 3], [np.sin(0.5), 9]), ([1.5, 2], [-1.5, 4]), ([2.5, 3], [6.25, 9]):
        total, ys = run(np.array(xs, np.float32))
        np.testing.assert_allclose([total, *ys], [sum(wanted), *wanted], 1e-6)


def test_effects_and_donated_arrays_rule_out_a_second_run(cuda_device):
    seen = []

    def negated(x):
        return lax.cond(x[0] > 0, lambda: fl.pure_callback(np.negative, x, x), lambda: x)

    assert fl.jit(lambda x: fl.debug.callback(seen.append, x) or negated(x))(jnp.ones(1)) == -1
    assert len(seen) == 1
    assert fl.jit(lambda x: negated(x + 1), donate_argnums=0)(jnp.ones(1)) == -2


def test_the_plan_is_kept_on_disk(cuda_device, monkeypatch, tmp_path):
    monkeypatch.delenv("FUSELET_PLAN_CACHE")
    monkeypatch.setattr(plans, "_MIN_EQUATIONS", 0)
    monkeypatch.setattr(plans, "_own_code", lambda: "code")
    monkeypatch.setattr(plans, "_is_unedited", lambda: True)
    x = jnp.asarray(np.ones(3, np.float32))
    fl.config.update("jax_compilation_cache_dir", tmp_path)
    try:
        for _ in range(2):
            fl.clear_caches()
            assert doubled(x, 100.0).tolist() == [64] * 3
            monkeypatch.setattr(plans.backend, "compile_program", None)
    finally:
        fl.config.update("jax_compilation_cache_dir", None)
    assert list((tmp_path / "fuselet").iterdir())
