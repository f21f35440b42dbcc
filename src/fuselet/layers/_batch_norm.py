"""Batch normalisation, whose running statistics go in and come out as a `State`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from fuselet import lax
from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.promotion import like, widen
from fuselet.layers._parameters import check_sizes
from fuselet.layers._state import Entry, State, StatefulLayer
from fuselet.nn._images import channels_first, channels_last
from fuselet.nn._linear import as_floats


@eager_jit
def _statistics(images: Array, axis_name: Hashable) -> tuple[Array, Array, int]:
    """The mean and the biased variance of each channel, and its number of values."""
    axes = tuple(range(images.ndim - 1))
    mean, variance = images.mean(axes), images.var(axes)
    count = images.size // images.shape[-1]
    if axis_name is None:
        return mean, variance, count
    overall = lax.pmean(mean, axis_name)
    variance = lax.pmean(variance + jnp.square(mean - overall), axis_name)
    return overall, variance, count * lax.axis_size(axis_name)


@eager_jit
def _normalized(
    y: Array, mean: Array, variance: Array, weight: Array | None, bias: Array | None, eps: float
) -> Array:
    y = (y - like(mean, y)) * lax.rsqrt(like(variance, y) + eps)
    return y if weight is None or bias is None else y * like(weight, y) + like(bias, y)


@eager_jit
def _moving_average(running: Array, batch: Array, momentum: float, correction: float) -> Array:
    batch = lax.stop_gradient(batch)
    return like((1 - momentum) * running + momentum * correction * batch, running)


class _BatchNorm(StatefulLayer):
    weight: Array | None
    bias: Array | None
    num_features: int
    eps: float
    momentum: float
    track_running_stats: bool
    axis_name: Hashable

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        axis_name: Hashable = None,
        dtype: DTypeLike = jnp.float32,
    ) -> None:
        super().__init__()
        check_sizes(num_features=num_features)
        if momentum is None or not 0 <= momentum <= 1:
            raise ValueError(located(f"`momentum` must be from 0 to 1, not {momentum}."))
        self.weight = jnp.ones(num_features, dtype) if affine else None
        self.bias = jnp.zeros(num_features, dtype) if affine else None
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.track_running_stats, self.axis_name = track_running_stats, axis_name

    def initial_state(self) -> Entry:
        if not self.track_running_stats:
            return {}
        size = self.num_features
        return {"running_mean": jnp.zeros(size), "running_var": jnp.ones(size)}

    def _rank(self, x: Array) -> int:
        """The number of axes after the channels, once the shape has been checked."""
        raise NotImplementedError

    def __call__(self, x: ArrayLike, state: State | None = None) -> tuple[Array, Any]:
        x, name = as_floats(x), type(self).__name__
        images = widen(channels_last(x, self._rank(x)))
        if not self.track_running_stats:
            mean, variance, _ = _statistics(images, self.axis_name)
        elif not isinstance(state, State):
            raise TypeError(
                located(f"{name} needs a state: pass `state=`, first `layers.State(model)`.")
            )
        elif self.training:
            mean, variance, count = _statistics(images, self.axis_name)
            state = state.set(self, self._updated(state.get(self), mean, variance, count))
        else:
            mean, variance = state.get(self)["running_mean"], state.get(self)["running_var"]
        y = _normalized(images, mean, variance, self.weight, self.bias, self.eps)
        return channels_first(like(y, x), x), state

    def _updated(self, old: Entry, mean: Array, variance: Array, count: int) -> Entry:
        if count < 2:
            name = type(self).__name__
            raise ValueError(located(f"{name} needs more than one value per channel to train."))
        unbiased = count / (count - 1)
        return {
            "running_mean": _moving_average(old["running_mean"], mean, self.momentum, 1.0),
            "running_var": _moving_average(old["running_var"], variance, self.momentum, unbiased),
        }


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of images `[..., channels, height, width]`: `y, state = f(x, state)`.

    In training it uses the batch's mean and biased variance, and moves the running ones by
    `momentum` towards that mean and the unbiased variance. After `eval` it uses the running ones.
    With `axis_name`, the batch also spans that axis of `vmap`.
    """

    __init__ = _BatchNorm.__init__  # Otherwise type checkers would derive one from the fields.

    def _rank(self, x: Array) -> int:
        if x.shape[-3:-2] != (self.num_features,):
            raise ValueError(
                located(f"BatchNorm2d needs x[..., {self.num_features}, H, W], not {x.type}.")
            )
        return 2


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for `x[batch, channels]` or `x[batch, channels, length]`."""

    __init__ = _BatchNorm.__init__

    def _rank(self, x: Array) -> int:
        if x.ndim > 3 or x.shape[1:2] != (self.num_features,):
            shapes = f"x[batch, {self.num_features}] or x[batch, {self.num_features}, length]"
            raise ValueError(located(f"BatchNorm1d needs {shapes}, not {x.type}."))
        return x.ndim - 2
