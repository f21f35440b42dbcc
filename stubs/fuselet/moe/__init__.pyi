# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Sequence
from typing import Any

from fuselet._core.array import Array
from fuselet._core.choices import MapType
from fuselet._core.typing import ArrayLike

def permute(
    x: ArrayLike,
    routing_map: ArrayLike,
    num_out_tokens: int | None = None,
    *,
    map_type: MapType = "mask",
) -> tuple[Array, Array]:
    """A copy of each token for each of its experts, in order of expert, and the `row_id_map`."""

def permute_with_probs(
    x: ArrayLike, probs: ArrayLike, routing_map: ArrayLike, num_out_tokens: int | None = None
) -> tuple[Array, Array, Array]:
    """As `permute` with a mask: the rows, the entry of `probs[T, E]` for each, and the map."""

def sort_chunks_by_index(x: ArrayLike, split_sizes: Any, sorted_index: Any) -> Array:
    """Cut the rows into chunks, and put chunk `sorted_index[i]` in place i. Spare rows are zero."""

def sort_chunks_by_index_with_probs(
    x: ArrayLike, probs: ArrayLike, split_sizes: Any, sorted_index: Any
) -> tuple[Array, Array]:
    """As `sort_chunks_by_index`, with one probability for each row moved along."""

def tokens_per_expert(
    routing_map: ArrayLike, num_experts: int, *, map_type: MapType = "mask"
) -> Array:
    """How many tokens chose each expert, as int32: the `group_sizes` of the permuted rows."""

def unpermute(
    y: ArrayLike,
    row_id_map: ArrayLike,
    merging_probs: ArrayLike | None = None,
    restore_shape: Sequence[int] | None = None,
) -> Array:
    """Each token's rows, added up in float32 with the weights `merging_probs`, or without any."""

__all__ = [
    "permute",
    "permute_with_probs",
    "sort_chunks_by_index",
    "sort_chunks_by_index_with_probs",
    "tokens_per_expert",
    "unpermute",
]
