"""Convolution and pooling of images `[..., channels, height, width]`."""

from __future__ import annotations

from fuselet import nn
from fuselet import numpy as jnp
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._module import Module
from fuselet.layers._parameters import check_sizes, weight_and_bias
from fuselet.nn._images import Pair, Sizes, as_pair, convolution_padding, pooling_window
from fuselet.nn.initializers import Initializer


class Conv2d(Module):
    """A convolution with `weight[out_channels, in_channels / groups, *kernel_size]`.

    Sizes are one number or a height and a width. `padding` may also be "valid" or "same".
    """

    weight: Array
    bias: Array | None
    stride: Pair
    padding: Pair | str
    dilation: Pair
    groups: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        use_bias: bool = True,
        *,
        weight_init: Initializer | None = None,
        dtype: DTypeLike = jnp.float32,
        key: Array,
    ) -> None:
        check_sizes(in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(located(f"{groups=} must divide {in_channels=} and {out_channels=}."))
        window = as_pair("kernel_size", kernel_size)
        self.stride, self.dilation = as_pair("stride", stride), as_pair("dilation", dilation)
        (rows, _), (columns, _) = convolution_padding(padding, window, self.stride)
        self.padding, self.groups = padding if isinstance(padding, str) else (rows, columns), groups
        shape = out_channels, in_channels // groups, *window
        self.weight, self.bias = weight_and_bias(shape, use_bias, weight_init, dtype, key)

    def __call__(self, x: ArrayLike) -> Array:
        geometry = self.stride, self.padding, self.dilation, self.groups
        return nn.conv2d(x, self.weight, self.bias, *geometry)


class _Pool(Module):
    kernel_size: Pair
    stride: Pair
    padding: Pair

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        self.kernel_size, self.stride, self.padding = pooling_window(kernel_size, stride, padding)


class MaxPool2d(_Pool):
    """The largest value in each window. `stride` defaults to `kernel_size`."""

    __init__ = _Pool.__init__  # Otherwise type checkers would derive one from the fields.

    def __call__(self, x: ArrayLike) -> Array:
        return nn.max_pool2d(x, self.kernel_size, self.stride, self.padding)


class AvgPool2d(_Pool):
    """The mean of each window, counting the padding. `stride` defaults to `kernel_size`."""

    __init__ = _Pool.__init__

    def __call__(self, x: ArrayLike) -> Array:
        return nn.avg_pool2d(x, self.kernel_size, self.stride, self.padding)


class AdaptiveAvgPool2d(Module):
    """Averages images of any size down to `output_size`."""

    output_size: Pair

    def __init__(self, output_size: Sizes = 1) -> None:
        self.output_size = as_pair("output_size", output_size)

    def __call__(self, x: ArrayLike) -> Array:
        return nn.adaptive_avg_pool2d(x, self.output_size)
