"""Solutions of equations, differentiated by the implicit function theorem."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuselet._api.abstract import type_of
from fuselet._api.autodiff import jvp, linearize, zero_tangent
from fuselet._api.bodies import flatten_arrays, types_of
from fuselet._api.custom import custom_jvp
from fuselet._api.derivative_tools import closure_convert
from fuselet._control.linear_solve import linear_solve
from fuselet._core import pytree
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._primitives.arithmetic import neg
from fuselet._transforms.stage import FlatFunction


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


def custom_linear_solve(
    matvec: Callable[..., Any],
    b: Any,
    solve: Callable[[Callable[..., Any], Any], Any],
    transpose_solve: Callable[[Callable[..., Any], Any], Any] | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """The `x` with `matvec(x) == b`, with derivatives in `b` and in what `matvec` closes over.

    `solve(matvec, b)` finds it, and is not differentiated. Reverse mode needs `transpose_solve`,
    which takes the transpose of `matvec`, unless that is `symmetric`. With `has_aux`, both solvers
    return a pair, whose second half has no derivative.
    """
    leaves, structure = flatten_arrays(b, "b")
    extras: list[Any] = []

    def like_b(name: str, result: Any) -> list[Array]:
        arrays, found = flatten_arrays(result, name)
        if found != structure or [x.type.strong for x in arrays] != [x.type.strong for x in leaves]:
            problem = f"{name} must give {types_of(structure, leaves)}, like b"
            raise TypeError(located(f"{problem}, not {types_of(found, arrays)}."))
        return arrays

    def flat_matvec(*xs: Array) -> list[Array]:
        return like_b("matvec", matvec(structure.unflatten(xs)))

    def flat_solver(name: str, solver: Callable[..., Any]) -> Callable[..., list[Array]]:
        def flat(operator: FlatFunction, *bs: Array) -> list[Array]:
            def on_trees(x: Any) -> Any:
                return structure.unflatten(operator(*flatten_arrays(x, "x")[0]))

            result = solver(on_trees, structure.unflatten(bs))
            x, aux = result if has_aux else (result, None)
            others, aux_structure = flatten_arrays(aux, "aux")
            extras.append(aux_structure)
            return [*like_b(name, x), *others]

        return flat

    backward = transpose_solve or (solve if symmetric else None)
    solvers = flat_solver("solve", solve), backward and flat_solver("transpose_solve", backward)
    results = linear_solve(flat_matvec, *solvers, symmetric, leaves)
    x = structure.unflatten(results[: len(leaves)])
    return (x, extras[0].unflatten(results[len(leaves) :])) if has_aux else x
