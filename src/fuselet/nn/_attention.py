"""The attention functions. They differ in their signatures, and share one fused primitive."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from functools import partial
from typing import Any, Literal

import fuselet.numpy as xp
from fuselet import random
from fuselet._api.eager_jit import eager_jit
from fuselet._composite.attention.options import Operands
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.choices import ContextExchange
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.elementwise import stop_gradient
from fuselet.nn._attention_call import (
    as_bias,
    as_lengths,
    as_mask,
    as_pages,
    as_soft_cap,
    attend,
    check_heads,
    complaint,
    why_not_fused,
)
from fuselet.nn._attention_context import across_ranks
from fuselet.nn._attention_positions import Packing, packed_spans


@eager_jit
def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: Literal["xla", "cudnn"] | None = None,
    return_residual: bool = False,
) -> Any:
    """`softmax(scale * query @ key.T + bias) @ value` for each head of `[batch, length, heads, d]`.

    The batch axis may be left out, and several query heads may share a key head. `bias` and `mask`
    broadcast to `[batch, heads, queries, keys]`; True means visible. A query that sees no key gives
    zeros. `return_residual` adds the log-sum-exp, `[batch, queries, heads]`, without a gradient.

    Flash attention runs by default. `implementation="cudnn"` raises where it cannot, and
    `"xla"` chooses the plain composition, which holds all the scores in memory.
    """
    if implementation not in (None, "xla", "cudnn"):
        raise complaint(f"implementation must be None, 'xla' or 'cudnn', not {implementation!r}.")
    arrays = [xp.asarray(x) for x in (query, key, value)]
    if any(x.ndim > 4 for x in arrays):
        given = ", ".join(str(x.type) for x in arrays)
        raise complaint(f"query, key and value have at most four axes, not {given}. Use vmap.")
    q, k, v = (x.reshape((1,) * (4 - x.ndim) + x.shape) for x in arrays)
    check_heads(q, k, v)
    if k.shape != v.shape:
        advice = "nn.attention takes values of another size."
        raise complaint(f"key {k.type} and value {v.type} need one shape. {advice}")
    if implementation == "cudnn" and (reason := why_not_fused(q, v)):
        raise NotImplementedError(located(f"attention: {reason}. Leave `implementation` out."))
    operands = Operands(
        q,
        k,
        v,
        as_bias(bias, q, k),
        as_mask(mask, q, k),
        q_lengths=as_lengths("query_seq_lengths", query_seq_lengths, q.shape[:1]),
        kv_lengths=as_lengths("key_value_seq_lengths", key_value_seq_lengths, q.shape[:1]),
    )
    left, right = _sides("local_window_size", local_window_size)
    right = min(right or 0, 0) if is_causal else right
    out, lse = attend(operands, scale, fused=implementation != "xla", left=left, right=right)
    out = out.reshape(arrays[0].shape)
    if not return_residual:
        return out
    return out, stop_gradient(lse).swapaxes(1, 2).astype(q.dtype).reshape(out.shape[:-1])


@eager_jit
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    scale: float | None = None,
    softcap: float | None = None,
    causal: bool = False,
    window: int | tuple[int, int] | None = None,
    align: Literal["top_left", "bottom_right"] = "top_left",
    mask: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    alibi_slopes: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
    q_lengths: ArrayLike | None = None,
    kv_lengths: ArrayLike | None = None,
    cu_seqlens_q: ArrayLike | None = None,
    cu_seqlens_kv: ArrayLike | None = None,
    page_table: ArrayLike | None = None,
    layout: Literal["bshd", "sbhd", "thd"] = "bshd",
    dropout: float = 0.0,
    key: ArrayLike | None = None,
    context_axis: Hashable = None,
    context_comm: ContextExchange = "p2p",
    return_lse: bool = False,
) -> Any:
    """`dot_product_attention` with more options, on the same kernels. `v` may have its own size.

    Query i sits at position p = i, or at `i + kv_length - q_length` if aligned `"bottom_right"`.
    `causal` keeps keys j <= p, and `window=(l, r)` keeps p - l <= j <= p + r, with -1 for no limit.
    `alibi_slopes[heads]` add `-slope * |p - j|` to the scores, and `sinks[heads]` add `exp(sink)`
    to the softmax's denominator. `dropout` acts on the probabilities, and needs a random `key`.
    `softcap` turns each scaled product x into `softcap * tanh(x / softcap)`, before any bias.

    In the layout `"thd"`, sequences are packed at the offsets `cu_seqlens_q[batch + 1]` and
    `cu_seqlens_kv`; give lengths too if there is padding between them. `return_lse` adds the
    float32 log-sum-exp, which is laid out as the output is, and can be differentiated.

    A `page_table[batch, pages]` makes `k` and `v` a paged KV cache `[pages, page_size, heads, d]`,
    and key j of row b is `k[page_table[b, j // page_size], j % page_size]`.

    A `context_axis` gives context parallelism. Ranks hold the blocks from `parallel.shard_sequence`
    and exchange them by `context_comm`: `"p2p"` (a ring), `"all_gather"`, `"a2a"` or `"a2a+p2p"`.
    """
    if align not in ("top_left", "bottom_right"):
        raise complaint(f"align must be 'top_left' or 'bottom_right', not {align!r}.")
    q, k, v = (_batch_first(name, x, layout) for name, x in (("q", q), ("k", k), ("v", v)))
    if context_axis is not None:
        check_heads(q, k, v)
        options = {
            "scale": scale, "causal": causal, "window": window, "mask": mask, "bias": bias,
            "alibi_slopes": alibi_slopes, "sinks": sinks, "q_lengths": q_lengths,
            "kv_lengths": kv_lengths, "cu_seqlens_q": cu_seqlens_q, "cu_seqlens_kv": cu_seqlens_kv,
            "page_table": page_table, "dropout": dropout, "key": key, "softcap": softcap,
            "align": None if align == "top_left" else align,
        }  # fmt: skip
        alone = partial(attention, return_lse=True)
        both = across_ranks(alone, q, k, v, context_axis, context_comm, **options)
        out, lse = (_laid_out(x, layout) for x in both)
        return (out, lse) if return_lse else out
    if pages := as_pages(page_table, k, v, layout):
        k, v = pages.gathered()
    check_heads(q, k, v)
    left, right = (None if side == -1 else side for side in _sides("window", window))
    if min(left or 0, right or 0) < 0:
        raise complaint(f"a window's sides count keys, or are -1 for no limit; found {window}.")
    right = 0 if causal else right
    rules: dict[str, Any] = {"left": left, "right": right, "bottom_right": align != "top_left"}
    operands = Operands(
        q,
        k,
        v,
        as_bias(bias, q, k),
        as_mask(mask, q, k),
        slopes=_per_head("alibi_slopes", alibi_slopes, q),
        sinks=_per_head("sinks", sinks, q),
        seeds=_seeds(dropout, key, q),
    )
    if layout == "thd":
        queries = _packing("q", cu_seqlens_q, q_lengths, q, None)
        keys = _packing("kv", cu_seqlens_kv, kv_lengths, k, queries)
        operands, rules = operands._replace(spans=packed_spans(queries, keys, **rules)), {}
    elif cu_seqlens_q is not None or cu_seqlens_kv is not None:
        raise complaint(f"cu_seqlens describe packed sequences; use layout='thd', not {layout!r}.")
    else:
        operands = operands._replace(
            q_lengths=as_lengths("q_lengths", q_lengths, q.shape[:1]),
            kv_lengths=as_lengths("kv_lengths", kv_lengths, q.shape[:1]),
        )
    rules |= {"dropout": float(dropout), "score_map": as_soft_cap(softcap)}
    out, lse = attend(operands, scale, pages=pages, **rules)
    out = _laid_out(out, layout)
    return (out, _laid_out(lse.swapaxes(1, 2), layout)) if return_lse else out


@eager_jit
def scaled_dot_product_attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    causal: bool = False,
    dropout_p: float = 0.0,
    *,
    mask: ArrayLike | None = None,
    scale: float | None = None,
    key: ArrayLike | None = None,
) -> Array:
    """Flash attention on arrays that are `[batch, heads, length, channels]`.

    `mask` broadcasts to `[batch, heads, queries, keys]`. It is True where a key is visible, or
    holds floats that are added to the scores. `scale` defaults to `channels ** -0.5`.
    """
    arrays = [xp.asarray(x) for x in (q, k, v)]
    if any(x.ndim != 4 for x in arrays):
        given = ", ".join(str(x.type) for x in arrays)
        raise complaint(f"q, k and v must be [batch, heads, length, channels], not {given}.")
    q, k, v = (x.swapaxes(1, 2) for x in arrays)
    is_added = mask is not None and xp.issubdtype(xp.result_type(mask), xp.floating)
    mask, bias = (None, mask) if is_added else (mask, None)
    out: Array = attention(
        q, k, v, scale=scale, causal=causal, mask=mask, bias=bias, dropout=dropout_p, key=key
    )
    return out.swapaxes(1, 2)


def flash_attention(q: ArrayLike, k: ArrayLike, v: ArrayLike, causal: bool = False) -> Array:
    """`scaled_dot_product_attention` without dropout."""
    return scaled_dot_product_attention(q, k, v, causal)


def _sides(name: str, window: Any) -> tuple[int | None, int | None]:
    if window is None:
        return None, None
    try:
        left, right = window if isinstance(window, tuple | list) else (window, window)
        return operator.index(left), operator.index(right)
    except (TypeError, ValueError):
        raise complaint(f"{name} must be a Python int or a pair of them, not {window!r}.") from None


def _batch_first(name: str, value: ArrayLike, layout: str) -> Array:
    if layout not in ("bshd", "sbhd", "thd"):
        raise complaint(f"layout must be 'bshd', 'sbhd' or 'thd', not {layout!r}.")
    x = xp.asarray(value)
    if x.ndim != len(layout):
        raise complaint(f"{name} {x.type} needs {len(layout)} axes in the layout {layout!r}.")
    return x[None] if layout == "thd" else _laid_out(x, layout)


def _laid_out(x: Array, layout: str) -> Array:
    if layout == "thd":
        return x.reshape(x.shape[1:])
    return x.swapaxes(0, 1) if layout == "sbhd" else x


def _per_head(name: str, value: ArrayLike | None, q: Array) -> Array | None:
    if value is None:
        return None
    x, shape = xp.asarray(value), (q.shape[0], q.shape[2])
    if x.shape not in (shape, shape[1:]):
        raise complaint(f"{name} needs a value for each of {shape[1]} query heads, not {x.type}.")
    return xp.broadcast_to(x.astype(dtypes.widened(q.dtype)), shape)


def _seeds(dropout: float, key: ArrayLike | None, q: Array) -> Array | None:
    if not 0 <= dropout <= 1:
        raise complaint(f"dropout is a probability from 0 to 1, not {dropout}.")
    if not dropout:
        return None
    if key is None:
        raise complaint("dropout needs a random key. Pass key=random.key(seed), or dropout=0.")
    return random.bits(key, (q.shape[0], q.shape[2]), dtypes.uint32)


def _packing(
    side: str, offsets: ArrayLike | None, lengths: ArrayLike | None, x: Array, like: Packing | None
) -> Packing:
    name = f"cu_seqlens_{side}"
    if offsets is None:
        raise complaint(f"the layout 'thd' needs {name}, the offsets of its sequences.")
    count = like.starts.size if like else max(xp.asarray(offsets).size - 1, 1)
    starts = as_lengths(name, offsets, (count + 1,))
    assert starts is not None
    return Packing(starts, as_lengths(f"{side}_lengths", lengths, (count,)), x.shape[1])
