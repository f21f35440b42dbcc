"""Convolutions as implicit GEMMs, on images [N, H, W, C] and filters [H, W, input, output].

Images have contiguous channels, and a filter has contiguous inputs or outputs. In float32,
which runs as TF32, it must be the inputs, and there is no gradient of the filter.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fuselet._compiler.plan import Launch, Step, Strided, Struct, Target
from fuselet._core import dtypes
from fuselet._core.integers import ceiling
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.kernels.gemm.conv.images import Axis, Boxes, every, windows
from fuselet._cuda.kernels.gemm.dense import Epilogue, epilogue_output
from fuselet._cuda.kernels.gemm.mainloop import (
    BLOCK,
    Part,
    TileConfig,
    Work,
    block_k,
    cheapest,
    launch_mainloop,
)
from fuselet._cuda.launch import Arguments, integers, launch, scratch, tensor_map

_SHAPES = ((2, 3), (3, 2), (2, 2), (4, 1), (3, 1), (2, 1), (1, 2), (1, 4))
_TILES = [TileConfig(*shape, cluster) for shape in _SHAPES for cluster in (1, 2)]
_ADDING_WARPS = 8


def convolve(
    images: Strided,
    filter: Strided,
    out: Strided,
    axes: Sequence[Axis],
    target: Target,
    tiles: TileConfig | None = None,
) -> list[Step]:
    """One launch for each set of outputs that use the same taps, so no zeros are multiplied."""
    periods = [axis.period for axis in axes]
    steps: list[Step] = []
    for firsts in itertools.product(*map(range, map(min, periods, out.shape[1:]))):
        part = every(out, firsts, periods)
        steps.append(_convolve_part(images, filter, part, axes, firsts, target, tiles))
    return steps


def _convolve_part(
    images: Strided,
    filter: Strided,
    out: Strided,
    axes: Sequence[Axis],
    firsts: Sequence[int],
    target: Target,
    tiles: TileConfig | None,
) -> Launch:
    boxes, (inputs, outputs) = Boxes.fewest(out), filter.shape[2:]
    taps = list(map(Axis.taps, axes, filter.shape, images.shape[1:], firsts))
    depth = math.prod(map(len, taps)) * ceiling(inputs, block_k(filter.dtype))
    work = Work(len(boxes), ceiling(outputs, BLOCK), depth)
    tiles = tiles or cheapest(_TILES, work, target)

    type, seen = windows(images, boxes, axes, taps)
    transposed = filter.strides[3] == 1
    assert not (transposed and filter.dtype == dtypes.float32)
    order = (3, 2, 1, 0) if transposed else (2, 3, 1, 0)
    box = block_k(filter.dtype), BLOCK // tiles.cluster
    operands = Part(
        f"Convolution<Tiles, {type}, {int(transposed)}>",
        "gemm/conv/forward.cuh",
        (seen, tensor_map(filter, order, box, tf32=filter.dtype == dtypes.float32)),
    )
    strides = integers(*out.strides[2::-1], of="i64")
    pixels = Struct((out.pointer, *strides, *integers(*out.shape[2::-1]), boxes.argument))
    if out.dtype == dtypes.float32:
        output = Part("StoreSums<Tiles>", operands.header, (pixels, *integers(outputs)))
    else:
        source = f"using Epilogue = gemm::StorePixels<{c_type(out.dtype)}>;"
        output = epilogue_output(
            Epilogue(source, pixels.members), BLOCK * work.rows, outputs, tiles
        )
    return launch_mainloop("convolution", images.dtype, work, tiles, operands, output, target)


def filter_gradient(
    images: Strided,
    cotangent: Strided,
    out: Strided,
    axes: Sequence[Axis],
    target: Target,
    tiles: TileConfig | None = None,
) -> list[Step]:
    """The steps that fill the dense `out`. The images are not spread out."""
    boxes, (inputs, outputs) = Boxes.fewest(cotangent), out.shape[2:]
    channel_blocks = ceiling(inputs, BLOCK)
    work = Work(math.prod(out.shape[:2]) * channel_blocks, ceiling(outputs, BLOCK), len(boxes))
    tiles = tiles or cheapest(_split_tiles(work, target), work, target)

    type, seen = windows(
        images, boxes, axes, list(map(Axis.taps, axes, out.shape, images.shape[1:]))
    )
    operands = Part(
        f"FilterGradient<Tiles, {type}>",
        "gemm/conv/filter_gradient.cuh",
        (seen, boxes.map(cotangent, tiles.cluster)),
    )
    epilogue = Epilogue(
        f"using Epilogue = gemm::StoreFilter<{c_type(out.dtype)}>;",
        (out.pointer, *integers(channel_blocks, inputs, outputs)),
    )
    rows, later = BLOCK * work.rows, []
    if tiles.splits == 1 and out.dtype == images.dtype:
        output = epilogue_output(epilogue, rows, outputs, tiles)
    else:
        partials = _partials(work, tiles)
        output = Part("StorePartials<Tiles>", "gemm/split_k.cuh", (partials,))
        arguments: Arguments = {
            "gemm::Partials partials": partials,
            "Epilogue epilogue": Struct(epilogue.arguments),
        }
        later.append(
            launch(
                "filter_sum",
                (output.header, operands.header),
                f"partials.finish<{c_type(out.dtype)}>(epilogue, rows, vectors)",
                {**arguments, "u32 rows": rows, "u32 vectors": outputs // 8},
                ceiling(rows * work.columns, _ADDING_WARPS),
                32 * _ADDING_WARPS,
                preamble=epilogue.source,
            )
        )
    first = launch_mainloop("filter_gradient", images.dtype, work, tiles, operands, output, target)
    return [first, *later]


def _split_tiles(work: Work, target: Target) -> Iterator[TileConfig]:
    """Every tile, with K whole, or split so as to fill the GPU once or twice."""
    for tiles in _TILES:
        blocks = math.prod(tiles.grid(work)) * tiles.cluster
        for waves in range(3):
            splits = max(waves * target.sm_count // blocks, 1)
            yield replace(tiles, splits=ceiling(work.k, ceiling(work.k, splits)))


def _partials(work: Work, tiles: TileConfig) -> Struct:
    rows, columns, splits = tiles.grid(work)
    rows *= BLOCK * tiles.row_blocks * tiles.cluster
    shape = (splits, rows, BLOCK * columns * tiles.column_blocks)
    return Struct((scratch(shape).pointer, *integers(*shape)))
