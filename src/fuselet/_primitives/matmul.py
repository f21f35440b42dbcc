"""The matmul primitive. `dot_general` turns any contraction into one by views of its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.config import context
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling
from fuselet._core.primitive import Operation, Tangents
from fuselet._core.promotion import promote_types
from fuselet._core.sharding_rule import ShardingRule
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import known_factor, product_rule
from fuselet._primitives.elementwise import convert
from fuselet._primitives.movement import move_axis, reshape, transpose, without

AxisPairs = tuple[Sequence[int], Sequence[int]]
Maker = Callable[
    [DType, bool], Any
]  # From the fields `dtype` and `exact` to a `Matmul` or its like.

_MIN_CHUNK_K = 64
_MAX_CHUNKS = 64


def _chunked_matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`, as a sum of matmuls over chunks of K.

    OpenBLAS adds several hundred terms one after another. That gives the logits of GPT-2 an error
    of up to 1.3e-3, and chunks of 64 give 4e-4, as PyTorch does.
    """
    k = a.shape[-1]
    chunk = max(_MIN_CHUNK_K, ceiling(k, _MAX_CHUNKS))
    total = a[..., :chunk] @ b[..., :chunk, :]
    for start in range(chunk, k, chunk):
        total += a[..., start : start + chunk] @ b[..., start : start + chunk, :]
    return total


class Matmul(Operation):
    """`[B, M, K] @ [B, K, N]`, or the same without B. Narrow floats accumulate in float32."""

    dtype: DType  # Of the result. The operands share theirs, unless both are 8-bit floats.
    exact: bool = False  # It forbids TF32 for float32, and fast accumulation for FP8.

    def type(self, a: Type, b: Type) -> Type:
        dtypes.computed(self.name, a.dtype)
        weak = a.weak_type and b.weak_type and self.dtype == a.dtype
        return Type((*a.shape[:-1], b.shape[-1]), self.dtype, weak)

    def numpy(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        has_long_k = a.shape[-1] > 4 * _MIN_CHUNK_K and min(a.shape[-2], b.shape[-1]) > 1
        in_chunks = has_long_k and a.dtype == self.dtype == dtypes.float32
        wide = np.promote_types(dtypes.widened(a.dtype), dtypes.widened(self.dtype))
        a, b = a.astype(wide, copy=False), b.astype(wide, copy=False)
        # BLAS gives an exactly symmetric Gram matrix only if both factors are the same memory.
        if np.array_equal(a, b.mT):
            a = np.ascontiguousarray(a)
            b = a.mT
        return (_chunked_matmul(a, b) if in_chunks else a @ b).astype(self.dtype, copy=False)

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        return product_rule(self, primals, tangents)

    def maker(self, gradient: int | None = None) -> Maker:
        """Makes its kin, in which a `gradient` may take the place of operand 0 or 1."""
        return Matmul

    def cotangents(self, cotangent: Array, a: Any, b: Any) -> Tangents:
        if isinstance(a, Type):
            other = swap_last(known_factor(self.name, b))
            return [matmul(cotangent, other, a.dtype, self.exact, self.maker(0))]
        return [None, matmul(swap_last(a), cotangent, b.dtype, self.exact, self.maker(1))]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        a, b = operands
        contracted = (a.ndim - 1,), (b.ndim - 2,)
        own = a.ndim - mapped[0] - 2  # How many batch axes the matmul had already.
        options = self.dtype, self.exact, self.maker()
        if all(mapped):
            return dot_general(a, b, contracted, (range(own + 1),) * 2, *options)
        shared = range(mapped[0], mapped[0] + own), range(mapped[1], mapped[1] + own)
        if mapped[1] and b.shape[-1] == 1:
            # Mapped vectors become the rows of `x @ w.T`, so that no result has to be transposed.
            vectors = reshape(b, b.shape[:-1])
            result = dot_general(vectors, a, contracted[::-1], shared[::-1], *options)
            return reshape(move_axis(result, own, 0), (size, *a.shape[:-1], 1))
        result = dot_general(a, b, contracted, shared, *options)
        return move_axis(result, own + mapped[1], 0)

    def sharding_rule(self, a: Type, b: Type) -> ShardingRule:
        m, k, n, *batch = range(a.ndim + 1)
        operands = (*batch, m, k), (*batch, k, n)
        return ShardingRule(operands, [(*batch, m, n)], [k], is_product=True)


def swap_last(x: Array) -> Array:
    return move_axis(x, x.ndim - 1, x.ndim - 2)


def users_matmul() -> Maker:
    """The primitive for a product that a user wrote, which `quant.autocast` may want to round."""
    scope = context().quantization
    return scope.matmuls() if scope and scope.matmuls else Matmul


def matmul(a: Array, b: Array, dtype: DType, exact: bool = False, make: Maker = Matmul) -> Array:
    """Multiply matrices, or stacks of them, of any two dtypes."""
    if "c" in (a.dtype.kind, b.dtype.kind, dtype.kind):
        wide = promote_types(promote_types(a.dtype, b.dtype), dtypes.real_of(dtype))
        result = Matmul(wide, exact)(*[convert(x, wide, x.weak_type) for x in (a, b)])
        return convert(result, dtype, result.weak_type)
    if a.dtype != b.dtype and not {a.dtype, b.dtype} <= dtypes.BYTE_FLOATS:
        common = max(a.dtype, b.dtype, key=lambda kind: (kind in dtypes.FLOATS, kind.itemsize))
        if a.dtype.itemsize == b.dtype.itemsize and {a.dtype, b.dtype} <= dtypes.FLOATS:
            common = dtypes.float32
        a, b = convert(a, common), convert(b, common)
    return make(dtype, exact)(a, b)


def dot_general(
    a: Array,
    b: Array,
    contracted: AxisPairs,
    batch: AxisPairs,
    dtype: DType,
    exact: bool = False,
    make: Maker = Matmul,
) -> Array:
    """Sum over pairs of axes. The result has the batch axes, then `a`'s others, then `b`'s."""
    for kind, (left, right) in (("contracted", contracted), ("batch", batch)):
        if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
            axes = f"{kind} axes {tuple(left)} and {tuple(right)}"
            raise TypeError(located(f"cannot multiply {a.type} by {b.type}: their {axes} differ."))
    rows = without(range(a.ndim), [*contracted[0], *batch[0]])
    columns = without(range(b.ndim), [*contracted[1], *batch[1]])

    def as_matrices(x: Array, stack: Sequence[int], *sides: Sequence[int]) -> Array:
        if x.ndim - 1 in sides[0] and sides[1]:  # Keep the last axis last, so a copy is coalesced.
            return swap_last(as_matrices(x, stack, *reversed(sides)))
        groups = [stack, *sides] if stack else sides
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return reshape(transpose(x, [axis for group in groups for axis in group]), sizes)

    first = as_matrices(a, batch[0], rows, contracted[0])
    second = as_matrices(b, batch[1], contracted[1], columns)
    shape = [a.shape[axis] for axis in (*batch[0], *rows)] + [b.shape[axis] for axis in columns]
    return reshape(matmul(first, second, dtype, exact, make), shape)
