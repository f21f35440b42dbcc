"""Convolution, pooling and resizing of `[..., channels, *space]`."""

from __future__ import annotations

from typing import ClassVar

from fuselet import nn
from fuselet import numpy as jnp
from fuselet._core.array import Array
from fuselet._core.choices import Padding
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._module import Module
from fuselet.layers._parameters import check_sizes, in_compute_dtype, weight_and_bias
from fuselet.nn._images import (
    Sizes,
    convolution_padding,
    convolved,
    per_axis,
    pooling_window,
    transposed_geometry,
)
from fuselet.nn._interpolate import Factors, Mode, check_resizing
from fuselet.nn.initializers import Initializer


def _check_groups(in_channels: int, out_channels: int, groups: int) -> None:
    check_sizes(in_channels=in_channels, out_channels=out_channels, groups=groups)
    if in_channels % groups or out_channels % groups:
        raise ValueError(located(f"{groups=} must divide {in_channels=} and {out_channels=}."))


class _Conv(Module):
    _RANK: ClassVar[int]
    _sets_precision = True

    weight: Array
    bias: Array | None
    stride: Shape
    padding: Shape | Padding
    dilation: Shape
    groups: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        use_bias: bool = True,
        *,
        weight_init: Initializer | None = None,
        dtype: DTypeLike = jnp.float32,
        key: Array,
    ) -> None:
        _check_groups(in_channels, out_channels, groups)
        window = per_axis("kernel_size", kernel_size, self._RANK)
        self.stride = per_axis("stride", stride, self._RANK)
        self.dilation = per_axis("dilation", dilation, self._RANK)
        sides = tuple(n for n, _ in convolution_padding(padding, window, self.stride))
        self.padding, self.groups = padding if isinstance(padding, str) else sides, groups
        shape = out_channels, in_channels // groups, *window
        self.weight, self.bias = weight_and_bias(shape, use_bias, weight_init, dtype, key)

    def __call__(self, x: ArrayLike) -> Array:
        geometry = self.stride, self.padding, self.dilation, self.groups
        return convolved(self._RANK, in_compute_dtype(self, x), self.weight, self.bias, *geometry)


class Conv1d(_Conv):
    """`Conv2d` for sequences `[..., channels, length]`."""

    _RANK = 1
    __init__ = _Conv.__init__  # Otherwise type checkers would derive one from the fields.


class Conv2d(_Conv):
    """A convolution with `weight[out_channels, in_channels / groups, *kernel_size]`.

    Sizes are one number or a height and a width. `padding` may also be "valid" or "same".
    """

    _RANK = 2
    __init__ = _Conv.__init__


class Conv3d(_Conv):
    """`Conv2d` for volumes `[..., channels, depth, height, width]`."""

    _RANK = 3
    __init__ = _Conv.__init__


class ConvTranspose2d(Module):
    """The transpose of `Conv2d`, with `weight[in_channels, out_channels / groups, *kernel_size]`.

    A stride enlarges the image, and `output_padding` adds rows and columns at its end.
    """

    _sets_precision = True

    weight: Array
    bias: Array | None
    stride: Shape
    padding: Shape
    output_padding: Shape
    dilation: Shape
    groups: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        use_bias: bool = True,
        dilation: Sizes = 1,
        *,
        weight_init: Initializer | None = None,
        dtype: DTypeLike = jnp.float32,
        key: Array,
    ) -> None:
        _check_groups(in_channels, out_channels, groups)
        geometry = transposed_geometry(stride, padding, output_padding, dilation)
        self.stride, self.padding, self.output_padding, self.dilation = geometry
        self.groups = groups
        shape = in_channels, out_channels // groups, *per_axis("kernel_size", kernel_size)
        self.weight, self.bias = weight_and_bias(
            shape, use_bias, weight_init, dtype, key, out_channels
        )

    def __call__(self, x: ArrayLike) -> Array:
        geometry = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return nn.conv_transpose2d(in_compute_dtype(self, x), self.weight, self.bias, *geometry)


class Upsample(Module):
    """Resizes `x[batch, channels, *space]` as `nn.interpolate` does."""

    size: Sizes | None
    scale_factor: Factors | None
    mode: Mode
    align_corners: bool

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: Factors | None = None,
        mode: Mode = "nearest",
        align_corners: bool = False,
    ) -> None:
        check_resizing(size, scale_factor, mode, align_corners)
        self.size, self.scale_factor = size, scale_factor
        self.mode, self.align_corners = mode, align_corners

    def __call__(self, x: ArrayLike) -> Array:
        return nn.interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)


class _Pool(Module):
    kernel_size: Shape
    stride: Shape
    padding: Shape

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        self.kernel_size, self.stride, self.padding = pooling_window(kernel_size, stride, padding)


class MaxPool2d(_Pool):
    """The largest value in each window. `stride` defaults to `kernel_size`."""

    __init__ = _Pool.__init__

    def __call__(self, x: ArrayLike) -> Array:
        return nn.max_pool2d(x, self.kernel_size, self.stride, self.padding)


class AvgPool2d(_Pool):
    """The mean of each window, counting the padding. `stride` defaults to `kernel_size`."""

    __init__ = _Pool.__init__

    def __call__(self, x: ArrayLike) -> Array:
        return nn.avg_pool2d(x, self.kernel_size, self.stride, self.padding)


class AdaptiveAvgPool2d(Module):
    """Averages images of any size down to `output_size`."""

    output_size: Shape

    def __init__(self, output_size: Sizes = 1) -> None:
        self.output_size = per_axis("output_size", output_size)

    def __call__(self, x: ArrayLike) -> Array:
        return nn.adaptive_avg_pool2d(x, self.output_size)
