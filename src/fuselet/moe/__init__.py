"""Mixture-of-experts routing, with static shapes. `layers.GroupedLinear` runs the experts.

A routing map is a `"mask"`, with a 0 or 1 for each token and expert, or an `"index"`, with the
experts that each token chose. All of it is differentiable in the tokens and the probabilities.
"""

from fuselet.moe._chunks import sort_chunks_by_index, sort_chunks_by_index_with_probs
from fuselet.moe._routing import permute, permute_with_probs, tokens_per_expert, unpermute

__all__ = [
    "permute",
    "permute_with_probs",
    "sort_chunks_by_index",
    "sort_chunks_by_index_with_probs",
    "tokens_per_expert",
    "unpermute",
]
