"""Gated activations, which split the last axis into halves `a` and `b` and give `f(a) * b`.

With `interleave=n`, the axis instead alternates n elements of `a` and n of `b`.
"""

from __future__ import annotations

from collections.abc import Callable

from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import like, widen
from fuselet.lax._formulas import rounded_once
from fuselet.nn._activations import gelu, relu, sigmoid, silu
from fuselet.nn._linear import as_floats, parameter

_QUICK_GELU = 1.702


def _swish(x: Array, alpha: float) -> Array:
    """`x * sigmoid(alpha * x)`. Through `silu` it keeps its limits at infinity."""
    return silu(alpha * x) * (1 / alpha) if alpha else x / 2


@eager_jit
def qgelu(x: ArrayLike) -> Array:
    """The quick GELU, `x * sigmoid(1.702 * x)`."""
    return rounded_once(lambda x: _swish(x, _QUICK_GELU), x)


@eager_jit
def srelu(x: ArrayLike) -> Array:
    """`max(x, 0)**2`."""
    return jnp.square(relu(x))


def _halves(x: Array, interleave: int | None) -> list[Array]:
    run = 1 if interleave is None else interleave
    if x.ndim == 0 or run < 1 or x.shape[-1] % (2 * run):
        raise ValueError(
            located(f"cannot split the last axis of {x.type} into equal halves ({interleave=}).")
        )
    if interleave is None:
        return jnp.split(x, 2, -1)
    *batch, width = x.shape
    runs = x.reshape(*batch, width // (2 * run), 2 * run)
    return [half.reshape(*batch, width // 2) for half in jnp.split(runs, 2, -1)]


def _gated(gate: Callable[[Array], Array], x: ArrayLike, interleave: int | None) -> Array:
    return rounded_once(lambda a, b: gate(a) * b, *_halves(as_floats(x), interleave))


@eager_jit
def sigmoid_glu(x: ArrayLike, *, interleave: int | None = None) -> Array:
    """`sigmoid(a) * b`, for the halves `a` and `b` of the last axis. `glu` gates `b` instead."""
    return _gated(sigmoid, x, interleave)


@eager_jit
def geglu(x: ArrayLike, *, interleave: int | None = None) -> Array:
    """`gelu(a) * b`, for the halves `a` and `b` of the last axis."""
    return _gated(gelu, x, interleave)


@eager_jit
def qgeglu(x: ArrayLike, *, interleave: int | None = None) -> Array:
    """`qgelu(a) * b`, for the halves `a` and `b` of the last axis."""
    return _gated(qgelu, x, interleave)


@eager_jit
def reglu(x: ArrayLike, *, interleave: int | None = None) -> Array:
    """`relu(a) * b`, for the halves `a` and `b` of the last axis."""
    return _gated(relu, x, interleave)


@eager_jit
def sreglu(x: ArrayLike, *, interleave: int | None = None) -> Array:
    """`srelu(a) * b`, for the halves `a` and `b` of the last axis."""
    return _gated(srelu, x, interleave)


@eager_jit
def swiglu(x: ArrayLike, *, interleave: int | None = None) -> Array:
    """`silu(a) * b`, for the halves `a` and `b` of the last axis."""
    return _gated(silu, x, interleave)


@eager_jit
def clamped_swiglu(
    x: ArrayLike,
    *,
    limit: float = 7.0,
    alpha: float = _QUICK_GELU,
    linear_offset: float = 1.0,
    interleave: int | None = None,
) -> Array:
    """`g * sigmoid(alpha * g) * (clip(b, -limit, limit) + linear_offset)`, for `g = min(a, limit)`.

    Values that are exactly at the limit keep their whole gradient.
    """

    def formula(a: Array, b: Array) -> Array:
        clipped = jnp.where(b > limit, limit, jnp.where(b < -limit, -limit, b))
        return _swish(jnp.where(a > limit, limit, a), alpha) * (clipped + linear_offset)

    return rounded_once(formula, *_halves(as_floats(x), interleave))


def _scaled(activation: Callable[[Array], Array], x: ArrayLike, scales: ArrayLike) -> Array:
    x = as_floats(x)
    y = activation(widen(x))
    return like(y * parameter("scales", scales, x.shape[:-1], y)[..., None], x)


@eager_jit
def scaled_swiglu(x: ArrayLike, scales: ArrayLike, *, interleave: int | None = None) -> Array:
    """`swiglu(x) * scales[..., None]`."""
    return _scaled(lambda x: swiglu(x, interleave=interleave), x, scales)


@eager_jit
def scaled_clamped_qgeglu(
    x: ArrayLike,
    scales: ArrayLike,
    *,
    limit: float = 7.0,
    alpha: float = _QUICK_GELU,
    linear_offset: float = 1.0,
    interleave: int | None = None,
) -> Array:
    """`clamped_swiglu(x) * scales[..., None]`."""

    def activation(x: Array) -> Array:
        return clamped_swiglu(
            x, limit=limit, alpha=alpha, linear_offset=linear_offset, interleave=interleave
        )

    return _scaled(activation, x, scales)
