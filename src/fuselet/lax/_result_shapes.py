"""The shapes that convolutions and pooling give, without running them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fuselet._api.abstract import ShapeDtypeStruct
from fuselet._api.stages import eval_shape
from fuselet._core import dtypes
from fuselet._primitives.movement import replaced
from fuselet.lax import _arithmetic
from fuselet.lax._convolution import (
    ConvDimensionNumbers,
    conv_dimension_numbers,
    conv_general_dilated,
    conv_transpose,
)
from fuselet.lax._windows import Padding, reduce_window

Layouts = ConvDimensionNumbers | tuple[str, str, str]


def _shape(function: Callable[..., Any], *shapes: Sequence[int]) -> tuple[int, ...]:
    operands = (ShapeDtypeStruct(tuple(shape), dtypes.float32) for shape in shapes)
    return tuple(eval_shape(function, *operands).shape)


def conv_general_permutations(dimension_numbers: tuple[str, str, str]) -> tuple[Sequence[int], ...]:
    """Layouts such as `("NHWC", "HWIO", "NHWC")` as the positions of their axes."""
    ones = (1,) * len(dimension_numbers[0])
    return tuple(conv_dimension_numbers(ones, ones, dimension_numbers))


def conv_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    strides: Sequence[int],
    pads: Padding,
    batch_group_count: int = 1,
) -> tuple[int, ...]:
    """The shape of a convolution with channels first."""
    batch, *rest = conv_general_shape_tuple(lhs_shape, rhs_shape, strides, pads, None)
    return batch // batch_group_count, *rest


def conv_general_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    dimension_numbers: Layouts | None,
) -> tuple[int, ...]:
    """The shape of `conv_general_dilated`, whatever its number of feature groups."""
    numbers = conv_dimension_numbers(lhs_shape, rhs_shape, dimension_numbers)
    image = replaced(lhs_shape, numbers.lhs_spec[1], rhs_shape[numbers.rhs_spec[1]])
    options = window_strides, padding, None, None, numbers
    return _shape(lambda x, w: conv_general_dilated(x, w, *options), image, rhs_shape)


def conv_transpose_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    dimension_numbers: Layouts,
) -> tuple[int, ...]:
    """The shape of `conv_transpose`."""
    options = window_strides, padding, None, dimension_numbers
    return _shape(lambda x, w: conv_transpose(x, w, *options), lhs_shape, rhs_shape)


def reduce_window_shape_tuple(
    operand_shape: Sequence[int],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> tuple[int, ...]:
    """The shape of `reduce_window`."""
    options = window_dimensions, window_strides, padding, base_dilation, window_dilation
    return _shape(lambda x: reduce_window(x, 0.0, _arithmetic.add, *options), operand_shape)
