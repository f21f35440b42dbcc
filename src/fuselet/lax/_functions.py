"""Elementwise roots, exponentials, and the trigonometric and special functions of floats."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import functions
from fuselet._primitives.elementwise import convert
from fuselet._primitives.promotion import like
from fuselet.lax._arguments import agreeing


class AccuracyMode(Enum):
    """How exact a function's result must be."""

    HIGHEST = 1
    DEFAULT = 2


class Tolerance(NamedTuple):
    """The error that a function's result may have."""

    atol: float = 0.0
    rtol: float = 0.0
    ulps: int = 0


Accuracy = Tolerance | AccuracyMode | None


def _within(accuracy: Accuracy, function: Callable[[Array], Array], x: ArrayLike) -> Array:
    """Any accuracy but the default is met by computing in float64 and rounding once."""
    x = as_array(x)
    if not isinstance(accuracy, Accuracy):
        raise TypeError(located(f"accuracy is a Tolerance or an AccuracyMode, not {accuracy!r}."))
    if accuracy in (None, AccuracyMode.DEFAULT) or x.dtype not in dtypes.INEXACT:
        return function(x)
    return like(function(convert(x, dtypes.widest(x.dtype))), x)


@eager_jit
def sqrt(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The square root."""
    return _within(accuracy, functions.sqrt, x)


@eager_jit
def rsqrt(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """`1 / sqrt(x)`."""
    return _within(accuracy, functions.rsqrt, x)


@eager_jit
def cbrt(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The cube root."""
    return _within(accuracy, functions.cbrt, x)


@eager_jit
def exp(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """`e ** x`."""
    return _within(accuracy, functions.exp, x)


@eager_jit
def exp2(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """`2 ** x`."""
    return _within(accuracy, functions.exp2, x)


@eager_jit
def expm1(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """`exp(x) - 1`, accurate near zero."""
    return _within(accuracy, functions.expm1, x)


@eager_jit
def log(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The natural logarithm."""
    return _within(accuracy, functions.log, x)


@eager_jit
def log1p(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """`log(1 + x)`, accurate near zero."""
    return _within(accuracy, functions.log1p, x)


@eager_jit
def logistic(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """`1 / (1 + exp(-x))`."""
    return _within(accuracy, functions.logistic, x)


@eager_jit
def sin(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The sine."""
    return _within(accuracy, functions.sin, x)


@eager_jit
def cos(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The cosine."""
    return _within(accuracy, functions.cos, x)


@eager_jit
def tan(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The tangent."""
    return _within(accuracy, functions.tan, x)


@eager_jit
def tanh(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The hyperbolic tangent."""
    return _within(accuracy, functions.tanh, x)


@eager_jit
def sinh(x: ArrayLike) -> Array:
    """The hyperbolic sine."""
    return functions.sinh(as_array(x))


@eager_jit
def cosh(x: ArrayLike) -> Array:
    """The hyperbolic cosine."""
    return functions.cosh(as_array(x))


@eager_jit
def asin(x: ArrayLike) -> Array:
    """The inverse of `sin`."""
    return functions.asin(as_array(x))


@eager_jit
def acos(x: ArrayLike) -> Array:
    """The inverse of `cos`."""
    return functions.acos(as_array(x))


@eager_jit
def atan(x: ArrayLike) -> Array:
    """The inverse of `tan`."""
    return functions.atan(as_array(x))


@eager_jit
def asinh(x: ArrayLike) -> Array:
    """The inverse of `sinh`."""
    return functions.asinh(as_array(x))


@eager_jit
def acosh(x: ArrayLike) -> Array:
    """The inverse of `cosh`."""
    return functions.acosh(as_array(x))


@eager_jit
def atanh(x: ArrayLike) -> Array:
    """The inverse of `tanh`."""
    return functions.atanh(as_array(x))


@eager_jit
def erf(x: ArrayLike) -> Array:
    """The error function."""
    return functions.erf(as_array(x))


@eager_jit
def erfc(x: ArrayLike) -> Array:
    """`1 - erf(x)`, accurate in the tail."""
    return functions.erfc(as_array(x))


@eager_jit
def erf_inv(x: ArrayLike) -> Array:
    """The inverse of `erf`."""
    return functions.erf_inv(as_array(x))


@eager_jit
def lgamma(x: ArrayLike) -> Array:
    """The logarithm of the gamma function's absolute value."""
    return functions.lgamma(as_array(x))


@eager_jit
def digamma(x: ArrayLike) -> Array:
    """The derivative of `lgamma`."""
    return functions.digamma(as_array(x))


@eager_jit
def atan2(x: ArrayLike, y: ArrayLike) -> Array:
    """The angle of the point `(y, x)`."""
    return functions.atan2(*agreeing("atan2", x, y))
