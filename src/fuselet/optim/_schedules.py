"""Schedules: functions from the number of steps taken so far, traced or not, to a rate."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from fuselet import numpy as jnp
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet.optim._base import Schedule


def _ratio(count: Any, steps: int) -> Array:
    """In the default float: dividing an int32 count gives float32 even where float64 is on."""
    return jnp.asarray(count, float) / float(steps)


def _progress(count: Any, steps: int) -> Array:
    return jnp.clip(_ratio(count, steps), 0, 1)


def _cosine(start: Any, end: Any, steps: int, exponent: ArrayLike = 1.0) -> Schedule:
    """Half a cosine wave from `start` to `end`, where it then stays."""

    def schedule(count: ArrayLike) -> Array:
        remaining = 0.5 * (1 + jnp.cos(math.pi * _progress(count, steps)))
        return end + (start - end) * remaining**exponent

    return schedule


def _check_positive(name: str, steps: int) -> None:
    if not steps > 0:
        raise ValueError(located(f"{name} must be positive, not {steps}."))


def constant_schedule(value: ArrayLike) -> Schedule:
    """The same value at every step."""
    return lambda count: value


def linear_schedule(
    init_value: ArrayLike, end_value: ArrayLike, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """A straight line between two values, which starts at step `transition_begin`."""
    if transition_steps <= 0:
        return constant_schedule(init_value)

    def schedule(count: Any) -> Array:
        done = _progress(count - max(transition_begin, 0), transition_steps)
        return (1 - done) * init_value + done * end_value

    return schedule


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """One schedule after another. Each counts its steps from the boundary where it takes over."""
    if len(schedules) != len(boundaries) + 1:
        counts = f"{len(schedules)} schedules need {len(schedules) - 1} boundaries"
        raise ValueError(located(f"{counts}, not {len(boundaries)}."))

    def schedule(count: Any) -> ArrayLike:
        value = schedules[0](count)
        for boundary, later in zip(boundaries, schedules[1:], strict=True):
            value = jnp.where(count < boundary, value, later(count - boundary))
        return value

    return schedule


def exponential_decay(
    init_value: ArrayLike,
    transition_steps: int,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: ArrayLike | None = None,
) -> Schedule:
    """Multiply by `decay_rate` every `transition_steps`, smoothly or in stairs, to `end_value`."""
    if transition_steps <= 0 or decay_rate == 0:
        return constant_schedule(init_value)

    def schedule(count: Any) -> Array:
        steps = jnp.maximum(count - max(transition_begin, 0), 0)
        periods = steps // transition_steps if staircase else _ratio(steps, transition_steps)
        value = jnp.power(float(decay_rate), periods) * init_value
        if end_value is None:
            return value
        return jnp.maximum(value, end_value) if decay_rate < 1 else jnp.minimum(value, end_value)

    return schedule


def piecewise_constant_schedule(
    init_value: ArrayLike, boundaries_and_scales: Mapping[int, float] | None = None
) -> Schedule:
    """From each boundary on, the value is multiplied by that boundary's scale."""
    changes = sorted((boundaries_and_scales or {}).items())
    if any(scale < 0 for _, scale in changes):
        raise ValueError(located(f"scales must not be negative, as in {boundaries_and_scales}."))

    def schedule(count: Any) -> ArrayLike:
        value = init_value
        for boundary, scale in changes:
            value = jnp.where(count < boundary, 1.0, scale) * value
        return value

    return schedule


def cosine_decay_schedule(
    init_value: ArrayLike, decay_steps: int, alpha: ArrayLike = 0.0, exponent: ArrayLike = 1.0
) -> Schedule:
    """Half a cosine wave, from `init_value` down to `alpha * init_value`."""
    _check_positive("decay_steps", decay_steps)
    start: Any = init_value
    return _cosine(start, alpha * start, decay_steps, exponent)


def warmup_cosine_decay_schedule(
    init_value: ArrayLike,
    peak_value: ArrayLike,
    warmup_steps: int,
    decay_steps: int,
    end_value: ArrayLike = 0.0,
    exponent: ArrayLike = 1.0,
) -> Schedule:
    """Linear warm-up to the peak, then cosine decay to `end_value`. `decay_steps` counts both.

    >>> from fuselet import optim
    >>> rate = optim.warmup_cosine_decay_schedule(0.0, 1.0, warmup_steps=10, decay_steps=110)
    >>> [round(float(rate(step)), 3) for step in (0, 5, 10, 60, 110)]
    [0.0, 0.5, 1.0, 0.5, 0.0]
    """
    _check_positive("decay_steps - warmup_steps", decay_steps - warmup_steps)
    warmup = linear_schedule(init_value, peak_value, warmup_steps)
    decay = _cosine(peak_value, end_value, decay_steps - warmup_steps, exponent)
    return join_schedules([warmup, decay], [warmup_steps])


def cosine_onecycle_schedule(
    transition_steps: int,
    peak_value: ArrayLike,
    pct_start: float = 0.3,
    div_factor: float = 25.0,
    final_div_factor: float = 1e4,
) -> Schedule:
    """A cosine up from `peak_value / div_factor`, then down to `final_div_factor` times less."""
    _check_positive("transition_steps", transition_steps)
    rising = int(pct_start * transition_steps)
    start = peak_value / div_factor
    up = _cosine(start, peak_value, max(rising, 1))
    down = _cosine(peak_value, start / final_div_factor, max(transition_steps - rising, 1))
    return join_schedules([up, down], [rising])
