"""The gamma function, and the ratios and logarithms of it that have names of their own."""

from __future__ import annotations

import math
from collections.abc import Callable

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core import config, dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import functions
from fuselet._primitives.elementwise import select
from fuselet._primitives.functions import exp, log, log1p
from fuselet._primitives.movement import full, iota
from fuselet._primitives.promotion import like
from fuselet.lax import _integrals
from fuselet.lax._formulas import rounded_once
from fuselet.lax._integrals import in_float64
from fuselet.lax._zeta import BERNOULLI


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x % 1 == 0)


def _sign(x: Array) -> Array:
    is_negative = (x < 0) & (x // 1 % 2 == 1) | (x == 0) & (1 / x < 0)
    is_undefined = (x < 0) & _is_pole(x) | (x != x) | (x == -math.inf)
    return select(is_undefined, math.nan, select(is_negative, -1, full(x.type, 1)))


@eager_jit
def gammasgn(x: ArrayLike) -> Array:
    """The sign of the gamma function, which is NaN at the negative integers."""
    return rounded_once(_sign, x)


def _complex_loggamma(z: Array) -> Array:
    """Stirling's series ten steps to the right. In the left half plane, the reflection formula."""
    is_left, is_below = z.real < 0.5, xp.signbit(z.imag)
    z = select(is_below, z.conj(), z)
    right = select(is_left, 1 - z, z)
    far, series = right + 10, 0 * z
    for order, number in reversed(list(enumerate(BERNOULLI, 1))):
        series = series / far / far + number / (2 * order * (2 * order - 1))
    value = (far - 0.5) * log(far) - far + math.log(2 * math.pi) / 2 + series / far
    for step in range(10):
        value = value - log(right + step)
    # This is the branch of `log(sin(pi * z) / pi)` that is continuous above the real axis.
    turn = 2j * math.pi * select(is_left, z - xp.round(z.real), 0.5)
    sine = log(-functions.expm1(turn)) - 1j * math.pi * (z - 0.5) - math.log(2 * math.pi)
    value = select(is_left, -sine - value, value)
    return select(is_below, value.conj(), value)


def _in_complex128(formula: Callable[[Array], Array], z: Array) -> Array:
    with config.override(enable_x64=True):
        is_pole = (z.imag == 0) & _is_pole(z.real)
        value = like(formula(select(is_pole, 1, z).astype(dtypes.complex128)), z)
        return select(is_pole, complex(math.nan, math.nan), value)


@eager_jit
def loggamma(x: ArrayLike) -> Array:
    """The principal logarithm of the gamma function. For real numbers up to zero it is NaN."""
    if xp.iscomplexobj(x):
        return _in_complex128(_complex_loggamma, as_array(x))
    return rounded_once(lambda x: select(x <= 0, math.nan, functions.lgamma(x)), x)


@eager_jit
def gamma(x: ArrayLike) -> Array:
    """The gamma function."""
    if xp.iscomplexobj(x):
        return _in_complex128(lambda z: exp(_complex_loggamma(z)), as_array(x))
    return in_float64(lambda x: _sign(x) * exp(functions.lgamma(x)), x)


@eager_jit
def betaln(a: ArrayLike, b: ArrayLike) -> Array:
    """The logarithm of the beta function's absolute value."""

    def formula(a: Array, b: Array) -> Array:
        small, large = select(a < b, a, b), select(a < b, b, a)
        is_far = large > 1e4
        n = select(is_far, large, 1e4)
        # Stirling's series for `gammaln(n) - gammaln(n + small)`, whose leading terms cancel.
        gap = small - small * log(n) - (n + small - 0.5) * log1p(small / n)
        gap = gap + small / (12 * n * (n + small))
        return select(is_far, functions.lgamma(small) + gap, _integrals.log_beta(a, b))

    return in_float64(formula, a, b)


@eager_jit
def beta(a: ArrayLike, b: ArrayLike) -> Array:
    """The beta function."""

    def formula(a: Array, b: Array) -> Array:
        return _sign(a) * _sign(b) * _sign(a + b) * exp(betaln(a, b))

    return in_float64(formula, a, b)


@eager_jit
def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the multivariate gamma function in `d` dimensions."""
    constant = d * (d - 1) * math.log(math.pi) / 4

    def formula(a: Array) -> Array:
        return functions.lgamma(a[..., None] - iota(a.dtype, (int(d),)) / 2).sum(-1) + constant

    return rounded_once(formula, a)


@eager_jit
def factorial(n: ArrayLike, exact: bool = False) -> Array:
    """`gamma(n + 1)`, and 0 below zero."""
    if exact:
        raise NotImplementedError(located("factorial gives floats. Use math.factorial for exact."))
    return in_float64(lambda n: select(n < 0, 0, gamma(select(n < 0, 0, n) + 1)), n)


@eager_jit
def comb(N: ArrayLike, k: ArrayLike, *, repetition: bool = False) -> Array:
    """The number of ways to choose `k` of `N` things."""

    def formula(n: Array, k: Array) -> Array:
        is_trivial = (k == 0) & (n >= 0) & repetition
        n = n + k - 1 if repetition else n
        is_none = (k > n) | (k < 0)
        n, k = select(is_none, 0, n), select(is_none, 0, k)
        return select(is_trivial, 1, select(is_none, 0, exp(-betaln(n - k + 1, k + 1)) / (n + 1)))

    return in_float64(formula, N, k)


@eager_jit
def poch(z: ArrayLike, m: ArrayLike) -> Array:
    """The rising factorial `gamma(z + m) / gamma(z)`."""

    def formula(z: Array, m: Array) -> Array:
        # Between two poles, the reflection formula gives the limit of the ratio.
        is_limit, is_zero = _is_pole(z) & _is_pole(z + m), _is_pole(z) & ~_is_pole(z + m)
        top, bottom = select(is_limit, 1 - z, z + m), select(is_limit, 1 - z - m, z)
        sign = select(is_limit & (m % 2 == 1), -1, _sign(top) * _sign(bottom))
        ratio = sign * exp(functions.lgamma(top) - functions.lgamma(bottom))
        return select(is_zero, 0, select(_is_pole(top), math.inf, ratio))

    return in_float64(formula, z, m)
