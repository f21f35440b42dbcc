"""Optimisers and schedules follow optax's for 100 steps, and PyTorch's where the option is its."""

import jax
import numpy as np
import optax
import pytest

import fuselet as fl
from fuselet import optim

STEPS = 100


def numbers(seed):
    state = np.random.RandomState(seed)
    return {"w": state.randn(4, 3).astype(np.float32), "b": state.randn(3).astype(np.float32)}


def gradient(params, step):
    """It depends on the parameters, so that errors add up, and its size comes in waves."""
    size = np.float32(1.1 + np.cos(step / 5))
    return {name: size * (np.asarray(params[name]) + x) for name, x in numbers(step + 1).items()}


def train(jit, library, optimizer):
    @jit
    def update(params, state, grads, value):
        updates, state = optimizer.update(grads, state, params, value=value)
        return library.apply_updates(params, updates), state

    params = numbers(0)
    state = optimizer.init(params)
    for step in range(STEPS):
        value = np.float32(max(3 - step / 10, 1) + step % 3 / 7)
        params, state = update(params, state, gradient(params, step), value)
    return params


def assert_close(ours, theirs):
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4, atol=2e-5)


def plateau(o, **options):
    return o.chain(o.sgd(0.05), getattr(o, "contrib", o).reduce_on_plateau(0.5, **options))


def is_large(grads, step, params):
    return grads["b"][0] > 1, ()


OPTIMIZERS = {
    "sgd": lambda o: o.sgd(0.05),
    "momentum": lambda o: o.sgd(o.linear_schedule(0.05, 0.01, 50), 0.9),
    "nesterov": lambda o: o.sgd(0.02, 0.8, True),
    "adam": lambda o: o.adam(0.02),
    "nadam": lambda o: o.adam(0.02, 0.8, 0.9, 1e-3, 1e-4, nesterov=True),
    "adamw": lambda o: o.adamw(o.warmup_cosine_decay_schedule(0, 0.05, 10, 90), weight_decay=0.1),
    "decay_schedule": lambda o: o.adamw(0.02, weight_decay=o.linear_schedule(0.5, 0, 70)),
    "mask": lambda o: o.adamw(0.02, weight_decay=0.5, mask={"w": True, "b": False}),
    "mask_function": lambda o: o.adamw(
        0.02, weight_decay=0.5, mask=lambda p: {name: x.ndim < 2 for name, x in p.items()}
    ),
    "masked": lambda o: o.chain(o.masked(o.adamw(0.5), {"w": True, "b": False}), o.sgd(-0.01)),
    "masked_function": lambda o: o.chain(
        o.masked(o.ema(0.8), lambda p: {name: x.ndim < 2 for name, x in p.items()}), o.sgd(0.05)
    ),
    "ema": lambda o: o.chain(o.adam(0.02), o.ema(0.9, debias=False)),
    "amsgrad": lambda o: o.amsgrad(0.02, b2=0.9),
    "rmsprop": lambda o: o.rmsprop(0.02, initial_scale=0.5),
    "rmsprop_centered": lambda o: o.rmsprop(0.01, 0.95, 1e-3, 0, False, True, 0.5, True),
    "rmsprop_unbiased": lambda o: o.rmsprop(0.02, bias_correction=True),
    "clipped": lambda o: o.chain(o.clip_by_global_norm(3.0), o.sgd(0.05)),
    "plateau": lambda o: plateau(o, patience=5, cooldown=7, min_scale=0.02),
    "plateau_averaged": lambda o: plateau(o, patience=3, accumulation_size=4, atol=0.05),
    "accumulated": lambda o: o.MultiSteps(o.adamw(0.05), 3),
    "summed": lambda o: o.MultiSteps(o.sgd(0.01, 0.9), lambda step: 1 + step // 5, False, is_large),
    "injected": lambda o: o.inject_hyperparams(o.adamw)(0.02, b1=o.linear_schedule(0.5, 0.9, 60)),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer_matches_optax(name):
    make = OPTIMIZERS[name]
    assert_close(train(fl.jit, optim, make(optim)), train(jax.jit, optax, make(optax)))


SCHEDULES = [
    ("constant_schedule", (0.1,)),
    ("linear_schedule", (0.1, 0.5, 30, 20)),
    ("linear_schedule", (0.1, 0.5, 0)),
    ("exponential_decay", (0.1, 1, 0.97)),
    ("exponential_decay", (0.1, 7, 0.5, 10, True, 0.001)),
    ("exponential_decay", (0.1, 10, 2, 0, False, 5.0)),
    ("piecewise_constant_schedule", (0.1, {60: 0.1, 30: 0.5})),
    ("cosine_decay_schedule", (0.1, 80, 0.1, 2.0)),
    ("warmup_cosine_decay_schedule", (0.01, 0.1, 10, 80, 0.02)),
    ("warmup_cosine_decay_schedule", (0.0, 0.1, 0, 80)),
    ("cosine_onecycle_schedule", (90, 0.1)),
]


@pytest.mark.parametrize(("name", "args"), SCHEDULES)
def test_schedule_matches_optax(name, args):
    ours, steps = getattr(optim, name)(*args), np.arange(STEPS, dtype=np.int32)
    want = jax.jit(jax.vmap(getattr(optax, name)(*args)))(steps)
    np.testing.assert_allclose(fl.jit(fl.vmap(ours))(steps), want, rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(float(ours(35)), want[35], rtol=1e-5)


TORCH_OPTIONS = [
    (optim.sgd, "SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}, {}),
    (optim.sgd, "SGD", {"momentum": 0.5, "nesterov": True, "weight_decay": 0.1}, {}),
    (optim.adam, "Adam", {"weight_decay": 0.3}, {}),
    (
        lambda rate, **o: optim.adam(rate, b2=0.8, **o),
        "Adam",
        {"amsgrad": True},
        {"betas": (0.9, 0.8)},
    ),
    (optim.adamw, "AdamW", {"weight_decay": 0.3, "amsgrad": True}, {}),
    (
        lambda rate, **o: optim.rmsprop(rate, 0.99, eps_in_sqrt=False, **o),
        "RMSprop",
        {"weight_decay": 0.1, "momentum": 0.5, "centered": True},
        {},
    ),
]


@pytest.mark.parametrize(("make", "name", "options", "torch_only"), TORCH_OPTIONS)
def test_option_matches_pytorch(make, name, options, torch_only):
    torch = pytest.importorskip("torch")
    params = {name: torch.from_numpy(x) for name, x in numbers(0).items()}
    theirs = getattr(torch.optim, name)(params.values(), 0.02, **options, **torch_only)
    for step in range(STEPS):
        for key, grad in gradient({key: x.numpy() for key, x in params.items()}, step).items():
            params[key].grad = torch.from_numpy(grad)
        theirs.step()
    assert_close(train(fl.jit, optim, make(0.02, **options)), params)


@pytest.mark.parametrize("name", ["momentum", "adamw", "amsgrad", "rmsprop_centered", "clipped"])
def test_complex_parameters_learn_as_in_optax(name):
    def trained(library):
        params = {key: x + 1j * numbers(1)[key] for key, x in numbers(0).items()}
        optimizer = OPTIMIZERS[name](library)
        state = optimizer.init(params)
        for step in range(12):
            updates, state = optimizer.update(gradient(params, step), state, params)
            params = library.apply_updates(params, updates)
        return params

    assert_close(trained(optim), trained(optax))
