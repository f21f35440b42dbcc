# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Sequence

from fuselet._core.array import Array
from fuselet._core.choices import Border
from fuselet._core.typing import ArrayLike

def map_coordinates(
    input: ArrayLike,
    coordinates: Array | Sequence[ArrayLike],
    order: int,
    mode: Border = "constant",
    cval: ArrayLike = 0.0,
) -> Array:
    """The values at fractional positions, of which there is an array for each axis."""

__all__ = ["map_coordinates"]
