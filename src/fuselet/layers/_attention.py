"""`nn.attention` and `nn.rope` as layers, which hold their options."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY
from typing import Any, overload

from fuselet import lax, nn, quant, random
from fuselet import numpy as jnp
from fuselet._core.array import Array, as_array
from fuselet._core.choices import ContextExchange, Layout, SoftmaxType
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._module import Module, fields_of
from fuselet.layers._kv_cache import KVCache
from fuselet.layers._parameters import check_sizes
from fuselet.nn._attention_call import as_soft_cap
from fuselet.nn._attention_context import check_context
from fuselet.nn._linear import check_probability
from fuselet.nn._rope_scaling import RopeScaling

Window = int | tuple[int, int] | None
Context = tuple[Any, ContextExchange] | None  # `nn.attention`'s `context_axis` and `context_comm`.


class RotaryEmbedding(Module):
    """Rotary position embedding (RoPE): `nn.rope` as a layer, which holds its options."""

    _: KW_ONLY
    base: float = 10000.0
    fraction: float = 1.0
    interleaved: bool = False
    interpolation: float = 1.0
    scaling: RopeScaling | None = None

    def __call__(self, x: ArrayLike, positions: ArrayLike | None = None) -> Array:
        return nn.rope(x, positions, **fields_of(self))


class DotProductAttention(Module):
    """`nn.attention` with its heads merged, `[..., heads * channels]`, and dropout while training.

    A `softmax_type` of `"off-by-one"` adds 1 to each softmax's denominator, and `"learnable"` adds
    `exp(sinks[head])`. A call's `options` go to `nn.attention`, and override the layer's own.
    Given a KV `cache`, a call appends to the cache's layer `layer`, and returns `(y, cache)`.
    """

    def __init__(
        self,
        num_heads: int,
        head_dim: int,
        *,
        num_kv_heads: int | None = None,
        dropout: float = 0.0,
        causal: bool = True,
        window: Window = None,
        scale: float | None = None,
        softmax_type: SoftmaxType = "vanilla",
        layout: Layout = "bshd",
        softcap: float | None = None,
        context: Context = None,
        dtype: DTypeLike = jnp.float32,
    ) -> None:
        num_kv_heads = num_heads if num_kv_heads is None else num_kv_heads
        check_sizes(num_heads=num_heads, head_dim=head_dim, num_kv_heads=num_kv_heads)
        if num_heads % num_kv_heads:
            raise ValueError(located(f"{num_heads=} must be a multiple of {num_kv_heads=}."))
        check_probability(dropout)
        one_of("DotProductAttention", "softmax_type", softmax_type, SoftmaxType)
        one_of("DotProductAttention", "layout", layout, Layout)
        self.sinks = jnp.zeros(num_heads, dtype) if softmax_type == "learnable" else None
        self.num_heads, self.num_kv_heads, self.head_dim = num_heads, num_kv_heads, head_dim
        self.dropout, self.causal, self.window, self.scale = dropout, causal, window, scale
        self.softmax_type, self.layout = softmax_type, layout
        if as_soft_cap(softcap):
            self.softcap = softcap
        if context is not None:
            check_context(*context)
            self.context = context

    @property
    def _own_heads(self) -> tuple[int, int]:
        """How many query heads and key heads this rank has."""
        ranks = lax.axis_size(self.head_axis) if hasattr(self, "head_axis") else 1
        if self.num_kv_heads % ranks:
            raise ValueError(located(f"{self.num_kv_heads} key heads do not divide over {ranks}."))
        return self.num_heads // ranks, self.num_kv_heads // ranks

    @overload
    def __call__(
        self,
        q: ArrayLike,
        k: ArrayLike,
        v: ArrayLike,
        *,
        cache: None = None,
        layer: int | None = None,
        key: Array | None = None,
        **options: Any,
    ) -> Array: ...
    @overload
    def __call__(
        self,
        q: ArrayLike,
        k: ArrayLike,
        v: ArrayLike,
        *,
        cache: KVCache,
        layer: int | None = None,
        key: Array | None = None,
        **options: Any,
    ) -> tuple[Array, KVCache]: ...
    def __call__(
        self,
        q: ArrayLike,
        k: ArrayLike,
        v: ArrayLike,
        *,
        cache: KVCache | None = None,
        layer: int | None = None,
        key: Array | None = None,
        **options: Any,
    ) -> Any:
        q, k, v = map(as_array, (q, k, v))
        self._check_heads(q, k)
        if key is not None and hasattr(self, "head_axis"):
            key = random.fold_in(key, lax.axis_index(self.head_axis))
        if hasattr(self, "context"):
            if cache is not None:
                raise ValueError(located("attention with a `context` takes no `cache`."))
            options = {"context_axis": self.context[0], "context_comm": self.context[1]} | options
        if options.get("return_lse"):
            raise ValueError(located("attention layers have no `return_lse`: use nn.attention."))
        options, tokens = self._options() | options, q.shape[:-2]
        if options["layout"] == "bshd":
            q, k, v = (x.reshape(one_batch_axis(x)) for x in (q, k, v))
        if cache is None:
            y = quant.attention(q, k, v, key=key, **options)
            return y.reshape(*tokens, q.shape[-2] * v.shape[-1])
        one_of("attention with a cache", "layout", options["layout"], ("bshd",))
        layer = 0 if layer is None and cache.num_layers == 1 else layer
        cache = cache.step(layer, k, v)
        y = cache.attend(layer, q, key=key, **options)
        return y.reshape(*tokens, q.shape[-2] * v.shape[-1]), cache

    def _options(self) -> dict[str, Any]:
        is_off_by_one = self.softmax_type == "off-by-one"
        return {
            "scale": self.scale,
            "softcap": getattr(self, "softcap", None),
            "causal": self.causal,
            "window": self.window,
            "layout": self.layout,
            "sinks": jnp.zeros(self._own_heads[0]) if is_off_by_one else self.sinks,
            "dropout": self.dropout if self.training else 0.0,
        }

    def _check_heads(self, q: Array, k: Array) -> None:
        for name, x, heads in zip("qk", (q, k), self._own_heads, strict=True):
            if x.ndim < 3 or x.shape[-2:] != (heads, self.head_dim):
                wanted = f"[..., length, {heads} heads, {self.head_dim} channels]"
                raise ValueError(located(f"this layer needs {name}{wanted}, not {x.type}."))


def one_batch_axis(x: Array) -> tuple[int, ...]:
    """The shape `[batch, length, heads, channels]` for an array with any number of batch axes."""
    return (math.prod(x.shape[:-3]), *x.shape[-3:])
