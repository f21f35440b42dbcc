"""Ordinary differential equations, by Dormand and Prince's adaptive method of order 5.

The gradient solves the adjoint equation backwards in time, so no step is stored.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import fuselet as fl
from fuselet import lax, tree
from fuselet import numpy as xp
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet.flatten_util import ravel_pytree

__all__ = ["odeint"]

_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = 71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40
# The weights of the quartic term that lifts a cubic interpolation of a step to order 4.
_BULGE = (
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)

_Field = Callable[[Array, Array], Array]


class _Limits(NamedTuple):
    rtol: float
    atol: float
    mxstep: float
    hmax: float


class _Step(NamedTuple):
    """The end of the last step that was accepted, and the curve that led there."""

    time: Array
    y: Array
    slope: Array
    length: Array
    curve: tuple[Array, ...]

    def at(self, time: Array) -> Array:
        left = ((self.time - time) / self.length).astype(self.y.dtype)
        rise, first, second, bulge = self.curve
        return self.y - left * (rise - (1 - left) * (first + (1 - left) * (second + left * bulge)))


def _combined(weights: Sequence[float], slopes: Sequence[Array]) -> Any:
    return sum(weight * slope for weight, slope in zip(weights, slopes, strict=True) if weight)


def _size(x: Array, unit: Array) -> Array:
    return xp.sqrt(xp.mean(xp.square(abs(x) / unit)))


def _advance(field: _Field, last: _Step, length: Array, limits: _Limits) -> tuple[_Step, Array]:
    """One more step, and its error as a share of what is allowed."""
    slopes, h = [last.slope], length.astype(last.y.dtype)
    for weights in _STAGES:
        rise = h * _combined(weights, slopes)
        slopes.append(field(last.y + rise, last.time + length * sum(weights)))
    y, first = last.y + rise, h * slopes[0] - rise
    curve = rise, first, rise - h * slopes[-1] - first, h * _combined(_BULGE, slopes)
    allowed = limits.atol + limits.rtol * xp.maximum(abs(last.y), abs(y))
    error = _size(h * _combined(_ERROR, slopes), allowed)
    return _Step(last.time + length, y, slopes[-1], length, curve), error


def _first_length(field: _Field, start: _Step, limits: _Limits) -> Array:
    """A step over which neither the state nor its slope changes much."""
    unit = limits.atol + limits.rtol * abs(start.y)
    size, speed = _size(start.y, unit), _size(start.slope, unit)
    trial = xp.where(xp.minimum(size, speed) < 1e-5, 1e-6, 0.01 * size / speed)
    later = field(start.y + trial * start.slope, start.time + trial.astype(start.time.dtype))
    fastest = xp.maximum(speed, _size(later - start.slope, unit) / trial)
    return xp.minimum(100 * trial, (0.01 / fastest) ** 0.2).astype(start.time.dtype)


def _integrate(field: _Field, limits: _Limits, y0: Array, times: Array) -> Array:
    def reach(state: tuple[_Step, Array], goal: Array) -> tuple[tuple[_Step, Array], Array]:
        def is_short(state: tuple[_Step, Array, Array]) -> Array:
            last, length, count = state
            return (last.time < goal) & (length > 0) & (count < limits.mxstep)

        def attempt(state: tuple[_Step, Array, Array]) -> tuple[_Step, Array, Array]:
            last, length, count = state
            length = xp.minimum(length, limits.hmax)
            new, error = _advance(field, last, length, limits)
            growth = xp.where(xp.isnan(error), 0.2, xp.clip(0.9 * error**-0.2, 0.2, 10))
            kept = tree.map(partial(xp.where, error <= 1), new, last)
            length = (length * growth).astype(length.dtype)
            # Once a step no longer moves the time, the solution has blown up, or is not a number.
            is_stuck = (kept.time + length == kept.time) | (length < xp.finfo(length.dtype).tiny)
            return kept, xp.where(is_stuck, 0, length), count + 1

        last, length, _ = lax.while_loop(is_short, attempt, (*state, xp.asarray(0)))
        return (last, length), xp.where(last.time < goal, math.nan, last.at(goal))

    start = _Step(times[0], y0, field(y0, times[0]), xp.ones_like(times[0]), (0 * y0,) * 4)
    later = lax.scan(reach, (start, _first_length(field, start, limits)), times[1:])[1]
    return xp.concatenate([y0[None], later])


def _flattened(func: Callable[..., Any], unravel: Callable[..., Any]) -> Callable[..., Array]:
    return lambda y, *rest: ravel_pytree(func(unravel(y), *rest))[0].astype(y.dtype)


@partial(fl.custom_vjp, nondiff_argnums=(0, 1))
def _solve(
    func: Callable[..., Array], limits: _Limits, y0: Array, times: Array, args: Any
) -> Array:
    return _integrate(lambda y, time: func(y, time, *args), limits, y0, times)


def _forward(func: Any, limits: _Limits, y0: Array, times: Array, args: Any) -> tuple[Array, Any]:
    ys = _solve(func, limits, y0, times, args)
    return ys, (ys, times, args)


def _backward(func: Any, limits: _Limits, saved: Any, cotangents: Array) -> tuple[Any, ...]:
    ys, times, args = saved

    def reversed_field(state: Any, time: Array, *args: Any) -> Any:
        slope, pullback = fl.vjp(func, state[0], -time.astype(times.dtype), *args)
        to_y, _, *to_args = pullback(state[1])
        return -slope, to_y, tuple(to_args)

    def back(state: Any, inputs: Any) -> tuple[Any, Array]:
        (adjoint, to_args), (y, cotangent, time, before) = state, inputs
        flat, unravel = ravel_pytree((y, adjoint + cotangent, to_args))
        field = _flattened(reversed_field, unravel)
        earlier = _solve(field, limits, flat, xp.stack([-time, -before]), args)[1]
        return unravel(earlier)[1:], (func(y, time, *args) * cotangent).sum().real

    start = xp.zeros_like(ys[0]), tree.map(xp.zeros_like, args)
    inputs = ys[1:], cotangents[1:], times[1:], times[:-1]
    (adjoint, to_args), to_times = lax.scan(back, start, inputs, reverse=True)
    to_start = -(func(ys[0], times[0], *args) * adjoint).sum().real
    return adjoint + cotangents[0], xp.append(to_start, to_times).astype(times.dtype), to_args


_solve.defvjp(_forward, _backward)


@partial(fl.jit, static_argnums=(0, 1))
def _odeint(func: Callable[..., Any], limits: _Limits, y0: Any, times: Array, args: Any) -> Any:
    flat, unravel = ravel_pytree(tree.map(lambda x: 1.0 * x, y0))
    closed, captured = fl.closure_convert(
        lambda y, time: _flattened(func, unravel)(y, time, *args), flat, times[0]
    )
    return fl.vmap(unravel)(_solve(closed, limits, flat, times, tuple(captured)))


def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: ArrayLike,
    *args: Any,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> Any:
    """The solution of `dy/dt = func(y, t, *args)` at the ascending times `t`, the first `y0`'s.

    `y0` may be a pytree. `mxstep` limits the steps between two times, and `hmax` their length. At a
    time that it fails to reach, the solution is NaN.
    """
    times = xp.asarray(t)
    if times.ndim != 1 or not times.size or times.dtype not in dtypes.FLOATS:
        raise TypeError(located(f"odeint needs a vector of floats as times, not {times.type}."))
    return _odeint(func, _Limits(rtol, atol, mxstep, hmax), y0, times, args)


def __dir__() -> list[str]:
    return __all__
