"""Krylov solvers for `A(x) == b`, differentiated implicitly by a second solve.

`A` and the preconditioner `M` are matrices or linear functions, and `b` may be a pytree. A solver
stops once the residual's norm is at most `max(tol * norm(b), atol)`, or after `maxiter` steps.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from fuselet import lax
from fuselet import numpy as xp
from fuselet._api.bodies import flatten_arrays, types_of
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._primitives.complex import squared_magnitude
from fuselet._primitives.promotion import promote_inexact
from fuselet.flatten_util import ravel_pytree
from fuselet.tree_util import tree_map

__all__ = ["bicgstab", "cg", "gmres"]

_Operator = Callable[[Array], Array]
_State = tuple[Any, ...]
_exact = partial(xp.matmul, precision="highest")


def _inner(x: Array, y: Array) -> Array:
    return (xp.conj(x) * y).sum()


def _square(x: Array) -> Array:
    return squared_magnitude(x).sum()


def _over(x: Array, y: Array) -> Array:
    """`x / y`, or 0 where the method has broken down or is done."""
    return xp.where(y == 0, 0, x / xp.where(y == 0, 1, y))


def _function(operator: Any) -> Callable[[Any], Any]:
    if operator is None or callable(operator):
        return operator or (lambda x: x)
    shape = getattr(operator, "shape", None)
    if shape is not None and (len(shape) != 2 or shape[0] != shape[1]):
        raise ValueError(located(f"a linear operator must be a square matrix, not {shape}."))
    if not hasattr(operator, "__matmul__"):
        raise TypeError(located(f"a linear operator is a matrix or a function, not {operator!r}."))
    is_dense = hasattr(operator, "__array__")
    return partial(_exact, operator) if is_dense else operator.__matmul__


def _solved(
    method: Callable[..., Array],
    operators: tuple[Any, Any],
    b: Any,
    x0: Any,
    tolerances: tuple[Any, Any],
    maxiter: int | None,
    is_hermitian: bool = False,
) -> Any:
    """Run a method, which sees each pytree as one vector."""
    matvec, precondition = map(_function, operators)
    b = tree_map(lambda x: promote_inexact(x)[0], b)
    x0 = tree_map(xp.zeros_like, b) if x0 is None else x0
    (sides, structure), (guesses, found) = flatten_arrays(b, "b"), flatten_arrays(x0, "x0")
    if found != structure or [x.shape for x in guesses] != [x.shape for x in sides]:
        problem = f"x0 must be like b, {types_of(structure, sides)}"
        raise ValueError(located(f"{problem}, not {types_of(found, guesses)}."))
    steps = 10 * sum(x.size for x in sides) if maxiter is None else maxiter

    def solve(operator: Callable[[Any], Any], given: Any) -> Any:
        right, unravel = ravel_pytree(given)

        def flat(function: Callable[[Any], Any]) -> _Operator:
            return lambda x: ravel_pytree(function(unravel(x)))[0].astype(right.dtype)

        goal = xp.maximum(tolerances[0] ** 2 * _square(right), tolerances[1] ** 2)
        start = ravel_pytree(x0)[0].astype(right.dtype)
        return unravel(method(flat(operator), flat(precondition), right, start, goal, steps))

    symmetric = is_hermitian and not any(x.dtype in dtypes.COMPLEX for x in sides)
    return lax.custom_linear_solve(matvec, b, solve, solve, symmetric)


def _iterated(advance: Callable[[_State], _State], start: _State, goal: Array, steps: int) -> Array:
    """A state starts with the number of steps, the solution and the residual."""
    x: Array = lax.while_loop(lambda s: (s[0] < steps) & (_square(s[2]) > goal), advance, start)[1]
    return x


def _cg(A: _Operator, M: _Operator, b: Array, x: Array, goal: Array, steps: int) -> Array:
    def advance(state: _State) -> _State:
        k, x, residual, direction, energy = state
        image = A(direction)
        length = energy / _inner(direction, image).real
        residual -= length * image
        hint = M(residual)
        new = _inner(residual, hint).real
        return k + 1, x + length * direction, residual, hint + new / energy * direction, new

    residual = b - A(x)
    hint = M(residual)
    start = 0, x, residual, hint, _inner(residual, hint).real
    return _iterated(advance, start, goal, steps)


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, None]:
    """Conjugate gradients, for a Hermitian positive definite `A`. It returns `x` and None."""
    return _solved(_cg, (A, M), b, x0, (tol, atol), maxiter, is_hermitian=True), None


def _bicgstab(A: _Operator, M: _Operator, b: Array, x: Array, goal: Array, steps: int) -> Array:
    shadow = b - A(x)

    def advance(state: _State) -> _State:
        k, x, residual, direction, overlap = state
        first = M(direction)
        image = A(first)
        length = _over(overlap, _inner(shadow, image))
        residual -= length * image
        second = M(residual)
        other = A(second)
        smoothing = _over(_inner(other, residual), _square(other))
        smoothing = xp.where(_square(residual) < goal, 0, smoothing)
        residual -= smoothing * other
        new = _inner(shadow, residual)
        direction = residual + _over(new * length, overlap * smoothing) * (
            direction - smoothing * image
        )
        k = xp.where((smoothing == 0) | (length == 0) | (new == 0), steps, k + 1)
        return k, x + length * first + smoothing * second, residual, direction, new

    start = 0, x, shadow, shadow, _inner(shadow, shadow)
    return _iterated(advance, start, goal, steps)


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, None]:
    """Stabilised biconjugate gradients, for any `A`. It returns `x` and None."""
    return _solved(_bicgstab, (A, M), b, x0, (tol, atol), maxiter), None


def _best_in_span(operator: _Operator, residual: Array, size: int, goal: Array) -> Array:
    """The correction that leaves the least residual, within a Krylov space of up to `size` axes.

    `rotation` gathers the Givens rotations that make Arnoldi's matrix triangular.
    """
    length, places = xp.sqrt(_square(residual)), xp.arange(size + 1)
    epsilon = xp.finfo(residual.dtype).eps

    def extend(state: _State) -> _State:
        k, basis, upper, rotation, _ = state
        vector = operator(basis[k])
        before, column = _square(vector), xp.zeros_like(rotation[0])
        for _ in range(2):  # One pass of Gram and Schmidt's method loses orthogonality.
            along = _exact(xp.conj(basis), vector)
            vector, column = vector - _exact(along, basis), column + along
        rest = xp.sqrt(xp.where(_square(vector) > epsilon**2 * before, _square(vector), 0))
        column = _exact(rotation, column)
        radius = xp.hypot(abs(column[k]), rest)
        cosine, sine = _over(column[k], radius), _over(rest, radius)
        own, fresh = rotation[k], rotation[k + 1]
        rotation = rotation.at[k].set(xp.conj(cosine) * own + sine * fresh)
        rotation = rotation.at[k + 1].set(cosine * fresh - sine * own)
        column = xp.where(places < k, column, xp.where(places == k, radius + (radius == 0), 0))
        left = squared_magnitude(length * rotation[k + 1, 0])
        basis = basis.at[k + 1].set(_over(vector, rest))
        return k + 1, basis, upper.at[:, k].set(column), rotation, left

    unit = xp.eye(size + 1, dtype=residual.dtype)
    basis = xp.zeros((size + 1, residual.size), residual.dtype).at[0].set(_over(residual, length))
    start = 0, basis, unit, unit, length**2
    k, basis, upper, rotation, _ = lax.while_loop(
        lambda s: (s[0] < size) & (s[-1] > goal), extend, start
    )
    target = xp.where(places < k, length * rotation[:, 0], 0)
    return _exact(lax.linalg.triangular_solve(upper, target, left_side=True), basis)


def _gmres(
    restart: int,
    stops_early: bool,
    A: _Operator,
    M: _Operator,
    b: Array,
    x: Array,
    goal: Array,
    steps: int,
) -> Array:
    inner_goal = _square(M(b)) * xp.minimum(1, _over(goal, _square(b))) * stops_early

    def advance(state: _State) -> _State:
        k, x, residual = state
        x += _best_in_span(lambda v: M(A(v)), residual, min(restart, b.size), inner_goal)
        return k + 1, x, M(b - A(x))

    start = 0, x, M(b - A(x))
    return _iterated(advance, start, goal, steps)


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: Any = None,
    solve_method: str = "batched",
) -> tuple[Any, Array]:
    """Restarted GMRES, for any `A`. It returns `x`, and 0, or -1 if `x` has a NaN.

    `maxiter` counts the restarts. The method "incremental" may stop between two of them.
    """
    one_of("gmres", "solve_method", solve_method, ("batched", "incremental"))
    if restart < 1:
        raise ValueError(located(f"gmres needs a positive `restart`, not {restart}."))
    method = partial(_gmres, restart, solve_method == "incremental")
    x = _solved(method, (A, M), b, x0, (tol, atol), maxiter)
    return x, xp.where(xp.isnan(ravel_pytree(x)[0]).any(), -1, 0)


def __dir__() -> list[str]:
    return __all__
