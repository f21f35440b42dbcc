"""Layers that normalise each example by itself."""

from __future__ import annotations

from collections.abc import Sequence

from fuselet import nn
from fuselet import numpy as jnp
from fuselet._core.array import Array
from fuselet._core.axes import as_shape
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._module import Module, field
from fuselet._primitives.promotion import widen
from fuselet.layers._parameters import check_sizes
from fuselet.nn._normalization import scaled_by_rms


class _Scaled(Module):
    """A norm over the last axes, with a gain."""

    weight: Array | None
    shape: tuple[int, ...] = field(static=True)
    eps: float = field(static=True)
    zero_centered_gamma: bool = field(static=True)

    def __init__(
        self,
        shape: int | Sequence[int],
        eps: float = 1e-5,
        use_weight: bool = True,
        *,
        zero_centered_gamma: bool = False,
        dtype: DTypeLike = jnp.float32,
    ) -> None:
        if isinstance(eps, bool) or not eps >= 0:
            raise ValueError(located(f"`eps` must be a number from 0 up, not {eps!r}."))
        self.shape, self.eps, self.zero_centered_gamma = as_shape(shape), eps, zero_centered_gamma
        start = 0 if zero_centered_gamma else 1
        self.weight = jnp.full(self.shape, start, dtype) if use_weight else None

    def _gain(self) -> Array | None:
        if self.weight is None or not self.zero_centered_gamma:
            return self.weight
        return 1 + widen(jnp.asarray(self.weight))


class LayerNorm(_Scaled):
    """`(x - mean) * rsqrt(variance + eps) * weight + bias` over the last axes, of size `shape`.

    With `zero_centered_gamma` the gain is `1 + weight`, and the weight starts at zero.
    """

    bias: Array | None

    def __init__(
        self,
        shape: int | Sequence[int],
        eps: float = 1e-5,
        use_weight: bool = True,
        use_bias: bool = True,
        *,
        zero_centered_gamma: bool = False,
        dtype: DTypeLike = jnp.float32,
    ) -> None:
        super().__init__(
            shape, eps, use_weight, zero_centered_gamma=zero_centered_gamma, dtype=dtype
        )
        self.bias = jnp.zeros(self.shape, dtype) if use_bias else None

    def __call__(self, x: ArrayLike) -> Array:
        return nn.layer_norm(x, self.shape, self._gain(), self.bias, self.eps)


class RMSNorm(_Scaled):
    """`x * rsqrt(mean(x**2) + eps) * weight` over the last axes, of size `shape`.

    With `zero_centered_gamma` the gain is `1 + weight`, and the weight starts at zero.
    """

    __init__ = _Scaled.__init__  # Otherwise type checkers would derive one from the fields.

    def __call__(self, x: ArrayLike) -> Array:
        return scaled_by_rms(x, self.shape, self._gain(), self.eps)


class GroupNorm(Module):
    """Normalises each example of `x[batch, channels, *space]` over each group of its channels."""

    weight: Array | None
    bias: Array | None
    num_groups: int
    eps: float

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: DTypeLike = jnp.float32,
    ) -> None:
        check_sizes(num_groups=num_groups, num_channels=num_channels)
        if num_channels % num_groups:
            raise ValueError(located(f"{num_groups=} must divide {num_channels=}."))
        self.weight = jnp.ones(num_channels, dtype) if affine else None
        self.bias = jnp.zeros(num_channels, dtype) if affine else None
        self.num_groups, self.eps = num_groups, eps

    def __call__(self, x: ArrayLike) -> Array:
        return nn.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class L2Normalization(Module):
    """`x * rsqrt(sum(x**2) + eps)` along the last axis."""

    eps: float = field(static=True, default=1e-6)

    def __call__(self, x: ArrayLike) -> Array:
        return nn.l2_normalize(x, eps=self.eps)
