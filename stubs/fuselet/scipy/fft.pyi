# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Sequence

from fuselet._core.array import Array
from fuselet._core.choices import Scaling
from fuselet._core.typing import ArrayLike

def dct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: Scaling | None = None
) -> Array:
    """The cosine transform along one axis, which is first cut or padded to the length `n`."""

def dctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Scaling | None = None,
) -> Array:
    """The cosine transform along several axes, by default all."""

def idct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: Scaling | None = None
) -> Array:
    """The inverse of `dct`."""

def idctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Scaling | None = None,
) -> Array:
    """The inverse of `dctn`."""

__all__ = ["dct", "dctn", "idct", "idctn"]
