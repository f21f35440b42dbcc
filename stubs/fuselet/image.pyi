# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Sequence
from enum import Enum

from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet._primitives.precision import PrecisionLike

class ResizeMethod(Enum):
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

def resize(
    image: ArrayLike,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: PrecisionLike = ...,
) -> Array:
    """An array resampled to `shape`. With `antialias`, a shrinking axis widens the kernel."""

def scale_and_translate(
    image: ArrayLike,
    shape: Sequence[int],
    spatial_dims: Sequence[int],
    scale: ArrayLike,
    translation: ArrayLike,
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: PrecisionLike = ...,
) -> Array:
    """An image of `shape`, in which the old point `p` lies at `p * scale + translation`."""

__all__ = ["ResizeMethod", "resize", "scale_and_translate"]
