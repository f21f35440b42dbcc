"""Powers, exponentials, and the trigonometric and special functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from ml_dtypes import finfo

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._primitives.arithmetic import Smooth, add, div, floor, mul, neg, round_even, sub
from fuselet._primitives.complex import magnitude
from fuselet._primitives.elementwise import convert, equal, less, select


def _from_scipy(name: str) -> Callable[..., Any]:
    """SciPy is slow to import, so that waits for the first call."""
    return lambda x: getattr(import_module("scipy.special"), name)(x.astype(np.float64))


def square(x: Array) -> Array:
    return mul(x, x)


class Function(Smooth):
    cost = 20


class Holomorphic(Function):
    """A function of complex numbers too, with the same derivative and NumPy's branch cuts."""

    accepts = dtypes.INEXACT


class Pow(Holomorphic):
    function, cost = np.power, 60

    def partial(self, position: int, d: Array, a: Array, b: Array, y: Array) -> Array:
        if position:
            return mul(d, mul(y, log(select(equal(a, 0), 1, a))))
        # At b = 0 the derivative is 0 * a ** -1, and its own derivative in b needs that exponent.
        # So the exponent is replaced by 0 only where 1 / a could be infinite.
        lower, least = sub(b, 1), float(finfo(a.dtype).smallest_normal)
        exponent = select(equal(b, 0), select(less(magnitude(a), least), 0, lower), lower)
        return mul(d, mul(b, power(a, exponent)))


class Sqrt(Holomorphic):
    function, cost = np.sqrt, 8

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, div(0.5, y))


class Rsqrt(Holomorphic):
    cost = 4

    @staticmethod
    def function(x: np.ndarray) -> np.ndarray:
        return 1 / np.sqrt(x)

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, mul(-0.5, div(y, x)))


class Cbrt(Function):
    function = np.cbrt

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, div(1 / 3, square(y)))


class Exp(Holomorphic):
    function, cost = np.exp, 8

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, y)


class Exp2(Holomorphic):
    function, cost = np.exp2, 4

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, mul(y, math.log(2)))


class Expm1(Holomorphic):
    function = np.expm1

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, exp(x))  # `y + 1` would cancel for very negative x.


class Log(Holomorphic):
    function = np.log

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return div(d, x)


class Log2(Holomorphic):
    function = np.log2

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return div(mul(d, 1 / math.log(2)), x)


class Log10(Holomorphic):
    function = np.log10

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return div(mul(d, 1 / math.log(10)), x)


class Log1p(Holomorphic):
    @staticmethod
    def function(x: np.ndarray) -> np.ndarray:
        # NumPy's loses the real part of a small complex number.
        return (import_module("scipy.special") if x.dtype.kind == "c" else np).log1p(x)

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return div(d, add(x, 1))


class Logistic(Holomorphic):
    cost = 13

    @staticmethod
    def function(x: np.ndarray) -> np.ndarray:
        small = np.exp(np.where(x < 0, x, -x))
        return np.where(x < 0, small, 1) / (1 + small)

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, mul(y, sub(1, y)))


class Sin(Holomorphic):
    function, cost = np.sin, 40

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, cos(x))


class Cos(Holomorphic):
    function, cost = np.cos, 40

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, neg(sin(x)))


class Tan(Holomorphic):
    function, cost = np.tan, 40

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, add(1, square(y)))


def _one_minus_square(x: Array) -> Array:
    return mul(sub(1, x), add(1, x))  # Unlike `1 - x * x`, this does not cancel near 1.


class Asin(Holomorphic):
    function = np.arcsin

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, rsqrt(_one_minus_square(x)))


class Acos(Holomorphic):
    function = np.arccos

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, neg(rsqrt(_one_minus_square(x))))


class Atan(Holomorphic):
    function = np.arctan

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return div(d, add(1, square(x)))


class Atan2(Holomorphic):
    cost = 40

    @staticmethod
    def function(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.dtype in dtypes.COMPLEX:
            return -1j * np.log((b + 1j * a) / np.sqrt(a * a + b * b))
        return np.arctan2(a, b)

    def partial(self, position: int, d: Array, a: Array, b: Array, y: Array) -> Array:
        return mul(d, div(neg(a) if position else b, add(square(a), square(b))))


class Sinh(Holomorphic):
    function = np.sinh

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, cosh(x))


class Cosh(Holomorphic):
    function = np.cosh

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, sinh(x))


class Tanh(Holomorphic):
    function, cost = np.tanh, 13

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, _one_minus_square(y))


class Asinh(Holomorphic):
    function = np.arcsinh

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return div(d, cosh(y))  # `x * x` would overflow long before this does.


class Acosh(Holomorphic):
    function = np.arccosh

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, mul(rsqrt(sub(x, 1)), rsqrt(add(x, 1))))


class Atanh(Holomorphic):
    function = np.arctanh

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return div(d, _one_minus_square(x))


_ERF_SLOPE = 2 / math.sqrt(math.pi)


class Erf(Function):
    function = _from_scipy("erf")

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, mul(_ERF_SLOPE, exp(neg(square(x)))))


class Erfc(Function):
    function = _from_scipy("erfc")

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, mul(-_ERF_SLOPE, exp(neg(square(x)))))


class ErfInv(Function):
    function, cost = _from_scipy("erfinv"), 40

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, mul(1 / _ERF_SLOPE, exp(square(y))))


class Lgamma(Function):
    function, cost = _from_scipy("gammaln"), 100

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return mul(d, digamma(x))


power, sqrt, rsqrt, cbrt = Pow(), Sqrt(), Rsqrt(), Cbrt()
exp, exp2, expm1, log, log1p, logistic = Exp(), Exp2(), Expm1(), Log(), Log1p(), Logistic()
log2, log10 = Log2(), Log10()
sin, cos, tan, asin, acos, atan, atan2 = Sin(), Cos(), Tan(), Asin(), Acos(), Atan(), Atan2()
sinh, cosh, tanh, asinh, acosh, atanh = Sinh(), Cosh(), Tanh(), Asinh(), Acosh(), Atanh()
erf, erfc, erf_inv, lgamma = Erf(), Erfc(), ErfInv(), Lgamma()

# B(2k) / 2k for k = 7 down to 1, where B are the Bernoulli numbers.
_DIGAMMA_SERIES = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
_DIGAMMA_SHIFT = 10  # From here on, the series is exact to float64.


def digamma(x: Array) -> Array:
    """The derivative of `lgamma`. It is built from primitives, so it is differentiable too."""
    wide = convert(x, dtypes.widened(x.dtype))
    negative = less(wide, 0)
    z = select(negative, sub(1, wide), wide)
    far = add(z, _DIGAMMA_SHIFT)
    inverse_square = square(div(1, far))
    series = mul(inverse_square, _DIGAMMA_SERIES[0])
    for coefficient in _DIGAMMA_SERIES[1:]:
        series = mul(inverse_square, add(series, coefficient))
    result = sub(sub(log(far), div(0.5, far)), series)
    for step in reversed(range(_DIGAMMA_SHIFT)):
        result = sub(result, div(1, add(z, step)))
    angle = mul(select(negative, sub(wide, round_even(wide)), 0.25), math.pi)
    cotangent = div(cos(angle), sin(angle))  # 1 / tan has an inexact derivative at its zeros.
    reflected = select(equal(wide, floor(wide)), math.nan, sub(result, mul(cotangent, math.pi)))
    result = select(equal(wide, 0), math.nan, select(negative, reflected, result))
    return convert(result, x.dtype, x.weak_type)
