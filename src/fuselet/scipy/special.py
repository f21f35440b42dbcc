"""Special functions. Integers become floats, and narrow floats compute in float32."""

from __future__ import annotations

import math

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import Axes
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import functions
from fuselet._primitives.arithmetic import absolute, add, div, mul, neg, sign, sub
from fuselet._primitives.bits import bit_and, bit_not
from fuselet._primitives.elementwise import convert, equal, less, select
from fuselet._primitives.functions import exp, log, log1p, sqrt, square
from fuselet._primitives.movement import full
from fuselet._primitives.promotion import like, promote_inexact
from fuselet.lax import _integrals, _softmax, _zeta
from fuselet.lax._formulas import holomorphic, rounded_once, with_slope
from fuselet.lax._integrals import betainc, in_float64
from fuselet.lax._softmax import logsumexp
from fuselet.scipy._exponential_integrals import exp1, expi
from fuselet.scipy._gamma import (
    beta,
    betaln,
    comb,
    factorial,
    gamma,
    gammasgn,
    loggamma,
    multigammaln,
    poch,
)

__all__ = [
    "beta",
    "betainc",
    "betaln",
    "boxcox",
    "boxcox1p",
    "comb",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp1",
    "expi",
    "expit",
    "factorial",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "gammasgn",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "kl_div",
    "log_ndtr",
    "log_softmax",
    "loggamma",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "poch",
    "polygamma",
    "rel_entr",
    "softmax",
    "xlog1py",
    "xlogy",
    "zeta",
]

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@eager_jit
def erf(x: ArrayLike) -> Array:
    """The error function."""
    return rounded_once(functions.erf, x)


@eager_jit
def erfc(x: ArrayLike) -> Array:
    """`1 - erf(x)`, accurate in the tail."""
    return rounded_once(functions.erfc, x)


def _erfcx(x: Array) -> Array:
    is_far = x > 20  # A little further, `erfc` underflows.
    near, far = select(is_far, 0, x), select(is_far, x, 20)
    asymptote = (1 + _tail_series(0.5 / far / far, 8)) / far / math.sqrt(math.pi)
    return select(is_far, asymptote, exp(near * near) * functions.erfc(near))


@eager_jit
def erfcx(x: ArrayLike) -> Array:
    """`exp(x * x) * erfc(x)`, which does not underflow."""
    return in_float64(_erfcx, x)


@eager_jit
def erfinv(x: ArrayLike) -> Array:
    """The inverse of `erf`."""
    return rounded_once(functions.erf_inv, x)


@eager_jit
def gammaln(x: ArrayLike) -> Array:
    """The logarithm of the gamma function's absolute value."""
    return rounded_once(functions.lgamma, x)


@eager_jit
def digamma(x: ArrayLike) -> Array:
    """The derivative of `gammaln`."""
    return rounded_once(functions.digamma, x)


@eager_jit
def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `digamma` of order `n`, which is an integer."""
    if as_array(n).dtype not in dtypes.INTEGERS:
        raise ValueError(located(f"polygamma needs an integer order, not {as_array(n).type}."))
    return _zeta.polygamma(*promote_inexact(n, x))


def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    """The sum of `(q + k) ** -x` over all `k` from 0 on. Without `q` it is Riemann's, for x > 1."""
    return _zeta.zeta(*promote_inexact(x, 1 if q is None else q))


@eager_jit
def expit(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""
    return holomorphic(functions.logistic, x)


@with_slope(lambda x, y: div(1, mul(x, sub(1, x))))
def _logit(x: Array) -> Array:
    centred = sub(mul(x, 2), 1)  # Exact near 1/2, where the logarithm of the odds would cancel.
    near = mul(functions.atanh(centred), 2)
    return select(less(absolute(centred), 0.5), near, log(div(x, sub(1, x))))


@eager_jit
def logit(x: ArrayLike) -> Array:
    """`log(x / (1 - x))`: the inverse of `expit`."""
    return rounded_once(_logit, x)


def _times_logarithm(x: Array, y: Array, pole: int) -> Array:
    """`x * log(y - pole)`. Where `x` is 0 and the logarithm not finite, 0 with slopes of 0."""
    regular = bit_and(less(pole, y), less(y, math.inf))
    skipped = bit_and(bit_and(equal(x, 0), equal(y, y)), bit_not(regular))
    product = mul(x, (log1p if pole else log)(select(skipped, pole + 1, y)))
    return add(product, 0)  # Turns -0.0 into 0.0.


@eager_jit
def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, but 0 where `x` is 0, unless `y` is NaN."""
    return holomorphic(lambda x, y: _times_logarithm(x, y, 0), x, y)


@eager_jit
def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log1p(y)`, but 0 where `x` is 0, unless `y` is NaN."""
    return holomorphic(lambda x, y: _times_logarithm(x, y, -1), x, y)


@with_slope(lambda x, y: select(less(x, 0), 0, sub(-1, log(select(less(x, 0), 1, x)))))
def _entr(x: Array) -> Array:
    return select(less(x, 0), -math.inf, select(equal(x, 0), 0, neg(mul(x, log(x)))))


@eager_jit
def entr(x: ArrayLike) -> Array:
    """`-x * log(x)`; 0 at 0, and -inf below."""
    return rounded_once(_entr, x)


def _ndtr(x: Array) -> Array:
    return mul(functions.erfc(mul(x, -math.sqrt(0.5))), 0.5)


@eager_jit
def ndtr(x: ArrayLike) -> Array:
    """The distribution function of the standard normal distribution."""
    return rounded_once(_ndtr, x)


# The slope is one exponential, since the slopes of a quotient by `ndtr` would overflow.
@with_slope(lambda x, y: exp(sub(mul(square(x), -0.5), add(y, _LOG_ROOT_TWO_PI))))
def _log_ndtr_near(x: Array) -> Array:
    smaller = _ndtr(neg(absolute(x)))
    return select(less(0, x), log1p(neg(smaller)), log(smaller))


def _tail_series(step: Array, terms: int) -> Array:
    """The relative excess of `ndtr(x)` over `-pdf(x) / x` far below zero, for `step = x ** -2`."""
    series = mul(step, 0)
    for order in range(terms, 0, -1):
        series = mul(mul(step, 1 - 2 * order), add(series, 1))
    return series


def _log_ndtr(x: Array, terms: int) -> Array:
    edge = -30 if x.dtype == dtypes.float64 else -12  # A little further, `ndtr` underflows.
    tail, middle = select(less(x, edge), x, edge), select(less(x, edge), edge, x)
    series = _tail_series(square(div(1, tail)), terms)
    far = sub(add(mul(mul(tail, -0.5), tail), log1p(series)), add(log(neg(tail)), _LOG_ROOT_TWO_PI))
    return select(less(x, edge), far, _log_ndtr_near(middle))


@eager_jit
def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """`log(ndtr(x))`. Far below zero it is an asymptotic series of `series_order` terms."""
    if not isinstance(series_order, int) or not 0 <= series_order <= 30:
        raise ValueError(located(f"series_order is an int from 0 to 30, not {series_order!r}."))
    return rounded_once(lambda x: _log_ndtr(x, series_order), x)


@with_slope(lambda p, x: exp(add(mul(square(x), 0.5), _LOG_ROOT_TWO_PI)))
def _ndtri(p: Array) -> Array:
    """`erf_inv` in float64. Where even that cancels, the tail's asymptotic series is inverted."""
    central = mul(functions.erf_inv(sub(mul(convert(p, dtypes.float64), 2), 1)), math.sqrt(2))
    goal = log(p)
    squared = -2 * goal
    for _ in range(4):
        squared = -2 * (goal + _LOG_ROOT_TWO_PI - log1p(_tail_series(1 / squared, 6))) - log(
            squared
        )
    x = select((p > 0) & (p < 1e-9), -sqrt(squared), like(central, p))
    for _ in range(2 * (p.dtype == dtypes.float64)):  # Newton's steps add the remaining digits.
        reached = _log_ndtr(x, 6)
        step = (reached - goal) * exp(reached + x * x / 2 + _LOG_ROOT_TWO_PI)
        x = select((p > 0) & (p < 1e-2), x - step, x)
    return x


@eager_jit
def ndtri(p: ArrayLike) -> Array:
    """The inverse of `ndtr`."""
    return rounded_once(_ndtri, p)


def gammainc(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function."""
    return _integrals.igamma(a, x)


def gammaincc(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - gammainc(a, x)`, accurate in the tail."""
    return _integrals.igammac(a, x)


def i0e(x: ArrayLike) -> Array:
    """`i0(x) * exp(-abs(x))`."""
    return _integrals.bessel_i0e(x)


def i1e(x: ArrayLike) -> Array:
    """`i1(x) * exp(-abs(x))`."""
    return _integrals.bessel_i1e(x)


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of order 0."""
    return _integrals.bessel_i0(x)


@eager_jit
def i1(x: ArrayLike) -> Array:
    """The modified Bessel function of order 1."""
    return in_float64(lambda x: i1e(x) * exp(x * sign(x)), x)


def _rel_entr(p: Array, q: Array) -> Array:
    inside = (p > 0) & (q > 0)
    x, y = select(inside, p, 1), select(inside, q, 1)
    edge = select(
        (p == 0) & (q >= 0), 0, select((p == p) & (q == q), full(x.type, math.inf), p + q)
    )
    return select(inside, x * (log(x) - log(y)), edge)


@eager_jit
def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """`p * log(p / q)`; 0 where `p` is 0, and infinite where either is negative."""
    return rounded_once(_rel_entr, p, q)


@eager_jit
def kl_div(p: ArrayLike, q: ArrayLike) -> Array:
    """`rel_entr(p, q) - p + q`."""
    return rounded_once(lambda p, q: _rel_entr(p, q) - p + q, p, q)


def _box_cox(logarithm: Array, power: Array) -> Array:
    is_zero = power == 0
    finite = select(is_zero & (abs(logarithm) < math.inf), logarithm, 0)
    limit = logarithm + power * finite * finite / 2  # The second term carries the slope in `power`.
    safe = select(is_zero, 1, power)
    return select(is_zero, limit, functions.expm1(safe * logarithm) / safe)


@eager_jit
def boxcox(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """`(x ** lmbda - 1) / lmbda`, which is `log(x)` where `lmbda` is 0."""
    return rounded_once(lambda x, power: _box_cox(log(x), power), x, lmbda)


@eager_jit
def boxcox1p(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """`boxcox(1 + x, lmbda)`, accurate for small `x`."""
    return rounded_once(lambda x, power: _box_cox(log1p(x), power), x, lmbda)


def softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    """`exp(x)`, scaled to sum to 1 over `axis`, which by default is all axes."""
    return _softmax.softmax(x, axis)


def log_softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    """The logarithm of `softmax`."""
    return _softmax.log_softmax(x, axis)


def __dir__() -> list[str]:
    return __all__
