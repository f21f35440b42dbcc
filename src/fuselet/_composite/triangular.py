"""Triangular systems and the LU factorisation.

LAPACK computes large ones, on the host. Small ones are unrolled into ordinary primitives, so that
the loop of an implicit solver or of a sampler stays on the GPU.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from fuselet._composite.linalg import Factorization, dot, transposed
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Linear, Tangents
from fuselet._core.source import located
from fuselet._core.types import Shape, Type
from fuselet._primitives.arithmetic import absolute, add, div, known_factor, mul, sub
from fuselet._primitives.elementwise import convert, equal, less, less_equal, select
from fuselet._primitives.movement import (
    broadcast_to,
    concatenate,
    iota,
    or_zeros,
    reduce_sum,
    reshape,
    slice_axis,
)
from fuselet._primitives.reduction import Maximum, Minimum

_UNROLLED = 8  # Up to this many rows. Each takes a few small kernels; the host takes a round trip.


def triangle(x: Array, lower: bool, strict: bool) -> Array:
    """A matrix with zeros outside one of its triangles."""
    row, column = (iota(dtypes.int32, x.shape[-2:], axis) for axis in (0, 1))
    inside = (less if strict else less_equal)(*((column, row) if lower else (row, column)))
    return select(inside, x, 0)


def _row(x: Array, n: int) -> Array:
    return slice_axis(x, x.ndim - 2, n, n + 1)


def _column(x: Array, n: int) -> Array:
    return slice_axis(x, x.ndim - 1, n, n + 1)


class TriangularSolve(Factorization):
    """The `x` with `a @ x == b`. Only a triangle of `a` is read; with `unit`, not its diagonal."""

    lower: bool
    unit: bool

    def shapes(self, *matrices: Shape) -> Sequence[Shape]:
        return matrices[1:]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        (a, b), blas = operands, import_module("scipy.linalg.blas")
        trsm, x = blas.get_blas_funcs("trsm", operands), np.empty_like(b)
        for at in np.ndindex(a.shape[:-2]) if b.size else ():
            x[at] = trsm(1.0, a[at], b[at], lower=self.lower, diag=self.unit)
        return [x]

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        (a, b), (da, db) = primals, tangents
        (x,), change = self.bind(a, b), or_zeros(db, b.type)
        if da is not None:
            change = sub(change, dot(triangle(da, self.lower, self.unit), x))
        return [x], self.bind(a, change)

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        assert cotangents[0] is not None
        a = transposed(known_factor(self.name, operands[0]))
        return [None, *self.replace(lower=not self.lower).bind(a, cotangents[0])]


def triangular_solve(a: Array, b: Array, lower: bool, unit: bool) -> Array:
    """As `TriangularSolve`, for stacks of equal batch shape."""
    size = a.shape[-1]
    if not 0 < size <= _UNROLLED:
        return TriangularSolve(lower, unit).bind(a, b)[0]
    rows: dict[int, Array] = {}
    for n in range(size) if lower else reversed(range(size)):
        rest, factors = _row(b, n), _row(a, n)
        for k, known in rows.items():
            rest = sub(rest, mul(_column(factors, k), known))
        rows[n] = rest if unit else div(rest, _column(factors, n))
    return concatenate([rows[n] for n in range(size)], a.ndim - 2)


class Lu(Factorization):
    """Both triangles in one matrix, and, as floats, the row that each step swapped with."""

    def shapes(self, *matrices: Shape) -> Sequence[Shape]:
        return [matrices[0], (min(matrices[0]),)]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        (a,) = operands
        getrf = import_module("scipy.linalg.lapack").get_lapack_funcs("getrf", operands)
        both, pivots = (np.empty(x.shape, x.dtype) for x in self.types(Type(a.shape, a.dtype)))
        for at in np.ndindex(a.shape[:-2]) if a.size else ():
            both[at], pivots[at], _ = getrf(a[at])
        return both, pivots

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        (a,), (da,) = primals, tangents
        if da is None or a.shape[-1] != a.shape[-2]:
            raise NotImplementedError(located(f"lu has a derivative only if square, not {a.type}."))
        both, pivots = self.bind(a)
        order = permutation(convert(pivots, dtypes.int32), a.shape[-1])
        left = triangular_solve(both, reordered(da, order), True, True)
        inner = transposed(triangular_solve(transposed(both), transposed(left), True, False))
        below, above = triangle(inner, True, True), triangle(inner, False, False)
        lower = add(below, dot(triangle(both, True, True), below))
        return [both, pivots], [add(lower, dot(above, triangle(both, False, False))), None]


def _swapped(x: Array, n: int, other: Array) -> Array:
    """Exchange row `n` with the row whose number `other` holds, in the shape of one element."""
    rows = iota(dtypes.int32, (x.shape[-2], 1), 0)
    is_other, own = equal(rows, other), _row(x, n)
    moved = reshape(reduce_sum(select(is_other, x, 0), [x.ndim - 2]), own.shape)
    return select(equal(rows, n), moved, select(is_other, own, x))


def lu(a: Array) -> tuple[Array, Array]:
    """As `Lu`, with int32 pivots."""
    (height, width), axis = a.shape[-2:], a.ndim - 2
    if not 0 < min(height, width) <= max(height, width) <= _UNROLLED:
        both, swaps = Lu().bind(a)
        return both, convert(swaps, dtypes.int32)
    rows, columns = iota(dtypes.int32, (height, 1), 0), iota(dtypes.int32, (1, width), 1)
    pivots, single = [], (*a.shape[:-2], 1, 1)
    for n in range(min(height, width)):
        sizes = select(less(rows, n), -1, absolute(_column(a, n)))
        is_smaller = less(sizes, reshape(Maximum((axis,))(sizes), single))
        candidates = select(is_smaller, height - 1, select(less(rows, n), n, rows))
        pivots.append(reshape(Minimum((axis,))(candidates), single))
        a = _swapped(a, n, pivots[-1])
        pivot = _column(_row(a, n), n)
        factors = div(_column(a, n), select(equal(pivot, 0), 1, pivot))
        rest = select(less(n, columns), sub(a, mul(factors, _row(a, n))), a)
        a = select(less(n, rows), select(equal(columns, n), factors, rest), a)
    return a, reshape(concatenate(pivots, axis), (*a.shape[:-2], len(pivots)))


class Permutation(Factorization):
    """The order of some rows after a series of swaps."""

    size: int

    def types(self, *operands: Type) -> Sequence[Type]:
        return [Type((*operands[0].shape[:-1], self.size), dtypes.int32)]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        (pivots,) = operands
        orders: Any = np.empty((*pivots.shape[:-1], self.size), np.int32)
        for at in np.ndindex(pivots.shape[:-1]):
            order = list(range(self.size))
            for n, other in enumerate(pivots[at].tolist()):
                order[n], order[other] = order[other], order[n]
            orders[at] = order
        return [orders]


def permutation(pivots: Array, size: int) -> Array:
    if size > _UNROLLED:
        return Permutation(size).bind(pivots)[0]
    stack = pivots.shape[:-1]
    order = broadcast_to(iota(dtypes.int32, (size, 1), 0), (*stack, size, 1))
    for n in range(pivots.shape[-1]):
        order = _swapped(order, n, reshape(_column(pivots, n), (*stack, 1, 1)))
    return reshape(order, (*stack, size))


def reordered(x: Array, order: Array, inverse: bool = False) -> Array:
    """The rows of a stack of matrices, each in its own order or in the inverse of that."""
    stack = (iota(dtypes.int32, order.shape, axis) for axis in range(order.ndim - 1))
    return x[*stack, order.argsort(-1) if inverse else order]
