"""Padding that repeats an array's own elements. It is one gather, whatever the number of axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from fuselet._composite.base import CompositeOperation
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Tangents
from fuselet._core.sharding_rule import ShardingRule, axis_by_axis
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import add, clamp, minimum, rem, sub
from fuselet._primitives.indexing import take_along
from fuselet._primitives.movement import (
    iota,
    pad,
    reduce_sum,
    replaced,
    reshape,
    reverse,
    slice_axis,
)


class Borders(NamedTuple):
    """How one axis grows. The mode is NumPy's "edge", "wrap", "reflect" or "symmetric"."""

    before: int = 0
    after: int = 0
    mode: str = "edge"

    def period(self, size: int) -> int:
        return {"wrap": size, "reflect": max(2 * size - 2, 1), "symmetric": 2 * size}[self.mode]

    def mirror(self, size: int) -> int:
        """In a period's second half, a phase and the element that it takes add up to this."""
        return self.period(size) - (self.mode == "symmetric")

    def sources(self, size: int) -> Array:
        """The element that each one of the padded axis takes."""
        length = self.before + size + self.after
        at = iota(dtypes.int64 if 3 * length >= 1 << 31 else dtypes.int32, (length,))
        if self.mode == "edge":
            return clamp(0, sub(at, self.before), size - 1)
        phase = rem(add(at, -self.before % self.period(size)), self.period(size))
        return phase if self.mode == "wrap" else minimum(phase, sub(self.mirror(size), phase))

    def runs(self, padded: Array, axis: int, size: int) -> Iterator[tuple[int, Array]]:
        """The padded axis in pieces, each as it falls on the elements from some first one on."""
        start, length = 0, padded.shape[axis]
        while start < length:
            if self.mode == "edge" and start != self.before:
                stop = length if start else self.before
                total = reduce_sum(slice_axis(padded, axis, start, stop), [axis])
                yield size - 1 if start else 0, reshape(total, replaced(padded.shape, axis, 1))
            elif self.mode == "edge" or (phase := (start - self.before) % self.period(size)) < size:
                first = 0 if self.mode == "edge" else phase
                stop = min(start + size - first, length)
                yield first, slice_axis(padded, axis, start, stop)
            else:
                stop = min(start + self.period(size) - phase, length)
                first = self.mirror(size) - phase - (stop - start - 1)
                yield first, reverse(slice_axis(padded, axis, start, stop), [axis])
            start = stop


class Extend(CompositeOperation):
    """An axis that grows must not be empty."""

    borders: tuple[Borders, ...]  # One for each axis.

    @property
    def growing(self) -> list[tuple[int, Borders]]:
        return [(axis, x) for axis, x in enumerate(self.borders) if x.before or x.after]

    def type(self, x: Type) -> Type:
        axes = zip(self.borders, x.shape, strict=True)
        return x.with_shape(tuple(each.before + size + each.after for each, size in axes))

    def decompose(self, *operands: Array) -> Sequence[Array]:
        (x,) = operands
        for axis, borders in self.growing:
            x = take_along(x, axis, borders.sources(x.shape[axis]))
        return [x]

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        """A sum of slices, which needs no atomics."""
        for axis, borders in self.growing:
            size, none = x.shape[axis], [(0, 0, 0)] * x.ndim
            placed = (
                pad(run, 0, replaced(none, axis, (first, size - first - run.shape[axis], 0)))
                for first, run in borders.runs(cotangent, axis, size)
            )
            cotangent = reduce(add, placed)
        return [cotangent]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return Extend((Borders(), *self.borders))(*operands)

    def sharding_rule(self, x: Type) -> ShardingRule:
        return axis_by_axis([x], [axis for axis, _ in self.growing])
