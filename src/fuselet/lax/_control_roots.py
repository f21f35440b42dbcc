"""Solutions of equations, differentiated by the implicit function theorem."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuselet._api.abstract import type_of
from fuselet._api.autodiff import jvp, linearize, zero_tangent
from fuselet._api.custom import custom_jvp
from fuselet._api.derivative_tools import closure_convert
from fuselet._core import pytree
from fuselet._primitives.arithmetic import neg


def custom_root(
    f: Callable[..., Any],
    initial_guess: Any,
    solve: Callable[..., Any],
    tangent_solve: Callable[..., Any],
    has_aux: bool = False,
) -> Any:
    """The root `solve(f, initial_guess)`, with derivatives in the values that `f` closes over.

    `solve` is not differentiated. `tangent_solve(g, y)` gives the `x` with `g(x) == y`, for a
    linear `g`. With `has_aux`, `solve` returns a pair, whose second half has no derivative.
    """
    residual, closed = closure_convert(f, initial_guess)
    solver, fixed = closure_convert(
        lambda x, *closed: solve(lambda x: residual(x, *closed), x), initial_guess, *closed
    )

    @custom_jvp
    def root(closed: Any, guess: Any, fixed: Any) -> Any:
        return solver(guess, *closed, *fixed)

    @root.defjvp
    def rule(primals: Any, tangents: Any) -> tuple[Any, Any]:
        result = root(*primals)
        x, closed = result[0] if has_aux else result, primals[0]
        change = jvp(lambda closed: residual(x, *closed), [closed], [tangents[0]])[1]
        slope = linearize(lambda x: residual(x, *closed), x)[1]
        dx = pytree.tree_map(neg, tangent_solve(slope, change))
        if has_aux:
            return result, (dx, pytree.tree_map(lambda y: zero_tangent(type_of(y)), result[1]))
        return result, dx

    return root(closed, initial_guess, fixed)
