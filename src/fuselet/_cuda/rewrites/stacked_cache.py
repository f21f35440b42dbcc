"""Lets decoding read one layer of a stacked KV cache where it lies, even at a traced index.

    attention(q, keys[layer], values[layer])      =>      paged attention over all layers' rows

A kernel's operands need addresses that are known in advance, so the layer would be copied.
"""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._composite.attention.paged import PagedAttention
from fuselet._composite.attention.primitives import Attention
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._primitives.arithmetic import add, clamp, mul
from fuselet._primitives.elementwise import convert
from fuselet._primitives.indexing import DynamicSlice
from fuselet._primitives.movement import Reshape, iota, reshape

_MOST_QUERIES = 16  # With more, the copy is a small part of the time.


def _stack_and_layer(rewriter: Rewriter, x: Array) -> Sequence[Array] | None:
    view = rewriter.producer(x, Reshape)
    if view is None:
        return None
    taken = rewriter.producer(view.operands[0], DynamicSlice)
    return taken.operands[:2] if taken and taken.operands[0].shape[1:] == x.shape else None


def _as_pages(
    rewriter: Rewriter, attention: Attention, q: Array, k: Array, v: Array, *extras: Array
) -> Sequence[Array] | None:
    options = attention.options
    if not options.fused or "scales" in options.extras or q.shape[1] > _MOST_QUERIES:
        return None
    match _stack_and_layer(rewriter, k), _stack_and_layer(rewriter, v):
        case [keys, layer], [values, same] if len(keys) == len(values) and k.size:
            if rewriter.atom(layer) is rewriter.atom(same):
                first = mul(convert(clamp(0, layer, len(keys) - 1), dtypes.int32), len(k))
                table = add(iota(dtypes.int32, (len(k), 1), 0), first)
                pools = (reshape(x, (len(x) * len(k), *x.shape[2:])) for x in (keys, values))
                return PagedAttention(options).bind(q, *pools, *extras, table)
    return None


RULES: Rules = ((Attention, _as_pages),)
