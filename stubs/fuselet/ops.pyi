# Generated from the source by `make stubs`. Do not edit.
from typing import Any

from fuselet._core.array import Array
from fuselet._core.choices import OutOfRange
from fuselet._core.typing import ArrayLike

def segment_max(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: OutOfRange | None = None,
    out_sharding: Any = None,
) -> Array:
    """As `segment_sum`, but the maximum. An empty segment gives the dtype's least value."""

def segment_min(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: OutOfRange | None = None,
    out_sharding: Any = None,
) -> Array:
    """As `segment_sum`, but the minimum. An empty segment gives the dtype's greatest value."""

def segment_prod(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: OutOfRange | None = None,
    out_sharding: Any = None,
) -> Array:
    """As `segment_sum`, but the product. An empty segment gives 1."""

def segment_sum(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: OutOfRange | None = None,
    out_sharding: Any = None,
) -> Array:
    """The sum of the rows of each segment. Rows whose ids are out of range are dropped."""

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]
