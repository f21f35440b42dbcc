"""Eigenvalues and singular values, with their vectors."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from fuselet._composite.base import run_decomposed
from fuselet._composite.linalg.base import (
    Factorization,
    adjoint,
    as_column,
    as_row,
    beside,
    columns,
    diagonal,
    dot,
    finite,
    grid,
    hermitian_part,
    only_diagonal,
    reciprocal,
    rows,
    times,
)
from fuselet._composite.linalg.factors import Qr
from fuselet._composite.linalg.systems import Solve
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.primitive import Linear, Primitive, Tangents
from fuselet._core.source import located
from fuselet._core.types import Shape, Type
from fuselet._primitives.arithmetic import add, div, known_factor, mul, sub
from fuselet._primitives.bits import bit_and, bit_or
from fuselet._primitives.complex import conj, imag, magnitude, make_complex, real
from fuselet._primitives.elementwise import convert, equal, not_equal, select
from fuselet._primitives.host import OnHost
from fuselet._primitives.movement import full, or_zeros, reduce_sum
from fuselet._primitives.reduction import Maximum, first_extreme

_Pruned = tuple[Primitive, Sequence[bool], Sequence[bool]] | None


class Ties(Factorization):
    """Guards the derivative where values are equal, and their vectors therefore have none.

    From the mask of tied pairs and the perturbation in the basis of the vectors, it gives the
    tangent of the values, and a turn of the vectors that is zero or NaN. Reverse mode sees what the
    result depends on. A function of the values alone, of the vectors alone, or of untied pairs has
    its gradient. One of tied values and their vectors has a term that they do not determine.
    """

    def types(self, *operands: Type) -> Sequence[Type]:
        change = operands[1]
        return [Type(change.shape[:-1], dtypes.real_of(change.dtype)), change.strong]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return run_decomposed(self, *operands)

    def decompose(self, *operands: Array) -> Sequence[Array]:
        tied, change = operands
        return [
            real(diagonal(change)),
            _undefined(bit_and(tied, not_equal(change, 0)), change.type),
        ]

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        return self.bind(*primals), self.bind(primals[0], or_zeros(tangents[1], primals[1].type))

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        (values, turn), tied, change = cotangents, known_factor(self.name, operands[0]), operands[1]
        if values is None:
            return [None, None]
        assert isinstance(change, Type)
        result = only_diagonal(times(full(change, 1), as_row(values)))
        if turn is None:
            return [None, result]
        is_used = bit_or(not_equal(turn, 0), not_equal(as_row(values), 0))
        return [None, add(result, _undefined(bit_and(tied, is_used), change))]


def _undefined(where: Array, type: Type) -> Array:
    return select(where, full(type.strong, float("nan")), 0)


def _first_order(values: Array, change: Array) -> tuple[Array, Array]:
    """The tangent of the eigenvalues and the turn of the vectors, for a change in their basis."""
    gaps = sub(as_row(values), as_column(values))
    moved, turn = Ties().bind(bit_and(equal(gaps, 0), not_equal(*grid(gaps.shape))), change)
    return moved, add(turn, times(change, reciprocal(gaps)))


class Eigh(Factorization):
    """Rising eigenvalues and perhaps eigenvectors, from a Hermitian matrix's lower triangle."""

    vectors: bool = True

    def results(self, dtype: DType, *matrices: Shape) -> Sequence[tuple[Shape, DType]]:
        return [(matrices[0][:1], dtypes.real_of(dtype)), (matrices[0], dtype)][: 1 + self.vectors]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        function = np.linalg.eigh if self.vectors else lambda a: [np.linalg.eigvalsh(a)]
        return self.whole_stack(function, np.tril(operands[0]))

    def prune(self, used: Sequence[bool]) -> _Pruned:
        return (Eigh(False), [True], [True, False]) if self.vectors and not used[1] else None

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        (values, vectors), da = Eigh().bind(*primals), or_zeros(tangents[0], primals[0].type)
        if not self.vectors:
            return [values], [_along(vectors, dot(da, vectors))]
        moved, turn = _first_order(values, dot(adjoint(vectors), dot(da, vectors)))
        return [values, vectors], [moved, dot(vectors, turn)]


def _along(u: Array, x: Array) -> Array:
    """The real diagonal of `u.H @ x`."""
    return reduce_sum(real(mul(conj(u), x)), [u.ndim - 2])


class Svd(Factorization):
    """The singular values in falling order, and perhaps `u` and `v.H`."""

    complete: bool = False
    vectors: bool = True

    def results(self, dtype: DType, *matrices: Shape) -> Sequence[tuple[Shape, DType]]:
        ((height, width),) = matrices
        rank = min(height, width)
        left, right = (height, width) if self.complete else (rank, rank)
        vectors = [((height, left), dtype), ((right, width), dtype)]
        return [((rank,), dtypes.real_of(dtype)), *vectors * self.vectors]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        def function(a: np.ndarray) -> Sequence[Any]:
            if not self.vectors:
                return [np.linalg.svd(a, compute_uv=False)]
            u, s, vh = np.linalg.svd(a, self.complete)
            return s, u, vh

        return self.whole_stack(function, *operands)

    def prune(self, used: Sequence[bool]) -> _Pruned:
        is_wasteful = self.vectors and not any(used[1:])
        return (Svd(vectors=False), [True], [True, False, False]) if is_wasteful else None

    def decompose(self, *operands: Array) -> Sequence[Array] | None:
        """A matrix that is not square has the singular values of its `R`."""
        (a,), (height, width) = operands, operands[0].shape[-2:]
        if height == width:
            return None
        if height < width:
            s, *vectors = self.bind(adjoint(a))
            return [s, *map(adjoint, vectors[::-1])]
        q, r = Qr(self.complete and self.vectors).bind(a)
        s, *vectors = self.bind(rows(r, 0, width))
        if not vectors:
            return [s]
        return [s, beside(dot(columns(q, 0, width), vectors[0]), columns(q, width)), vectors[1]]

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        (a,), da = primals, or_zeros(tangents[0], primals[0].type)
        if self.vectors and self.complete and a.shape[-1] != a.shape[-2]:
            problem = f"a full svd of {a.type} has no derivative. Pass full_matrices=False."
            raise NotImplementedError(located(problem))
        s, u, vh = Svd().bind(a)
        v = adjoint(vh)
        if not self.vectors:
            return [s], [_along(u, dot(da, v))]
        change = dot(adjoint(u), dot(da, v))
        # The Hermitian part turns both bases alike, and the rest turns them in opposite ways.
        stretch = hermitian_part(change)
        moved, alike = _first_order(s, stretch)
        apart = times(sub(change, stretch), reciprocal(add(as_row(s), as_column(s))))

        def of_basis(own: Array, turn: Array, image: Array, inside: Array) -> Array:
            if own.shape[-1] == own.shape[-2]:
                return dot(own, turn)
            return add(dot(own, turn), times(sub(image, dot(own, inside)), reciprocal(as_row(s))))

        du = of_basis(u, add(alike, apart), dot(da, v), change)
        dv = of_basis(v, sub(alike, apart), dot(adjoint(da), u), adjoint(change))
        return [s, u, vh], [moved, du, adjoint(dv)]


class Eig(Factorization, OnHost):
    """The eigenvalues of any square matrix, and its left and right eigenvectors if asked for."""

    left: bool
    right: bool
    differentiable: bool = False  # Whether the user accepts that the vectors have a derivative.

    def results(self, dtype: DType, *matrices: Shape) -> Sequence[tuple[Shape, DType]]:
        shapes = [matrices[0][:1], *[matrices[0]] * (self.left + self.right)]
        return [(shape, dtypes.complex_of(dtype)) for shape in shapes]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        def function(a: np.ndarray) -> Sequence[Any]:
            found = import_module("scipy.linalg").eig(finite(a), left=self.left, right=self.right)
            return found if self.left or self.right else [found]

        return self.each_matrix(function, *operands)

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        if (self.left or self.right) and not self.differentiable:
            advice = "Use eigvals, or pass enable_eigvec_derivs=True to lax.linalg.eig."
            raise NotImplementedError(located(f"eigenvectors have no derivative. {advice}"))
        values, *lefts, right = Eig(self.left, True, True).bind(*primals)
        da = convert(or_zeros(tangents[0], primals[0].type), right.dtype)
        change = Solve()(right, dot(da, right))
        pairs = [(x, _eigenvector_tangent(conj(values), x, adjoint(da))) for x in lefts]
        pairs += [(right, _eigenvector_tangent(values, right, da))] if self.right else []
        return [values, *(x for x, _ in pairs)], [diagonal(change), *(dx for _, dx in pairs)]


def _eigenvector_tangent(values: Array, vectors: Array, da: Array) -> Array:
    """As LAPACK scales them, the vectors keep a norm of 1, and their largest element stays real."""
    is_own, axis = equal(*grid(da.shape)), da.ndim - 2
    gaps = select(is_own, 1, sub(as_row(values), as_column(values)))
    raw = dot(vectors, select(is_own, 0, div(Solve()(vectors, dot(da, vectors)), gaps)))
    largest = first_extreme(Maximum((axis,)), magnitude(vectors), dtypes.int32)
    is_largest = equal(grid(da.shape)[0], as_row(largest))
    at_largest = (reduce_sum(select(is_largest, x, 0), [axis]) for x in (imag(raw), real(vectors)))
    return sub(raw, mul(vectors, as_row(make_complex(_along(vectors, raw), div(*at_largest)))))


class SquareRoot(Factorization, OnHost):
    """The principal square root, which is complex. Like `Eig`, it needs the Schur form."""

    def results(self, dtype: DType, *matrices: Shape) -> Sequence[tuple[Shape, DType]]:
        return [(matrices[0], dtypes.complex_of(dtype))]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        sqrtm, dtype = import_module("scipy.linalg").sqrtm, dtypes.complex_of(operands[0].dtype)
        return self.each_matrix(lambda a: [sqrtm(finite(a).astype(dtype))], *operands)
