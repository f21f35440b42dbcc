"""Attention over a paged KV cache, whose pool of pages many sequences share.

It decomposes into a gather of the pages and plain attention, which jvp and vmap use. Only the
forward kernels read through the page table directly, without that copy.
"""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._composite.attention.primitives import Attention, FusedAttention
from fuselet._composite.base import Composite
from fuselet._core.array import Array
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import clamp
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import reshape


def gather_pages(pool: Array, table: Array) -> Array:
    """`pool[pages, page_size, K, D]` as `[B, S, K, D]`. Page numbers are clamped to the pool."""
    pages = Gather(0)(pool, clamp(0, table, pool.shape[0] - 1))
    return reshape(pages, (table.shape[0], table.shape[1] * pool.shape[1], *pool.shape[2:]))


class PagedAttention(FusedAttention):
    """From (q, pool of k, pool of v, *extras, table i32[B, pages]) to `Attention`'s results."""

    batch = Composite.batch

    def types(self, *operands: Type) -> Sequence[Type]:
        return Attention(self.options).types(*operands)

    def decompose(self, *operands: Array) -> Sequence[Array]:
        q, k, v, *extras, table = operands
        k, v = gather_pages(k, table), gather_pages(v, table)
        return Attention(self.options).bind(q, k, v, *extras)
