"""Tiny factorisations as pointwise work on single elements, which fuses with its neighbours.

An element is a stack of 1 x 1 matrices. A right-hand side stays in whole rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from fuselet._composite.linalg.base import above, beside, columns, rows
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import absolute, add, div, mul, sub
from fuselet._primitives.bits import bit_and
from fuselet._primitives.complex import conj, parts, real
from fuselet._primitives.elementwise import convert, equal, less, select
from fuselet._primitives.functions import sqrt
from fuselet._primitives.movement import broadcast_to, full, iota, reshape, zeros

MOST_ROWS = 8  # The number of equations grows with the cube.
_Rows = list[list[Array]]


def is_tiny(a: Array | Type) -> bool:
    return 0 < min(a.shape[-2:]) <= max(a.shape[-2:]) <= MOST_ROWS


def _rows(x: Array) -> list[Array]:
    return [rows(x, i, i + 1) for i in range(x.shape[-2])]


def _elements(a: Array) -> _Rows:
    return [[columns(row, j, j + 1) for j in range(a.shape[-1])] for row in _rows(a)]


def _joined(elements: _Rows) -> Array:
    return above(*[beside(*row) for row in elements])


def cholesky(a: Array) -> Array:
    lower, size, signs = _elements(a), a.shape[-1], []
    for j in range(size):
        for i in range(j, size):
            for k in range(j):
                lower[i][j] = sub(lower[i][j], mul(lower[i][k], conj(lower[j][k])))
        signs.append(less(0, real(lower[j][j])))
        root = lower[j][j] = convert(sqrt(real(lower[j][j])), a.dtype)
        for i in range(j + 1, size):
            lower[i][j] = div(lower[i][j], root)
    is_definite, zero = reduce(bit_and, signs), zeros(lower[0][0].type)
    return _joined(
        [
            [select(is_definite, x, float("nan")) if j <= i else zero for j, x in enumerate(row)]
            for i, row in enumerate(lower)
        ]
    )


def _eliminate(table: _Rows, steps: int) -> list[Array]:
    """LU with partial pivoting, in place. It returns the row that each step swapped with."""
    pivots = []
    for k in range(steps):
        later = range(k + 1, len(table))
        best, *sizes = (reduce(add, map(absolute, parts(row[k]))) for row in table[k:])
        pivot = full(Type(best.shape, dtypes.int32), k)
        for i, size in zip(later, sizes, strict=True):
            wins = less(best, size)
            best, pivot = select(wins, size, best), select(wins, i, pivot)
        pivots.append(pivot)
        displaced = table[k]
        for i in later:
            chosen, row = equal(pivot, i), table[i]
            table[k] = [select(chosen, x, y) for x, y in zip(row, table[k], strict=True)]
            table[i] = [select(chosen, y, x) for x, y in zip(row, displaced, strict=True)]
        divisor = select(equal(best, 0), 1, table[k][k])
        for row in table[k + 1 :]:
            row[k] = div(row[k], divisor)
            for j in range(k + 1, len(row)):
                row[j] = sub(row[j], mul(row[k], table[k][j]))
    return pivots


def _substitute(table: _Rows, sides: Sequence[Array], lower: bool, unit: bool) -> Array:
    known: dict[int, Array] = {}
    for i in range(len(sides))[:: 1 if lower else -1]:
        rest = sides[i]
        for k, x in known.items():
            rest = sub(rest, mul(table[i][k], x))
        known[i] = rest if unit else div(rest, table[i][i])
    return above(*[known[i] for i in range(len(sides))])


def triangular_solve(a: Array, b: Array, lower: bool, unit: bool) -> Array:
    return _substitute(_elements(a), _rows(b), lower, unit)


def solve(a: Array, b: Array) -> Array:
    table = [[*row, side] for row, side in zip(_elements(a), _rows(b), strict=True)]
    _eliminate(table, len(table) - 1)
    return _substitute(table, [row[-1] for row in table], False, False)


def lu(a: Array) -> list[Array]:
    table, rank = _elements(a), min(a.shape[-2:])
    pivots = _eliminate(table, rank)
    return [_joined(table), reshape(beside(*pivots), (*a.shape[:-2], rank))]


def permutation(pivots: Array, size: int, inverted: bool) -> Array:
    """Each position is followed back through the swaps, to the row that ends there."""
    order = broadcast_to(iota(dtypes.int32, (size,)), (*pivots.shape[:-1], size))
    for k in range(pivots.shape[-1])[:: 1 if inverted else -1]:
        other = columns(pivots, k, k + 1)
        order = select(equal(order, k), other, select(equal(order, other), k, order))
    return order
