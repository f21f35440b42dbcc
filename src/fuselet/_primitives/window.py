"""Sliding windows as a view. Pooling reduces it, and convolution uses it for im2col.

A place is a position of the window, and a tap is an element within it. The windows of an array
`[a, b]` have the axes `[place a, tap a, place b, tap b]`, so disjoint ones are just a reshape.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.integers import ceiling
from fuselet._core.primitive import Operation, Tangents
from fuselet._core.sharding_rule import Blocks, Labels, ShardingRule
from fuselet._core.types import Shape, Type, dense_strides
from fuselet._primitives.arithmetic import add, mul
from fuselet._primitives.elementwise import equal, select, stop_gradient
from fuselet._primitives.movement import (
    Position,
    Reduction,
    View,
    dilated,
    iota,
    pad,
    reduce_sum,
    reshape,
    take_slice,
)
from fuselet._primitives.reduction import Maximum, Minimum, reduce_min


class Window(NamedTuple):
    """How a window moves along one axis of an array, which is first dilated and then padded."""

    size: int = 1
    stride: int = 1
    dilation: int = 1  # The distance between the window's taps.
    before: int = 0
    after: int = 0
    spread: int = 1  # The input dilation: the distance between the array's elements.

    @property
    def reach(self) -> int:
        return dilated(self.size, self.dilation)

    def places(self, length: int) -> int:
        """How many times the window fits along an axis."""
        padded = self.before + dilated(length, self.spread) + self.after
        return max((padded - self.reach) // self.stride + 1, 0) if padded > 0 else 0


def _interleaved(places: Sequence[Any], taps: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(value for pair in zip(places, taps, strict=True) for value in pair)


def _shape(windows: Sequence[Window], x: Shape) -> Shape:
    places = [window.places(length) for window, length in zip(windows, x, strict=True)]
    return _interleaved(places, [window.size for window in windows])


def _labels(windows: Sequence[Window]) -> tuple[Labels, Labels]:
    """Of an array and of its windows. Only an axis without a window can be sharded."""
    plain = tuple(axis if window == Window() else None for axis, window in enumerate(windows))
    return plain, _interleaved(plain, [None] * len(plain))


class Windows(View):
    """All the windows of an array. A `Pad` applies the padding and the input dilation first."""

    windows: tuple[Window, ...]

    def shape(self, x: Shape) -> Shape:
        return _shape(self.windows, x)

    def numpy(self, x: np.ndarray) -> np.ndarray:
        steps = list(zip(self.windows, x.strides, strict=True))
        strides = _interleaved([w.stride * n for w, n in steps], [w.dilation * n for w, n in steps])
        raw = x.view(dtypes.stand_in(x.dtype))  # `as_strided` knows only NumPy's own dtypes.
        return np.lib.stride_tricks.as_strided(raw, self.shape(x.shape), strides).view(x.dtype)

    def index(self, at: Position, x: Shape) -> Position:
        each = zip(self.windows, at[::2], at[1::2], strict=True)
        return [place * window.stride + tap * window.dilation for window, place, tap in each]

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        return [Fold(self.windows, x.shape)(cotangent)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        shape = self.shape(operands[0].shape[1:])
        return reshape(Windows((Window(), *self.windows))(*operands), (size, *shape))

    def sharding_rule(self, x: Type) -> ShardingRule:
        plain, taps = _labels(self.windows)
        return ShardingRule([plain], [taps])


class Fold(Operation):
    """The transpose of `Windows`: each element is the sum of all the taps that fall on it."""

    windows: tuple[Window, ...]
    sizes: Shape

    def type(self, taps: Type) -> Type:
        return taps.with_shape(self.sizes)

    def numpy(self, taps: np.ndarray) -> np.ndarray:
        total = np.zeros(self.sizes, dtypes.widened(taps.dtype))
        targets = Windows(self.windows).numpy(total)
        for tap in np.ndindex(taps.shape[1::2]):  # One tap never falls on an element twice.
            where = _interleaved([slice(None)] * len(tap), tap)
            targets[where] += taps[where].astype(total.dtype, copy=False)
        return total.astype(taps.dtype, copy=False)

    def decompose(self, *operands: Array) -> Sequence[Array]:
        overlaps = Overlaps(self.windows, self.sizes)(*operands)
        return [reduce_sum(overlaps, range(1, overlaps.ndim, 2))]

    def cotangents(self, cotangent: Array, taps: Type) -> Tangents:
        return [Windows(self.windows)(cotangent)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        taps = reshape(operands[0], (size, 1, *operands[0].shape[1:]))
        return Fold((Window(), *self.windows), (size, *self.sizes))(taps)

    def sharding_rule(self, x: Type) -> ShardingRule:
        plain, taps = _labels(self.windows)
        return ShardingRule([taps], [plain])

    def on_blocks(self, blocks: Blocks, *operands: Array) -> Sequence[Array]:
        return Fold(self.windows, blocks.shapes[0]).bind(*operands)


class Overlaps(View):
    """For each element of an array of shape `sizes`, the taps that may fall on it, or else zero.

    In an undilated window only every `stride`-th tap can, so the others are skipped.
    """

    windows: tuple[Window, ...]
    sizes: Shape

    def shape(self, x: Shape) -> Shape:
        counts = [w.size if w.dilation > 1 else ceiling(w.size, w.stride) for w in self.windows]
        return _interleaved(self.sizes, counts)

    def index(self, at: Position, x: Shape) -> Position:
        source: list[Any] = []
        for w, element, n in zip(self.windows, at[::2], at[1::2], strict=True):
            if w.dilation > 1:
                source += [(element - n * w.dilation) // w.stride, n]
            else:
                source += [element // w.stride - n, element % w.stride + n * w.stride]
        return source

    def gaps(self, at: Position) -> Position:
        each = zip(self.windows, at[::2], at[1::2], strict=True)
        return [(i - n * w.dilation) % w.stride for w, i, n in each if w.dilation > 1]

    def numpy(self, taps: np.ndarray) -> np.ndarray:
        at = list(np.indices(self.shape(taps.shape)))
        source = self.index(at, taps.shape)
        tests = [(i >= 0) & (i < size) for i, size in zip(source, taps.shape, strict=True)]
        inside = np.logical_and.reduce([*tests, *[gap == 0 for gap in self.gaps(at)]])
        result = np.zeros(inside.shape, taps.dtype)
        result[inside] = taps[tuple(i[inside] for i in source)]
        return result


def windows_of(x: Array, windows: Sequence[Window], filler: Any = 0) -> Array:
    """The windows of an array, with `filler` in the padding and in the input dilation's gaps."""
    shape = _shape(windows, x.shape)
    if 0 in shape:
        return reshape(take_slice(x, [(0, 0, 1)] * x.ndim), shape)
    x = pad(x, filler, [(w.before, w.after, w.spread - 1) for w in windows])
    if all(w.stride == w.reach == w.size for w in windows):
        covered = [(0, n * w.size, 1) for n, w in zip(shape[::2], windows, strict=True)]
        return reshape(take_slice(x, covered), shape)
    return Windows(tuple(Window(w.size, w.stride, w.dilation) for w in windows))(x)


class _FirstWins(Reduction):
    """A maximum or minimum whose whole gradient goes to the first element that attains it."""

    plain: ClassVar[type[Reduction]]

    def numpy(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.plain(self.axes).numpy(x))

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return [self.plain(self.axes)(*operands)]

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        x, sizes = stop_gradient(primals[0]), tuple(primals[0].shape[axis] for axis in self.axes)
        count = x.size // max(result.size, 1)
        dtype = dtypes.uint8 if count < 256 else dtypes.int32  # The backward pass stores these.
        rank: Any = 0
        for axis, step in zip(self.axes, dense_strides(sizes), strict=True):
            rank = add(mul(iota(dtype, x.shape, axis), step if x.size else 0), rank)
        winners = equal(x, self.unreduced(result, x.shape))
        first = reduce_min(select(winners, rank, count), self.axes)
        chosen = equal(rank, self.unreduced(first, x.shape))
        return reduce_sum(select(chosen, tangents[0], 0), self.axes)


class FirstMaximum(_FirstWins):
    plain = Maximum


class FirstMinimum(_FirstWins):
    plain = Minimum
