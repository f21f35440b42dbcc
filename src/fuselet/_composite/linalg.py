"""Dense factorisations of stacks of matrices. LAPACK computes them, on the host.

A matrix for which one fails gives NaN, as in JAX, and leaves the others of its stack alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Axis, Batched, Linear, Tangents
from fuselet._core.source import located
from fuselet._core.types import Shape, Type
from fuselet._primitives.arithmetic import add, div, known_factor, mul, neg, sub
from fuselet._primitives.elementwise import convert, equal, less, select
from fuselet._primitives.host import OnHost
from fuselet._primitives.matmul import dot_general, swap_last
from fuselet._primitives.movement import (
    all_mapped,
    broadcast_to,
    concatenate,
    iota,
    or_zeros,
    reduce_sum,
    reshape,
    reverse,
    split,
)

transposed = swap_last


def dot(a: Array, b: Array) -> Array:
    """The matmul of two stacks of equal batch shape, without TF32."""
    stack = range(a.ndim - 2)
    return dot_general(a, b, ((a.ndim - 1,), (b.ndim - 2,)), (stack, stack), a.dtype, exact=True)


def as_row(x: Array) -> Array:
    return reshape(x, (*x.shape[:-1], 1, x.shape[-1]))


def _grid(x: Array) -> tuple[Array, Array]:
    """The row and the column of each position."""
    return iota(dtypes.int32, x.shape[-2:], 0), iota(dtypes.int32, x.shape[-2:], 1)


def _below_diagonal(x: Array) -> Array:
    return select(less(*reversed(_grid(x))), x, 0)


def _only_diagonal(x: Array) -> Array:
    return select(equal(*_grid(x)), x, 0)


def _diagonal(x: Array) -> Array:
    return reduce_sum(_only_diagonal(x), [x.ndim - 1])


def _inner(a: Array, b: Array) -> Array:
    return reduce_sum(mul(a, b), [a.ndim - 2, a.ndim - 1])


def _reciprocal(x: Array) -> Array:
    """`1 / x`, or 0 for 0. A factor then gets no tangent along which it is not unique."""
    return select(equal(x, 0), 0, div(1, select(equal(x, 0), 1, x)))


def _inverse_gaps(values: Array) -> Array:
    return _reciprocal(sub(as_row(values), transposed(as_row(values))))


class Factorization(OnHost):
    """An operation on the last two axes of float32 or float64 operands."""

    def shapes(self, *matrices: Shape) -> Sequence[Shape]:
        """The shapes of the results for one matrix of each operand."""
        return matrices

    def lapack(self, *stacks: np.ndarray) -> Sequence[Any]:
        raise NotImplementedError

    def types(self, *operands: Type) -> Sequence[Type]:
        stack, dtype = operands[0].shape[:-2], operands[0].dtype
        shapes = self.shapes(*(x.shape[-2:] for x in operands))
        return [Type(stack + shape, dtype) for shape in shapes]

    def _attempt(self, *stacks: np.ndarray) -> Sequence[Any] | None:
        with suppress(np.linalg.LinAlgError):
            return self.lapack(*stacks) if np.isfinite(stacks[0]).all() else None
        return None

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        types = self.types(*(Type(x.shape, x.dtype) for x in operands))
        results = self._attempt(*operands)
        if results is None:
            results = [np.full(x.shape, np.nan) for x in types]
            for position in np.ndindex(operands[0].shape[:-2]):
                factors = self._attempt(*(x[position] for x in operands))
                for result, factor in zip(results, factors or (), strict=False):
                    result[position] = factor
        return [np.asarray(x, operands[0].dtype) for x in results]

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        results = self.bind(*all_mapped(operands, mapped, axis.size))
        return results, [True] * len(results)


class Solve(Factorization):
    """The `x` with `a @ x == b`."""

    def shapes(self, *matrices: Shape) -> Sequence[Shape]:
        return matrices[1:]

    def lapack(self, *stacks: np.ndarray) -> Sequence[Any]:
        return [np.linalg.solve(*stacks)]

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        (a, b), (da, db) = primals, tangents
        x, change = solve(a, b), or_zeros(db, b.type)
        return [x], [solve(a, change if da is None else sub(change, dot(da, x)))]

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        assert cotangents[0] is not None
        return [None, solve(transposed(known_factor(self.name, operands[0])), cotangents[0])]


def solve(a: Array, b: Array) -> Array:
    return Solve().bind(a, b)[0]


def inverse(a: Array) -> Array:
    return solve(a, broadcast_to(convert(equal(*_grid(a)), a.dtype), a.shape))


class _OfOneMatrix(Factorization):
    def tangents(self, a: Array, da: Array, *results: Array) -> Tangents:
        """The tangents of the results."""
        raise NotImplementedError

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        assert tangents[0] is not None
        results = self.bind(*primals)
        return results, self.tangents(primals[0], tangents[0], *results)


class Cholesky(_OfOneMatrix):
    """The lower triangle `L` with `L @ L.T == a`."""

    def lapack(self, *stacks: np.ndarray) -> Sequence[Any]:
        return [np.linalg.cholesky(*stacks)]

    def tangents(self, a: Array, da: Array, *results: Array) -> Tangents:
        (lower,) = results
        whitened = solve(lower, transposed(solve(lower, transposed(da))))
        return [dot(lower, add(_below_diagonal(whitened), mul(_only_diagonal(whitened), 0.5)))]


class Qr(_OfOneMatrix):
    """Orthonormal columns and an upper triangle whose product is the matrix."""

    complete: bool

    def shapes(self, *matrices: Shape) -> Sequence[Shape]:
        ((rows, columns),) = matrices
        rank = rows if self.complete else min(rows, columns)
        return [(rows, rank), (rank, columns)]

    def lapack(self, *stacks: np.ndarray) -> Sequence[Any]:
        return np.linalg.qr(stacks[0], "complete" if self.complete else "reduced")

    def tangents(self, a: Array, da: Array, *results: Array) -> Tangents:
        q, r = results
        if r.shape[-1] != r.shape[-2]:
            raise NotImplementedError(
                located(f"qr has a derivative only if R is square, not {r.type}.")
            )
        scaled = transposed(solve(transposed(r), transposed(da)))
        projected = dot(transposed(q), scaled)
        below = _below_diagonal(projected)
        upper = sub(projected, sub(below, transposed(below)))
        return [sub(scaled, dot(q, upper)), dot(upper, r)]


class Householder(Factorization):
    """The QR factorisation as LAPACK holds it: the reflectors, transposed, and their scales."""

    def shapes(self, *matrices: Shape) -> Sequence[Shape]:
        return [matrices[0][::-1], (min(matrices[0]),)]

    def lapack(self, *stacks: np.ndarray) -> Sequence[Any]:
        return np.linalg.qr(stacks[0], "raw")


class Eigh(_OfOneMatrix):
    """Ascending eigenvalues and eigenvectors of a symmetric matrix, from its lower triangle."""

    def shapes(self, *matrices: Shape) -> Sequence[Shape]:
        return [matrices[0][:1], matrices[0]]

    def lapack(self, *stacks: np.ndarray) -> Sequence[Any]:
        return np.linalg.eigh(stacks[0])

    def tangents(self, a: Array, da: Array, *results: Array) -> Tangents:
        values, vectors = results
        rotated = dot(transposed(vectors), dot(da, vectors))
        return [_diagonal(rotated), dot(vectors, mul(_inverse_gaps(values), rotated))]


class Svd(_OfOneMatrix):
    """`u`, the singular values in descending order, and `v.T`."""

    complete: bool

    def shapes(self, *matrices: Shape) -> Sequence[Shape]:
        ((rows, columns),) = matrices
        rank = min(rows, columns)
        left, right = (rows, columns) if self.complete else (rank, rank)
        return [(rows, left), (rank,), (right, columns)]

    def lapack(self, *stacks: np.ndarray) -> Sequence[Any]:
        return np.linalg.svd(stacks[0], self.complete)

    def tangents(self, a: Array, da: Array, *results: Array) -> Tangents:
        (u, s, vt), (rows, columns) = results, a.shape[-2:]
        if self.complete and rows != columns:
            advice = "Pass full_matrices=False."
            raise NotImplementedError(
                located(f"a full svd of {a.type} has no derivative. {advice}")
            )
        v = transposed(vt)
        rotated = dot(transposed(u), dot(da, v))
        gaps = _inverse_gaps(mul(s, s))

        def basis_tangent(basis: Array, other: Array, inside: Array, change: Array) -> Array:
            weighted = mul(inside, as_row(s))
            within = dot(basis, mul(gaps, add(weighted, transposed(weighted))))
            if basis.shape[-1] == basis.shape[-2]:
                return within
            outside = sub(dot(change, other), dot(basis, inside))
            return add(within, mul(outside, _reciprocal(as_row(s))))

        dv = basis_tangent(v, u, transposed(rotated), transposed(da))
        return [basis_tangent(u, v, rotated, da), _diagonal(rotated), transposed(dv)]


class LogDeterminant(_OfOneMatrix):
    """The sign of the determinant and the logarithm of its magnitude."""

    def shapes(self, *matrices: Shape) -> Sequence[Shape]:
        return [(), ()]

    def lapack(self, *stacks: np.ndarray) -> Sequence[Any]:
        return np.linalg.slogdet(stacks[0])

    def tangents(self, a: Array, da: Array, *results: Array) -> Tangents:
        return [None, _inner(transposed(inverse(a)), da)]


class Determinant(_OfOneMatrix):
    def shapes(self, *matrices: Shape) -> Sequence[Shape]:
        return [()]

    def lapack(self, *stacks: np.ndarray) -> Sequence[Any]:
        return [np.linalg.det(stacks[0])]

    def tangents(self, a: Array, da: Array, *results: Array) -> Tangents:
        return [_inner(Cofactors().bind(a)[0], da)]


def _small_cofactors_tangent(a: Array, da: Array) -> Array | None:
    """The cofactors' tangent for up to 3 x 3, by polynomials that allow a singular matrix."""
    size, axes = a.shape[-1], (a.ndim - 2, a.ndim - 1)
    if size < 2:
        return None
    if size == 2:
        opposite = reverse(da, axes)
        return select(equal(*_grid(a)), opposite, neg(opposite))

    def rolled(x: Array, *steps: int) -> Array:
        for axis, step in zip(axes, steps, strict=True):
            x = concatenate(split(x, (step, size - step), axis)[::-1], axis)
        return x

    def minors(x: Array, y: Array) -> Array:
        return sub(mul(rolled(x, 1, 1), rolled(y, 2, 2)), mul(rolled(x, 1, 2), rolled(y, 2, 1)))

    return add(minors(da, a), minors(a, da))


class Cofactors(_OfOneMatrix):
    """The gradient of the determinant. Taken from the SVD, it is right for a singular matrix."""

    def lapack(self, *stacks: np.ndarray) -> Sequence[Any]:
        u, s, vt = np.linalg.svd(stacks[0].astype(np.float64))
        others = np.where(np.eye(s.shape[-1]), 1, s[..., None]).prod(-2, keepdims=True)
        return [np.linalg.det(u @ vt)[..., None, None] * (u * others) @ vt]

    def tangents(self, a: Array, da: Array, *results: Array) -> Tangents:
        if a.shape[-1] <= 3:
            return [_small_cofactors_tangent(a, da)]
        (cofactors,), inverted = results, transposed(inverse(a))
        growth = reshape(_inner(cofactors, da), (*a.shape[:-2], 1, 1))
        return [sub(mul(growth, inverted), dot(cofactors, dot(transposed(da), inverted)))]
