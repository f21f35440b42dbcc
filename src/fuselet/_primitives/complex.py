"""Taking complex numbers apart, and joining them. The arithmetic primitives accept them too.

Cotangents follow JAX: they pair with tangents by `real(cotangent * tangent)`, with no conjugate. So
the transpose of a product is a product, and the gradient of a real function is the conjugate of the
direction in which it rises.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Tangents
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import absolute, add, div, mul, neg
from fuselet._primitives.elementwise import Elementwise, equal, select
from fuselet._primitives.movement import concatenate, reshape, zeros


class _OfComplex(Elementwise):
    """A real function of a complex number."""

    accepts = dtypes.COMPLEX

    def type(self, *operands: Type) -> Type:
        z = super().type(*operands)
        return Type(z.shape, dtypes.real_of(z.dtype), z.weak_type)


class Part(_OfComplex):
    cost = 0

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        return self(tangents[0])


class Real(Part):
    cuda = "{0}.real"

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        return operands[0].real

    def cotangents(self, cotangent: Array, z: Type) -> Tangents:
        return [make_complex(cotangent, 0)]


class Imag(Part):
    cuda = "{0}.imag"

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        return operands[0].imag

    def cotangents(self, cotangent: Array, z: Type) -> Tangents:
        return [make_complex(0, neg(cotangent))]


class MakeComplex(Elementwise):
    """The complex number with a given real and imaginary part."""

    accepts, cost = frozenset({dtypes.float32, dtypes.float64}), 0

    def type(self, *operands: Type) -> Type:
        part = super().type(*operands)
        return Type(part.shape, dtypes.complex_of(part.dtype), part.weak_type)

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        a, b = np.broadcast_arrays(*operands)
        result = np.empty(a.shape, dtypes.complex_of(a.dtype))
        result.real, result.imag = a, b
        return result

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        return self(*[0 if d is None else d for d in tangents])

    def cotangents(self, cotangent: Array, a: Any, b: Any) -> Tangents:
        return [
            real(cotangent) if isinstance(a, Type) else None,
            neg(imag(cotangent)) if isinstance(b, Type) else None,
        ]


class Magnitude(_OfComplex):
    """The absolute value of a complex number. Its derivative at zero is zero."""

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        return np.abs(operands[0])

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        assert tangents[0] is not None
        length = select(equal(result, 0), 1, result)
        pairs = zip(parts(tangents[0]), parts(primals[0]), strict=True)
        return add(*[mul(d, div(part, length)) for d, part in pairs])


make_complex = MakeComplex()


def real(x: Array) -> Array:
    return Real()(x) if x.dtype in dtypes.COMPLEX else x


def imag(x: Array) -> Array:
    return Imag()(x) if x.dtype in dtypes.COMPLEX else zeros(x.type)


def conj(x: Array) -> Array:
    """The conjugate. A real array is returned as it is."""
    return make_complex(real(x), neg(imag(x))) if x.dtype in dtypes.COMPLEX else x


def parts(x: Array) -> tuple[Array, ...]:
    """The real and the imaginary part of a complex array, or else the array alone."""
    return (real(x), imag(x)) if x.dtype in dtypes.COMPLEX else (x,)


def side_by_side(a: Array, b: Array) -> Array:
    """Two arrays woven along their last axis, as the parts of complex numbers lie in memory."""
    columns = concatenate([reshape(part, (*a.shape, 1)) for part in (a, b)], a.ndim)
    return reshape(columns, (*a.shape[:-1], 2 * math.prod(a.shape[-1:])))


def by_parts(function: Callable[[Array], Array], x: Array) -> Array:
    """A function of real arrays, applied to both parts of a complex one."""
    results = list(map(function, parts(x)))
    return make_complex(*results) if results[1:] else results[0]


def magnitude(x: Array) -> Array:
    """The absolute value of any number."""
    return Magnitude()(x) if x.dtype in dtypes.COMPLEX else absolute(x)


def squared_magnitude(x: Array) -> Array:
    """`abs(x) ** 2`, which unlike `abs` is smooth at zero."""
    return reduce(add, [mul(part, part) for part in parts(x)])
