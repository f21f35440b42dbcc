"""Convolutions in any layout, as views around the one primitive, which has its channels last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._composite.convolution import Convolution
from fuselet._core.array import Array, as_array
from fuselet._core.axes import integers
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.movement import dilated, merge_into, reverse, split_axis, transpose
from fuselet._primitives.precision import PrecisionLike, is_exact
from fuselet.lax._arguments import agreeing
from fuselet.lax._products import factors
from fuselet.lax._windows import Padding, padded_windows, per_axis


class ConvDimensionNumbers(NamedTuple):
    """Where the axes of a convolution's operands and result lie."""

    lhs_spec: Sequence[int]  # Batch, channel, then the spatial axes.
    rhs_spec: Sequence[int]  # Output channel, input channel, then the spatial axes.
    out_spec: Sequence[int]  # Batch, channel, then the spatial axes.


ConvGeneralDilatedDimensionNumbers = ConvDimensionNumbers | tuple[str, str, str] | None


def conv_dimension_numbers(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    dimension_numbers: ConvGeneralDilatedDimensionNumbers,
) -> ConvDimensionNumbers:
    """Layouts such as `("NHWC", "HWIO", "NHWC")` as positions. None means channels first."""
    axes = list(range(len(lhs_shape)))
    if len(rhs_shape) != len(axes) or len(axes) < 2:
        shown = f"{tuple(lhs_shape)} and {tuple(rhs_shape)}"
        raise TypeError(located(f"a convolution needs one rank of at least 2, not shapes {shown}."))
    specs: Sequence[Any] = [axes] * 3 if dimension_numbers is None else dimension_numbers
    if len(specs) == 3 and all(
        isinstance(layout, str) and len(layout) == len(axes) for layout in specs
    ):
        spatial = "".join(letter for letter in specs[1] if letter not in "OI")
        pairs = zip(specs, ("NC", "OI", "NC"), strict=True)
        specs = [[layout.find(letter) for letter in first + spatial] for layout, first in pairs]
    if len(specs) != 3 or any(sorted(spec) != axes for spec in specs):
        needs = f'name each of {len(axes)} axes once, as ("NHWC", "HWIO", "NHWC") does for 4'
        raise TypeError(located(f"dimension_numbers must {needs}; {dimension_numbers} do not."))
    return ConvDimensionNumbers(*map(integers, specs))


def _check_groups(image: Array, filters: Array, feature_groups: int, batch_groups: int) -> None:
    (batch, *_, channels), (*_, inputs, outputs) = image.shape, filters.shape
    groups = feature_groups * batch_groups
    if min(feature_groups, batch_groups) != 1:
        problem = "feature_group_count and batch_group_count must be positive, and one of them 1"
    elif channels != inputs * feature_groups:
        problem = f"lhs has {channels} channels, but rhs takes {feature_groups} groups of {inputs}"
    elif outputs % groups or batch % batch_groups:
        problem = f"{groups} groups do not divide the {outputs} output channels, or the batch"
    else:
        return
    raise ValueError(located(f"cannot convolve: {problem}. Check dimension_numbers too."))


@eager_jit
@takes_out_sharding
def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """Slide the filters `rhs` over the images `lhs`, which have any number of spatial axes."""
    lhs, rhs = agreeing("conv_general_dilated", lhs, rhs)
    lhs, rhs, dtype = factors(lhs, rhs, preferred_element_type)
    left, right, out = conv_dimension_numbers(lhs.shape, rhs.shape, dimension_numbers)
    image = transpose(lhs, (left[0], *left[2:], left[1]))
    filters, rank = transpose(rhs, (*right[2:], right[1], right[0])), lhs.ndim - 2
    _check_groups(image, filters, feature_group_count, batch_group_count)
    spreads = per_axis("lhs_dilation", lhs_dilation, rank)
    if isinstance(padding, str) and max(spreads, default=1) > 1:
        advice = "Give pairs (before, after), or use lax.conv_transpose."
        raise ValueError(located(f"padding={padding!r} is ambiguous with lhs_dilation. {advice}"))
    strides = per_axis("window_strides", window_strides, rank)
    dilations = per_axis("rhs_dilation", rhs_dilation, rank)
    windows = padded_windows(
        image.shape[1:-1], padding, filters.shape[:-2], strides, dilations, spreads
    )
    if batch_group_count > 1:  # Each group of the batch becomes a group of channels.
        image = merge_into(split_axis(image, 0, batch_group_count), 0, rank + 1)
    groups = feature_group_count * batch_group_count
    result = Convolution(windows, groups, dtype, is_exact(precision))(image, filters)
    order = out[0], *out[2:], out[1]
    return transpose(result, [order.index(axis) for axis in range(rank + 2)])


def conv(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """`conv_general_dilated` with channels first, and no dilation."""
    return conv_with_general_padding(
        lhs, rhs, window_strides, padding, None, None, precision, preferred_element_type
    )


def conv_with_general_padding(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """`conv_general_dilated` with channels first."""
    geometry = window_strides, padding, lhs_dilation, rhs_dilation
    return conv_general_dilated(
        lhs, rhs, *geometry, precision=precision, preferred_element_type=preferred_element_type
    )


def _transposed_padding(reach: int, stride: int, padding: str | tuple[int, int]) -> tuple[int, int]:
    """The padding that undoes, along one axis, a convolution with this `padding`."""
    if not isinstance(padding, str):
        return reach - 1 - padding[0], reach - 1 - padding[1]
    one_of("conv_transpose", "padding", padding, ["SAME", "VALID"])
    if padding == "VALID":
        return reach - 1, max(reach, stride) - 1
    before = min(reach - 1, (reach + stride - 1) // 2)
    return before, reach + stride - 2 - before


@eager_jit
def conv_transpose(
    lhs: ArrayLike,
    rhs: ArrayLike,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    transpose_kernel: bool = False,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    use_consistent_padding: bool = False,
) -> Array:
    """Enlarge images by `strides`; with `transpose_kernel`, the gradient of a strided convolution.

    Channels come last by default. With `use_consistent_padding`, pairs in `padding` are those of
    the convolution that is being transposed.
    """
    lhs, rhs = as_array(lhs), as_array(rhs)
    rank = lhs.ndim - 2
    if dimension_numbers is None:
        image = (0, rank + 1, *range(1, rank + 1))
        dimension_numbers = ConvDimensionNumbers(image, (rank + 1, rank, *range(rank)), image)
    numbers = conv_dimension_numbers(lhs.shape, rhs.shape, dimension_numbers)
    outputs, inputs, *spatial = numbers.rhs_spec
    strides = per_axis("strides", strides, rank)
    dilations = per_axis("rhs_dilation", rhs_dilation, rank)
    if isinstance(padding, str) or use_consistent_padding:
        reaches = map(dilated, [rhs.shape[axis] for axis in spatial], dilations)
        each: Sequence[Any] = [padding] * rank if isinstance(padding, str) else padding
        padding = list(map(_transposed_padding, reaches, strides, each))
    if transpose_kernel:
        rhs, numbers = reverse(rhs, spatial), numbers._replace(rhs_spec=(inputs, outputs, *spatial))
    geometry = (1,) * rank, padding, strides, dilations, numbers
    return conv_general_dilated(
        lhs, rhs, *geometry, precision=precision, preferred_element_type=preferred_element_type
    )
