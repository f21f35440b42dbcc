"""Linear systems, and the LU factorisation that solves them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from fuselet._composite.base import run_decomposed
from fuselet._composite.linalg import unrolled
from fuselet._composite.linalg.base import Factorization, dot, identity, lapack, triangle
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.primitive import Axis, Batched, Linear, Tangents
from fuselet._core.types import Shape, Type
from fuselet._primitives.arithmetic import add, known_factor, sub
from fuselet._primitives.elementwise import less, select
from fuselet._primitives.indexing import Gather
from fuselet._primitives.matmul import swap_last
from fuselet._primitives.movement import broadcast_to, iota, or_zeros, pad, reshape, transpose


def _is_tall_stack(a: np.ndarray) -> bool:
    """Whether NumPy is faster along the stack than LAPACK is at one matrix after another."""
    return unrolled.is_tiny(Type(a.shape, a.dtype)) and math.prod(a.shape[:-2]) > a.shape[-1] ** 3


class System(Factorization):
    """The solution `x` for a square matrix `a` and right-hand sides `b`. It is linear in `b`."""

    def __call__(self, a: Array, b: Array) -> Array:
        """The stacks broadcast. Where `a` would repeat, the sides join its columns instead."""
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a = reshape(a, (1,) * (len(stack) + 2 - a.ndim) + a.shape)
        b = broadcast_to(b, stack + b.shape[-2:])
        shared = [k for k, size in enumerate(stack) if size != a.shape[k]]
        if not shared:
            return self.bind(a, b)[0]
        own = [k for k in range(len(stack) + 1) if k not in shared]
        order = [*own, *shared, b.ndim - 1]
        moved = transpose(b, order)
        shape = moved.shape[: len(own)]
        sides = reshape(moved, (*shape, math.prod(moved.shape[len(own) :])))
        (x,) = self.bind(reshape(a, (*shape, a.shape[-1])), sides)
        return transpose(reshape(x, moved.shape), sorted(range(b.ndim), key=order.__getitem__))

    def results(self, dtype: DType, *matrices: Shape) -> Sequence[tuple[Shape, DType]]:
        return [(matrices[1], dtype)]

    def matrix(self, a: Array) -> Array:
        """The part of `a`, or of its tangent, that multiplies `x`."""
        raise NotImplementedError

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        (a, b), (da, db) = primals, tangents
        x, change = self(a, b), or_zeros(db, b.type)
        return [x], [self(a, change if da is None else sub(change, dot(self.matrix(da), x)))]

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        return [self(*operands)], [True]


class TriangularSolve(System):
    """`a @ x == b`. Only a triangle of `a` is read; with `unit`, not its diagonal."""

    lower: bool
    unit: bool = False

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        if _is_tall_stack(operands[0]):
            return run_decomposed(self, *operands)
        trsm = import_module("scipy.linalg").get_blas_funcs("trsm", operands)
        return self.each_matrix(
            lambda a, b: [trsm(1.0, a, b, lower=self.lower, diag=self.unit)], *operands
        )

    def decompose(self, *operands: Array) -> Sequence[Array] | None:
        a, b = operands
        if not unrolled.is_tiny(a):
            return None
        return [unrolled.triangular_solve(a, b, self.lower, self.unit)]

    def matrix(self, a: Array) -> Array:
        return triangle(a, self.lower, self.unit)

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        assert cotangents[0] is not None
        a = swap_last(known_factor(self.name, operands[0]))
        return [None, self.replace(lower=not self.lower)(a, cotangents[0])]


class Solve(System):
    """`a @ x == b`, or `a.T @ x == b`. Under `jit`, all that solve with one `a` share its LU."""

    transposed: bool = False

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        a, b = operands
        if math.prod(a.shape[:-2]) > 1:
            with suppress(np.linalg.LinAlgError):
                return [np.linalg.solve(a.mT if self.transposed else a, b)]
        return run_decomposed(self, a, b)

    def decompose(self, *operands: Array) -> Sequence[Array]:
        a, b = operands
        if unrolled.is_tiny(a):
            return [unrolled.solve(self.matrix(a), b)]
        both, pivots = Lu().bind(a)
        return [lu_solve(both, pivots, b, self.transposed)]

    def matrix(self, a: Array) -> Array:
        return swap_last(a) if self.transposed else a

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        assert cotangents[0] is not None
        a = known_factor(self.name, operands[0])
        return [None, Solve(not self.transposed)(a, cotangents[0])]


def inverse(a: Array) -> Array:
    return Solve()(a, identity(a.shape, a.dtype))


class Lu(Factorization):
    """Both triangles in one matrix, and the row that each step swapped with."""

    def results(self, dtype: DType, *matrices: Shape) -> Sequence[tuple[Shape, DType]]:
        return [(matrices[0], dtype), ((min(matrices[0]),), dtypes.int32)]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        (a,) = operands
        if _is_tall_stack(a):
            return run_decomposed(self, a)
        getrf = lapack("getrf", a)
        return self.each_matrix(lambda x: getrf(x)[:2], a)

    def decompose(self, *operands: Array) -> Sequence[Array] | None:
        return unrolled.lu(*operands) if unrolled.is_tiny(*operands) else None

    def tangents(self, a: Array, da: Array, *results: Array) -> Tangents:
        (both, pivots), (height, width) = results, a.shape[-2:]

        def square(size: int) -> Array:
            """The factors, cut or padded with the identity to a square."""
            widths = [(0, 0, 0)] * (a.ndim - 2) + [(0, size - height, 0), (0, size - width, 0)]
            given = less(iota(dtypes.int32, (size, size), int(height > width)), min(height, width))
            return select(given, pad(both, 0, widths), identity((size, size), a.dtype))

        lower, upper = square(height), square(width)
        left = TriangularSolve(True, True)(lower, reordered(da, Permutation(height)(pivots)))
        middle = swap_last(TriangularSolve(True)(swap_last(upper), swap_last(left)))
        below, rest = triangle(middle, True, True), triangle(middle, False)
        of_lower = add(below, dot(triangle(lower, True, True), below))
        return [add(of_lower, dot(rest, triangle(upper, False))), None]


class Permutation(Factorization):
    """The order of some rows after a series of swaps, or the inverse of that order."""

    size: int
    inverted: bool = False

    def __call__(self, pivots: Array) -> Array:
        return self.bind(pivots)[0]

    def types(self, *operands: Type) -> Sequence[Type]:
        return [Type((*operands[0].shape[:-1], self.size), dtypes.int32)]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        (pivots,) = operands
        orders: Any = np.tile(np.arange(self.size, dtype=np.int32), (*pivots.shape[:-1], 1))
        stack = np.indices(pivots.shape[:-1], sparse=True)
        for k in range(pivots.shape[-1])[:: -1 if self.inverted else 1]:
            own, other = (*stack, k), (*stack, pivots[..., k])
            orders[own], orders[other] = orders[other], orders[own]
        return [orders]

    def decompose(self, *operands: Array) -> Sequence[Array] | None:
        if operands[0].shape[-1] > unrolled.MOST_ROWS:
            return None
        return [unrolled.permutation(operands[0], self.size, self.inverted)]


def reordered(x: Array, order: Array) -> Array:
    """The rows of a stack of matrices, each in its own order."""
    stack = np.broadcast_shapes(x.shape[:-2], order.shape[:-1])
    x, order = broadcast_to(x, stack + x.shape[-2:]), broadcast_to(order, stack + order.shape[-1:])
    return Gather(len(stack))(x, order) if x.size else x


def lu_solve(both: Array, pivots: Array, b: Array, transposed: bool) -> Array:
    """The solution of a system, or of the transposed system, from the results of `Lu`."""
    order = Permutation(both.shape[-1], transposed)(pivots)
    if not transposed:
        return TriangularSolve(False)(both, TriangularSolve(True, True)(both, reordered(b, order)))
    both = swap_last(both)
    return reordered(TriangularSolve(False, True)(both, TriangularSolve(True)(both, b)), order)
