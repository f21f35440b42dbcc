"""Channels-last images as TMA reads them: the values of `gemm/conv/images.cuh`."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fuselet._compiler.plan import Scalar, Strided, Struct, TensorMap
from fuselet._core.integers import ceiling
from fuselet._core.types import Shape, dense_strides
from fuselet._cuda.kernels.gemm.conv.axes import Axis
from fuselet._cuda.kernels.gemm.mainloop import BLOCK, block_k
from fuselet._cuda.launch import integers, tensor_map

_BLOCK_BITS = 6
_TAP_GRANULE = 16  # Tables of taps grow by so many, so that most filters share their kernels.
_FAR_OUTSIDE = -(1 << 30)


class AxisTap(NamedTuple):
    """Along one axis, output q multiplies `filter[place]` by `image[phase::step][q + shift]`."""

    place: int
    phase: int
    shift: int


def axis_taps(axis: Axis, filter_size: int, image_size: int, first: int = 0) -> list[AxisTap]:
    """Those of the outputs `[first::period]`. A tap that sees nothing is shifted far away."""
    taps = []
    for index, at in axis.seen(filter_size, first):
        shift, phase = divmod(at, axis.step)
        taps.append(AxisTap(index, *((phase, shift) if phase < image_size else (0, _FAR_OUTSIDE))))
    return taps or [AxisTap(0, 0, _FAR_OUTSIDE)]


def every(images: Strided, firsts: Sequence[int], steps: Sequence[int]) -> Strided:
    """`images[:, y::dy, x::dx]`, for `firsts` (y, x) and `steps` (dy, dx)."""
    shape, strides, pointer = list(images.shape), list(images.strides), images.pointer
    for axis, (first, step) in enumerate(zip(firsts, steps, strict=True), 1):
        pointer += first * strides[axis] * images.dtype.itemsize
        shape[axis] = ceiling(shape[axis] - first, step)
        strides[axis] *= step
    return replace(images, pointer=pointer, shape=tuple(shape), strides=tuple(strides))


@dataclass(frozen=True)
class Boxes:
    """Pixels [batch, *space], cut into boxes of 64 whose sides are powers of two."""

    pixels: tuple[int, ...]
    bits: tuple[int, ...]

    @classmethod
    def fewest(cls, images: Strided) -> Boxes:
        """A side of 7 takes boxes of one pixel from 64 images. Of equals, the widest is chosen."""
        pixels = images.shape[:-1]
        sides = itertools.product(range(_BLOCK_BITS + 1), repeat=len(pixels))
        return min((cls(pixels, bits) for bits in sides if sum(bits) == _BLOCK_BITS), key=len)

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(ceiling(size, 1 << n) for size, n in zip(self.pixels, self.bits, strict=True))

    def __len__(self) -> int:
        return math.prod(self.counts)

    @property
    def argument(self) -> Struct:
        return Struct(integers(*self.bits[::-1], *self.counts[:0:-1]))

    def map(self, images: Strided, shares: int = 1) -> TensorMap:
        """The map that loads a block from a box, or from one of its consecutive `shares`."""
        box, lines = [block_k(images.dtype)], BLOCK // shares
        for bits in reversed(self.bits):
            box.append(min(1 << bits, lines))
            lines //= box[-1]
        return tensor_map(images, range(len(box))[::-1], box, tf32=images.dtype.itemsize == 4)


def windows(
    images: Strided,
    boxes: Boxes,
    axes: Sequence[Axis],
    filter: Shape,
    taps: Sequence[Sequence[AxisTap]],
) -> tuple[str, Struct]:
    """The type and the value of a `gemm::Windows`, given the taps along each axis."""
    phases: dict[Shape, int] = {}
    table: list[tuple[Scalar, ...]] = []
    for tap in itertools.product(*taps):
        (*outer, x), phase, shifts = zip(*tap, strict=True)
        y = sum(map(operator.mul, outer, dense_strides(filter[: len(outer)])))
        table.append(integers(phases.setdefault(phase, len(phases)), *shifts[::-1], x, y))
    maps = [boxes.map(every(images, phase, [axis.step for axis in axes])) for phase in phases]
    sizes = integers(ceiling(images.shape[-1], block_k(images.dtype)), len(table))
    table += table[:1] * (-len(table) % _TAP_GRANULE)
    value = Struct((*maps, boxes.argument, *sizes, *itertools.chain(*table)))
    return f"gemm::Windows<{len(axes)}, {len(maps)}, {len(table)}>", value
