"""Checks of derivatives against finite differences, for your own tests."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fuselet._api import autodiff
from fuselet._api.abstract import type_of
from fuselet._core import dtypes, pytree
from fuselet._core.options import one_of

__all__ = ["check_grads", "check_jvp", "check_vjp"]

_STEP = 1e-4
_TOLERANCES = {2: 1e-1, 4: 2e-3, 8: 1e-5}  # By the bytes of a float.


def _floats(tree: Any) -> list[np.ndarray]:
    return [np.asarray(x) for x in pytree.flatten(tree)[0] if _is_float(x)]


def _wide(values: Any) -> np.ndarray:
    return np.asarray(values, dtypes.widest(np.asarray(values).dtype))


def _is_float(leaf: Any) -> bool:
    return getattr(leaf, "dtype", None) != dtypes.float0 and type_of(leaf).dtype in dtypes.INEXACT


def _direction(generator: np.random.RandomState, tree: Any) -> Any:
    def draw(leaf: Any) -> np.ndarray:
        if not _is_float(leaf):
            return np.zeros(np.shape(leaf), dtypes.float0)
        values, dtype = generator.standard_normal(np.shape(leaf)), type_of(leaf).dtype
        if dtype in dtypes.COMPLEX:
            values = values + 1j * generator.standard_normal(np.shape(leaf))
        return np.asarray(values, dtype)

    return pytree.tree_map(draw, tree)


def _differences(f: Callable[..., Any], args: Any, direction: Any, eps: float) -> list[np.ndarray]:
    """The central difference of each floating-point result."""

    def at(step: float) -> list[np.ndarray]:
        def moved(x: Any, dx: np.ndarray) -> Any:
            return np.asarray(np.asarray(x) + step * dx, dx.dtype) if _is_float(x) else x

        return _floats(f(*pytree.tree_map(moved, args, direction)))

    return [(_wide(a) - b) / (2 * eps) for a, b in zip(at(eps), at(-eps), strict=True)]


def _inner(xs: Sequence[np.ndarray], ys: Sequence[np.ndarray]) -> float:
    return sum(float(np.sum(_wide(x) * _wide(y)).real) for x, y in zip(xs, ys, strict=True))


def _compare(
    found: Any, wanted: Any, dtype: Any, atol: float | None, rtol: float | None, what: str
) -> None:
    """Tolerances grow with the size of the arrays, as they do in JAX."""
    default, size = _TOLERANCES[max(dtypes.real_of(dtype).itemsize, 2)], max(np.size(found), 1)
    absolute, relative = (size * (default if x is None else x) for x in (atol, rtol))
    np.testing.assert_allclose(_wide(found), _wide(wanted), relative, absolute, err_msg=what)


def check_jvp(
    f: Callable[..., Any],
    f_jvp: Callable[..., Any],
    args: Sequence[Any],
    atol: float | None = None,
    rtol: float | None = None,
    eps: float = _STEP,
    err_msg: str = "",
) -> None:
    """Assert that `f_jvp(args, tangents)` agrees with `f` along a random direction."""
    direction = _direction(np.random.RandomState(0), args)
    results, tangents = map(_floats, f_jvp(args, direction))
    wanted = [*_floats(f(*args)), *_differences(f, args, direction, eps)]
    for n, (x, y) in enumerate(zip(results + tangents, wanted, strict=True)):
        _compare(
            x, y, x.dtype, atol, rtol, f"{err_msg} {'primal' if n < len(results) else 'tangent'}"
        )


def check_vjp(
    f: Callable[..., Any],
    f_vjp: Callable[..., Any],
    args: Sequence[Any],
    atol: float | None = None,
    rtol: float | None = None,
    eps: float = _STEP,
    err_msg: str = "",
) -> None:
    """Assert that `f_vjp(*args)` agrees with `f`, projected on random directions."""
    result, pullback = f_vjp(*args)
    for x, y in zip(_floats(result), _floats(f(*args)), strict=True):
        _compare(x, y, x.dtype, atol, rtol, f"{err_msg} primal")
    generator = np.random.RandomState(0)
    direction, cotangent = _direction(generator, args), _direction(generator, result)
    found = _inner(_floats(direction), _floats(pullback(cotangent)))
    wanted = _inner(_differences(f, args, direction, eps), _floats(cotangent))
    kinds = (dtypes.real_of(x.dtype) for x in _floats((direction, cotangent)))
    narrowest = min(kinds, key=lambda x: x.itemsize)
    _compare(found, wanted, narrowest, atol, rtol, f"{err_msg} cotangent projection")


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Assert that the derivatives of `f` up to some order agree with finite differences."""
    for mode in modes:
        one_of("check_grads", "each mode", mode, ("fwd", "rev"))
    args, options = tuple(args), (atol, rtol, eps or _STEP)

    def pulled(*args: Any) -> Any:
        result, pullback = autodiff.vjp(f, *args)
        return pullback(result)

    if "fwd" in modes:
        check_jvp(f, partial(autodiff.jvp, f), args, *options, "JVP")
        if order > 1:
            both = args, _direction(np.random.RandomState(1), args)
            check_grads(partial(autodiff.jvp, f), both, order - 1, modes, atol, rtol, eps)
    if "rev" in modes:
        check_vjp(f, partial(autodiff.vjp, f), args, *options, "VJP")
        if order > 1:
            check_grads(pulled, args, order - 1, modes, atol, rtol, eps)


def __dir__() -> list[str]:
    return __all__
