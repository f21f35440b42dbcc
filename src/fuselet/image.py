"""Resizing images."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._composite.resampling import CURVES, Resample, Scaling
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_axes, as_shape
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.movement import broadcast_in_dim, replaced, reshape, without, zeros
from fuselet._primitives.precision import Precision, PrecisionLike, is_exact
from fuselet._primitives.promotion import promote_inexact, widen

__all__ = ["ResizeMethod", "resize", "scale_and_translate"]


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


def _curve_name(method: str | ResizeMethod, antialias: bool) -> str:
    method = method if isinstance(method, ResizeMethod) else ResizeMethod.from_string(method)
    return "cubic" if method is ResizeMethod.CUBIC_PYTORCH and antialias else method.name.lower()


def _repeated(x: Array, axis: int, count: int) -> Array:
    sizes = (*x.shape[: axis + 1], count, *x.shape[axis + 1 :])
    copies = broadcast_in_dim(x, sizes, without(range(x.ndim + 1), [axis + 1]))
    return reshape(copies, replaced(x.shape, axis, x.shape[axis] * count))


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
    if len(shape) != x.ndim or (0 not in shape and not x.size):
        raise ValueError(located(f"cannot resize {x.type} to {shape}: give one size per axis."))
    is_exact(precision)  # This only checks it, since the sums never use the tensor cores.
    name = _curve_name(method, antialias)
    if name != "nearest":
        (x,) = promote_inexact(x)
    if 0 in shape:
        return zeros(x.type.with_shape(shape))
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        if name == "nearest" and new > old and new % old == 0:
            x = _repeated(x, axis, new // old)
    sizes = zip(x.shape, shape, strict=True)
    scalings = tuple(None if a == b else Scaling(a, b, name, antialias) for a, b in sizes)
    return Resample(scalings)(x) if any(scalings) else x


def _weights(old: int, new: int, scale: Array, shift: Array, name: str, antialias: bool) -> Array:
    """`[old, new]`: the share of each old pixel in each new one."""
    radius, curve = CURVES[name]
    centres = (xp.arange(new, dtype=scale.dtype) + 0.5 - shift) / scale - 0.5
    distance = abs(centres - xp.arange(old, dtype=scale.dtype)[:, None])
    distance = distance / xp.maximum(1 / scale, 1) if antialias else distance
    weights = xp.where(distance < radius, curve(distance), 0)
    total = weights.sum(0)
    is_seen = (centres >= -0.5) & (centres <= old - 0.5) & (abs(total) > 1e-4)
    return xp.where(is_seen, weights / xp.where(is_seen, total, 1), 0)


@eager_jit
def scale_and_translate(
    image: ArrayLike,
    shape: Sequence[int],
    spatial_dims: Sequence[int],
    scale: ArrayLike,
    translation: ArrayLike,
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: PrecisionLike = Precision.HIGHEST,
) -> Array:
    """An image of `shape`, in which the old point `p` lies at `p * scale + translation`.

    Those two have an entry for each of `spatial_dims`, and a gradient. Beyond the image are zeros.
    """
    (x,), shape, name = promote_inexact(image), as_shape(shape), _curve_name(method, antialias)
    one_of("scale_and_translate", "method", name, CURVES)
    axes, (scales, shifts) = as_axes(spatial_dims, x.ndim), promote_inexact(scale, translation)
    if len(shape) != x.ndim or not scales.shape == shifts.shape == (len(axes),):
        needs = f"{x.ndim} sizes, and {len(axes)} scales and translations"
        shown = f"{shape}, {scales.type} and {shifts.type}"
        raise ValueError(located(f"scale_and_translate needs {needs}, not {shown}."))
    for axis, factor, shift in zip(axes, widen(scales), widen(shifts), strict=True):
        weights = _weights(x.shape[axis], shape[axis], factor, shift, name, antialias)
        moved = xp.tensordot(x, weights.astype(x.dtype), (axis, 0), precision=precision)
        x = xp.moveaxis(moved, -1, axis)
    return x


def __dir__() -> list[str]:
    return __all__
