# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable, Sequence
from typing import Any

_Layer = tuple[Callable[..., Any], Callable[..., Any]]
Elu: _Layer
Exp: _Layer
FanInSum: _Layer
Flatten: _Layer
Gelu: _Layer
Identity: _Layer
LeakyRelu: _Layer
LogSoftmax: _Layer
Relu: _Layer
Selu: _Layer
Sigmoid: _Layer
Softmax: _Layer
Softplus: _Layer
Tanh: _Layer
_Shape = Sequence[int]

def AvgPool(window_shape: _Shape, *args: Any, **kwargs: Any) -> _Layer:
    """The mean of each window. It also takes `strides`, `padding` and a layout, `spec`."""

def BatchNorm(
    axis: int | _Shape = ...,
    epsilon: float = 1e-05,
    center: bool = True,
    scale: bool = True,
    beta_init: Any = ...,
    gamma_init: Any = ...,
) -> _Layer:
    """Standardise by the statistics of each batch, then scale and shift."""

def Conv(out_chan: int, filter_shape: _Shape, *args: Any, **kwargs: Any) -> _Layer:
    """`GeneralConv` for images with two spatial axes and their channels last."""

def Dense(out_dim: int, W_init: Any = None, b_init: Any = None) -> _Layer:
    """A matmul and a bias. The initialisers default to Glorot's and a narrow normal one."""

def Dropout(rate: float, mode: str = "train") -> _Layer:
    """Keep each element with probability `rate`, if the mode is "train". It needs `rng=`."""

def FanInConcat(axis: int = -1) -> _Layer:
    """Join a list of inputs along an axis."""

def FanOut(num: int) -> _Layer:
    """A list of `num` times the input."""

def GeneralConv(
    dimension_numbers: tuple[str, str, str],
    out_chan: int,
    filter_shape: _Shape,
    strides: _Shape | None = None,
    padding: Any = "VALID",
    W_init: Any = None,
    b_init: Any = None,
) -> _Layer:
    """A convolution and a bias, in the layouts that `dimension_numbers` names."""

def MaxPool(window_shape: _Shape, *args: Any, **kwargs: Any) -> _Layer:
    """The maximum of each window. It also takes `strides`, `padding` and a layout, `spec`."""

def SumPool(window_shape: _Shape, *args: Any, **kwargs: Any) -> _Layer:
    """The sum of each window. It also takes `strides`, `padding` and a layout, `spec`."""

def elementwise(fun: Callable[..., Any], **fun_kwargs: Any) -> _Layer:
    """A layer that applies a function which keeps the shape."""

def parallel(*layers: _Layer) -> _Layer:
    """Layers that each take one of a list of inputs."""

def serial(*layers: _Layer) -> _Layer:
    """Layers that are applied one after another."""

def shape_dependent(make_layer: Callable[[Any], _Layer]) -> _Layer:
    """A layer that a function makes from the shape of its input."""

__all__ = [
    "AvgPool",
    "BatchNorm",
    "Conv",
    "Dense",
    "Dropout",
    "Elu",
    "Exp",
    "FanInConcat",
    "FanInSum",
    "FanOut",
    "Flatten",
    "Gelu",
    "GeneralConv",
    "Identity",
    "LeakyRelu",
    "LogSoftmax",
    "MaxPool",
    "Relu",
    "Selu",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "SumPool",
    "Tanh",
    "elementwise",
    "parallel",
    "serial",
    "shape_dependent",
]
