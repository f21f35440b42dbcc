"""The base class of the factorisations, and the pieces of algebra that their rules share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.primitive import Axis, Batched, Primitive, Tangents
from fuselet._core.sharding_rule import ShardingRule, along_leading
from fuselet._core.types import Shape, Type
from fuselet._primitives.arithmetic import add, div, mul
from fuselet._primitives.bits import bit_and
from fuselet._primitives.complex import by_parts, conj, magnitude
from fuselet._primitives.elementwise import bitcast, convert, equal, less, less_equal, select
from fuselet._primitives.matmul import dot_general, swap_last
from fuselet._primitives.movement import (
    all_mapped,
    broadcast_to,
    concatenate,
    iota,
    reduce_sum,
    reshape,
    slice_axis,
)
from fuselet._primitives.reduction import reduce_max


def adjoint(x: Array) -> Array:
    return conj(swap_last(x))


def hermitian_part(x: Array) -> Array:
    return mul(add(x, adjoint(x)), 0.5)


def near_one(a: Array) -> tuple[Array, Array]:
    """Each matrix over the power of two below its largest element, and those powers."""
    largest = reduce_max(magnitude(a), [a.ndim - 2, a.ndim - 1])
    word = np.dtype(f"u{largest.dtype.itemsize}")
    exponent = bit_and(bitcast(largest, word), int(np.array(np.inf, largest.dtype).view(word)))
    unit = select(equal(exponent, 0), 1, bitcast(exponent, largest.dtype))
    return by_parts(lambda part: div(part, as_element(unit)), a), unit


def dot(a: Array, b: Array) -> Array:
    """The matmul of two stacks of equal batch shape, without TF32."""
    stack = range(a.ndim - 2)
    return dot_general(a, b, ((a.ndim - 1,), (b.ndim - 2,)), (stack, stack), a.dtype, exact=True)


def times(x: Array, factor: Array) -> Array:
    """The product with a factor that may be real where `x` is complex."""
    return mul(x, convert(factor, x.dtype))


def as_row(x: Array) -> Array:
    return reshape(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Array) -> Array:
    return reshape(x, (*x.shape, 1))


def as_element(x: Array) -> Array:
    """One number for each matrix, in a shape that broadcasts against the matrices."""
    return reshape(x, (*x.shape, 1, 1))


def rows(x: Array, start: int, stop: int | None = None) -> Array:
    return slice_axis(x, x.ndim - 2, start, x.shape[-2] if stop is None else stop)


def columns(x: Array, start: int, stop: int | None = None) -> Array:
    return slice_axis(x, x.ndim - 1, start, x.shape[-1] if stop is None else stop)


def above(*blocks: Array) -> Array:
    return concatenate(blocks, blocks[0].ndim - 2)


def beside(*blocks: Array) -> Array:
    return concatenate(blocks, blocks[0].ndim - 1)


def grid(shape: Shape) -> tuple[Array, Array]:
    """The row and the column of each position in a matrix."""
    return iota(dtypes.int32, shape[-2:], 0), iota(dtypes.int32, shape[-2:], 1)


def identity(shape: Shape, dtype: DType) -> Array:
    return broadcast_to(convert(equal(*grid(shape)), dtype), shape)


def triangle(x: Array, lower: bool, strict: bool = False) -> Array:
    """A matrix with zeros outside one of its triangles."""
    row, column = grid(x.shape)
    return select((less if strict else less_equal)(*(column, row)[:: 1 if lower else -1]), x, 0)


def unit_lower(x: Array) -> Array:
    """What lies below the diagonal, with ones on it."""
    return select(equal(*grid(x.shape)), 1, triangle(x, True))


def only_diagonal(x: Array) -> Array:
    return select(equal(*grid(x.shape)), x, 0)


def diagonal(x: Array) -> Array:
    """That of a square matrix, as a view."""
    size = x.shape[-1]
    return slice_axis(reshape(x, (*x.shape[:-2], size * size)), x.ndim - 2, 0, size**2, size + 1)


def inner(a: Array, b: Array) -> Array:
    return reduce_sum(mul(a, b), [a.ndim - 2, a.ndim - 1])


def reciprocal(x: Array) -> Array:
    """`1 / x`, or 0 for 0."""
    return select(equal(x, 0), 0, div(1, select(equal(x, 0), 1, x)))


def lapack(name: str, x: np.ndarray) -> Callable[..., Any]:
    routine: Callable[..., Any] = import_module("scipy.linalg").get_lapack_funcs(name, (x,))
    return routine


def finite(x: np.ndarray) -> np.ndarray:
    if not np.isfinite(x).all():
        raise np.linalg.LinAlgError
    return x


class Factorization(Primitive):
    """An operation on each matrix of stacks of equal batch shape."""

    def results(self, dtype: DType, *matrices: Shape) -> Sequence[tuple[Shape, DType]]:
        """The shapes and dtypes of the results for one matrix of each operand."""
        raise NotImplementedError

    def types(self, *operands: Type) -> Sequence[Type]:
        each = self.results(operands[0].dtype, *(x.shape[-2:] for x in operands))
        return [Type(operands[0].shape[:-2] + shape, dtype) for shape, dtype in each]

    def each_matrix(
        self, function: Callable[..., Sequence[Any]], *stacks: np.ndarray
    ) -> list[np.ndarray]:
        """Apply a function to one matrix after another. Where it fails, the results are NaN."""
        types = self.types(*(Type(x.shape, x.dtype) for x in stacks))
        results = [np.full(x.shape, np.nan if x.dtype.kind != "i" else 0, x.dtype) for x in types]
        for at in np.ndindex(stacks[0].shape[:-2]) if any(x.size for x in results) else ():
            with suppress(np.linalg.LinAlgError):
                for result, value in zip(results, function(*(x[at] for x in stacks)), strict=True):
                    result[at] = value
        return results

    def whole_stack(
        self, function: Callable[[np.ndarray], Sequence[Any]], stack: np.ndarray
    ) -> list[np.ndarray]:
        """As `each_matrix`, for a function of NumPy's, which takes stacks but needs them finite."""
        with suppress(np.linalg.LinAlgError):
            return list(function(finite(stack)))
        return self.each_matrix(lambda x: function(finite(x)), stack)

    def tangents(self, a: Array, da: Array, *results: Array) -> Tangents:
        """The tangents of the results, if there is one operand."""
        raise NotImplementedError

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        if type(self).tangents is Factorization.tangents or tangents[0] is None:
            return super().jvp(primals, tangents)
        results = self.bind(*primals)
        return results, self.tangents(primals[0], tangents[0], *results)

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        results = self.bind(*all_mapped(operands, mapped, axis.size))
        return results, [True] * len(results)

    def sharding_rule(self, *operands: Type) -> ShardingRule:
        return along_leading(max(operands[0].ndim - 2, 0), operands, self.types(*operands))
