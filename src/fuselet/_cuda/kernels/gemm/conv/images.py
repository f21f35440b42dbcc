"""Channels-last images as TMA reads them: the values of `gemm/conv/images.cuh`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fuselet._compiler.plan import Scalar, Strided, Struct, TensorMap
from fuselet._core.integers import ceiling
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


@dataclass(frozen=True)
class Axis:
    """Output o multiplies `filter[t]` by place `o * stride + t * dilation - padding` of the image,
    after that has been spread out with `spread - 1` zeros between its elements."""

    stride: int = 1
    padding: int = 0
    dilation: int = 1
    spread: int = 1

    @property
    def period(self) -> int:
        """Outputs so far apart use the same taps."""
        return self.spread // math.gcd(self.stride, self.spread)

    @property
    def step(self) -> int:
        """How far the image moves in one period."""
        return self.period * self.stride // self.spread

    def taps(self, filter_size: int, image_size: int, first: int = 0) -> list[AxisTap]:
        """Those of the outputs `[first::period]`. A tap that sees nothing is shifted far away."""
        taps = []
        for index in range(filter_size):
            at = first * self.stride + index * self.dilation - self.padding
            if at % self.spread == 0:
                shift, phase = divmod(at // self.spread, self.step)
                seen = (phase, shift) if phase < image_size else (0, _FAR_OUTSIDE)
                taps.append(AxisTap(index, *seen))
        return taps or [AxisTap(0, 0, _FAR_OUTSIDE)]


def every(images: Strided, firsts: Sequence[int], steps: Sequence[int]) -> Strided:
    """`images[:, y::dy, x::dx]`, for `firsts` (y, x) and `steps` (dy, dx)."""
    shape, strides, pointer = list(images.shape), list(images.strides), images.pointer
    for axis, first, step in zip((1, 2), firsts, steps, strict=True):
        pointer += first * strides[axis] * images.dtype.itemsize
        shape[axis] = ceiling(shape[axis] - first, step)
        strides[axis] *= step
    return replace(images, pointer=pointer, shape=tuple(shape), strides=tuple(strides))


@dataclass(frozen=True)
class Boxes:
    """Pixels [batch, height, width], cut into boxes of 64 whose sides are powers of two."""

    pixels: tuple[int, ...]
    bits: tuple[int, ...]

    @classmethod
    def fewest(cls, images: Strided) -> Boxes:
        """A side of 7 takes boxes of one pixel from 64 images. Of equals, the widest is chosen."""
        sides = itertools.product(range(_BLOCK_BITS + 1), repeat=3)
        choices = (cls(images.shape[:3], bits) for bits in sides if sum(bits) == _BLOCK_BITS)
        return min(choices, key=len)

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(ceiling(size, 1 << n) for size, n in zip(self.pixels, self.bits, strict=True))

    def __len__(self) -> int:
        return math.prod(self.counts)

    @property
    def argument(self) -> Struct:
        return Struct(integers(self.bits[2], self.bits[1], self.counts[2], self.counts[1]))

    def map(self, images: Strided, shares: int = 1) -> TensorMap:
        """The map that loads a block from a box, or from one of its consecutive `shares`."""
        box, lines = [block_k(images.dtype)], BLOCK // shares
        for bits in reversed(self.bits):
            box.append(min(1 << bits, lines))
            lines //= box[-1]
        return tensor_map(images, (3, 2, 1, 0), box, tf32=images.dtype.itemsize == 4)


def windows(
    images: Strided, boxes: Boxes, axes: Sequence[Axis], taps: Sequence[Sequence[AxisTap]]
) -> tuple[str, Struct]:
    """The type and the value of a `gemm::Windows`, given the taps along height and width."""
    pairs = list(itertools.product(*taps))
    phases = list(dict.fromkeys((y.phase, x.phase) for y, x in pairs))
    maps = [boxes.map(every(images, phase, [axis.step for axis in axes])) for phase in phases]
    table: list[Scalar] = []
    for y, x in pairs:
        table += integers(phases.index((y.phase, x.phase)), x.shift, y.shift, x.place, y.place)
    table += table[:5] * (-len(pairs) % _TAP_GRANULE)
    sizes = integers(ceiling(images.shape[3], block_k(images.dtype)), len(pairs))
    value = Struct((*maps, boxes.argument, *sizes, *table))
    return f"gemm::Windows<{len(maps)}, {len(table) // 5}>", value
