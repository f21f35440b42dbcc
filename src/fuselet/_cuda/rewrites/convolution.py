"""Puts convolutions into the forms that their kernels take.

    conv(x, w)         of 3 channels       =>  conv(pad(x, 8), pad(w, 8))
    conv(x, w)         7 x 7, from 3       =>  conv(x's windows along rows, w as 7 x 1 from 21)
    conv(x, w)         2 x 2, spread by 2  =>  x @ w, with each tap's result in a pixel of its own
    conv(x, w)         for `mma.sync`      =>  k_major_conv(x, w with its last axes swapped)
    filter_grad(x, g)  for `mma.sync`      =>  filter_grad_parts(x, g).sum(0)
    filter_grad(x, g)  of a spread x       =>  filter_grad(g, x) with a stride, turned round

Both operands of a product are padded with zeros, so no NaN meets a zero that it did not before.
"""

from __future__ import annotations

import math
from functools import partial

from fuselet._compiler.plan import Target
from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._composite.convolution import Convolution, FilterGradient
from fuselet._core.array import Array
from fuselet._core.dtypes import float32
from fuselet._core.integers import rounded_up
from fuselet._cuda.kernels.gemm.conv.select import (
    FilterGradientParts,
    KMajorConvolution,
    Route,
    gradient_of,
    only_spreads,
    route,
)
from fuselet._cuda.kernels.gemm.conv.sm80.patches import CHUNK_BYTES
from fuselet._primitives.elementwise import convert
from fuselet._primitives.matmul import Matmul, swap_last
from fuselet._primitives.movement import (
    move_axis,
    pad,
    reduce_sum,
    reshape,
    reverse,
    split_axis,
    transpose,
)
from fuselet._primitives.packing import cropped, padded
from fuselet._primitives.window import Window, windows_of


def _route(target: Target, primitive: Convolution | FilterGradient, *xs: Array) -> Route | None:
    return route(primitive, [x.type for x in xs], target)


def _resized(x: Array, groups: int, channels: int) -> Array:
    """Pad or crop each group of the last axis."""
    if x.shape[-1] == groups * channels:
        return x
    resize = padded if x.shape[-1] < groups * channels else cropped
    if groups == 1:
        return resize(x, [channels])
    each = resize(split_axis(x, x.ndim - 1, groups), [channels])
    return reshape(each, (*x.shape[:-1], groups * channels))


def _pad_channels(
    target: Target,
    rewriter: Rewriter,
    primitive: Convolution | FilterGradient,
    image: Array,
    other: Array,
) -> Array | None:
    found, groups = _route(target, primitive, image, other), primitive.groups
    inputs, outputs = image.shape[-1] // groups, other.shape[-1] // groups
    if not found or (found.inputs, found.outputs) == (inputs, outputs):
        return None
    image, other = _resized(image, groups, found.inputs), _resized(other, groups, found.outputs)
    if isinstance(primitive, Convolution):
        result = primitive(image, padded(other, [found.inputs, other.shape[-1]]))
    else:
        result = cropped(primitive(image, other), [inputs, other.shape[-1]])
    return _resized(result, groups, outputs)


def _fold_taps(
    target: Target,
    rewriter: Rewriter,
    primitive: Convolution | FilterGradient,
    image: Array,
    other: Array,
) -> Array | None:
    """Make the taps of the last axis into channels, where they mostly replace padding."""
    found, channels = _route(target, primitive, image, other), image.shape[-1]
    if not found or primitive.groups > 1:
        return None
    *outer, last = primitive.windows
    folded = rounded_up(last.size * channels, CHUNK_BYTES // image.dtype.itemsize)
    most = target.tuning.folded_taps_max_growth * last.stride * found.inputs
    if last.spread > 1 or folded > min(most, last.size * found.inputs / 2):
        return None
    seen = windows_of(image, [*[Window()] * (image.ndim - 2), last, Window()])
    seen = reshape(seen, (*image.shape[:-2], seen.shape[-4], last.size * channels))
    rest = primitive.replace(windows=(*outer, Window()))
    if isinstance(primitive, FilterGradient):
        return reshape(rest(seen, other), primitive.type(image.type, other.type).shape)
    return rest(seen, reshape(other, (*rest.taps, seen.shape[-1], other.shape[-1])))


def _unspread(
    rewriter: Rewriter, gradient: FilterGradient, image: Array, outputs: Array
) -> Array | None:
    windows = gradient.windows
    if all(w.spread == 1 for w in windows):
        return None
    if all(w.stride == 1 for w in windows):
        turned = gradient.replace(windows=gradient.turned_windows(image.shape))
        return gradient.turned(turned(outputs, image))
    spread = pad(image, 0, [(0, 0, 0), *((0, 0, w.spread - 1) for w in windows), (0, 0, 0)])
    return gradient.replace(windows=tuple(w._replace(spread=1) for w in windows))(spread, outputs)


def _as_matmul(
    target: Target, rewriter: Rewriter, convolution: Convolution, image: Array, filter: Array
) -> Array | None:
    windows, rank = convolution.windows, len(convolution.windows)
    spreads = only_spreads(convolution) and any(w.spread > 1 for w in windows)
    if not spreads or convolution.groups > 1 or _route(target, convolution, image, filter):
        return None
    (batch, *sides, inputs), outputs = image.shape, filter.shape[-1]
    matrix = reshape(
        move_axis(reverse(filter, range(rank)), rank, 0), (inputs, filter.size // inputs)
    )
    rows = reshape(image, (batch * math.prod(sides), inputs))
    products = convert(
        Matmul(convolution.dtype, convolution.exact)(rows, matrix), convolution.dtype
    )
    taps = reshape(products, (batch, *sides, *convolution.taps, outputs))
    order = [axis for n in range(1, rank + 1) for axis in (n, n + rank)]
    cells = [size for side, w in zip(sides, windows, strict=True) for size in (side, w.spread)]
    whole = padded(transpose(taps, (0, *order, 2 * rank + 1)), (*cells, outputs))
    lengths = [side * w.spread for side, w in zip(sides, windows, strict=True)]
    widths = [(w.before + 1 - w.size, w.after + 1 - w.spread, 0) for w in windows]
    return pad(reshape(whole, (batch, *lengths, outputs)), 0, [(0, 0, 0), *widths, (0, 0, 0)])


def _transpose_filter(
    target: Target, rewriter: Rewriter, convolution: Convolution, image: Array, filter: Array
) -> Array | None:
    found = _route(target, convolution, image, filter)
    if not found or (found.uses_tma and image.dtype != float32):  # `wgmma` transposes 16 bits.
        return None
    return KMajorConvolution(convolution)(image, swap_last(filter))


def _in_parts(
    target: Target, rewriter: Rewriter, gradient: FilterGradient, image: Array, outputs: Array
) -> Array | None:
    found = _route(target, gradient, image, outputs)
    if not found or found.uses_tma or isinstance(gradient, FilterGradientParts):
        return None
    count = gradient_of(gradient, image.type, outputs.type, target).parts
    parts = FilterGradientParts(**gradient.parameters, parts=count)(image, outputs)
    return convert(reduce_sum(parts, [0]), gradient.dtype)


def early_rules(target: Target) -> Rules:
    return (
        (FilterGradient, _unspread),
        (Convolution, partial(_as_matmul, target)),
        ((Convolution, FilterGradient), partial(_fold_taps, target)),
        ((Convolution, FilterGradient), partial(_pad_channels, target)),
    )


def late_rules(target: Target) -> Rules:
    return (
        (Convolution, partial(_transpose_filter, target)),
        (FilterGradient, partial(_in_parts, target)),
    )
