"""Lowering the rate when a measured value, such as the held-out loss, has stopped falling."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from fuselet import numpy as jnp
from fuselet import tree
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet.optim._base import GradientTransformation, incremented, zero_count
from fuselet.optim._leaves import cast_like, map_updates, scalar_dtype


class PlateauState(NamedTuple):
    scale: Array
    best_value: Array
    plateau_count: Array  # Evaluations since the last improvement.
    cooldown_count: Array  # Evaluations still to be ignored.
    avg_value: Array
    averaged: Array  # How many values that is the mean of.


def reduce_on_plateau(
    factor: float = 0.1,
    patience: ArrayLike = 10,
    rtol: float = 1e-4,
    atol: float = 0.0,
    cooldown: ArrayLike = 0,
    accumulation_size: ArrayLike = 1,
    min_scale: ArrayLike = 0.0,
) -> GradientTransformation:
    """Scale the updates down by `factor` after `patience` values in a row that are no better.

    Chain it last, and pass `update(..., value=loss)`. It judges the mean of `accumulation_size`
    values, which is better if it is finite and below `best - rtol * abs(best) - atol`.
    """
    known = not any(isinstance(x, Array) for x in (factor, rtol, atol))  # Not if they are injected.
    if known and not 0 < factor < 1:
        raise ValueError(located(f"factor must lie between 0 and 1, not {factor}."))
    if known and not (0 <= rtol <= 1 and atol >= 0 and rtol + atol > 0):
        rule = "rtol must lie in [0, 1] and atol be at least 0, and one of them must be positive"
        raise ValueError(located(f"{rule}, but they are {rtol} and {atol}."))

    def init(params: Any) -> PlateauState:
        scale, best, mean = (jnp.full((), x, scalar_dtype(params)) for x in (1, math.inf, 0))
        return PlateauState(scale, best, zero_count(), zero_count(), mean, zero_count())

    def judged(state: PlateauState) -> PlateauState:
        best = state.best_value
        margin = rtol * jnp.where(jnp.isfinite(best), abs(best), 0) + atol
        improved = jnp.isfinite(state.avg_value) & (state.avg_value < best - margin)
        waited = jnp.where(improved, 0, incremented(state.plateau_count))
        cooling = state.cooldown_count > 0
        reduces = (waited >= patience) & ~improved & ~cooling
        return PlateauState(
            scale=jnp.maximum(jnp.where(reduces, factor, 1) * state.scale, min_scale),
            best_value=jnp.where(improved, state.avg_value, best),
            plateau_count=jnp.where(cooling | reduces, 0, waited),
            cooldown_count=jnp.where(reduces, cooldown, jnp.maximum(state.cooldown_count - 1, 0)),
            avg_value=jnp.zeros_like(state.avg_value),
            averaged=zero_count(),
        )

    def update(
        updates: Any, state: PlateauState, params: Any = None, *, value: Any = None, **_: Any
    ) -> tuple[Any, PlateauState]:
        if value is None or jnp.ndim(value):
            advice = "Chain it with fuselet.optim.chain, and call update(..., value=loss)."
            raise ValueError(located(f"reduce_on_plateau needs one value to watch. {advice}"))
        averaged = state.averaged + 1
        mean = (state.averaged * state.avg_value + value) / averaged
        seen = state._replace(avg_value=mean, averaged=averaged)
        is_due = averaged >= accumulation_size
        after = cast_like(tree.map(lambda *xs: jnp.where(is_due, *xs), judged(seen), seen), state)
        return map_updates(lambda g: after.scale * g, updates), after

    return GradientTransformation(init, update)
