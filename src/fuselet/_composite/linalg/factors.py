"""The Cholesky and QR factorisations."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fuselet._composite.linalg import unrolled
from fuselet._composite.linalg.base import (
    Factorization,
    adjoint,
    as_column,
    columns,
    dot,
    identity,
    only_diagonal,
    rows,
    triangle,
    unit_lower,
)
from fuselet._composite.linalg.systems import TriangularSolve
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.primitive import Tangents
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._primitives.arithmetic import add, mul, sub
from fuselet._primitives.complex import conj, real
from fuselet._primitives.elementwise import convert
from fuselet._primitives.matmul import swap_last


class Cholesky(Factorization):
    """The lower triangle `L` with `L @ L.H == a`. Only the lower triangle of `a` is read."""

    def results(self, dtype: DType, *matrices: Shape) -> Sequence[tuple[Shape, DType]]:
        return [(matrices[0], dtype)]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        (lower,) = self.whole_stack(lambda a: [np.linalg.cholesky(a)], np.tril(operands[0]))
        return [np.tril(lower)]

    def decompose(self, *operands: Array) -> Sequence[Array] | None:
        return [unrolled.cholesky(*operands)] if unrolled.is_tiny(*operands) else None

    def tangents(self, a: Array, da: Array, *results: Array) -> Tangents:
        (lower,), solve = results, TriangularSolve(True)
        whitened = solve(lower, adjoint(solve(lower, adjoint(da))))
        return [dot(lower, add(triangle(whitened, True, True), mul(only_diagonal(whitened), 0.5)))]


class Householder(Factorization):
    """The QR factorisation as LAPACK holds it: `R` above the reflectors, and their scales."""

    def results(self, dtype: DType, *matrices: Shape) -> Sequence[tuple[Shape, DType]]:
        return [(matrices[0], dtype), ((min(matrices[0]),), dtype)]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        reflectors, scales = np.linalg.qr(operands[0], "raw")
        return [reflectors.mT, scales]


def _reflections(h: Array, scales: Array, along: Array, inverted: bool = False) -> Array:
    """`x - Q @ x`, or `x - Q.H @ x`, from `along = V.H @ x` for the reflectors `V` in `h`.

    Their product is `Q = I - V @ T @ V.H`, where the inverse of the triangle `T` is known. So GEMMs
    and one triangular solve apply them all.
    """
    vectors = unit_lower(h)
    factors = as_column(conj(scales) if inverted else scales)
    overlaps = mul(factors, dot(adjoint(vectors), vectors))
    return dot(vectors, TriangularSolve(inverted, True)(overlaps, mul(factors, along)))


def reflected(h: Array, scales: Array, x: Array, inverted: bool = False) -> Array:
    """`Q @ x`, or `Q.H @ x`, from the results of `Householder`."""
    h = columns(h, 0, scales.shape[-1])
    return sub(x, _reflections(h, scales, dot(adjoint(unit_lower(h)), x), inverted))


def basis(h: Array, scales: Array, width: int) -> Array:
    """The first columns of `Q`, from the results of `Householder`."""
    h = columns(h, 0, scales.shape[-1])
    along = adjoint(rows(unit_lower(h), 0, width))
    return sub(identity((*h.shape[:-1], width), h.dtype), _reflections(h, scales, along))


class Qr(Factorization):
    """Orthonormal columns and an upper triangle whose product is the matrix."""

    complete: bool

    def results(self, dtype: DType, *matrices: Shape) -> Sequence[tuple[Shape, DType]]:
        ((height, width),) = matrices
        rank = height if self.complete else min(height, width)
        return [((height, rank), dtype), ((rank, width), dtype)]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return np.linalg.qr(operands[0], "complete" if self.complete else "reduced")

    def decompose(self, *operands: Array) -> Sequence[Array]:
        rank = self.types(operands[0].type)[0].shape[-1]
        h, scales = Householder().bind(*operands)
        return [basis(h, scales, rank), triangle(rows(h, 0, rank), False)]

    def tangents(self, a: Array, da: Array, *results: Array) -> Tangents:
        q, r = results
        if r.shape[-1] != r.shape[-2]:
            raise NotImplementedError(
                located(f"qr has a derivative only if R is square, not {r.type}.")
            )
        scaled = swap_last(TriangularSolve(True)(swap_last(r), swap_last(da)))
        projected = dot(adjoint(q), scaled)
        on_diagonal = convert(real(only_diagonal(projected)), a.dtype)
        upper = add(triangle(add(projected, adjoint(projected)), False, True), on_diagonal)
        return [sub(scaled, dot(q, upper)), dot(upper, r)]
