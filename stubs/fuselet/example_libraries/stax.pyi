# Generated from the source by `make stubs`. Do not edit.
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fuselet import lax, nn
from fuselet import numpy as xp

_Shape = Sequence[int]
_Layer = tuple[Callable[..., Any], Callable[..., Any]]

def _pooling(
    reducer: Callable[..., Any],
    start: float,
    averages: bool,
    window_shape: _Shape,
    strides: _Shape | None = None,
    padding: Any = "VALID",
    spec: str | None = None,
) -> _Layer: ...

AvgPool = partial(_pooling, lax.add, 0.0, True)

def _GeneralConv(
    dimension_numbers: tuple[str, str, str],
    out_chan: int,
    filter_shape: _Shape,
    strides: _Shape | None = None,
    padding: Any = "VALID",
    W_init: Any = None,
    b_init: Any = None,
) -> _Layer:
    """A convolution and a bias, in the layouts that `dimension_numbers` names."""

Conv = partial(_GeneralConv, ("NHWC", "HWIO", "NHWC"))

def _elementwise(fun: Callable[..., Any], **fun_kwargs: Any) -> _Layer:
    """A layer that applies a function which keeps the shape."""

Softplus, Elu, LeakyRelu = map(_elementwise, (nn.softplus, nn.elu, nn.leaky_relu))
Tanh, Exp, Relu, Sigmoid = map(_elementwise, (xp.tanh, xp.exp, nn.relu, nn.sigmoid))

def _plain(shape: Callable[[Any], Any], function: Callable[[Any], Any]) -> _Layer:
    """A layer without parameters."""

FanInSum = _plain(lambda shapes: shapes[0], sum)
Flatten = _plain(lambda shape: (shape[0], math.prod(shape[1:])), lambda x: x.reshape(len(x), -1))
Selu, Gelu, Softmax, LogSoftmax = map(_elementwise, (nn.selu, nn.gelu, nn.softmax, nn.log_softmax))
Identity = _elementwise(lambda x: x)
Softplus, Elu, LeakyRelu = map(_elementwise, (nn.softplus, nn.elu, nn.leaky_relu))
Selu, Gelu, Softmax, LogSoftmax = map(_elementwise, (nn.selu, nn.gelu, nn.softmax, nn.log_softmax))
MaxPool = partial(_pooling, lax.max, -math.inf, False)
Tanh, Exp, Relu, Sigmoid = map(_elementwise, (xp.tanh, xp.exp, nn.relu, nn.sigmoid))
Selu, Gelu, Softmax, LogSoftmax = map(_elementwise, (nn.selu, nn.gelu, nn.softmax, nn.log_softmax))
Tanh, Exp, Relu, Sigmoid = map(_elementwise, (xp.tanh, xp.exp, nn.relu, nn.sigmoid))
Selu, Gelu, Softmax, LogSoftmax = map(_elementwise, (nn.selu, nn.gelu, nn.softmax, nn.log_softmax))
Softplus, Elu, LeakyRelu = map(_elementwise, (nn.softplus, nn.elu, nn.leaky_relu))
SumPool = partial(_pooling, lax.add, 0.0, False)
Tanh, Exp, Relu, Sigmoid = map(_elementwise, (xp.tanh, xp.exp, nn.relu, nn.sigmoid))

def BatchNorm(
    axis: int | _Shape = ...,
    epsilon: float = 1e-05,
    center: bool = True,
    scale: bool = True,
    beta_init: Any = ...,
    gamma_init: Any = ...,
) -> _Layer:
    """Standardise by the statistics of each batch, then scale and shift."""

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
