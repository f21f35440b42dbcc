"""Resizing by PyTorch's rules. Where they agree with JAX's, `image.resize` does the work."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from fuselet import image
from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import like, widen
from fuselet.nn._images import Sizes, channels_first, channels_last, per_axis
from fuselet.nn._linear import as_floats

Mode: TypeAlias = Literal["nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic"]
Factors: TypeAlias = float | Sequence[float]

_METHODS = {
    **dict.fromkeys(["nearest", "nearest-exact"], "nearest"),
    **dict.fromkeys(["linear", "bilinear", "trilinear"], "linear"),
    "bicubic": "bicubic-pytorch",
}


def check_resizing(size: Sizes | None, factor: Factors | None, mode: Mode, aligned: bool) -> None:
    one_of("interpolate", "mode", mode, _METHODS)
    if (size is None) == (factor is None):
        raise ValueError(located("give either `size` or `scale_factor`."))
    if aligned and _METHODS[mode] != "linear":
        raise ValueError(located(f"`align_corners` needs a linear mode, not {mode!r}."))


def _between_corners(x: Array, axis: int, new: int) -> Array:
    """Linear interpolation in which the first and the last pixel keep their places."""
    places = np.linspace(0, x.shape[axis] - 1, new)
    left, right = (jnp.take(x, f(places).astype(np.int32), axis) for f in (np.floor, np.ceil))
    share = jnp.asarray((places % 1).reshape(new, *[1] * (x.ndim - axis - 1)), x.dtype)
    return left * (1 - share) + right * share


@eager_jit
def interpolate(
    x: ArrayLike,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: Mode = "nearest",
    align_corners: bool = False,
) -> Array:
    """`x[batch, channels, *space]` at a new `size`, or at its own times `scale_factor`.

    A scaled size is rounded down, and the pixels are then spread evenly over it.
    """
    check_resizing(size, scale_factor, mode, align_corners)
    x = as_array(x) if _METHODS[mode] == "nearest" else as_floats(x)
    if not 3 <= x.ndim <= 5:
        raise ValueError(located(f"interpolate needs x[batch, channels, *space], not {x.type}."))
    old = x.shape[2:]
    if size is None:
        factors = np.ravel(np.asarray(scale_factor))
        if len(factors) not in (1, len(old)):
            raise ValueError(located(f"{scale_factor=} does not suit the axes of {x.type}."))
        size = [math.floor(n) for n in factors * old]
    y, new = channels_last(x, len(old)), per_axis("size", size, len(old))
    for axis, (before, after) in enumerate(zip(old, new, strict=True), 1):
        if align_corners:
            y = _between_corners(widen(y), axis, after)
        elif mode == "nearest" and after % before:  # It takes a pixel's corner, not its centre.
            y = jnp.take(y, (np.arange(after) * before // after).astype(np.int32), axis)
    y = image.resize(y, (len(y), *new, y.shape[-1]), _METHODS[mode], antialias=False)
    return channels_first(like(y, x), x)
