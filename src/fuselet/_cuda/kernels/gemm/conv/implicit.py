"""Hopper's implicit GEMMs, on images [N, (D,) H, W, C] and filters [(D,) H, W, input, output].

Images have contiguous channels, and a filter has contiguous inputs or outputs. In float32,
which runs as TF32, it must be the inputs, and there is no gradient of the filter.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fuselet._compiler.plan import Argument, Launch, Step, Strided, Struct, Target
from fuselet._core import dtypes
from fuselet._core.integers import ceiling
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.kernels.gemm.conv.axes import Axis
from fuselet._cuda.kernels.gemm.conv.images import Boxes, axis_taps, every, windows
from fuselet._cuda.kernels.gemm.conv.output import in_rows, storing
from fuselet._cuda.kernels.gemm.dense import Epilogue, Fused, epilogue_output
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
    fused: Fused | None = None,
) -> list[Step]:
    """One launch for each set of outputs that use the same taps, so no zeros are multiplied.

    With a `fused` epilogue there must be only one such set, and a result of 16 bits.
    """
    periods = [axis.period for axis in axes]
    steps: list[Step] = []
    for firsts in itertools.product(*map(range, map(min, periods, out.shape[1:]))):
        part = every(out, firsts, periods)
        steps.append(_convolve_part(images, filter, part, axes, firsts, target, tiles, fused))
    return steps


def _convolve_part(
    images: Strided,
    filter: Strided,
    out: Strided,
    axes: Sequence[Axis],
    firsts: Sequence[int],
    target: Target,
    tiles: TileConfig | None,
    fused: Fused | None,
) -> Launch:
    boxes, (inputs, outputs) = Boxes.fewest(out), filter.shape[-2:]
    taps = list(map(axis_taps, axes, filter.shape, images.shape[1:], firsts))
    depth = math.prod(map(len, taps)) * ceiling(inputs, block_k(filter.dtype))
    work = Work(len(boxes), ceiling(outputs, BLOCK), depth)
    tiles = tiles or cheapest(_TILES, work, target)

    type, seen = windows(images, boxes, axes, filter.shape, taps)
    rows = math.prod(filter.shape[:-3])
    pitch = filter.strides[-4] if filter.shape[-4] > 1 else filter.strides[0]
    filter = replace(
        filter, shape=(rows, *filter.shape[-3:]), strides=(pitch, *filter.strides[-3:])
    )
    transposed = filter.strides[3] == 1
    assert not (transposed and filter.dtype == dtypes.float32)
    order = (3, 2, 1, 0) if transposed else (2, 3, 1, 0)
    box = block_k(filter.dtype), BLOCK // tiles.cluster
    operands = Part(
        f"Convolution<Tiles, {type}, {int(transposed)}>",
        "gemm/conv/forward.cuh",
        (seen, tensor_map(filter, order, box, tf32=filter.dtype == dtypes.float32)),
    )
    if fused:
        inner, out = fused.make(ceiling(work.rows, tiles.row_blocks)), in_rows(out)
    else:
        inner = storing(out, 2 if out.dtype == dtypes.float32 else 8)
    offset = "u32" if fused else "i64"
    places = *integers(*out.strides[-2::-1], of=offset), *integers(*out.shape[-2::-1])
    members: tuple[Argument, ...] = Struct(inner.arguments), *places, boxes.argument
    source = f"namespace inner {{\n{inner.source}\n}}\n"
    source += f"using Epilogue = AtPixels<{len(axes)}, {offset}, inner::Epilogue>;"
    if out.dtype == dtypes.float32:
        output = Part("StoreSums<Tiles, Epilogue>", operands.header, members, definitions=source)
    else:
        epilogue = Epilogue(source, members, inner.sums)
        output = epilogue_output(epilogue, BLOCK * work.rows, outputs, tiles)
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
    boxes, (inputs, outputs) = Boxes.fewest(cotangent), out.shape[-2:]
    channel_blocks = ceiling(inputs, BLOCK)
    work = Work(math.prod(out.shape[:-2]) * channel_blocks, ceiling(outputs, BLOCK), len(boxes))
    tiles = tiles or cheapest(_split_tiles(work, target), work, target)

    taps = list(map(axis_taps, axes, out.shape, images.shape[1:]))
    type, seen = windows(images, boxes, axes, out.shape, taps)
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
