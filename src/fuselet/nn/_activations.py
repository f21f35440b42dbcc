"""Activation functions. Narrow floats compute in float32, forward and backward, and round once.

Values and derivatives stay finite wherever the true ones are, and take their limits at infinity.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from fuselet._api.custom import custom_jvp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_axis
from fuselet._core.dtypes import COMPLEX
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import functions
from fuselet._primitives.arithmetic import (
    absolute,
    add,
    clamp,
    div,
    maximum,
    minimum,
    mul,
    neg,
    sub,
)
from fuselet._primitives.bits import bit_and
from fuselet._primitives.elementwise import greater, less, less_equal, select, stop_gradient
from fuselet._primitives.functions import erfc, exp, expm1, log, log1p, logistic, sqrt, square
from fuselet._primitives.movement import split
from fuselet._primitives.promotion import promote, promote_numeric
from fuselet.lax._formulas import Formula, holomorphic, rounded_once, with_slope
from fuselet.numpy._math import logaddexp

_SATURATED = 1000.0  # Beyond this, every gate below is exactly 0 or 1, even in float64.
_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@eager_jit
def identity(x: ArrayLike) -> Array:
    """`x` itself."""
    return as_array(x)


@custom_jvp
def _relu(x: Array) -> Array:
    return maximum(x, 0)


@_relu.defjvp
def _relu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    y = _relu(*primals)  # The next layer saves y anyway, so testing y avoids saving x.
    return y, select(greater(y, 0), tangents[0], 0)


@eager_jit
def relu(x: ArrayLike) -> Array:
    """`max(x, 0)`. Its derivative at 0 is 0."""
    return _relu(*promote_numeric(x))


def _relu6(x: Array) -> Array:
    return select(bit_and(less(0, x), less(x, 6)), x, stop_gradient(clamp(0, x, 6)))


@eager_jit
def relu6(x: ArrayLike) -> Array:
    """`x` clipped to [0, 6]. Its derivative at both ends is 0."""
    return _relu6(promote(x, 6.0)[0])


@eager_jit
def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """`x`, times `negative_slope` where it is negative."""

    def formula(x: Array, slope: Array) -> Array:
        return mul(x, select(less(x, 0), slope, 1))

    return rounded_once(formula, x, negative_slope)


@eager_jit
def hard_tanh(x: ArrayLike) -> Array:
    """`x` clipped to [-1, 1]. Its derivative at both ends is 1."""
    (x,) = promote_numeric(x)
    return select(greater(x, 1), 1, select(less(x, -1), -1, x))


def _hard_sigmoid(x: Array) -> Array:
    return div(_relu6(add(x, 3)), 6)


@eager_jit
def hard_sigmoid(x: ArrayLike) -> Array:
    """`relu6(x + 3) / 6`."""
    return rounded_once(_hard_sigmoid, x)


@eager_jit
def hard_silu(x: ArrayLike) -> Array:
    """`x * hard_sigmoid(x)`."""
    return rounded_once(lambda x: mul(maximum(x, -3), _hard_sigmoid(x)), x)


@eager_jit
def sparse_sigmoid(x: ArrayLike) -> Array:
    """`(x + 1) / 2` clipped to [0, 1]: the derivative of `sparse_plus`."""
    return rounded_once(lambda x: mul(clamp(0, add(x, 1), 2), 0.5), x)


@eager_jit
def sparse_plus(x: ArrayLike) -> Array:
    """0 up to -1, `x` from 1, and `(x + 1)**2 / 4` between."""

    def formula(x: Array) -> Array:
        middle = select(less_equal(x, -1), -1, minimum(x, 1))
        return select(less_equal(1, x), x, mul(square(add(middle, 1)), 0.25))

    return rounded_once(formula, x)


@eager_jit
def sigmoid(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""
    return holomorphic(logistic, x)


@eager_jit
def tanh(x: ArrayLike, /) -> Array:
    """The hyperbolic tangent."""
    return holomorphic(functions.tanh, x)


@with_slope(lambda x, y: square(div(1, add(absolute(x), 1))))
def _soft_sign(x: Array) -> Array:
    x = clamp(-1e30, x, 1e30)
    return div(x, add(absolute(x), 1))


@eager_jit
def soft_sign(x: ArrayLike) -> Array:
    """`x / (|x| + 1)`."""
    return rounded_once(_soft_sign, x)


@with_slope(lambda x, y: logistic(x))
def _softplus(x: Array) -> Array:
    if x.dtype in COMPLEX:
        return logaddexp(x, 0)
    return add(maximum(x, 0), log1p(exp(neg(absolute(x)))))


@eager_jit
def softplus(x: ArrayLike) -> Array:
    """`log(1 + exp(x))`."""
    return holomorphic(_softplus, x)


@eager_jit
def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`."""
    return holomorphic(lambda x: neg(_softplus(neg(x))), x)


@with_slope(lambda x, y: div(exp(neg(x)), neg(expm1(neg(x)))))
def _log1mexp(x: Array) -> Array:
    return select(less(x, math.log(2)), log(neg(expm1(neg(x)))), log1p(neg(exp(neg(x)))))


@eager_jit
def log1mexp(x: ArrayLike) -> Array:
    """`log(1 - exp(-x))`, for `x` that is not negative."""
    return rounded_once(_log1mexp, x)


@eager_jit
def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    """`(x + sqrt(x**2 + b)) / 2`."""

    def formula(x: Array, b: Array) -> Array:
        # This is max(x, 0) + b / 2 / (sqrt(x**2 + b) + |x|), which neither cancels nor overflows.
        size = minimum(absolute(x), 1e37)
        unit = stop_gradient(maximum(size, 1))
        root = mul(unit, sqrt(add(square(div(size, unit)), div(div(b, unit), unit))))
        total = add(root, size)
        excess = div(mul(b, 0.5), select(less_equal(total, 0), 1, total))
        return add(select(less(x, 0), 0, x), excess)

    return rounded_once(formula, x, b)


def _elu(x: Array, alpha: Array | float, width: Array | None = None) -> Array:
    positive = greater(x, 0)
    low = select(positive, 0, x)  # The branch that is not taken must not overflow.
    return select(positive, x, mul(alpha, expm1(low if width is None else div(low, width))))


@eager_jit
def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return rounded_once(_elu, x, alpha)


@eager_jit
def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    return rounded_once(lambda x, alpha: _elu(x, alpha, alpha), x, alpha)


@eager_jit
def selu(x: ArrayLike) -> Array:
    """`elu` with the two constants that keep a mean of 0 and a variance of 1."""
    return rounded_once(lambda x: mul(_elu(x, _SELU_ALPHA), _SELU_SCALE), x)


def _gated(gate: Formula, gate_slope: Callable[[Array, Array], Array]) -> Formula:
    """`x * gate(x)` for a gate that rises from 0 to 1. Bounding x keeps `inf * 0` out of it."""

    def slope(x: Array, y: Array) -> Array:
        x = maximum(x, -_SATURATED)
        bounded, opening = minimum(x, _SATURATED), gate(x)
        return add(opening, mul(bounded, gate_slope(bounded, opening)))

    @with_slope(slope)
    def gated(x: Array) -> Array:
        x = maximum(x, -_SATURATED)
        return mul(x, gate(x))

    return gated


def _logistic_slope(y: Array) -> Array:
    return mul(y, sub(1, y))


_silu = _gated(logistic, lambda x, gate: _logistic_slope(gate))
_mish = _gated(
    lambda x: functions.tanh(_softplus(x)), lambda x, gate: mul(sub(1, square(gate)), logistic(x))
)
_exact_gelu = _gated(
    lambda x: mul(erfc(mul(x, -math.sqrt(0.5))), 0.5),
    lambda x, gate: mul(exp(mul(square(x), -0.5)), 1 / math.sqrt(2 * math.pi)),
)
# (1 + tanh(u)) / 2 is logistic(2u), which takes fewer steps and does not cancel in the tail.
_tanh_gelu = _gated(
    lambda x: logistic(mul(x, add(mul(square(x), _GELU_CUBIC), _GELU_LINEAR))),
    lambda x, gate: mul(_logistic_slope(gate), add(mul(square(x), 3 * _GELU_CUBIC), _GELU_LINEAR)),
)


@eager_jit
def silu(x: ArrayLike) -> Array:
    """`x * sigmoid(x)`."""
    return holomorphic(_silu, x)


@eager_jit
def mish(x: ArrayLike) -> Array:
    """`x * tanh(softplus(x))`."""
    return rounded_once(_mish, x)


@eager_jit
def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """`x` times the normal CDF of `x`, or its approximation by `tanh`."""
    return holomorphic(_tanh_gelu if approximate else _exact_gelu, x)


@eager_jit
def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The first half of an axis, times the sigmoid of the second."""
    x = as_array(x)
    axis = as_axis(axis, x.ndim)
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise ValueError(located(f"glu halves axis {axis} of {x.type}, so its size must be even."))
    return rounded_once(lambda a, b: mul(a, logistic(b)), *split(x, [half, half], axis))


swish, hard_swish = silu, hard_silu
