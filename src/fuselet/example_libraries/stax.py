"""Layers as pairs of functions.

`init(key, input_shape)` gives the shape of the output and the parameters, and
`apply(params, inputs, **kwargs)` gives the output. Images have their channels last.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from fuselet import lax, nn, random
from fuselet import numpy as xp
from fuselet._api.abstract import ShapeDtypeStruct
from fuselet._api.stages import eval_shape
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet.nn import initializers

__all__ = [
    "AvgPool", "BatchNorm", "Conv", "Dense", "Dropout", "Elu", "Exp", "FanInConcat", "FanInSum",
    "FanOut", "Flatten", "Gelu", "GeneralConv", "Identity", "LeakyRelu", "LogSoftmax", "MaxPool",
    "Relu", "Selu", "Sigmoid", "Softmax", "Softplus", "SumPool", "Tanh", "elementwise", "parallel",
    "serial", "shape_dependent",
]  # fmt: skip

_Layer = tuple[Callable[..., Any], Callable[..., Any]]
_Shape = Sequence[int]


class _Plain(NamedTuple):
    init: Callable[..., Any]
    apply: Callable[..., Any]

    def __repr__(self) -> str:
        return "(init, apply)"


def _plain(shape: Callable[[Any], Any], function: Callable[[Any], Any]) -> _Layer:
    """A layer without parameters."""
    return _Plain(lambda key, given: (shape(given), ()), lambda params, x, **_: function(x))


def _traced_shape(function: Callable[[Array], Array], shape: _Shape) -> tuple[int, ...]:
    """The shape of a result. A size of -1, which stands for any batch, is kept."""
    example = ShapeDtypeStruct([1 if size == -1 else size for size in shape], xp.float32)
    sizes = zip(shape, eval_shape(function, example).shape, strict=True)
    return tuple(-1 if given == -1 else size for given, size in sizes)


def Dense(out_dim: int, W_init: Any = None, b_init: Any = None) -> _Layer:
    """A matmul and a bias. The initialisers default to Glorot's and a narrow normal one."""
    weights, biases = W_init or initializers.glorot_normal(), b_init or initializers.normal()

    def init(key: Array, shape: _Shape) -> Any:
        first, second = random.split(key)
        params = weights(first, (shape[-1], out_dim)), biases(second, (out_dim,))
        return (*shape[:-1], out_dim), params

    return init, lambda params, inputs, **_: xp.dot(inputs, params[0]) + params[1]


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
    images, filters, outputs = dimension_numbers
    weights = W_init or initializers.glorot_normal(filters.index("I"), filters.index("O"))
    biases, steps = b_init or initializers.normal(1e-6), strides or (1,) * len(filter_shape)

    def convolve(x: Array, w: Array) -> Array:
        return lax.conv_general_dilated(x, w, steps, padding, dimension_numbers=dimension_numbers)

    def init(key: Array, shape: _Shape) -> Any:
        (first, second), taps = random.split(key), iter(filter_shape)
        channels = {"I": shape[images.index("C")], "O": out_chan}
        w = weights(first, [channels.get(axis) or next(taps) for axis in filters])
        b = biases(second, [out_chan if axis == "C" else 1 for axis in outputs])
        return _traced_shape(lambda x: convolve(x.astype(w.dtype), w), shape), (w, b)

    return init, lambda params, inputs, **_: convolve(inputs, params[0]) + params[1]


def Conv(out_chan: int, filter_shape: _Shape, *args: Any, **kwargs: Any) -> _Layer:
    """`GeneralConv` for images with two spatial axes and their channels last."""
    return GeneralConv(("NHWC", "HWIO", "NHWC"), out_chan, filter_shape, *args, **kwargs)


def BatchNorm(
    axis: int | _Shape = (0, 1, 2),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    beta_init: Any = initializers.zeros,
    gamma_init: Any = initializers.ones,
) -> _Layer:
    """Standardise by the statistics of each batch, then scale and shift."""
    axes = (axis,) if isinstance(axis, int) else tuple(axis)

    def init(key: Array, shape: _Shape) -> Any:
        (first, second), kept = random.split(key), [n for k, n in enumerate(shape) if k not in axes]
        beta = beta_init(first, tuple(kept)) if center else ()
        return shape, (beta, gamma_init(second, tuple(kept)) if scale else ())

    def apply(params: Any, x: Array, **_: Any) -> Array:
        y = nn.standardize(x, axes, epsilon=epsilon)
        y = y * xp.expand_dims(params[1], axes) if scale else y
        return y + xp.expand_dims(params[0], axes) if center else y

    return init, apply


def elementwise(fun: Callable[..., Any], **fun_kwargs: Any) -> _Layer:
    """A layer that applies a function which keeps the shape."""
    return _plain(lambda shape: shape, partial(fun, **fun_kwargs))


Elu: _Layer = elementwise(nn.elu)
Exp: _Layer = elementwise(xp.exp)
Gelu: _Layer = elementwise(nn.gelu)
LeakyRelu: _Layer = elementwise(nn.leaky_relu)
LogSoftmax: _Layer = elementwise(nn.log_softmax)
Relu: _Layer = elementwise(nn.relu)
Selu: _Layer = elementwise(nn.selu)
Sigmoid: _Layer = elementwise(nn.sigmoid)
Softmax: _Layer = elementwise(nn.softmax)
Softplus: _Layer = elementwise(nn.softplus)
Tanh: _Layer = elementwise(xp.tanh)
Identity: _Layer = elementwise(lambda x: x)
Flatten: _Layer = _plain(
    lambda shape: (shape[0], math.prod(shape[1:])), lambda x: x.reshape(len(x), -1)
)
FanInSum: _Layer = _plain(lambda shapes: shapes[0], sum)


def _pooling(
    reducer: Callable[..., Any],
    start: float,
    averages: bool,
    window_shape: _Shape,
    strides: _Shape | None = None,
    padding: Any = "VALID",
    spec: str | None = None,
) -> _Layer:
    layout = spec or "N" + "." * len(window_shape) + "C"

    def spread(sizes: _Shape) -> list[int]:
        source = iter(sizes)
        return [1 if axis in "NC" else next(source) for axis in layout]

    window, steps = spread(window_shape), spread(strides or (1,) * len(window_shape))

    def pool(x: Array) -> Array:
        over = partial(lax.reduce_window, window_strides=steps, padding=padding)
        y: Array = over(x, start, reducer, window)
        return y / over(xp.ones_like(x), start, reducer, window) if averages else y

    return _plain(partial(_traced_shape, pool), pool)


def MaxPool(window_shape: _Shape, *args: Any, **kwargs: Any) -> _Layer:
    """The maximum of each window. It also takes `strides`, `padding` and a layout, `spec`."""
    return _pooling(lax.max, -math.inf, False, window_shape, *args, **kwargs)


def SumPool(window_shape: _Shape, *args: Any, **kwargs: Any) -> _Layer:
    """The sum of each window. It also takes `strides`, `padding` and a layout, `spec`."""
    return _pooling(lax.add, 0.0, False, window_shape, *args, **kwargs)


def AvgPool(window_shape: _Shape, *args: Any, **kwargs: Any) -> _Layer:
    """The mean of each window. It also takes `strides`, `padding` and a layout, `spec`."""
    return _pooling(lax.add, 0.0, True, window_shape, *args, **kwargs)


def FanOut(num: int) -> _Layer:
    """A list of `num` times the input."""
    return _plain(lambda shape: [shape] * num, lambda x: [x] * num)


def FanInConcat(axis: int = -1) -> _Layer:
    """Join a list of inputs along an axis."""

    def joined(shapes: Sequence[_Shape]) -> tuple[int, ...]:
        sizes = list(shapes[0])
        sizes[axis] = sum(shape[axis] for shape in shapes)
        return tuple(sizes)

    return _plain(joined, partial(xp.concatenate, axis=axis))


def Dropout(rate: float, mode: str = "train") -> _Layer:
    """Keep each element with probability `rate`, if the mode is "train". It needs `rng=`."""

    def apply(params: Any, x: Array, rng: Array | None = None, **_: Any) -> Array:
        if rng is None:
            raise ValueError(located("Dropout needs a key: call apply(params, x, rng=key)."))
        return xp.where(random.bernoulli(rng, rate, x.shape), x / rate, 0) if mode == "train" else x

    return Identity[0], apply


def _keys(key: Array | None, count: int) -> Any:
    return [None] * count if key is None else random.split(key, count)


def serial(*layers: _Layer) -> _Layer:
    """Layers that are applied one after another."""

    def init(key: Array, shape: Any) -> Any:
        params = []
        for start, _ in layers:
            key, own = random.split(key)
            shape, param = start(own, shape)
            params.append(param)
        return shape, params

    def apply(params: Any, x: Any, rng: Array | None = None, **kwargs: Any) -> Any:
        for (_, run), param, key in zip(layers, params, _keys(rng, len(layers)), strict=True):
            x = run(param, x, rng=key, **kwargs)
        return x

    return init, apply


def parallel(*layers: _Layer) -> _Layer:
    """Layers that each take one of a list of inputs."""

    def init(key: Array, shapes: Any) -> Any:
        each = zip(layers, _keys(key, len(layers)), shapes, strict=True)
        return tuple(zip(*[start(own, shape) for (start, _), own, shape in each], strict=True))

    def apply(params: Any, xs: Any, rng: Array | None = None, **kwargs: Any) -> Any:
        each = zip(layers, params, xs, _keys(rng, len(layers)), strict=True)
        return [run(param, x, rng=key, **kwargs) for (_, run), param, x, key in each]

    return init, apply


def shape_dependent(make_layer: Callable[[Any], _Layer]) -> _Layer:
    """A layer that a function makes from the shape of its input."""
    return (
        lambda key, shape: make_layer(shape)[0](key, shape),
        lambda params, x, **kwargs: make_layer(x.shape)[1](params, x, **kwargs),
    )


def __dir__() -> list[str]:
    return __all__
