"""Optimisers with modules, mixed with optax, in a plan, and misused."""

import subprocess
import sys

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.planning import census, plan_of
from fuselet import layers, optim


class Scaled(layers.Module):
    weight: fl.Array
    table: fl.Array = layers.field(trainable=False)


@pytest.mark.parametrize(
    "optimizer",
    [
        optim.adamw(0.1, weight_decay=0.5),
        optim.adamw(0.1, mask=lambda model: True),
        optim.rmsprop(0.1, centered=True, momentum=0.9),
        optim.MultiSteps(optim.chain(optim.clip_by_global_norm(1), optim.sgd(0.1, 0.9)), 1),
    ],
)
def test_fields_that_are_not_trainable_are_left_alone(optimizer):
    model = Scaled(xp.ones(4), xp.full(4, 2.0))
    grads = fl.grad(lambda m: (m.weight * m.table).sum())(model)
    assert optim.global_norm(grads) == 4
    updates, _ = optimizer.update(grads, optimizer.init(model), model)
    after = optim.apply_updates(model, updates)
    assert (after.weight < 1).all() and (after.table == 2).all() and not updates.table.any()


def test_mask_may_be_a_module_of_booleans():
    model = layers.Linear(2, 2, key=fl.random.key(0))
    decay = optim.add_decayed_weights(1.0, fl.tree.map(lambda p: p.ndim > 1, model))
    updates, _ = decay.update(fl.tree.map(xp.zeros_like, model), decay.init(model), model)
    assert (updates.weight == model.weight).all() and not updates.bias.any()


@pytest.mark.parametrize("dtype", [xp.float32, xp.bfloat16])
def test_types_stay_the_same_from_step_to_step(dtype):
    inner = optim.inject_hyperparams(optim.adamw)(lambda step: 0.1, mu_dtype=xp.bfloat16)
    links = optim.clip_by_global_norm(1), inner, optim.sgd(-1, 0.9), optim.reduce_on_plateau()
    optimizer, params = optim.MultiSteps(optim.chain(*links), 2), {"w": xp.ones(3, dtype)}
    state = optimizer.init(params)
    updates, after = optimizer.update(params, state, params, value=1.0)
    assert fl.tree.map(fl.typeof, (updates, after)) == fl.tree.map(fl.typeof, (params, state))


def test_rate_is_set_without_a_second_trace():
    optimizer = optim.chain(optim.clip_by_global_norm(9), optim.inject_hyperparams(optim.sgd)(0.5))
    traces = []

    @fl.jit
    def update(state):
        traces.append(1)
        return optimizer.update(xp.ones(()), state)

    first, state = update(optimizer.init(xp.ones(())))
    second, state = update(optim.set_lr(state, 0.25))
    assert (first, second, optim.get_lr(state), optim.num_steps(state)) == (-0.5, -0.25, 0.25, 2)
    assert len(traces) == 1


def test_accumulated_gradients_are_no_steps():
    optimizer, x = optim.MultiSteps(optim.sgd(1.0), 3), xp.ones(2)
    state, stepped = optimizer.init(x), []
    for _ in range(7):
        _, state = optimizer.update(x, state)
        stepped.append(bool(optimizer.has_updated(state)))
    assert optim.num_steps(state) == 2 and stepped == [False, False, True] * 2 + [False]


def test_clipping_reports_the_norm_and_survives_zeros():
    clipped, norm = optim.clip_grad_norm([xp.array([3.0]), xp.array([4.0], xp.bfloat16)], 2.5)
    assert norm == 5 and [x.item() for x in clipped] == [1.5, 2]
    assert optim.clip_grad_norm(xp.zeros(1), 1.0)[0] == 0


def test_runs_under_vmap_and_grad():
    def after_a_step(rate):
        optimizer, x = optim.sgd(rate, 0.9), xp.asarray(2.0)
        return optim.apply_updates(x, optimizer.update(3 * x, optimizer.init(x))[0])

    np.testing.assert_allclose(fl.vmap(fl.grad(after_a_step))(xp.array([0.1, 0.2])), [-6, -6])


def test_adamw_is_one_kernel_that_works_in_place():
    optimizer = optim.adamw(optim.warmup_cosine_decay_schedule(0, 1e-3, 10, 100))

    def update(params, state, grads):
        updates, state = optimizer.update(grads, state, params)
        return optim.apply_updates(params, updates), state

    def run(count):
        params, grads = ([xp.ones((256 + 8 * n, 512)) for n in range(count)] for _ in range(2))
        fl.jit(update, donate_argnums=(0, 1))(params, optimizer.init(params), grads)

    few, many = plan_of(lambda: run(2)), plan_of(lambda: run(40))
    assert census(many).total() == census(few).total() <= 3  # The others count the steps.
    assert len(many.overwritten) >= 3 * 40 and many.arena_bytes < 4096


MIXED = """
from fuselet.compat import alias_jax
alias_jax()
import optax, fuselet.numpy as xp
from fuselet import optim

def run(chain, clip, adam, rate, *last):
    optimizer, x = chain(clip(1.0), adam(rate(0.1, 5)), *last), xp.arange(3.0)
    state = optimizer.init(x)
    for _ in range(3):
        updates, state = optimizer.update(x, state, x, value=1.0)
        x = optax.apply_updates(x, updates)
    assert optim.num_steps(state) == 3
    return x

want = run(optax.chain, optax.clip_by_global_norm, optax.adam, optax.cosine_decay_schedule)
for got in [
    run(optax.chain, optim.clip_by_global_norm, optim.adam, optax.cosine_decay_schedule),
    run(optim.chain, optax.clip_by_global_norm, optax.adam, optim.cosine_decay_schedule,
        optax.contrib.reduce_on_plateau()),
]:
    assert xp.allclose(got, want), (got, want)
state = optax.inject_hyperparams(optim.adamw)(0.5).init(want)
assert optim.get_lr(optim.set_lr(state, 0.25)) == 0.25
"""


def test_mixes_with_optax():
    process = subprocess.run([sys.executable, "-c", MIXED], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def step(optimizer):
    return optimizer.update(xp.ones(2), optimizer.init(xp.ones(2)))[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: step(optim.adamw(0.1)), "needs the parameters"),
        (lambda: step(optim.reduce_on_plateau()), "value=loss"),
        (lambda: step(optim.clip_by_global_norm(0)), "must be positive"),
        (lambda: optim.adam(0.1).update(xp.ones(2), xp.ones(2)), "The order is"),
        (lambda: optim.chain(optim.adam), "expected an optimiser"),
        (lambda: optim.get_lr(step(optim.adam(0.1))), "inject_hyperparams"),
        (lambda: optim.set_lr(step(optim.inject_hyperparams(optim.sgd)(abs)), 1), "a schedule"),
        (lambda: optim.warmup_cosine_decay_schedule(0, 1, 10, 10), "warmup_steps must be positive"),
        (lambda: optim.MultiSteps(optim.adam(0.1), 0), "at least 1"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(
    "optimizer",
    [
        optim.sgd(0.5, 0.9),
        optim.chain(optim.clip_by_global_norm(9.0), optim.adamw(0.5, weight_decay=0)),
        optim.MultiSteps(optim.adam(0.5), 1),
    ],
)
def test_integer_leaves_are_left_alone(optimizer):
    @fl.jit
    def step(params, state):
        grads = fl.grad(lambda p: p["w"][p["ids"]].sum(), allow_int=True)(params)
        updates, state = optimizer.update(grads, state, params)
        return optim.apply_updates(params, updates), state

    params = {"w": xp.ones(3), "ids": xp.array([0, 2])}
    state = optimizer.init(params)
    params, after = step(params, state)
    np.testing.assert_allclose(params["w"], [0.5, 1, 0.5], rtol=1e-4)
    assert params["ids"].tolist() == [0, 2] and fl.tree.structure(after) == fl.tree.structure(state)


def test_keywords_that_a_maker_passes_on_are_injected():
    make = optim.inject_hyperparams(lambda rate, **options: optim.adam(rate, **options))
    assert make(0.25, b1=0.5).init(xp.ones(1)).hyperparams == {"rate": 0.25, "b1": 0.5}


def test_pytorchs_arguments_are_refused_at_once():
    with pytest.raises(TypeError, match="learning_rate must be a number or a schedule, not param"):
        optim.adam([xp.ones(1)])
    with pytest.raises(ValueError, match="b1 must be one number"):
        optim.adam(1e-3, (0.9, 0.999))


@pytest.mark.parametrize("make", [optim.adam, optim.adamw, optim.rmsprop])
def test_float16_parameters_move_as_float32_ones_do(make):
    def updates(dtype):
        optimizer, params = make(0.1), xp.ones(3, dtype)
        state = optimizer.init(params)
        for gradient in [0, 2**-14, 1], [0, 0, -1]:
            moves, state = optimizer.update(xp.asarray(gradient, dtype), state, params)
            assert moves.dtype == dtype
            yield np.asarray(moves, np.float32)

    np.testing.assert_allclose([*updates(xp.float16)], [*updates(xp.float32)], 2e-3, 1e-7)


def test_masks_and_averages_of_modules():
    keys = fl.random.split(fl.random.key(0))
    model = layers.Sequential([layers.Linear(2, 2, key=key) for key in keys])
    ones, last = fl.tree.map(np.ones_like, model), fl.tree.map(lambda x: False, model)
    last = layers.tree_at(lambda m: m[1].weight, last, True)
    optimizer = optim.masked(optim.adamw(0.5, weight_decay=0), last)
    updates, state = fl.jit(optimizer.update)(ones, optimizer.init(model), model)
    means = {name: round(float(x.mean()), 3) for name, x in updates.state_dict().items()}
    assert means == {"0.weight": 1, "0.bias": 1, "1.weight": -0.5, "1.bias": 1}
    assert [x.shape for x in fl.tree.leaves(state) if x.ndim] == [(2, 2)] * 2

    average, given = optim.ema(0.5), [{"w": np.float16([w]), "n": np.int32(w)} for w in (3, 6)]
    _, state = average.update(given[0], average.init(given[0]))
    mean, state = average.update(given[1], state)
    assert (mean["w"].tolist(), mean["w"].dtype, mean["n"]) == ([5], np.float16, 6)
    assert state.ema["w"].dtype == np.float32
