"""Minimising a smooth function by BFGS, in one compiled loop that works under `vmap`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fuselet import lax, tree
from fuselet import numpy as xp
from fuselet._api.gradients import value_and_grad
from fuselet._core.array import Array
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import promote_inexact

__all__ = ["OptimizeResults", "minimize"]

# Wolfe's conditions: the shares of the first slope that a step must gain, and that may remain.
_DECREASE, _CURVATURE = 1e-4, 0.9


class OptimizeResults(NamedTuple):
    """Where `minimize` ended, with the value, gradient and estimated inverse Hessian there.

    `status` is 0 if it converged, 1 if it ran out of iterations, and 3 if a line search failed.
    """

    x: Array
    success: Array
    status: Array
    fun: Array
    jac: Array
    hess_inv: Array
    nfev: Array
    njev: Array
    nit: Array


class _Probe(NamedTuple):
    """The function at some distance along a line."""

    step: Array
    value: Array
    slope: Array
    gradient: Array


def _either(condition: Array, first: Any, second: Any) -> Any:
    return tree.map(lambda a, b: xp.where(condition, a, b), first, second)


def _between(good: _Probe, bad: _Probe) -> Array:
    """The minimum of the cubic through two probes, kept away from both. Failing that, halfway."""
    width = bad.step - good.step
    bend = good.slope + bad.slope - 3 * (bad.value - good.value) / width
    root = xp.sign(width) * xp.sqrt(bend * bend - good.slope * bad.slope)
    share = 1 - (bad.slope + root - bend) / (bad.slope - good.slope + 2 * root)
    return good.step + width * xp.where(xp.isfinite(share), xp.clip(share, 0.1, 0.9), 0.5)


def _line_search(
    probe: Callable[[Array], _Probe], start: _Probe, first: Array, tries: int
) -> tuple[_Probe, Array, Array]:
    """A probe that meets the strong Wolfe conditions, whether one was found, and the tries taken.

    Steps grow until they enclose a minimum, between the best probe so far and a `bad` one.
    """
    noise = 4 * float(xp.finfo(start.value.dtype).eps) * abs(start.value)

    def attempt(state: Any) -> Any:
        _, count, step, good, bad = state
        new = probe(step)
        # Close to the minimum the values are level but for rounding, so the slopes must decide.
        enough = xp.minimum(start.value + _DECREASE * step * start.slope, good.value) + noise
        is_better = (new.value <= enough) & xp.isfinite(new.slope)
        is_past = new.slope * xp.sign(bad.step - step) >= 0
        good, bad = _either(is_better, (new, _either(is_past, good, bad)), (good, new))
        found = is_better & (abs(new.slope) <= -_CURVATURE * start.slope)
        step = xp.where(bad.step == math.inf, 4 * step, _between(good, bad))
        return found, count + 1, step, good, bad

    state = False, 0, first, start, start._replace(step=xp.full_like(first, math.inf))
    found, count, _, good, _ = lax.while_loop(lambda s: ~s[0] & (s[1] < tries), attempt, state)
    return good, xp.asarray(found), xp.asarray(count)


def _bfgs(
    evaluate: Callable[[Array], tuple[Array, Array]],
    x0: Array,
    maxiter: int | None = None,
    norm: float = math.inf,
    gtol: float = 1e-5,
    line_search_maxiter: int = 30,
) -> OptimizeResults:
    limit = 200 * x0.size if maxiter is None else maxiter

    def is_flat(gradient: Array) -> Array:
        return xp.linalg.vector_norm(gradient, ord=norm) < gtol

    def iterate(now: OptimizeResults) -> OptimizeResults:
        direction = -(now.hess_inv * now.jac).sum(1)

        def probe(step: Array) -> _Probe:
            value, gradient = evaluate(now.x + step * direction)
            return _Probe(step, value, (gradient * direction).sum(), gradient)

        start = _Probe(xp.zeros((), x0.dtype), now.fun, (now.jac * direction).sum(), now.jac)
        first = xp.where(now.nit == 0, xp.minimum(1, lax.rsqrt(-start.slope)), 1)
        best, found, count = _line_search(probe, start, first, line_search_maxiter)
        move, change = best.step * direction, best.gradient - now.jac
        curvature, image = (move * change).sum(), (now.hess_inv * change).sum(1)
        half = xp.outer(move, move * (1 + (change * image).sum() / curvature) / 2 - image)
        inverse = xp.where(curvature > 0, now.hess_inv + (half + half.T) / curvature, now.hess_inv)
        success, nfev = is_flat(best.gradient), now.nfev + count
        status = xp.where(success, 0, xp.where(found, now.status, 3))
        fields = best.value, best.gradient, inverse, nfev, nfev, now.nit + 1
        return OptimizeResults(now.x + move, success, status, *fields)

    (value, gradient), one = evaluate(x0), xp.asarray(1)
    success, identity = is_flat(gradient), xp.eye(x0.size, dtype=x0.dtype)
    status = xp.where(success, 0, one)
    start = OptimizeResults(x0, success, status, value, gradient, identity, one, one, 0 * one)
    return lax.while_loop(lambda now: (now.status == 1) & (now.nit < limit), iterate, start)


def minimize(
    fun: Callable[..., ArrayLike],
    x0: ArrayLike,
    args: tuple[Any, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """Minimise `fun(x, *args)` over a vector. `method` must be "BFGS".

    It stops when the gradient's `norm` is below `gtol`, which defaults to `tol`, or else 1e-5.
    Those two are `options`, as are `maxiter` and `line_search_maxiter`.
    """
    one_of("minimize", "method", method.upper(), ["BFGS"])
    (start,) = promote_inexact(x0)
    if start.ndim != 1 or not isinstance(args, tuple):
        raise TypeError(located(f"minimize needs a vector and a tuple, not {start.type}, {args}."))
    settings: dict[str, Any] = {**({} if tol is None else {"gtol": tol}), **(options or {})}
    for name in settings:
        one_of("minimize", "an option", name, ("maxiter", "norm", "gtol", "line_search_maxiter"))
    evaluate = value_and_grad(lambda x: xp.asarray(fun(x, *args), start.dtype))
    return _bfgs(evaluate, start.astype(start.dtype), **settings)


def __dir__() -> list[str]:
    return __all__
