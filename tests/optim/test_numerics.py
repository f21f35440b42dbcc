"""Optimisers on narrow and on wide parameters, and at the edges of their ranges."""

import pickle

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from files.recording import FOLDER, runs, step
from fuselet import io, lax, layers, optim, random

OPTIMIZERS = {
    "momentum": optim.sgd(1e-3, 0.999, weight_decay=1e-4),
    "nesterov": optim.sgd(1e-3, 0.99, True),
    "adam": optim.adam(1.0),
    "nadam": optim.adamw(1.0, nesterov=True, amsgrad=True),
    "amsgrad": optim.amsgrad(1.0),
    "rmsprop": optim.rmsprop(1.0, 0.999, centered=True, momentum=0.99),
    "injected": optim.inject_hyperparams(optim.adamw)(optim.linear_schedule(1, 0.5, 300)),
    "accumulated": optim.MultiSteps(optim.sgd(1e-3, 0.9), 100, use_grad_mean=False),
    "clipped": optim.chain(optim.clip_by_global_norm(1e-6), optim.adam(1.0, eps=1e-12)),
}


def run(optimizer, params, gradients):
    """All the updates, as float64, and the last state."""

    def one(state, gradient):
        return optimizer.update(gradient, state, params)[::-1]

    state, updates = lax.scan(one, optimizer.init(params), gradients)
    return np.asarray(updates).astype(np.float64), state


def float_dtypes(state):
    return {x.dtype.name for x in fl.tree.leaves(state) if xp.issubdtype(x.dtype, xp.floating)}


@pytest.mark.parametrize("dtype", [xp.bfloat16, xp.float16])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_narrow_parameters_get_float32_s_updates_rounded_once(name, dtype):
    gradients = xp.asarray(np.r_[np.full(20, 32), np.full(280, 0.5)][:, None] * [1, 1024], dtype)
    found, state = run(OPTIMIZERS[name], xp.ones(2, dtype), gradients)
    wanted, _ = run(OPTIMIZERS[name], xp.ones(2), gradients.astype(xp.float32))
    assert float_dtypes(state) == {"float32"}
    np.testing.assert_array_equal(found, wanted.astype(np.float32).astype(dtype).astype(np.float64))


def test_a_dtype_that_is_asked_for_is_kept():
    x = xp.ones(2, xp.bfloat16)
    inner = optim.chain(optim.adam(1, mu_dtype=x.dtype), optim.sgd(1, 0.9, False, x.dtype))
    _, state = run(optim.MultiSteps(inner, 2, accumulator_dtype=x.dtype), x, xp.stack([x] * 3))
    (_, moments, _), (_, momentum, _) = state.inner_opt_state
    assert float_dtypes((state.acc_grads, moments.mu, momentum)) == {"bfloat16"}
    assert moments.nu.dtype == xp.float32


def test_any_link_of_a_chain_keeps_its_state_in_float32():
    total = optim.GradientTransformation(xp.zeros_like, lambda g, sum, _: (sum + g, sum + g))
    updates, _ = run(optim.chain(total), xp.ones((), xp.bfloat16), xp.ones(512, xp.bfloat16))
    assert updates[-1] == 512


def test_a_narrow_gradient_moves_a_wide_parameter_by_any_amount():
    updates, _ = run(optim.sgd(1e-6), xp.zeros(()), xp.full(1, 2**-10, xp.float16))
    np.testing.assert_allclose(updates, -1e-6 / 1024, 1e-6)


@pytest.mark.parametrize("source", ["runs.npz", "runs.pickle"])
def test_stored_16_bit_moments_train_on_in_float32(source):
    if source.endswith("pickle"):
        models, states = pickle.loads((FOLDER / source).read_bytes())
    else:
        models, states, _ = io.load_checkpoint(FOLDER / source, *runs(random.key(0), 0))
    for name in models:
        model, state = step(name.split()[0], models[name], states[name])
        assert model.weight.dtype == models[name].weight.dtype
        assert float_dtypes(state) == {"float32"}, name


SCHEDULES = [
    (optim.linear_schedule(0.3, 0.1, 7), 0.3 - 0.2 * 2 / 7),
    (optim.cosine_decay_schedule(0.1, 7), 0.05 * (1 + np.cos(np.pi * 2 / 7))),
    (optim.exponential_decay(0.1, 7, 0.3), 0.1 * 0.3 ** (2 / 7)),
    (optim.exponential_decay(0.1, 1, 0.3, staircase=True), 0.1 * 0.3**2),
    (optim.piecewise_constant_schedule(0.1, {1: 0.3}), 0.03),
    (0.1, 0.1),
]


@pytest.mark.parametrize(("rate", "third"), SCHEDULES)
@pytest.mark.parametrize("inject", [lambda make: make, optim.inject_hyperparams])
def test_float64_parameters_keep_their_precision(rate, third, inject):
    with fl.enable_x64(True):
        optimizer = optim.MultiSteps(inject(optim.adam)(rate, eps=0.0), 1)
        updates, state = run(optimizer, xp.ones((), xp.float64), xp.full(3, 0.1, xp.float64))
        assert float_dtypes(state) == {"float64"}
        np.testing.assert_allclose(updates[-1], -third, 1e-12)
        _, state = run(optimizer, xp.ones((), xp.float32), xp.ones(3, xp.float32))
        assert float_dtypes(state) == {"float32"}


def test_a_schedule_may_be_longer_than_its_count_can_reach():
    assert optim.linear_schedule(1.0, 0.0, 2**32)(xp.asarray(2**30)) == 0.75


@pytest.mark.parametrize("dtype", [xp.float32, xp.bfloat16])
@pytest.mark.parametrize("size", [2.0**64, 2.0**100, 2.0**125])
def test_gradients_whose_squares_overflow_are_clipped_and_not_dropped(size, dtype):
    clipped, norm = optim.clip_grad_norm([xp.asarray(n * size, dtype) for n in (3, 4)], 10.0)
    np.testing.assert_allclose([float(x) for x in (*clipped, norm / size)], [6, 8, 5], 1e-6)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_clipping_hides_no_overflow(bad):
    clipped, norm = optim.clip_grad_norm(xp.asarray([1, bad]), 1.0)
    assert not xp.isfinite(norm) and not xp.isfinite(clipped[1])


@pytest.mark.parametrize("options", [{}, {"eps_in_sqrt": False}, {"bias_correction": True}])
def test_a_variance_that_cancels_is_not_negative(options):
    gradients = xp.broadcast_to(xp.linspace(0.5, 400, 64), (300, 64))
    updates, _ = run(optim.rmsprop(1e-3, centered=True, **options), xp.zeros(64), gradients)
    assert np.isfinite(updates).all() and (updates < 0).all()


@pytest.mark.parametrize(
    ("values", "options", "scales"),
    [
        ([-3, -3, -3], {}, [1, 0.5, 0.25]),
        ([-3, -2.9999, -4], {}, [1, 0.5, 0.5]),
        ([3, 2, 2, 1], {"patience": 0}, [1, 1, 0.5, 0.5]),
        ([3, 3, 3], {"patience": 1.5}, [1, 1, 0.5]),
        ([3, -1], {"rtol": 1.0}, [1, 1]),
        ([3, np.nan, -np.inf, 2, 1], {}, [1, 0.5, 0.25, 0.25, 0.25]),
    ],
)
@pytest.mark.parametrize("inject", [lambda make: make, optim.inject_hyperparams])
def test_plateaus(values, options, scales, inject):
    optimizer, one = inject(optim.reduce_on_plateau)(0.5, **{"patience": 1} | options), xp.ones(())
    watch = lambda state, value: optimizer.update(one, state, value=value)[::-1]
    assert lax.scan(watch, optimizer.init(one), np.float32(values))[1].tolist() == scales


def test_a_decay_of_one_is_refused_where_it_would_divide_by_zero():
    with pytest.raises(ValueError, match="b2 must be below 1"):
        optim.adam(0.1, b2=1.0)
    with pytest.raises(ValueError, match="decay must be below 1"):
        optim.rmsprop(0.1, 1.0, bias_correction=True)


class Masked(layers.Module):
    def __init__(self):
        self.weight, self.key = xp.ones(3, xp.bfloat16), random.key(0)
        self.mask, self.order = xp.asarray([True, False, True]), xp.asarray([2**24 + 1, 0, 1])


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("written_out", [False, True])
def test_buffers_are_passed_over(name, written_out):
    model, optimizer = Masked(), OPTIMIZERS[name]
    grads = fl.grad(lambda m: (m.weight * m.mask).sum(), allow_int=True)(model)
    if written_out:
        zeros = xp.zeros_like(model.mask), xp.zeros_like(model.order)
        grads = layers.tree_at(lambda m: (m.mask, m.order), grads, zeros)
    after = optim.apply_updates(model, optimizer.update(grads, optimizer.init(model), model)[0])
    assert (after.mask == model.mask).all() and (after.order == model.order).all()
