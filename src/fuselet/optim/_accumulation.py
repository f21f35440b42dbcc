"""Gradient accumulation: one step of an optimiser for every few batches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from fuselet import numpy as jnp
from fuselet import tree
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet.optim._base import (
    GradientTransformation,
    OptState,
    in_wide_floats,
    incremented,
    tolerant_update,
    widened,
    zero_count,
)
from fuselet.optim._leaves import cast_like, cast_to, filled_like, map_state, map_updates


class MultiStepsState(NamedTuple):
    mini_step: Array
    gradient_step: Array
    inner_opt_state: OptState
    acc_grads: Any
    skip_state: Any


def _choose(condition: ArrayLike, chosen: Any, other: Any) -> Any:
    return tree.map(lambda a, b: jnp.where(condition, a, b), cast_like(chosen, other), other)


class MultiSteps:
    """An optimiser that hands `opt` the mean (or sum) of every k gradients, and else gives zeros.

    `every_k_schedule` is k, or a function of the steps that `opt` has taken. A gradient is left out
    if `should_skip_update_fn(grads, step, params)` gives `(True, anything to keep in the state)`.
    The accumulator is at least float32, unless `accumulator_dtype` is given.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import optim
    >>> optimizer = optim.MultiSteps(optim.sgd(1.0), 2)
    >>> first, state = optimizer.update(jnp.array(1.0), optimizer.init(jnp.zeros(())))
    >>> second, state = optimizer.update(jnp.array(3.0), state)
    >>> float(first), float(second)
    (0.0, -2.0)
    """

    def __init__(
        self,
        opt: Any,
        every_k_schedule: int | Callable[[Array], ArrayLike],
        use_grad_mean: bool = True,
        should_skip_update_fn: Callable[[Any, Array, Any], tuple[ArrayLike, Any]] | None = None,
        accumulator_dtype: DTypeLike | None = None,
    ) -> None:
        if not callable(every_k_schedule) and every_k_schedule < 1:
            raise ValueError(located(f"a step takes at least 1 gradient, not {every_k_schedule}."))
        self.inner_opt, self._update = opt, tolerant_update(opt)
        self._every, self._mean, self._dtype = every_k_schedule, use_grad_mean, accumulator_dtype
        self._should_skip = should_skip_update_fn or (lambda grads, step, params: (False, ()))

    def init(self, params: Any) -> MultiStepsState:
        """The state before any gradient."""
        like = widened(params)
        _, skipping = self._should_skip(tree.map(jnp.zeros_like, like), zero_count(), params)
        inner, gathered = self.inner_opt.init(like), filled_like(params, 0, self._dtype)
        return MultiStepsState(zero_count(), zero_count(), inner, gathered, skipping)

    def update(
        self, updates: Any, state: MultiStepsState, params: Any = None, **extra: Any
    ) -> tuple[Any, MultiStepsState]:
        """Take in one gradient. Both outcomes are computed, so that everything fuses."""
        return in_wide_floats(self._gather)(updates, state, params, **extra)

    def _gather(
        self, updates: Any, state: MultiStepsState, params: Any, **extra: Any
    ) -> tuple[Any, MultiStepsState]:
        k = self._every(state.gradient_step) if callable(self._every) else self._every
        skips, skipping = self._should_skip(updates, state.gradient_step, params)
        seen = state.mini_step + 1

        def gather(g: Array, past: Array) -> Array:
            return past + (g - past) / seen if self._mean else past + g

        gathered = map_state(gather, updates, state.acc_grads)
        combined = map_updates(lambda _, total: total, updates, gathered)
        updates, inner = self._update(combined, state.inner_opt_state, params, **extra)
        emits = (seen >= k) & jnp.logical_not(skips)
        gathered = cast_to(gathered, self._dtype)
        emptied = tree.map(jnp.zeros_like, gathered)
        stepped = zero_count(), incremented(state.gradient_step), inner, emptied
        waiting = seen, state.gradient_step, state.inner_opt_state, gathered
        after = _choose(jnp.logical_not(skips), _choose(emits, stepped, waiting), state[:4])
        updates = map_updates(lambda update: jnp.where(emits, update, 0), updates)
        return updates, MultiStepsState._make((*after, skipping))

    def has_updated(self, state: MultiStepsState) -> Array:
        """Whether the latest gradient completed a step."""
        return (state.mini_step == 0) & (state.gradient_step > 0)

    def gradient_transformation(self) -> GradientTransformation:
        """This optimiser as a plain pair of functions."""
        return GradientTransformation(self.init, self.update)
