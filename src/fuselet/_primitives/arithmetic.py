"""Arithmetic. Integers wrap, and never trap."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Operation, Tangents
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._primitives.elementwise import Elementwise, Flat, convert, equal, less, select


class Smooth(Elementwise):
    """A differentiable function. Rules use the result `y` where that saves a residual."""

    def partial(self, position: int, *arguments: Any) -> Array:
        """The change of `y` for a change `d` of one operand, given `(d, *operands, y)`."""
        return self.derivative(*arguments)

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        """`partial`, for a function of one operand."""
        raise self._no_derivative()

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        changes = enumerate(tangents)
        return reduce(
            add, [self.partial(k, d, *primals, result) for k, d in changes if d is not None]
        )


def known_factor(name: str, factor: Array | Type) -> Array:
    """Check that a factor is known. A product of two linear operands has no transpose."""
    if isinstance(factor, Type):
        raise TypeError(located(f"{name} is not linear in these operands, so it has no transpose."))
    return factor


def product_rule(product: Operation, primals: Sequence[Array], tangents: Tangents) -> Array:
    """The tangent of an operation that is linear in each of its first two operands."""
    (a, b, *rest), (da, db, *_) = primals, tangents
    pairs = (da, b), (a, db)
    return reduce(add, [product(x, y, *rest) for x, y in pairs if x is not None and y is not None])


class Add(Smooth):
    function, accepts = np.add, dtypes.NUMBERS

    def partial(self, position: int, d: Array, *_: Array) -> Array:
        return d

    def cotangents(self, cotangent: Array, *operands: Any) -> Tangents:
        return [cotangent, cotangent]


class Accumulate(Add):
    """Adds the terms of a gradient. The user chose no order, so the compiler may regroup them."""

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        return reduce(self, [d for d in tangents if d is not None])


class Sub(Smooth):
    function, accepts = np.subtract, dtypes.NUMBERS

    def partial(self, position: int, d: Array, *_: Array) -> Array:
        return neg(d) if position else d

    def cotangents(self, cotangent: Array, a: Any, b: Any) -> Tangents:
        return [cotangent, neg(cotangent) if isinstance(b, Type) else None]


class Neg(Smooth):
    function, accepts = np.negative, dtypes.NUMBERS

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return neg(d)

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        return [neg(cotangent)]


class Mul(Smooth):
    function, accepts = np.multiply, dtypes.NUMBERS

    def partial(self, position: int, d: Array, a: Array, b: Array, y: Array) -> Array:
        return mul(d, a if position else b)

    def cotangents(self, cotangent: Array, a: Any, b: Any) -> Tangents:
        if isinstance(a, Type):
            return [mul(cotangent, known_factor(self.name, b))]
        return [None, mul(cotangent, a)]


class Div(Smooth):
    """Division. Integers are truncated, and dividing one by zero sets all bits."""

    accepts, cost = dtypes.NUMBERS, 8

    @staticmethod
    def function(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.dtype in dtypes.INEXACT:
            return a / b
        return np.where(b == 0, ~np.zeros_like(a), (a - Rem.function(a, b)) // b)

    def partial(self, position: int, d: Array, a: Array, b: Array, y: Array) -> Array:
        return mul(d, neg(div(y, b))) if position else div(d, b)

    def cotangents(self, cotangent: Array, a: Any, b: Any) -> Tangents:
        return [div(cotangent, known_factor(self.name, b))]


class Rem(Smooth):
    """The remainder with the sign of the dividend. An integer modulo zero is itself."""

    accepts, cost = dtypes.REALS, 20

    @staticmethod
    def function(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.fmod(a, b) if a.dtype in dtypes.FLOATS else np.where(b == 0, a, np.fmod(a, b))

    def partial(self, position: int, d: Array, a: Array, b: Array, y: Array) -> Array:
        return mul(d, round_even(div(sub(y, a), b))) if position else d


class Abs(Smooth):
    function, accepts = np.abs, dtypes.REALS

    def derivative(self, d: Array, x: Array, y: Array) -> Array:
        return select(less(x, 0), neg(d), d)


class _Extreme(Smooth):
    """The greater or lesser of two values. NaN wins, and a tie shares the gradient.

    Complex numbers are ordered by their real parts, and then by their imaginary parts.
    """

    accepts = dtypes.COMPUTED

    def partial(self, position: int, d: Array, a: Array, b: Array, y: Array) -> Array:
        own, other = (b, a) if position else (a, b)
        share = sub(1, mul(convert(equal(other, y), y.dtype, y.weak_type), 0.5))
        return select(equal(own, y), mul(d, share), 0)


class Max(_Extreme):
    @staticmethod
    def function(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return _order_zeros(np.maximum(a, b), a, b, np.bitwise_and)


class Min(_Extreme):
    @staticmethod
    def function(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return _order_zeros(np.minimum(a, b), a, b, np.bitwise_or)


def _order_zeros(result: np.ndarray, a: np.ndarray, b: np.ndarray, merge: np.ufunc) -> np.ndarray:
    """Order -0.0 below 0.0 by merging the bits of a tie. NumPy returns either of the zeros."""
    if a.dtype not in dtypes.FLOATS or not (ties := a == b).any():
        return result
    bits = f"u{a.itemsize}"
    return np.where(ties, np.asarray(merge(a.view(bits), b.view(bits))).view(a.dtype), result)


class Sign(Flat):
    accepts = dtypes.NUMBERS

    @staticmethod
    def function(x: np.ndarray) -> np.ndarray:
        return np.where(x == 0, x, np.sign(x))


class Floor(Flat):
    function = np.floor


class Ceil(Flat):
    function = np.ceil


class RoundEven(Flat):
    function = np.rint


class RoundAway(Flat):
    @staticmethod
    def function(x: np.ndarray) -> np.ndarray:
        whole = np.trunc(x)
        return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


class Nextafter(Flat):
    function, accepts = np.nextafter, frozenset({dtypes.float32, dtypes.float64})


add, sub, neg, mul, div, rem = Add(), Sub(), Neg(), Mul(), Div(), Rem()
accumulate = Accumulate()
absolute, maximum, minimum, sign = Abs(), Max(), Min(), Sign()
floor, ceil, round_even, round_away = Floor(), Ceil(), RoundEven(), RoundAway()
nextafter = Nextafter()


def clamp(least: Any, x: Array, most: Any) -> Array:
    return minimum(maximum(x, least), most)
