"""How a convolution is cut into boxes and patches: the values of `patches.cuh`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from fuselet._compiler.plan import Argument, Strided, Struct
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling
from fuselet._core.types import Shape, dense_strides
from fuselet._cuda.kernels.gemm.conv.axes import Axis
from fuselet._cuda.launch import integers

CHUNK_BYTES = 16
BANK_LINES = 8  # One access to shared memory serves so many chunks, if they lie in distinct banks.


class Line(NamedTuple):
    """An axis as one class of outputs sees it. That convolution's image is not spread out."""

    outputs: int
    taps: int = 1
    step: int = 1
    dilation: int = 1

    def runs(self, box: int, taps: int) -> tuple[int, int, int]:
        """For so many outputs and taps: a patch's runs, their length, and the taps' shift."""
        common = math.gcd(self.step, self.dilation)
        runs, shift = min(taps, self.step // common), self.dilation // common
        length = box + (ceiling(taps, runs) - 1) * shift
        return (runs, length, shift) if runs * length < taps * box else (taps, box, 0)

    def places(self, box: int, taps: int) -> int:
        return math.prod(self.runs(box, taps)[:2])


@dataclass(frozen=True)
class Problem:
    """The sizes that decide a schedule. The batch is the first line, and channels are a group's."""

    lines: tuple[Line, ...]
    phases: int
    groups: int
    inputs: int
    outputs: int
    itemsize: int

    @classmethod
    def of(
        cls, out: Shape, filter: Shape, axes: Sequence[Axis], groups: int, dtype: DType
    ) -> Problem:
        lines = [
            Line(
                ceiling(size, axis.period),
                ceiling(taps, axis.tap_period),
                axis.step,
                axis.dilation * axis.tap_period // axis.spread,
            )
            for size, taps, axis in zip(out[1:], filter, axes, strict=False)
        ]
        channels = filter[-2], filter[-1] // groups
        phases = math.prod(axis.period for axis in axes)
        return cls((Line(out[0]), *lines), phases, groups, *channels, dtype.itemsize)

    @property
    def chunks(self) -> int:
        return self.inputs * self.itemsize // CHUNK_BYTES

    def tap_groups(self) -> Iterator[Shape]:
        """The ways to let taps share a patch: all along the last axes, and some along another."""
        taps = tuple(line.taps for line in self.lines)
        yield taps
        for axis, size in enumerate(taps):
            for together in {ceiling(size, 1 << n) for n in range(1, size.bit_length() + 1)} - {
                size
            }:
                yield *[1] * axis, together, *taps[axis + 1 :]


@dataclass(frozen=True)
class Patches:
    """A stage covers a `box` of outputs, so many `taps`, and so many `chunks` of input channels."""

    lines: tuple[Line, ...]
    box: Shape
    taps: Shape
    chunks: int = 1

    @cached_property
    def lengths(self) -> Shape:
        return tuple(map(Line.places, self.lines, self.box, self.taps))

    @property
    def tiles(self) -> Shape:
        return tuple(ceiling(line.outputs, n) for line, n in zip(self.lines, self.box, strict=True))

    @property
    def tap_groups(self) -> int:
        return math.prod(ceiling(x.taps, n) for x, n in zip(self.lines, self.taps, strict=True))

    @property
    def slots(self) -> int:
        return math.prod(self.taps) * self.chunks

    @property
    def copies(self) -> int:
        return math.prod(self.lengths) * self.chunks

    @property
    def pitch(self) -> int:
        """A pixel takes an odd number of chunks, so that its neighbours lie in other banks."""
        return CHUNK_BYTES * (self.chunks | 1)

    @property
    def nbytes(self) -> int:
        return math.prod(self.lengths) * self.pitch

    @property
    def has_runs(self) -> bool:
        return any(runs > 1 for runs, *_ in map(Line.runs, self.lines, self.box, self.taps))

    @property
    def conflicts(self) -> float:
        """The accesses that eight neighbouring outputs take. Across two rows, they may take two."""
        width = self.box[-1]
        if (self.lengths[-1] - width) % BANK_LINES == 0:
            return 1
        return 1 + min(1, (BANK_LINES - math.gcd(width, BANK_LINES)) / width)

    def argument(
        self, problem: Problem, images: Strided, out: Strided, filter_strides: Shape
    ) -> Struct:
        """A `patches::Images`. `out` is the result or the cotangent."""
        axes: list[Argument] = []
        for a, (line, pitch) in enumerate(
            zip(self.lines, dense_strides(self.lengths), strict=True)
        ):
            runs, run, shift = line.runs(self.box[a], self.taps[a])
            sizes = images.shape[a], images.strides[a], out.shape[a], out.strides[a]
            moves = (0, *filter_strides)[a], line.step, line.dilation, self.tiles[a]
            bases = map(base, (self.box[a], self.taps[a], runs * run, runs))
            axes += [*integers(*sizes, *moves), *bases, *integers(run, shift, pitch * self.pitch)]
        counts = self.copies, problem.inputs, problem.outputs
        return Struct((images.pointer, *axes, base(self.chunks), *integers(*counts)))


def base(size: int) -> Struct:
    return Struct(integers(size, ceiling(1 << 31, size), of="u32"))


def _boxes(lines: Sequence[Line], pixels: int) -> Iterator[Shape]:
    *outer, last = lines
    most = min(last.outputs, pixels)
    if not outer:
        yield (most,)
        return
    for side in {most, *(1 << n for n in range(most.bit_length()))}:
        yield from ((*box, side) for box in _boxes(outer, pixels // side))


@lru_cache(256)
def best_box(lines: tuple[Line, ...], pixels: int) -> Shape:
    """The box of at most so many pixels that wastes least on edges, halos and bank conflicts."""
    taps = tuple(line.taps for line in lines)

    def cost(box: Shape) -> tuple[float, int]:
        patches = Patches(lines, box, taps)
        reads = pixels * patches.slots * (1 + patches.conflicts) / 2
        return math.prod(patches.tiles) * (reads + 2 * patches.copies), -box[-1]

    return min(_boxes(lines, pixels), key=cost)
