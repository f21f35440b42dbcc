"""Initialisers: functions from a key, a shape and a dtype to a layer's initial weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

import fuselet.numpy as xp
from fuselet import lax, random
from fuselet._api.constraints import takes_out_sharding
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.axes import as_axes, as_axis, as_shape
from fuselet._core.dtypes import DType
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.movement import without
from fuselet.lax._arguments import as_dtype
from fuselet.random._rounding import drawing_dtype, is_complex, rounded, rounded_within

__all__ = [
    "Initializer",
    "constant",
    "delta_orthogonal",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "kaiming_normal",
    "kaiming_uniform",
    "lecun_normal",
    "lecun_uniform",
    "normal",
    "ones",
    "orthogonal",
    "truncated_normal",
    "uniform",
    "variance_scaling",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]

_TRUNCATED_DEVIATION = 0.8796256610342398  # Of a standard normal that is cut off at -2 and 2.


@runtime_checkable
class Initializer(Protocol):
    """What every initialiser is called with."""

    def __call__(
        self,
        key: Array,
        shape: Sequence[int],
        dtype: DTypeLike | None = None,
        out_sharding: Any = None,
    ) -> Array: ...


def _initializer(
    make: Callable[[Array, Shape, DType], Array], default: DTypeLike | None
) -> Initializer:
    @takes_out_sharding
    def init(
        key: Array,
        shape: Sequence[int],
        dtype: DTypeLike | None = default,
        out_sharding: Any = None,
    ) -> Array:
        return make(key, as_shape(shape), as_dtype(dtype, float))

    return init


def _scaled(x: Array, factor: ArrayLike) -> Array:
    return lax.mul(x, lax.convert_element_type(factor, x.dtype))


def _normal(key: Array, shape: Shape, dtype: DType, factor: ArrayLike) -> Array:
    if is_complex(dtype):
        return _scaled(random.normal(key, shape, dtype), factor)
    return rounded(_scaled(random.normal(key, shape, drawing_dtype(dtype)), factor), dtype)


def _uniform(key: Array, shape: Shape, dtype: DType, factor: ArrayLike, low: float) -> Array:
    x = random.uniform(key, shape, drawing_dtype(dtype), low)
    return _scaled_within(x, dtype, factor, low, 1.0, includes_low=True)


def _truncated(
    key: Array, shape: Shape, dtype: DType, factor: ArrayLike, low: ArrayLike, high: ArrayLike
) -> Array:
    x = random.truncated_normal(key, low, high, shape, drawing_dtype(dtype))
    return _scaled_within(x, dtype, factor, low, high, includes_low=False)


def _on_disk(key: Array, shape: Shape, dtype: DType, distribution: str) -> Array:
    """Complex numbers of variance about 1: uniform ones, or normal ones cut at a radius of 2."""
    share, turn = (random.uniform(half, shape, dtypes.real_of(dtype)) for half in random.split(key))
    if distribution == "uniform":
        squared = 2 * share
    else:
        squared = -xp.log1p(math.expm1(-4) * share) / (1 - 5 * math.exp(-4))
    return xp.sqrt(squared) * xp.exp(2j * math.pi * turn)


def _scaled_within(
    x: Array, dtype: DType, factor: Any, low: Any, high: Any, includes_low: bool
) -> Array:
    bounds = factor * low, factor * high
    return rounded_within(_scaled(x, factor), dtype, *bounds, includes_low=includes_low)


def zeros(
    key: Array, shape: Sequence[int], dtype: DTypeLike | None = None, out_sharding: Any = None
) -> Array:
    """The initialiser that gives zeros."""
    return constant(0)(key, shape, dtype, out_sharding)


def ones(
    key: Array, shape: Sequence[int], dtype: DTypeLike | None = None, out_sharding: Any = None
) -> Array:
    """The initialiser that gives ones."""
    return constant(1)(key, shape, dtype, out_sharding)


def constant(value: ArrayLike, dtype: DTypeLike | None = None) -> Initializer:
    """An initialiser that broadcasts `value`."""
    return _initializer(lambda key, shape, dtype: xp.full(shape, value, dtype), dtype)


def uniform(scale: ArrayLike = 0.01, dtype: DTypeLike | None = None) -> Initializer:
    """An initialiser that is uniform from 0 up to `scale`."""
    return _initializer(lambda key, shape, dtype: _uniform(key, shape, dtype, scale, 0.0), dtype)


def normal(stddev: ArrayLike = 0.01, dtype: DTypeLike | None = None) -> Initializer:
    """An initialiser that is normal around 0."""
    return _initializer(lambda key, shape, dtype: _normal(key, shape, dtype, stddev), dtype)


def truncated_normal(
    stddev: ArrayLike = 0.01,
    dtype: DTypeLike | None = None,
    lower: ArrayLike = -2.0,
    upper: ArrayLike = 2.0,
) -> Initializer:
    """An initialiser that is `stddev` times a standard normal between two bounds."""

    def make(key: Array, shape: Shape, dtype: DType) -> Array:
        return _truncated(key, shape, dtype, stddev, lower, upper)

    return _initializer(make, dtype)


def _fans(shape: Shape, *roles: int | Sequence[int]) -> tuple[float, float]:
    """How many inputs feed an output, and the reverse, given the input, output and batch axes."""
    if len(shape) < 2 and roles[0] == -2:
        advice = "Give in_axis and out_axis, or use an initialiser that needs no fans."
        raise ValueError(located(f"the shape {shape} has no input and output axes. {advice}"))
    inputs, outputs, batch = (
        math.prod(shape[axis] for axis in as_axes(axes, len(shape))) for axes in roles
    )
    if 0 in shape:
        return 1, 1
    return math.prod(shape) / outputs / batch, math.prod(shape) / inputs / batch


def variance_scaling(
    scale: ArrayLike,
    mode: Literal["fan_in", "fan_out", "fan_avg", "fan_geo_avg"],
    distribution: Literal["truncated_normal", "normal", "uniform"],
    in_axis: int | Sequence[int] = -2,
    out_axis: int | Sequence[int] = -1,
    batch_axis: int | Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> Initializer:
    """An initialiser whose variance is `scale` over the connections that `mode` counts."""

    def make(key: Array, shape: Shape, dtype: DType) -> Array:
        fan_in, fan_out = _fans(shape, in_axis, out_axis, batch_axis)
        fans = {
            "fan_in": fan_in,
            "fan_out": fan_out,
            "fan_avg": (fan_in + fan_out) / 2,
            "fan_geo_avg": math.sqrt(fan_in * fan_out),
        }
        one_of("variance_scaling", "mode", mode, fans)
        distributions = "truncated_normal", "normal", "uniform"
        one_of("variance_scaling", "distribution", distribution, distributions)
        deviation = (scale / fans[mode]) ** 0.5
        if distribution == "normal":
            return _normal(key, shape, dtype, deviation)
        if is_complex(dtype):
            return _scaled(_on_disk(key, shape, dtype, distribution), deviation)
        if distribution == "uniform":
            return _uniform(key, shape, dtype, deviation * math.sqrt(3), -1.0)
        return _truncated(key, shape, dtype, deviation / _TRUNCATED_DEVIATION, -2, 2)

    return _initializer(make, dtype)


def glorot_uniform(
    in_axis: int | Sequence[int] = -2,
    out_axis: int | Sequence[int] = -1,
    batch_axis: int | Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> Initializer:
    """A uniform initialiser with the variance `2 / (fan_in + fan_out)`."""
    return variance_scaling(1.0, "fan_avg", "uniform", in_axis, out_axis, batch_axis, dtype)


def glorot_normal(
    in_axis: int | Sequence[int] = -2,
    out_axis: int | Sequence[int] = -1,
    batch_axis: int | Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> Initializer:
    """A truncated normal initialiser with the variance `2 / (fan_in + fan_out)`."""
    return variance_scaling(
        1.0, "fan_avg", "truncated_normal", in_axis, out_axis, batch_axis, dtype
    )


def he_uniform(
    in_axis: int | Sequence[int] = -2,
    out_axis: int | Sequence[int] = -1,
    batch_axis: int | Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> Initializer:
    """A uniform initialiser with the variance `2 / fan_in`."""
    return variance_scaling(2.0, "fan_in", "uniform", in_axis, out_axis, batch_axis, dtype)


def he_normal(
    in_axis: int | Sequence[int] = -2,
    out_axis: int | Sequence[int] = -1,
    batch_axis: int | Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> Initializer:
    """A truncated normal initialiser with the variance `2 / fan_in`."""
    return variance_scaling(2.0, "fan_in", "truncated_normal", in_axis, out_axis, batch_axis, dtype)


def lecun_uniform(
    in_axis: int | Sequence[int] = -2,
    out_axis: int | Sequence[int] = -1,
    batch_axis: int | Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> Initializer:
    """A uniform initialiser with the variance `1 / fan_in`."""
    return variance_scaling(1.0, "fan_in", "uniform", in_axis, out_axis, batch_axis, dtype)


def lecun_normal(
    in_axis: int | Sequence[int] = -2,
    out_axis: int | Sequence[int] = -1,
    batch_axis: int | Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> Initializer:
    """A truncated normal initialiser with the variance `1 / fan_in`."""
    return variance_scaling(1.0, "fan_in", "truncated_normal", in_axis, out_axis, batch_axis, dtype)


xavier_uniform = glorot_uniform
xavier_normal = glorot_normal
kaiming_uniform = he_uniform
kaiming_normal = he_normal


def orthogonal(
    scale: ArrayLike = 1.0, column_axis: int = -1, dtype: DTypeLike | None = None
) -> Initializer:
    """An initialiser whose columns are orthogonal, or whose rows are if they are fewer."""

    def make(key: Array, shape: Shape, dtype: DType) -> Array:
        if len(shape) < 2:
            raise ValueError(located(f"an orthogonal matrix needs two axes or more, not {shape}."))
        if 0 in shape:
            return zeros(key, shape, dtype)
        axis = as_axis(column_axis, len(shape))
        rows = without(shape, [axis])
        wide = dtype if is_complex(dtype) else drawing_dtype(dtype)
        matrix = random.orthogonal(key, math.prod(rows), (), wide, shape[axis])
        weights = xp.moveaxis(matrix.reshape(*rows, shape[axis]), -1, axis)
        weights = _scaled(weights, scale)
        return weights if is_complex(dtype) else rounded(weights, dtype)

    return _initializer(make, dtype)


def delta_orthogonal(
    scale: ArrayLike = 1.0, column_axis: int = -1, dtype: DTypeLike | None = None
) -> Initializer:
    """An initialiser of convolution filters that are orthogonal at the centre, and 0 elsewhere."""

    def make(key: Array, shape: Shape, dtype: DType) -> Array:
        if not 3 <= len(shape) <= 5 or shape[-1] < shape[-2]:
            needs = "1 to 3 spatial axes, and no more inputs than outputs"
            raise ValueError(located(f"delta_orthogonal needs {needs}, not the shape {shape}."))
        centre = tuple((size - 1) // 2 for size in shape[:-2])
        matrix = orthogonal(scale, column_axis)(key, shape[-2:], dtype)
        return zeros(key, shape, dtype).at[centre].set(matrix)

    return _initializer(make, dtype)


def __dir__() -> list[str]:
    return __all__
