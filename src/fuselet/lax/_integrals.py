"""The incomplete gamma and beta functions, and the modified Bessel functions.

Each is a series or a continued fraction, summed in float64 for as many terms as its parameters
need. The derivative with respect to a parameter is that of the sum, in forward mode.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fuselet._api.autodiff import jvp
from fuselet._api.custom import custom_jvp
from fuselet._api.custom_site import SymbolicZero
from fuselet._api.eager_jit import eager_jit
from fuselet._core import config, dtypes
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet._primitives.arithmetic import sign
from fuselet._primitives.elementwise import broadcast_shapes, convert, select, stop_gradient
from fuselet._primitives.functions import exp, lgamma, log, log1p, sqrt
from fuselet._primitives.movement import broadcast_to, full
from fuselet._primitives.promotion import like, promote_real
from fuselet.lax._control_loops import fori_loop

_Formula = Callable[..., Array]
_Ratio = tuple[Array, Array]
_BLOCK = 8
_LARGE = 20.0  # From here on, the asymptotic series of a Bessel function is exact in float64.


def _slope(formula: _Formula, n: int, *operands: Array) -> Array:
    def varied(x: Array) -> Array:
        return formula(*operands[:n], x, *operands[n + 1 :])

    derivative: Array = jvp(varied, [operands[n]], [full(operands[n].type, 1)])[1]
    return derivative


def with_slopes(formula: _Formula, last: _Formula | None = None) -> _Formula:
    """Give a loop derivatives of all orders in reverse mode. `last` is that in the last operand."""

    def rule(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Any]:
        slopes = [with_slopes(partial(_slope, formula, n)) for n in range(len(primals))]
        pairs = zip(tangents, [*slopes[:-1], last or slopes[-1]], strict=True)
        with config.override(enable_x64=True):
            terms = [
                dx * slope(*primals) for dx, slope in pairs if not isinstance(dx, SymbolicZero)
            ]
            return ruled(*primals), sum(terms[1:], terms[0])

    ruled: custom_jvp[Array] = custom_jvp(formula)
    ruled.defjvp(rule, symbolic_zeros=True)
    return ruled


def in_float64(formula: _Formula, *values: ArrayLike) -> Array:
    """As `rounded_once`, on broadcast operands, for a formula that needs float64."""
    arrays = promote_real(*values)
    shape = broadcast_shapes("a special function", *[x.shape for x in arrays])
    with config.override(enable_x64=True):
        return like(
            formula(*[broadcast_to(convert(x, dtypes.float64), shape) for x in arrays]), arrays[0]
        )


def _backwards(
    levels: Array, level: Callable[[Array, Array, Array], _Ratio], start: Array
) -> Array:
    """Evaluate a nested fraction from the depth that its slowest element needs, outwards.

    `level(n, top, bottom)` takes the value below level `n` to that above it. Carrying the two parts
    leaves one division for each block of levels.
    """
    deepest = select(levels < math.inf, stop_gradient(levels), 0).max(initial=0)
    blocks = convert(deepest / _BLOCK, dtypes.int32) + 1

    def block(done: Array, value: Array) -> Array:
        ratio = value, full(value.type, 1)
        for step in range(_BLOCK):
            ratio = level(like((blocks - done) * _BLOCK - step, value), *ratio)
        return ratio[0] / ratio[1]

    return fori_loop(0, blocks, block, start)


def _depth(digits: int, shape: Array) -> Array:
    """The levels after which a tail has so many digits, in the worst case of its argument."""
    return 0.4 * digits**2 + 2.3 * sqrt(digits * abs(shape))


def _digits(*values: ArrayLike) -> int:
    return 16 if promote_real(*values)[0].dtype == dtypes.float64 else 9


def _gamma_tails(digits: int, a: Array, x: Array) -> tuple[Array, Array]:
    """The smaller tail of a gamma distribution at `x`, and whether that is the lower one."""
    is_lower, inside = x < a + 1, (x > 0) & (a > 0) & (x + a < math.inf)
    shape, at = select(inside, a, 1), select(inside, x, select(is_lower, 1, full(x.type, 3)))
    unit = stop_gradient(1 / (at + shape + 1))  # It keeps the parts of a ratio in range.

    def level(n: Array, top: Array, bottom: Array) -> _Ratio:
        """A term of the lower tail's series, or a level of the upper one's continued fraction."""
        below = select(is_lower, shape + n, n * (shape - n) * unit) * unit * bottom
        above = select(is_lower, at, at - shape + (2 * n - 1)) * unit * top
        return above + below, select(is_lower, below, top)

    levels = _depth(digits, shape)
    value = _backwards(levels, level, select(is_lower, 1, (at + levels) * unit))
    factor = exp(shape * log(at) - at - lgamma(shape))
    tail = select(inside, factor * select(is_lower, value / shape, unit / value), 0)
    is_valid = (a >= 0) & (x >= 0) & ((a > 0) | (x > 0))
    return select(is_valid, tail, math.nan), is_lower & (a > 0)


def _igamma(digits: int, a: Array, x: Array) -> Array:
    tail, is_lower = _gamma_tails(digits, a, x)
    return select(is_lower, tail, 1 - tail)


def _igammac(digits: int, a: Array, x: Array) -> Array:
    tail, is_lower = _gamma_tails(digits, a, x)
    return select(is_lower, 1 - tail, tail)


def _log_power(x: Array, exponent: Array) -> Array:
    return exponent * log(select((exponent == 0) & (x == 0), 1, x))


def _gamma_density(a: Array, x: Array) -> Array:
    return exp(_log_power(x, a - 1) - x - lgamma(a))


def log_beta(a: Array, b: Array) -> Array:
    """In float64, where the terms cancel only above about 1e9."""
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def _betainc(digits: int, a: Array, b: Array, x: Array) -> Array:
    is_lower, inside = x < (a + 1) / (a + b + 2), (x > 0) & (x < 1)
    p, q = select(is_lower, a, b), select(is_lower, b, a)
    at = select(inside, select(is_lower, x, 1 - x), (p + 1) / (p + q + 2) / 2)
    unit = stop_gradient(1 / (p + 1))

    def levels(m: Array, top: Array, bottom: Array) -> _Ratio:
        even, odd = m * (q - m), -(p + m - 1) * (p + q + m - 1)
        middle = ((p + (2 * m - 1)) * top + even * (at * unit) * bottom) * unit
        return ((p + (2 * m - 2)) * middle + odd * (at * unit) * top) * unit, middle

    fraction = _backwards(_depth(digits, select(p < q, p, q)), levels, full(x.type, 1)) / unit
    tail = select(inside, exp(p * log(at) + q * log1p(-at) - log_beta(p, q)) / fraction, 0)
    is_valid = (a > 0) & (b > 0) & (x >= 0) & (x <= 1)
    return select(is_valid, select(is_lower, tail, 1 - tail), math.nan)


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return exp(_log_power(x, a - 1) + _log_power(1 - x, b - 1) - log_beta(a, b))


def _bessel(order: int, x: Array) -> Array:
    """`exp(-abs(x)) * I(x)`, for the order 0 or 1."""
    is_small = abs(x) < _LARGE
    near, far = select(is_small, x, 0), select(is_small, _LARGE, abs(x))
    series = expansion = full(x.type, 1)
    squared, inverse = near * near, 1 / far
    for k in range(40, 0, -1):
        series = 1 + series * squared * (1 / (4 * k * (k + order)))
    for k in range(24, 0, -1):
        expansion = 1 + expansion * inverse * (((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    small, large = series * exp(-abs(near)), expansion / sqrt(2 * math.pi * far)
    if order:
        small, large = small * near / 2, select(x < 0, -large, large)
    return select(is_small, small, large)


def _i0e(x: Array) -> Array:
    return _bessel(0, x)


def _i1e(x: Array) -> Array:
    return _bessel(1, x)


def _i1e_slope(x: Array) -> Array:
    at = select(x == 0, 1, x)
    return select(x == 0, 0.5, _scaled_i0(at) - _scaled_i1(at) * (sign(at) + 1 / at))


_scaled_i0: _Formula = with_slopes(_i0e, lambda x: _scaled_i1(x) - sign(x) * _scaled_i0(x))
_scaled_i1: _Formula = with_slopes(_i1e, _i1e_slope)


@eager_jit
def igamma(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function."""
    return in_float64(with_slopes(partial(_igamma, _digits(a, x)), _gamma_density), a, x)


@eager_jit
def igammac(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - igamma(a, x)`, accurate in the tail."""
    formula = partial(_igammac, _digits(a, x))
    return in_float64(with_slopes(formula, lambda a, x: -_gamma_density(a, x)), a, x)


@eager_jit
def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function."""
    return in_float64(with_slopes(partial(_betainc, _digits(a, b, x)), _beta_density), a, b, x)


@eager_jit
def bessel_i0e(x: ArrayLike) -> Array:
    """The modified Bessel function of order 0, times `exp(-abs(x))`."""
    return in_float64(_scaled_i0, x)


@eager_jit
def bessel_i1e(x: ArrayLike) -> Array:
    """The modified Bessel function of order 1, times `exp(-abs(x))`."""
    return in_float64(_scaled_i1, x)


@eager_jit
def bessel_i0(x: ArrayLike) -> Array:
    """The modified Bessel function of order 0."""
    return in_float64(lambda x: _scaled_i0(x) * exp(x * sign(x)), x)
