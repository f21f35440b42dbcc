"""Resizing images."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum

from fuselet._api.eager_jit import eager_jit
from fuselet._composite.resampling import Resample, Scaling
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_shape
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.movement import broadcast_in_dim, replaced, reshape, without, zeros
from fuselet._primitives.precision import Precision, PrecisionLike, is_exact
from fuselet._primitives.promotion import promote_inexact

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
    method = method if isinstance(method, ResizeMethod) else ResizeMethod.from_string(method)
    if len(shape) != x.ndim or (0 not in shape and not x.size):
        raise ValueError(located(f"cannot resize {x.type} to {shape}: give one size per axis."))
    is_exact(precision)  # This only checks it, since the sums never use the tensor cores.
    name = "cubic" if method is ResizeMethod.CUBIC_PYTORCH and antialias else method.name.lower()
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


def __dir__() -> list[str]:
    return __all__
