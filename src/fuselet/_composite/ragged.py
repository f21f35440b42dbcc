"""Grouped matmuls: each run of rows has its own matrix, and the runs are known only at run time.

The last operand is `spans`, int32 [G, 2]: each group's first row and the row after its last. They
ascend and lie within the rows. Rows between them belong to no group.

Without a grouped GEMM kernel, rows are gathered into tiles of equal height, none of which mixes two
groups, for one batched matmul. Tiles are as tall as the mean group, so there are under two per
group, and padding less than doubles the work however uneven the groups are.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling, rounded_up
from fuselet._core.primitive import Operation, Tangents
from fuselet._core.sharding_rule import ShardingRule
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import (
    add,
    clamp,
    div,
    known_factor,
    minimum,
    mul,
    product_rule,
    sub,
)
from fuselet._primitives.cumulative import cumulative
from fuselet._primitives.elementwise import convert, less, less_equal, select
from fuselet._primitives.indexing import Gather, Scatter
from fuselet._primitives.matmul import Matmul, matmul, swap_last
from fuselet._primitives.movement import all_mapped, concatenate, iota, reduce_sum, reshape, zeros

_take = Gather(0)  # It reads zeros where a position is out of range.


def spans_of(sizes: Array, rows: int) -> Array:
    """The spans of consecutive groups of these sizes, cut off at the last row."""
    lengths = reshape(clamp(0, convert(sizes, dtypes.int32), rows), (len(sizes), 1))
    ends = cumulative("sum", lengths, 0)
    return minimum(concatenate([sub(ends, lengths), ends], 1), rows)


def _edges(spans: Array) -> tuple[Array, Array]:
    flat, even = reshape(spans, (spans.size,)), mul(iota(dtypes.int32, (len(spans),)), 2)
    return _take(flat, even), _take(flat, add(even, 1))


def _run_of(ends: Array, count: int) -> Array:
    """For each of `count` items, how many of the runs have ended before it."""
    passed = less_equal(ends, iota(dtypes.int32, (count, 1)))
    return reduce_sum(convert(passed, dtypes.int32), [1])


def group_of_rows(spans: Array, rows: int) -> Array:
    """The group that each row is in, or -1."""
    starts, ends = _edges(spans)
    group = _run_of(ends, rows)
    started = less_equal(_take(starts, group), iota(dtypes.int32, (rows,)))
    return select(less(group, len(spans)), select(started, group, -1), -1)


class Tiles:
    """Rows laid out in tiles whose height is a `multiple`, each group starting a new tile."""

    def __init__(self, spans: Array, rows: int, multiple: int = 1) -> None:
        self.spans, self.rows = spans, rows
        self.height = height = rounded_up(ceiling(rows, len(spans)), multiple)
        self.count = (rows + len(spans) * (height - 1)) // height
        starts, self.ends = _edges(spans)
        counts = div(add(sub(self.ends, starts), height - 1), height)
        last = cumulative("sum", counts, 0)
        self.groups = _run_of(last, self.count)  # An unused tile gets G, which is out of range.
        self.shifts = sub(mul(sub(last, counts), height), starts)  # From a row to its slot.

    def sources(self) -> Array:
        """The row in each slot of each tile, or -1."""
        groups = reshape(self.groups, (self.count, 1))
        slots = reshape(iota(dtypes.int32, (self.count * self.height,)), (self.count, self.height))
        rows = sub(slots, _take(self.shifts, groups))
        return select(less(rows, _take(self.ends, groups)), rows, -1)

    def slots(self) -> Array:
        """The slot of each row, counted through all tiles, or -1."""
        groups = group_of_rows(self.spans, self.rows)
        slots = add(iota(dtypes.int32, (self.rows,)), _take(self.shifts, groups))
        return select(less(groups, 0), -1, slots)


class Ragged(Operation):
    """A grouped matmul. Its operands are two arrays and the spans."""

    dtype: DType
    exact: bool = False

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        return product_rule(self, primals, tangents)

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        """Concatenate the examples' rows and groups into one grouped matmul."""
        a, b, spans = all_mapped(operands, mapped, size)
        example = self.type(*(x.type.with_shape(x.shape[1:]) for x in (a, b, spans)))
        spans = add(spans, mul(iota(dtypes.int32, (size, 1, 1)), a.shape[1]))
        joined = (reshape(x, (size * x.shape[1], *x.shape[2:])) for x in (a, b, spans))
        return reshape(self(*joined), (size, *example.shape))


class RaggedMatmul(Ragged):
    """Each group's rows of `[M, K]` times its matrix of `[G, K, N]`. Other rows give zeros."""

    transposed: bool = False  # Whether the matrices are `[G, N, K]`.

    def type(self, a: Type, b: Type, spans: Type) -> Type:
        return Type((a.shape[0], b.shape[1 if self.transposed else 2]), self.dtype)

    def numpy(self, a: np.ndarray, b: np.ndarray, spans: np.ndarray) -> np.ndarray:
        matrices = b.swapaxes(1, 2) if self.transposed else b
        result = np.zeros((len(a), matrices.shape[2]), self.dtype)
        for matrix, (start, end) in zip(matrices, spans, strict=True):
            result[start:end] = Matmul(self.dtype).numpy(a[start:end], matrix)
        return result

    def cotangents(self, cotangent: Array, a: Any, b: Any, spans: Array) -> Tangents:
        if isinstance(a, Type):
            back = self.replace(dtype=a.dtype, transposed=not self.transposed)
            return [back(cotangent, known_factor(self.name, b), spans)]
        factors = (cotangent, a) if self.transposed else (a, cotangent)
        return [None, RaggedOuter(b.dtype, self.exact)(*factors, spans)]

    def decompose(self, *operands: Array) -> Sequence[Array]:
        a, b, spans = operands
        if not (a.size and b.size):
            return [zeros(self.type(a.type, b.type, spans.type))]
        tiles = Tiles(spans, len(a))
        matrices = _take(b, tiles.groups)
        matrices = swap_last(matrices) if self.transposed else matrices
        results = matmul(_take(a, tiles.sources()), matrices, self.dtype, self.exact)
        flat = reshape(results, (tiles.count * tiles.height, results.shape[2]))
        return [_take(flat, tiles.slots())]

    def sharding_rule(self, *operands: Type) -> ShardingRule:
        g, k, n = range(3)  # A rank that has some of the groups gives zeros for the others' rows.
        labels = (None, k), (g, n, k) if self.transposed else (g, k, n), (g, None)
        return ShardingRule(labels, [(None, n)], [g, k], is_product=True)


class RaggedOuter(Ragged):
    """`a.T @ b` over each group's rows of `[M, K]` and `[M, N]`: the gradient of the matrices."""

    def type(self, a: Type, b: Type, spans: Type) -> Type:
        return Type((spans.shape[0], a.shape[1], b.shape[1]), self.dtype)

    def numpy(self, a: np.ndarray, b: np.ndarray, spans: np.ndarray) -> np.ndarray:
        results = np.empty((len(spans), a.shape[1], b.shape[1]), self.dtype)
        for group, (start, end) in enumerate(spans):
            results[group] = Matmul(self.dtype).numpy(a[start:end].T, b[start:end])
        return results

    def cotangents(self, cotangent: Array, a: Any, b: Any, spans: Array) -> Tangents:
        if isinstance(a, Type):
            back = RaggedMatmul(a.dtype, self.exact, transposed=True)
            return [back(known_factor(self.name, b), cotangent, spans)]
        return [None, RaggedMatmul(b.dtype, self.exact)(a, cotangent, spans)]

    def decompose(self, *operands: Array) -> Sequence[Array]:
        a, b, spans = operands
        result = self.type(a.type, b.type, spans.type)
        if not (a.size and result.size):
            return [zeros(result)]
        tiles, wide = Tiles(spans, len(a)), result.with_dtype(dtypes.widened(self.dtype))
        a, b = (_take(x, tiles.sources()) for x in (a, b))
        results = matmul(swap_last(a), b, wide.dtype, self.exact)
        return [convert(Scatter(0, "add")(zeros(wide), results, tiles.groups), self.dtype)]

    def sharding_rule(self, *operands: Type) -> ShardingRule:
        g, k, n = range(3)
        return ShardingRule([(None, k), (None, n), (g, None)], [(g, k, n)], is_product=True)
