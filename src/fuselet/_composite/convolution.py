"""Convolution of `[N, *space, C]` with `[*taps, C / groups, O]`, which gives `[N, *places, O]`.

It is linear in both operands. Its transpose in the image is another convolution (dgrad), and that
in the filter is `FilterGradient` (wgrad). Both decompose into im2col and one matmul.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from fuselet._composite.base import CompositeOperation
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.primitive import Tangents
from fuselet._core.promotion import promote_types
from fuselet._core.sharding_rule import Blocks, Labels, ShardingRule
from fuselet._core.types import Shape, Type
from fuselet._primitives.arithmetic import known_factor, product_rule
from fuselet._primitives.elementwise import convert
from fuselet._primitives.matmul import Matmul, swap_last
from fuselet._primitives.movement import (
    all_mapped,
    dilated,
    merge_into,
    move_axis,
    reshape,
    reverse,
    split_axis,
    transpose,
)
from fuselet._primitives.window import Window, windows_of

_BATCH, _INPUTS, _OUTPUTS = range(3)  # The labels of the sharding rules.


class _Bilinear(CompositeOperation):
    """What a convolution and its filter's gradient share. The first operand is the image."""

    windows: tuple[Window, ...]  # One per spatial axis.
    groups: int  # Each group of output channels sees one group of input channels.
    dtype: DType  # Of the result. The operands share theirs.
    exact: bool = False  # Whether float32 operands must not be rounded to TF32.

    def __call__(self, *operands: Array) -> Array:
        a, b = operands
        if {a.dtype, b.dtype, self.dtype} & dtypes.COMPLEX:
            common = reduce(promote_types, (a.dtype, b.dtype, self.dtype))
            (wide,) = self.replace(dtype=common).bind(convert(a, common), convert(b, common))
            return convert(wide, self.dtype)
        if a.dtype != b.dtype:
            common = dtypes.float64 if dtypes.float64 in (a.dtype, b.dtype) else dtypes.float32
            a, b = convert(a, common), convert(b, common)
        return super().__call__(a, b)

    def sibling(self, kind: type[_Bilinear], dtype: DType) -> _Bilinear:
        return kind(self.windows, self.groups, dtype, self.exact)

    @property
    def taps(self) -> Shape:
        return tuple(window.size for window in self.windows)

    def places(self, image: Shape) -> Shape:
        return tuple(w.places(n) for w, n in zip(self.windows, image[1:-1], strict=True))

    def im2col(self, image: Array) -> Array:
        """`[groups, N * places, taps * C / groups]`: a row holds all that one output sees."""
        grouped = split_axis(image, image.ndim - 1, self.groups)
        seen = windows_of(grouped, [Window(), *self.windows, Window(), Window()])
        end = seen.ndim - 4  # Where the axes of the groups and channels begin.
        order = [end, *range(0, end, 2), *range(1, seen.ndim, 2), end + 2]
        rows = image.shape[0] * math.prod(self.places(image.shape))
        columns = math.prod(self.taps) * grouped.shape[-1]
        return reshape(transpose(seen, order), (self.groups, rows, columns))

    def by_groups(self, x: Array) -> Array:
        """`[..., O]` as `[groups, rows, O / groups]`."""
        matrix = reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
        return move_axis(split_axis(matrix, 1, self.groups), 1, 0)

    def left_factor(self, matrix: Array) -> Array:
        return matrix

    def decompose(self, *operands: Array) -> Sequence[Array]:
        image, other = operands
        a, b = self.im2col(image), self.by_groups(other)
        if self.groups == 1:
            a, b = reshape(a, a.shape[1:]), reshape(b, b.shape[1:])
        result = Matmul(self.dtype, self.exact)(self.left_factor(a), b)
        if self.groups > 1:
            result = move_axis(result, 0, 1)
        result = reshape(result, self.type(image.type, other.type).shape)
        return [convert(result, self.dtype)]

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        # BLAS can be slower, and round differently, on strided views such as a flipped filter.
        return super().numpy(*map(np.ascontiguousarray, operands))

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        return product_rule(self, primals, tangents)

    def turned_windows(self, image: Shape) -> tuple[Window, ...]:
        """The windows that lead from the outputs back to the image. Strides become spreads."""
        windows = []
        for w, length, places in zip(self.windows, image[1:], self.places(image), strict=False):
            before = w.reach - 1 - w.before
            after = dilated(length, w.spread) + w.reach - 1 - dilated(places, w.stride) - before
            windows.append(Window(w.size, w.spread, w.dilation, before, after, w.stride))
        return tuple(windows)

    def turned(self, filters: Array) -> Array:
        """The filters flipped, with each group's inputs and outputs exchanged."""
        rank = len(self.windows)
        flipped = split_axis(reverse(filters, range(rank)), rank + 1, self.groups)
        return merge_into(move_axis(flipped, rank, rank + 2), rank, rank + 1)

    def image_gradient(self, outputs: Array, filters: Array, image: Type) -> Array:
        """Dilate the outputs by the strides, and convolve them with the flipped filters."""
        backwards = Convolution(
            self.turned_windows(image.shape), self.groups, image.dtype, self.exact
        )
        return backwards(outputs, self.turned(filters))

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        """The examples become more groups of a grouped convolution."""
        a, b = (merge_into(x, 0, x.ndim - 2) for x in all_mapped(operands, mapped, size))
        result = self.replace(groups=self.groups * size)(a, b)
        return move_axis(split_axis(result, result.ndim - 1, size), result.ndim - 1, 0)

    def labels(self) -> tuple[Labels, Labels, Labels]:
        """Of the image, the filters and the outputs. Grouped channels are sharded by group."""
        space, is_grouped = (None,) * len(self.windows), self.groups > 1
        image = (_BATCH, *space, _OUTPUTS if is_grouped else _INPUTS)
        return image, (*space, None if is_grouped else _INPUTS, _OUTPUTS), (*image[:-1], _OUTPUTS)

    def rule(self, operands: Sequence[Labels], result: Labels) -> ShardingRule:
        groups = [(_OUTPUTS, self.groups)] * (self.groups > 1)
        return ShardingRule(operands, [result], [_BATCH, _INPUTS], groups=groups, is_product=True)

    def on_blocks(self, blocks: Blocks, *operands: Array) -> Sequence[Array]:
        return self.replace(groups=max(self.groups // blocks.count(_OUTPUTS), 1)).bind(*operands)


class Convolution(_Bilinear):
    """`convolution(image, filters)`. As in all of deep learning, the filters are not flipped."""

    def type(self, image: Type, filters: Type) -> Type:
        dtypes.computed(self.name, image.dtype)
        return Type((image.shape[0], *self.places(image.shape), filters.shape[-1]), self.dtype)

    def cotangents(self, cotangent: Array, image: Any, filters: Any) -> Tangents:
        if isinstance(image, Type):
            return [self.image_gradient(cotangent, known_factor(self.name, filters), image)]
        return [None, self.sibling(FilterGradient, filters.dtype)(image, cotangent)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        if mapped[1]:
            return super().batched(operands, mapped, size)
        result = self(merge_into(operands[0], 0, 0), operands[1])
        return reshape(result, (*operands[0].shape[:2], *result.shape[1:]))

    def sharding_rule(self, *operands: Type) -> ShardingRule:
        image, filters, outputs = self.labels()
        return self.rule([image, filters], outputs)


class FilterGradient(_Bilinear):
    """`filter_gradient(image, outputs)`: each tap times the outputs, summed over places."""

    def type(self, image: Type, outputs: Type) -> Type:
        return Type((*self.taps, image.shape[-1] // self.groups, outputs.shape[-1]), self.dtype)

    def left_factor(self, matrix: Array) -> Array:
        return swap_last(matrix)

    def cotangents(self, cotangent: Array, image: Any, outputs: Any) -> Tangents:
        if isinstance(image, Type):
            return [self.image_gradient(known_factor(self.name, outputs), cotangent, image)]
        return [None, self.sibling(Convolution, outputs.dtype)(image, cotangent)]

    def sharding_rule(self, *operands: Type) -> ShardingRule:
        image, filters, outputs = self.labels()
        return self.rule([image, outputs], filters)
