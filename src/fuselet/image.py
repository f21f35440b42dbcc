"""Resizing images. Each axis is resized alone, by a matmul with a matrix of weights.

Shapes are static, so the weights are worked out on the host, in float64.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial

import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array, from_numpy
from fuselet._core.axes import as_shape
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.elementwise import convert
from fuselet._primitives.indexing import Gather
from fuselet._primitives.matmul import dot_general
from fuselet._primitives.movement import move_axis
from fuselet._primitives.precision import Precision, PrecisionLike, is_exact
from fuselet._primitives.promotion import promote_inexact, widen

__all__ = ["ResizeMethod", "resize"]


class ResizeMethod(Enum):
    """How the pixels around a position are weighted."""

    NEAREST = 0
    LINEAR = 1
    LANCZOS3 = 2
    LANCZOS5 = 3
    CUBIC = 4
    CUBIC_PYTORCH = 5
    AREA = 6

    @staticmethod
    def from_string(s: str) -> ResizeMethod:
        """The method with a name such as "nearest", "bilinear" or "lanczos3"."""
        one_of("ResizeMethod", "method", s, _NAMES)
        return _NAMES[s]


_NAMES = {
    **{method.name.lower().replace("_", "-"): method for method in ResizeMethod},
    **dict.fromkeys(["bilinear", "trilinear", "triangle"], ResizeMethod.LINEAR),
    **dict.fromkeys(["bicubic", "tricubic"], ResizeMethod.CUBIC),
    "bicubic-pytorch": ResizeMethod.CUBIC_PYTORCH,
}


def _lanczos(radius: int, distance: np.ndarray) -> np.ndarray:
    return np.where(distance < radius, np.sinc(distance) * np.sinc(distance / radius), 0)


def _cubic(slope: float, distance: np.ndarray) -> np.ndarray:
    """Keys' cubic, which has this slope at a distance of 1."""
    near = (distance - 1) * ((slope + 2) * distance**2 - distance - 1)
    far = slope * (distance - 1) * (distance - 2) ** 2
    return np.select([distance < 1, distance < 2], [near, far])


_KERNELS: dict[ResizeMethod, Callable[[np.ndarray], np.ndarray]] = {
    ResizeMethod.LINEAR: lambda distance: np.maximum(1 - distance, 0),
    ResizeMethod.LANCZOS3: partial(_lanczos, 3),
    ResizeMethod.LANCZOS5: partial(_lanczos, 5),
    ResizeMethod.CUBIC: partial(_cubic, -0.5),
    ResizeMethod.CUBIC_PYTORCH: partial(_cubic, -0.75),
}


def _weights(old: int, new: int, method: ResizeMethod, antialias: bool) -> np.ndarray:
    """`[old, new]`: the share of each old pixel in each new one."""
    width = old / max(new, 1)  # Of a new pixel, in old ones.
    centres, pixels = (np.arange(new) + 0.5) * width, np.arange(old)[:, None]
    if method is ResizeMethod.AREA:
        overlaps = np.minimum(centres + width / 2, pixels + 1) - np.maximum(
            centres - width / 2, pixels
        )
        weights = np.maximum(overlaps, 0)
    elif method is ResizeMethod.CUBIC_PYTORCH and not antialias:  # The edge pixels repeat outwards.
        weights, around = np.zeros((old, new)), np.arange(-2, old + 2)
        shares = _KERNELS[method](np.abs(centres - 0.5 - around[:, None]))
        np.add.at(weights, around.clip(0, old - 1), shares)
    else:
        kernel = _KERNELS[ResizeMethod.CUBIC if method is ResizeMethod.CUBIC_PYTORCH else method]
        weights = kernel(np.abs(centres - 0.5 - pixels) / (max(width, 1) if antialias else 1))
    return weights / weights.sum(0)


@eager_jit
def resize(
    image: ArrayLike,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: PrecisionLike = Precision.HIGHEST,
) -> Array:
    """An array resampled to `shape`. With `antialias`, a shrinking axis widens the kernel."""
    x, shape = as_array(image), as_shape(shape)
    method = method if isinstance(method, ResizeMethod) else ResizeMethod.from_string(method)
    if len(shape) != x.ndim or (0 not in shape and not x.size):
        raise ValueError(located(f"cannot resize {x.type} to {shape}: give one size per axis."))
    changed = [axis for axis in range(x.ndim) if x.shape[axis] != shape[axis]]
    if method is ResizeMethod.NEAREST:
        for axis in changed:
            nearest = (2 * np.arange(shape[axis]) + 1) * x.shape[axis] // max(2 * shape[axis], 1)
            x = move_axis(
                Gather(0)(move_axis(x, axis, 0), from_numpy(nearest.astype(dtypes.int32))), 0, axis
            )
        return x
    (x,) = promote_inexact(x)
    dtype, x = x.dtype, widen(x)
    for axis in changed:
        weights = from_numpy(
            _weights(x.shape[axis], shape[axis], method, antialias).astype(x.dtype)
        )
        product = dot_general(x, weights, ([axis], [0]), ((), ()), x.dtype, is_exact(precision))
        x = move_axis(product, x.ndim - 1, axis)
    return convert(x, dtype)


def __dir__() -> list[str]:
    return __all__
