"""Hyperparameters as arrays in the state, where they can be read, and set without a recompile."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fuselet import numpy as jnp
from fuselet import tree
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet.optim._base import (
    GradientTransformation,
    OptState,
    incremented,
    tolerant_update,
    zero_count,
)
from fuselet.optim._leaves import scalar_dtype

_NEVER_SCHEDULES = ("mask", "dtype")  # Callable options with these suffixes are not schedules.


class InjectedState(NamedTuple):
    count: Array  # type: ignore[assignment]  # optax's name, which hides a method of tuples.
    hyperparams: dict[str, Array]
    hyperparams_states: dict[str, tuple[()]]  # As in optax, it has a key for each schedule.
    inner_state: OptState


def _is_number(value: Any) -> bool:
    kinds = int | float | np.number | np.ndarray | Array
    return isinstance(value, kinds) and not isinstance(value, bool)


def inject_hyperparams(
    inner_factory: Callable[..., Any],
    static_args: str | Iterable[str] = (),
    hyperparam_dtype: DTypeLike | None = None,
) -> Callable[..., GradientTransformation]:
    """Wrap an optimiser factory, so that its numeric arguments live in `state.hyperparams`.

    Any of them may then be a schedule. Those named in `static_args` are passed on as they are, and
    so are keyword-only ones that were not given. Unless `hyperparam_dtype` says otherwise, the
    values are float32, or float64 if a parameter is.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import optim
    >>> state = optim.inject_hyperparams(optim.adam)(learning_rate=0.5).init(jnp.zeros(3))
    >>> float(optim.get_lr(optim.set_lr(state, 0.25)))
    0.25
    """
    signature = inspect.signature(inner_factory)
    static = {static_args} if isinstance(static_args, str) else set(static_args)
    if unknown := sorted(static - set(signature.parameters)):
        raise ValueError(located(f"static_args has {unknown}, which the optimiser does not take."))
    defaults = {
        name: parameter.default
        for name, parameter in signature.parameters.items()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    }

    @functools.wraps(inner_factory)
    def make(*args: Any, **kwargs: Any) -> GradientTransformation:
        signature.bind(*args, **kwargs)  # This raises if the arguments do not fit.
        options = defaults | signature.bind_partial(*args).arguments | kwargs
        free = {name: value for name, value in options.items() if name not in static}
        numbers = {name: value for name, value in free.items() if _is_number(value)}
        schedules = {
            name: value
            for name, value in free.items()
            if callable(value) and not name.endswith(_NEVER_SCHEDULES)
        }

        def values_at(count: Array, stored: dict[str, Any], like: Any) -> dict[str, Array]:
            values = stored | {name: schedule(count) for name, schedule in schedules.items()}
            dtype = hyperparam_dtype or scalar_dtype(like)
            return {name: jnp.asarray(x, dtype) for name, x in values.items()}

        def init(params: Any) -> InjectedState:
            values = values_at(zero_count(), numbers, params)
            inner = inner_factory(**options | values).init(params)
            return InjectedState(zero_count(), values, dict.fromkeys(schedules, ()), inner)

        def update(
            updates: Any, state: InjectedState, params: Any = None, **extra: Any
        ) -> tuple[Any, InjectedState]:
            values = values_at(
                state.count, state.hyperparams, updates if params is None else params
            )
            step = tolerant_update(inner_factory(**options | values))
            updates, inner = step(updates, state.inner_state, params, **extra)
            count = incremented(state.count)
            return updates, InjectedState(count, values, state.hyperparams_states, inner)

        return GradientTransformation(init, update)

    return make


def _parts(state: OptState, is_wanted: Callable[[Any], bool]) -> list[Any]:
    return [part for part in tree.leaves(state, is_leaf=is_wanted) if is_wanted(part)]


def _holds_rate(part: Any) -> bool:
    return "learning_rate" in getattr(part, "hyperparams", ())


def _rate_holders(state: OptState) -> list[Any]:
    holders = _parts(state, _holds_rate)
    if not holders:
        advice = "Make the optimiser with inject_hyperparams(adam)(learning_rate=...)."
        raise ValueError(located(f"the learning rate is not in this state. {advice}"))
    return holders


def get_lr(state: OptState) -> Array:
    """The injected learning rate. For a schedule it is the rate of the latest step."""
    rate: Array = _rate_holders(state)[0].hyperparams["learning_rate"]
    return rate


def set_lr(state: OptState, lr: ArrayLike) -> OptState:
    """The state with another injected learning rate."""
    if any("learning_rate" in getattr(x, "hyperparams_states", ()) for x in _rate_holders(state)):
        advice = "Inject a number, and set it at each step."
        raise ValueError(located(f"this rate follows a schedule, so it cannot be set. {advice}"))

    def changed(part: Any) -> Any:
        if not _holds_rate(part):
            return part
        rate = jnp.full((), lr, part.hyperparams["learning_rate"].dtype)
        return part._replace(hyperparams=part.hyperparams | {"learning_rate": rate})

    return tree.map(changed, state, is_leaf=_holds_rate)


def num_steps(state: OptState) -> Array:
    """How many steps the optimiser has taken. Gradients that were only accumulated do not count."""
    counters = _parts(state, lambda part: "count" in getattr(part, "_fields", ()))
    if not counters:
        raise ValueError(located("this state has no part that counts steps."))
    count: Array = counters[0].count
    return count
