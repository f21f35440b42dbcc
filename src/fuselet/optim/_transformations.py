"""The transformations that optimisers are chained from. Each does one thing to the updates."""

from __future__ import annotations

import numbers
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from fuselet import lax, tree
from fuselet import numpy as jnp
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._module import is_module
from fuselet._primitives.complex import squared_magnitude
from fuselet.optim._base import (
    GradientTransformation,
    Rate,
    incremented,
    stateless,
    tolerant_update,
    zero_count,
)
from fuselet.optim._leaves import (
    cast_like,
    cast_to,
    filled_like,
    map_state,
    map_trainable,
    map_updates,
)


class RateState(NamedTuple):
    count: Array  # type: ignore[assignment]  # optax's name, which hides a method of tuples.


class MomentumState(NamedTuple):
    trace: Any
    started: Array


class MomentState(NamedTuple):
    """Running means of the gradient and of its square, and the latter's maximum, where used."""

    count: Array  # type: ignore[assignment]
    mu: Any
    nu: Any
    nu_max: Any = None


class EmaState(NamedTuple):
    count: Array  # type: ignore[assignment]
    ema: Any


class MaskedState(NamedTuple):
    inner_state: Any


def _is_zero(value: ArrayLike) -> bool:
    """Whether an option is statically off. An array, such as an injected one, may still change."""
    return isinstance(value, int | float) and value == 0


def _check_rate(name: str, rate: Any) -> None:
    if is_module(rate) or isinstance(rate, dict | list):
        advice = "Write `optimizer = optim.adamw(1e-3)` and then `state = optimizer.init(model)`."
        raise TypeError(located(f"{name} must be a number or a schedule, not parameters. {advice}"))
    if not (callable(rate) or isinstance(rate, numbers.Real | Array | np.ndarray)):
        raise TypeError(
            located(f"{name} must be a number or a schedule, not {type(rate).__name__}.")
        )


def _check_decays(**decays: Any) -> None:
    """Injected decays are arrays, whose values are not known yet."""
    for name, decay in decays.items():
        is_array = isinstance(decay, Array | np.ndarray)
        if not (is_array or (isinstance(decay, numbers.Real) and 0 <= float(decay) <= 1)):
            raise ValueError(located(f"{name} must be one number from 0 to 1, not {decay!r}."))


def _check_correctable(**decays: Any) -> None:
    for name, decay in decays.items():
        if isinstance(decay, numbers.Real) and decay == 1:
            problem = "a mean that never leaves 0 has no bias that could be corrected"
            raise ValueError(located(f"{name} must be below 1: {problem}."))


def _averaged(updates: Any, means: Any, decay: Any, power: int) -> Any:
    def moved(g: Array, mean: Array) -> Array:
        return decay * mean + (1 - decay) * (g if power == 1 else squared_magnitude(jnp.asarray(g)))

    return map_state(moved, updates, means)


def _unbiased(means: Any, decay: Any, count: Array) -> Any:
    """Bias correction: running means that began at zero, divided by their total weight so far."""
    weight = 1 - decay**count
    return tree.map(lambda mean: mean / weight, means)


def _flags(mask: Any, params: Any) -> Any:
    # A module of booleans is callable too, but it is not a leaf.
    is_function = callable(mask) and tree.structure(mask).node_data() is None
    return mask(params) if is_function else mask


def masked(inner: GradientTransformation, mask: Any) -> GradientTransformation:
    """Apply `inner` where `mask` is true. Other updates pass through unchanged, and have no state.

    The mask is a tree prefix of the parameters that holds booleans, or a function that makes one.
    """
    link = tolerant_update(inner)

    def chosen(flags: Any, whole: Any) -> Any:
        return tree.map(lambda on, part: part if on else None, flags, whole)

    def init(params: Any) -> MaskedState:
        return MaskedState(inner.init(chosen(_flags(mask, params), params)))

    def update(updates: Any, state: MaskedState, params: Any = None, **extra: Any) -> Any:
        flags = _flags(mask, updates if params is None else params)
        own = None if params is None else chosen(flags, params)
        changed, after = link(chosen(flags, updates), state.inner_state, own, **extra)
        merged = tree.map(lambda on, new, old: new if on else old, flags, changed, updates)
        return merged, MaskedState(after)

    return GradientTransformation(init, update)


def ema(
    decay: ArrayLike, debias: bool = True, accumulator_dtype: DTypeLike | None = None
) -> GradientTransformation:
    """The exponential moving average of the updates. Given parameters instead, it averages those.

    `debias` corrects for the average's start at zero.
    """
    _check_decays(decay=decay)
    if debias:
        _check_correctable(decay=decay)

    def init(params: Any) -> EmaState:
        return EmaState(zero_count(), filled_like(params, 0, accumulator_dtype))

    def update(updates: Any, state: EmaState, params: Any = None, **_: Any) -> tuple[Any, Any]:
        count, means = incremented(state.count), _averaged(updates, state.ema, decay, 1)
        results = _unbiased(means, decay, count) if debias else means

        def averaged(given: Any, mean: Array | None) -> Any:
            return given if mean is None else jnp.asarray(mean, jnp.result_type(given))

        # What is not trained passes through, so that an average of parameters is a whole model.
        whole = map_trainable(averaged, updates, results, frozen=lambda given: given)
        return whole, cast_like(EmaState(count, cast_to(means, accumulator_dtype)), state)

    return GradientTransformation(init, update)


def scale_by_learning_rate(learning_rate: Rate) -> GradientTransformation:
    """Multiply by minus the rate, which is a number or a schedule of the steps taken so far."""
    _check_rate("learning_rate", learning_rate)

    def update(updates: Any, state: RateState, params: Any = None, **_: Any) -> tuple[Any, Any]:
        rate: Any = learning_rate(state.count) if callable(learning_rate) else learning_rate
        step = -rate
        scaled = map_updates(lambda g: jnp.asarray(step, jnp.result_type(g)) * g, updates)
        return scaled, RateState(incremented(state.count))

    return GradientTransformation(lambda params: RateState(zero_count()), update)


def add_decayed_weights(weight_decay: Rate = 0.0, mask: Any = None) -> GradientTransformation:
    """Add `weight_decay * params`, where `mask` is true. The factor may be a schedule.

    The mask is a tree prefix of the parameters that holds booleans, or a function that makes one.
    """
    _check_rate("weight_decay", weight_decay)

    def decay(factor: Any, updates: Any, params: Any) -> Any:
        if _is_zero(factor):
            return updates
        if params is None:
            advice = "Call update(grads, state, params)."
            raise ValueError(located(f"weight decay needs the parameters. {advice}"))
        flags = tree.broadcast(True if mask is None else _flags(mask, params), params)
        return map_updates(lambda g, p, on: g + factor * p if on else g, updates, params, flags)

    if not callable(weight_decay):
        return stateless(partial(decay, weight_decay))

    def update(updates: Any, state: RateState, params: Any = None, **_: Any) -> tuple[Any, Any]:
        decayed = decay(weight_decay(state.count), updates, params)
        return decayed, RateState(incremented(state.count))

    return GradientTransformation(lambda params: RateState(zero_count()), update)


def add_momentum(
    decay: Any, nesterov: bool, dtype: DTypeLike | None = None, dampening: Any = 0.0
) -> GradientTransformation:
    """Momentum: follow a decaying sum of the updates. The first update is not dampened."""
    if decay is None:
        return stateless(lambda updates, params: updates)

    def init(params: Any) -> MomentumState:
        return MomentumState(filled_like(params, 0, dtype), jnp.zeros((), bool))

    def update(updates: Any, state: MomentumState, params: Any = None, **_: Any) -> tuple[Any, Any]:
        share = 1 if _is_zero(dampening) else jnp.where(state.started, 1 - dampening, 1)
        trace = map_state(lambda g, past: decay * past + share * g, updates, state.trace)
        updates = map_updates(lambda g, t: g + decay * t if nesterov else t, updates, trace)
        kept = cast_like(cast_to(trace, dtype), state.trace)
        return updates, MomentumState(kept, jnp.ones((), bool))

    return GradientTransformation(init, update)


def scale_by_adam(
    b1: Any,
    b2: Any,
    eps: ArrayLike,
    eps_root: ArrayLike,
    mu_dtype: DTypeLike | None,
    nesterov: bool = False,
    maximum: Literal["biased", "unbiased"] | None = None,
) -> GradientTransformation:
    """Divide the mean gradient by its root mean square, or by the `maximum` of that so far."""
    _check_decays(b1=b1, b2=b2)
    _check_correctable(b1=b1, b2=b2)

    def init(params: Any) -> MomentState:
        mu, nu = filled_like(params, 0, mu_dtype), filled_like(params)
        return MomentState(zero_count(), mu, nu, filled_like(params) if maximum else None)

    def update(updates: Any, state: MomentState, params: Any = None, **_: Any) -> tuple[Any, Any]:
        count, nu_max = incremented(state.count), None
        mu, nu = _averaged(updates, state.mu, b1, 1), _averaged(updates, state.nu, b2, 2)
        if nesterov:
            ahead, weight = _unbiased(mu, b1, incremented(count)), 1 - b1**count
            means = map_state(lambda g, mean: b1 * mean + (1 - b1) * g / weight, updates, ahead)
        else:
            means = _unbiased(mu, b1, count)
        if maximum == "unbiased":
            squares = nu_max = tree.map(jnp.maximum, state.nu_max, _unbiased(nu, b2, count))
        elif maximum == "biased":
            nu_max = tree.map(jnp.maximum, state.nu_max, nu)
            squares = _unbiased(nu_max, b2, count)
        else:
            squares = _unbiased(nu, b2, count)

        def scaled(_: Array, mean: Array, square: Array) -> Array:
            return mean / (jnp.sqrt(square if _is_zero(eps_root) else square + eps_root) + eps)

        after = cast_like(MomentState(count, cast_to(mu, mu_dtype), nu, nu_max), state)
        return map_updates(scaled, updates, means, squares), after

    return GradientTransformation(init, update)


def scale_by_rms(
    decay: ArrayLike,
    eps: ArrayLike,
    initial_scale: ArrayLike,
    eps_in_sqrt: bool,
    centered: bool,
    bias_correction: bool,
) -> GradientTransformation:
    """Divide the gradient by its running root mean square, or if `centered` by its deviation."""
    _check_decays(decay=decay)
    if bias_correction:
        _check_correctable(decay=decay)

    def init(params: Any) -> MomentState:
        mu = filled_like(params) if centered else None
        return MomentState(zero_count(), mu, filled_like(params, initial_scale))

    def scaled(g: Array, square: Array) -> Array:
        return g * lax.rsqrt(square + eps) if eps_in_sqrt else g / (jnp.sqrt(square) + eps)

    def update(updates: Any, state: MomentState, params: Any = None, **_: Any) -> tuple[Any, Any]:
        count = incremented(state.count)
        mu = _averaged(updates, state.mu, decay, 1) if centered else None
        nu = _averaged(updates, state.nu, decay, 2)
        means, squares = _unbiased((mu, nu), decay, count) if bias_correction else (mu, nu)
        if centered:  # Under a steady gradient, rounding can take the difference below zero.
            squares = tree.map(
                lambda nu, mu: jnp.maximum(nu - squared_magnitude(mu), 0), squares, means
            )
        return map_updates(scaled, updates, squares), cast_like(MomentState(count, mu, nu), state)

    return GradientTransformation(init, update)
