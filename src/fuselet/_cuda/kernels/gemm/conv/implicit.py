"""Convolutions as implicit products, on images [N, H, W, C] and filters [H, W, input, output].

Images have contiguous channels, and a filter has contiguous inputs or outputs. In float32,
which runs as TF32, it must be the inputs, and there is no gradient of the filter.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fuselet._compiler.plan import Buffer, Launch, Pointer, Scalar, Step, Strided, Struct, Target
from fuselet._core import dtypes
from fuselet._core.integers import ceiling
from fuselet._core.types import Type
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.kernels.gemm.conv.images import Axis, Boxes, every, tensor_map, windows
from fuselet._cuda.kernels.gemm.dense import Epilogue, through
from fuselet._cuda.kernels.gemm.mainloop import (
    BLOCK,
    Part,
    TileConfig,
    Work,
    cheapest,
    depth_of,
    integers,
    launch,
)
from fuselet._cuda.launch import named_kernel

_SHAPES = ((2, 3), (3, 2), (2, 2), (4, 1), (3, 1), (2, 1), (1, 2), (1, 4))
_TILES = [TileConfig(*shape, cluster) for shape in _SHAPES for cluster in (1, 2)]
_ADDING_WARPS = 8

_ADD_UP = """
{epilogue}
extern "C" __global__ void KERNEL(product::Partials partials, Epilogue epilogue, u32 rows,
                                  u32 vectors) {{
  wait_for_predecessor();
  partials.finish<{element}>(epilogue, rows, vectors);
}}
"""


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
    depth = math.prod(map(len, taps)) * ceiling(inputs, depth_of(filter.dtype))
    work = Work(len(boxes), ceiling(outputs, BLOCK), depth)
    tiles = tiles or cheapest(_TILES, work, target)

    type, seen = windows(images, boxes, axes, taps)
    transposed = filter.strides[3] == 1
    assert not (transposed and filter.dtype == dtypes.float32)
    order = (3, 2, 1, 0) if transposed else (2, 3, 1, 0)
    operands = Part(
        f"Convolution<Tiles, {type}, {int(transposed)}>",
        "gemm/conv/forward.cuh",
        (seen, tensor_map(filter, order, (depth_of(filter.dtype), BLOCK // tiles.cluster, 1, 1))),
    )
    strides = (Scalar("q", stride) for stride in out.strides[2::-1])
    pixels = Struct((out.pointer, *strides, *integers(*out.shape[2::-1]), boxes.argument))
    if out.dtype == dtypes.float32:
        output = Part("StoreSums<Tiles>", operands.header, (pixels, *integers(outputs)))
    else:
        source = f"using Epilogue = product::StorePixels<{c_type(out.dtype)}>;"
        output = through(Epilogue(source, pixels.members), BLOCK * work.rows, outputs, tiles)
    return launch("convolution", images.dtype, work, tiles, operands, output, target)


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
        f"using Epilogue = product::StoreFilter<{c_type(out.dtype)}>;",
        (out.pointer, *integers(channel_blocks, inputs, outputs)),
    )
    rows, later = BLOCK * work.rows, []
    if tiles.splits == 1 and out.dtype == images.dtype:
        output = through(epilogue, rows, outputs, tiles)
    else:
        partials = _partials(work, tiles)
        output = Part("StorePartials<Tiles>", "gemm/split_k.cuh", (partials,))
        source = _ADD_UP.format(epilogue=epilogue.source, element=c_type(out.dtype))
        kernel = named_kernel("filter_sum", source, (output.header, operands.header))
        grid = (ceiling(rows * work.columns, _ADDING_WARPS), 1, 1)
        row_count, vectors = integers(rows, outputs // 8)
        arguments = (partials, Struct(epilogue.arguments), row_count, vectors)
        later.append(Launch(kernel, grid, 32 * _ADDING_WARPS, arguments, dependent_launch=True))
    return [launch("filter_gradient", images.dtype, work, tiles, operands, output, target), *later]


def _split_tiles(work: Work, target: Target) -> Iterator[TileConfig]:
    """Every tile, with the depth whole or split so as to fill the GPU once or twice."""
    for tiles in _TILES:
        blocks = math.prod(tiles.grid(work)) * tiles.cluster
        for waves in range(3):
            splits = max(waves * target.sm_count // blocks, 1)
            yield replace(tiles, splits=ceiling(work.depth, ceiling(work.depth, splits)))


def _partials(work: Work, tiles: TileConfig) -> Struct:
    rows, columns, splits = tiles.grid(work)
    rows *= BLOCK * tiles.row_blocks * tiles.cluster
    shape = (splits, rows, BLOCK * columns * tiles.column_blocks)
    return Struct((Pointer(Buffer(Type(shape, dtypes.float32))), *integers(*shape)))
