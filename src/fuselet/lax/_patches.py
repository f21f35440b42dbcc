"""The windows of a convolution as channels, and a convolution with a filter for each place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fuselet._core.array import Array, as_array
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.elementwise import convert
from fuselet._primitives.movement import reshape, transpose
from fuselet._primitives.precision import PrecisionLike
from fuselet._primitives.window import windows_of
from fuselet.lax._arguments import as_dtype
from fuselet.lax._convolution import conv_dimension_numbers
from fuselet.lax._products import dot_general
from fuselet.lax._windows import Padding, padded_windows, per_axis


def conv_general_dilated_patches(
    lhs: ArrayLike,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """What a convolution sees at each place: all taps of the first channel, then of the next."""
    x, rank = as_array(lhs), len(filter_shape)
    images, _, outputs = conv_dimension_numbers(x.shape, (1, 1, *filter_shape), dimension_numbers)
    x = transpose(x, images)
    options = {
        "filter_shape": filter_shape,
        "window_strides": window_strides,
        "rhs_dilation": rhs_dilation,
        "lhs_dilation": lhs_dilation,
    }
    sizes = [(1, 1, *per_axis(name, values, rank)) for name, values in options.items()]
    pads = padding if isinstance(padding, str) else [(0, 0), (0, 0), *padding]
    seen = windows_of(x, padded_windows(x.shape, pads, *sizes), 0)  # Places and taps alternate.
    seen = transpose(seen, [0, *range(1, 4), *range(5, seen.ndim, 2), *range(4, seen.ndim, 2)])
    shape = len(x), x.shape[1] * math.prod(filter_shape), *seen.shape[4 + rank :]
    patches = transpose(reshape(seen, shape), list(map(outputs.index, range(x.ndim))))
    return convert(patches, as_dtype(preferred_element_type, x.dtype))


def conv_general_dilated_local(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    filter_shape: Sequence[int],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    precision: PrecisionLike = None,
) -> Array:
    """A convolution without shared weights: `rhs` has a matrix for each place of the output."""
    x, weights = as_array(lhs), as_array(rhs)
    numbers = conv_dimension_numbers(x.shape, weights.shape, dimension_numbers)
    _, filters, outputs = numbers
    patches = conv_general_dilated_patches(
        x, filter_shape, window_strides, padding, lhs_dilation, rhs_dilation, numbers
    )
    pairs = ((outputs[1],), (filters[1],)), (outputs[2:], filters[2:])
    order = [*outputs[2:], *outputs[:2]]
    products = dot_general(patches, weights, pairs, precision)
    return transpose(products, list(map(order.index, range(x.ndim))))
