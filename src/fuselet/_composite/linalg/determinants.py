"""Determinants, whose first three derivatives are right for singular matrices too."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fuselet._composite.base import run_decomposed
from fuselet._composite.linalg.base import (
    Factorization,
    above,
    adjoint,
    as_column,
    as_element,
    as_row,
    beside,
    columns,
    diagonal,
    dot,
    grid,
    identity,
    inner,
    rows,
    times,
)
from fuselet._composite.linalg.spectral import Svd
from fuselet._composite.linalg.systems import Lu, inverse, lu_solve
from fuselet._control.cond import Cond
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.primitive import Tangents
from fuselet._core.types import Shape, Type
from fuselet._primitives.arithmetic import add, div, mul, neg, sub
from fuselet._primitives.bits import bit_and
from fuselet._primitives.complex import imag, magnitude, make_complex, real
from fuselet._primitives.elementwise import convert, equal, less, select, stop_gradient
from fuselet._primitives.functions import log
from fuselet._primitives.matmul import swap_last
from fuselet._primitives.movement import full, iota, pad, reduce_sum, reshape
from fuselet._primitives.reduction import reduce_min, reduce_product
from fuselet._transforms.jvp import jvp
from fuselet._transforms.stage import stage_closed

_POLYNOMIAL_ROWS = 3


def _pivots(both: Array, swaps: Array) -> Array:
    """Numbers whose product is the determinant, from the results of `Lu`."""
    stays = equal(swaps, iota(dtypes.int32, swaps.shape[-1:]))
    return select(stays, diagonal(both), neg(diagonal(both)))


def _product(x: Array) -> Array:
    return reduce_product(x, [x.ndim - 1])


def _cofactors_of_three(a: Array) -> Array:
    def rolled(down: int, across: int) -> Array:
        x = above(rows(a, down), rows(a, 0, down))
        return beside(columns(x, across), columns(x, 0, across))

    return sub(mul(rolled(1, 1), rolled(2, 2)), mul(rolled(1, 2), rolled(2, 1)))


def determinant(a: Array) -> Array:
    """Up to 3 x 3, it is a polynomial in the elements."""

    def expanded(row: int, rest: Sequence[int]) -> Array:
        first, *others = (columns(rows(a, row, row + 1), j, j + 1) for j in rest)
        if not others:
            return first
        total = mul(first, expanded(row + 1, rest[1:]))
        for k, x in enumerate(others, 1):
            minor = expanded(row + 1, [*rest[:k], *rest[k + 1 :]])
            total = (sub if k % 2 else add)(total, mul(x, minor))
        return total

    if not a.shape[-1]:
        return full(Type(a.shape[:-2], a.dtype), 1)
    if a.shape[-1] > _POLYNOMIAL_ROWS:
        return Determinant().bind(a)[0]
    return reshape(expanded(0, range(a.shape[-1])), a.shape[:-2])


class LogDeterminant(Factorization):
    """The sign of the determinant and the logarithm of its magnitude."""

    def results(self, dtype: DType, *matrices: Shape) -> Sequence[tuple[Shape, DType]]:
        return [((), dtype), ((), dtypes.real_of(dtype))]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return list(map(np.asarray, np.linalg.slogdet(operands[0])))

    def decompose(self, *operands: Array) -> Sequence[Array]:
        pivots = _pivots(*Lu().bind(*operands))
        sizes = magnitude(pivots)
        signs = div(pivots, convert(select(equal(sizes, 0), 1, sizes), pivots.dtype))
        return [_product(signs), reduce_sum(log(sizes), [sizes.ndim - 1])]

    def tangents(self, a: Array, da: Array, *results: Array) -> Tangents:
        growth = inner(swap_last(inverse(a)), da)
        is_complex = a.dtype in dtypes.COMPLEX
        return [
            mul(results[0], make_complex(0, imag(growth))) if is_complex else None,
            real(growth),
        ]


class Determinant(Factorization):
    def results(self, dtype: DType, *matrices: Shape) -> Sequence[tuple[Shape, DType]]:
        return [((), dtype)]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return [np.asarray(np.linalg.det(operands[0]))]

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return [_product(_pivots(*Lu().bind(*operands)))]

    def tangents(self, a: Array, da: Array, *results: Array) -> Tangents:
        return [inner(Cofactors().bind(a)[0], da)]


def _rotated_back(adjugate: Array, u: Array, vh: Array) -> Array:
    """The cofactors of `u @ b @ vh`, from the adjugate of `b`."""
    sign = as_element(determinant(dot(u, vh)))
    return mul(sign, swap_last(dot(adjoint(vh), dot(adjugate, adjoint(u)))))


def _cofactors_by_svd(a: Array, by_inverse: Array, is_sound: Array) -> list[Array]:
    s, u, vh = Svd().bind(a)
    others = _product(select(equal(*grid(a.shape)), 1, as_row(s)))
    found = _rotated_back(times(identity(a.shape, a.dtype), as_row(others)), u, vh)
    return [select(as_element(is_sound), by_inverse, found)]


def _smooth_cofactors(a: Array) -> list[Array]:
    """A formula that can be differentiated at a singular matrix.

    In the basis of its singular vectors, the three least singular values are split off. Their Schur
    complement enters as a polynomial, and only the rest is inverted. If that is singular too, these
    derivatives vanish, and a tiny value in place of a zero gives them.
    """
    fixed, split = stop_gradient(a), a.shape[-1] - _POLYNOMIAL_ROWS
    s, u, vh = Svd().bind(fixed)
    largest = columns(s, 0, 1)
    tiny = mul(select(equal(largest, 0), 1, largest), float(np.finfo(s.dtype).eps) ** 2)
    is_inverted = less(iota(dtypes.int32, s.shape[-1:]), split)
    s = select(bit_and(is_inverted, equal(s, 0)), tiny, s)
    change = dot(adjoint(u), dot(sub(a, fixed), adjoint(vh)))
    b = add(times(identity(a.shape, a.dtype), as_column(s)), change)
    top, bottom = rows(b, 0, split), rows(b, split)
    corner = columns(top, 0, split)
    inverted = inverse(corner)
    right, left = dot(inverted, columns(top, split)), dot(columns(bottom, 0, split), inverted)
    complement = sub(columns(bottom, split), dot(left, columns(top, split)))
    unit, adjugate = identity(complement.shape, a.dtype), swap_last(_cofactors_of_three(complement))
    widths = [(0, 0, 0)] * (a.ndim - 2) + [(0, _POLYNOMIAL_ROWS, 0)] * 2
    whole = add(
        mul(as_element(determinant(complement)), pad(inverted, 0, widths)),
        dot(above(neg(right), unit), dot(adjugate, beside(neg(left), unit))),
    )
    return [_rotated_back(mul(as_element(determinant(corner)), whole), u, vh)]


class Cofactors(Factorization):
    """The gradient of the determinant. Only where the inverse fails does it come from the SVD."""

    def results(self, dtype: DType, *matrices: Shape) -> Sequence[tuple[Shape, DType]]:
        return [(matrices[0], dtype)]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return run_decomposed(self, *operands)

    def decompose(self, *operands: Array) -> Sequence[Array]:
        (a,) = operands
        both, swaps = Lu().bind(a)
        value, info = _product(_pivots(both, swaps)), np.finfo(a.dtype)
        found = mul(as_element(value), lu_solve(both, swaps, identity(a.shape, a.dtype), True))
        is_finite = reduce_min(less(magnitude(found), float("inf")), [a.ndim - 2, a.ndim - 1])
        is_sound = bit_and(is_finite, less(float(info.tiny), magnitude(value)))
        types = a.type, found.type, is_sound.type
        branches = _cofactors_by_svd, lambda a, found, is_sound: [found]
        index = convert(reduce_min(is_sound, range(is_sound.ndim)), dtypes.int32)
        choice = Cond(tuple(stage_closed(branch, types) for branch in branches))
        return choice.bind(index, a, found, is_sound)

    def tangents(self, a: Array, da: Array, *results: Array) -> Tangents:
        return jvp(_smooth_cofactors, [a], [da])[1]
