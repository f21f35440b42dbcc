"""`Slice` and `Pad`, which are each other's transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuselet._core.array import Array, Literal
from fuselet._core.primitive import Tangents
from fuselet._core.sharding_rule import Blocks, ShardingRule, cutting_axes
from fuselet._core.source import located
from fuselet._core.types import Shape, Type
from fuselet._primitives.movement.broadcasting import broadcast_to
from fuselet._primitives.movement.views import Position, View, replaced


def dilated(size: int, step: int) -> int:
    """The length that `size` elements span when they stand `step` apart."""
    return (size - 1) * step + 1 if size else 0


class Slice(View):
    """Take `(start, stop, step)` along each axis, with positive steps and bounds in range."""

    spans: tuple[tuple[int, int, int], ...]

    def shape(self, x: Shape) -> Shape:
        axes = zip(self.spans, x, strict=False)
        fits = (0 <= start <= stop <= size and step > 0 for (start, stop, step), size in axes)
        if len(self.spans) != len(x) or not all(fits):
            raise TypeError(located(f"the (start, stop, step)s {self.spans} do not fit in {x}."))
        return tuple(len(range(*span)) for span in self.spans)

    def numpy(self, x: np.ndarray) -> np.ndarray:
        return x[tuple(slice(*span) for span in self.spans)]

    def index(self, at: Position, x: Shape) -> Position:
        return [start + i * step for i, (start, _, step) in zip(at, self.spans, strict=True)]

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        axes = zip(self.spans, x.shape, cotangent.shape, strict=True)
        widths = [
            (start, size - start - dilated(count, step), step - 1)
            for (start, _, step), size, count in axes
        ]
        return [pad(cotangent, 0, widths)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return Slice(((0, size, 1), *self.spans))(*operands)

    def sharding_rule(self, x: Type) -> ShardingRule:
        ends = {
            axis: (start, stop, size) if step == 1 else None
            for axis, ((start, stop, step), size) in enumerate(
                zip(self.spans, x.shape, strict=True)
            )
            if len(range(start, stop, step)) != size
        }
        return cutting_axes([x], ends)

    def on_blocks(self, blocks: Blocks, *operands: Array) -> Sequence[Array]:
        (x,) = operands
        for axis, (start, stop, step) in enumerate(self.spans):
            if blocks.count(axis) == 1:
                x = slice_axis(x, axis, start, stop, step)
            elif x.shape[axis] != blocks.shapes[0][axis]:
                (x,) = blocks.runs(axis, [x], [(start, stop)])
        return [x]


class Pad(View):
    """Pad each axis by `(before, after, between)` elements. The filler gets no gradient."""

    widths: tuple[tuple[int, int, int], ...]

    def shape(self, x: Shape) -> Shape:
        axes = zip(self.widths, x, strict=True)
        return tuple(before + dilated(n, gap + 1) + after for (before, after, gap), n in axes)

    def _spans(self, x: Shape) -> tuple[tuple[int, int, int], ...]:
        """Where the operand's elements lie in the result."""
        axes = zip(self.widths, x, strict=True)
        return tuple((low, low + dilated(n, gap + 1), gap + 1) for (low, _, gap), n in axes)

    def numpy(self, x: np.ndarray, filler: np.ndarray) -> np.ndarray:
        result = np.full(self.shape(x.shape), filler, x.dtype)
        result[tuple(slice(*span) for span in self._spans(x.shape))] = x
        return result

    def index(self, at: Position, x: Shape) -> Position:
        return [(i - low) // (gap + 1) for i, (low, _, gap) in zip(at, self.widths, strict=True)]

    def gaps(self, at: Position) -> Position:
        return [(i - low) % (gap + 1) for i, (low, _, gap) in zip(at, self.widths, strict=True)]

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array | None:
        return None if tangents[0] is None else pad(tangents[0], 0, self.widths)

    def cotangents(self, cotangent: Array, x: Type, filler: Array) -> Tangents:
        return [Slice(self._spans(x.shape))(cotangent)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return Pad(((0, 0, 0), *self.widths))(*operands)

    def sharding_rule(self, x: Type, filler: Type) -> ShardingRule:
        axes = enumerate(zip(self.widths, x.shape, strict=True))
        ends = {
            axis: None if gap else (before, before + size, before + size + after)
            for axis, ((before, after, gap), size) in axes
            if before or after or gap
        }
        return cutting_axes([x, filler], ends)

    def on_blocks(self, blocks: Blocks, *operands: Array) -> Sequence[Array]:
        x, filler = operands
        counts = list(map(blocks.count, range(x.ndim)))
        for axis, (before, after, _) in enumerate(self.widths):
            if (count := counts[axis]) > 1 and (before or after):
                low, high = (
                    [broadcast_to(filler, replaced(x.shape, axis, n // count))] if n else []
                    for n in (before, after)
                )
                whole = count * blocks.shapes[0][axis]
                (x,) = blocks.runs(axis, [*low, x, *high], [(0, whole)])
        widths = ((0, 0, 0) if n > 1 else w for w, n in zip(self.widths, counts, strict=True))
        return Pad(tuple(widths)).bind(x, filler)


def take_slice(x: Array, spans: Sequence[tuple[int, int, int]]) -> Array:
    whole = tuple((0, size, 1) for size in x.shape)
    return x if tuple(spans) == whole else Slice(tuple(spans))(x)


def slice_axis(x: Array, axis: int, start: int, stop: int, step: int = 1) -> Array:
    return take_slice(x, replaced([(0, size, 1) for size in x.shape], axis, (start, stop, step)))


def pad(x: Array, filler: Any, widths: Sequence[tuple[int, int, int]]) -> Array:
    """Pad with a Python or NumPy number. A negative width before or after cuts elements off."""
    grown = tuple((max(before, 0), max(after, 0), gap) for before, after, gap in widths)
    if any(map(any, grown)):
        x = Pad(grown)(x, Literal(filler, x.dtype))
    pairs = zip(widths, x.shape, strict=True)
    return take_slice(
        x, [(max(-before, 0), n + min(after, 0), 1) for (before, after, _), n in pairs]
    )
