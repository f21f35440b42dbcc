"""Multi-head attention with its projections, QK norm and RoPE."""

from __future__ import annotations

from typing import Any, overload

from fuselet import lax, random
from fuselet import numpy as jnp
from fuselet._core.array import Array
from fuselet._core.choices import HeadNormalization, Normalization, SoftmaxType
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._module import Module, changed
from fuselet.layers._attention import (
    Context,
    DotProductAttention,
    RotaryEmbedding,
    Window,
    one_batch_axis,
)
from fuselet.layers._feed_forward import norm_named, projection
from fuselet.layers._kv_cache import KVCache
from fuselet.layers._normalization import L2Normalization
from fuselet.layers._parallel import TensorParallel, split_linear
from fuselet.layers._parameters import check_sizes
from fuselet.nn._attention_context import sequence_positions
from fuselet.nn.initializers import Initializer


class MultiheadAttention(Module):
    """Projects `x[..., length, hidden_size]` to heads, attends, and projects back.

    One matrix, `qkv`, makes queries, keys and values. With `cross`, `q` reads `x` and `kv` reads
    `memory`. `input_norm` (`"layernorm"` or `"rmsnorm"`) normalises `x` first, and `qk_norm` (one
    of those, or `"l2"`) each head of the queries and keys. `rope` applies RoPE at `positions`,
    which by default count from the start of each sequence, cached tokens included. A call's other
    arguments are those of `DotProductAttention`.
    """

    def __init__(
        self,
        hidden_size: int,
        num_heads: int,
        *,
        head_dim: int | None = None,
        num_kv_heads: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        causal: bool = False,
        window: Window = None,
        cross: bool = False,
        input_norm: Normalization | None = None,
        eps: float = 1e-5,
        zero_centered_gamma: bool = False,
        qk_norm: HeadNormalization | None = None,
        qk_norm_eps: float = 1e-6,
        qk_norm_before_rope: bool = False,
        rope: RotaryEmbedding | None = None,
        softmax_type: SoftmaxType = "vanilla",
        softcap: float | None = None,
        weight_init: Initializer | None = None,
        output_init: Initializer | None = None,
        parallel: TensorParallel | None = None,
        context: Context = None,
        dtype: DTypeLike = jnp.float32,
        key: Array,
    ) -> None:
        check_sizes(hidden_size=hidden_size, num_heads=num_heads)
        one_of("MultiheadAttention", "input_norm", input_norm, (None, "layernorm", "rmsnorm"))
        one_of("MultiheadAttention", "qk_norm", qk_norm, (None, "layernorm", "rmsnorm", "l2"))
        if rope is not None and not callable(rope):
            raise TypeError(located(f"`rope` is a layers.RotaryEmbedding() or None, not {rope!r}."))
        if head_dim is None and hidden_size % num_heads:
            advice = "Change one of them, or give `head_dim`."
            raise ValueError(located(f"{hidden_size=} is no multiple of {num_heads=}. {advice}"))
        head_dim = hidden_size // num_heads if head_dim is None else head_dim
        self.core = DotProductAttention(
            num_heads,
            head_dim,
            num_kv_heads=num_kv_heads,
            dropout=dropout,
            causal=causal,
            window=window,
            softmax_type=softmax_type,
            softcap=softcap,
            context=context,
            dtype=dtype,
        )

        def norm(name: str | None, size: int, eps: float) -> Any:
            if name == "l2":
                return L2Normalization(eps)
            return name and norm_named(name, size, eps, zero_centered_gamma, dtype)

        def to_heads(key: Array, **split: int) -> Any:
            options = {"split": split, "dtype": dtype, "key": key}
            return projection(hidden_size, sum(split.values()), use_bias, weight_init, **options)

        first, second, last = random.split(key, 3)
        q_size, kv_size = num_heads * head_dim, self.core.num_kv_heads * head_dim
        self.norm = norm(input_norm, hidden_size, eps)
        if cross:
            self.q, self.kv = to_heads(first, q=q_size), to_heads(second, k=kv_size, v=kv_size)
        else:
            self.qkv = to_heads(first, q=q_size, k=kv_size, v=kv_size)
        self.q_norm, self.k_norm = (norm(qk_norm, head_dim, qk_norm_eps) for _ in "qk")
        self.out = projection(q_size, hidden_size, use_bias, output_init, dtype=dtype, key=last)
        self.cross, self.rope, self.qk_norm_before_rope = cross, rope, qk_norm_before_rope
        if parallel is not None:
            vars(self).update(split_heads(vars(self), parallel))

    @overload
    def __call__(
        self,
        x: ArrayLike,
        memory: ArrayLike | None = None,
        *,
        causal: bool | None = None,
        positions: ArrayLike | None = None,
        cache: None = None,
        key: Array | None = None,
        **options: Any,
    ) -> Array: ...
    @overload
    def __call__(
        self,
        x: ArrayLike,
        memory: ArrayLike | None = None,
        *,
        causal: bool | None = None,
        positions: ArrayLike | None = None,
        cache: KVCache,
        key: Array | None = None,
        **options: Any,
    ) -> tuple[Array, KVCache]: ...
    def __call__(
        self,
        x: ArrayLike,
        memory: ArrayLike | None = None,
        *,
        causal: bool | None = None,
        positions: ArrayLike | None = None,
        cache: KVCache | None = None,
        key: Array | None = None,
        **options: Any,
    ) -> Any:
        if self.cross != (memory is not None):
            raise ValueError(located("attention takes `memory` if, and only if, it is `cross`."))
        if self.cross and cache is not None:
            raise ValueError(located("only self-attention takes a `cache`."))
        if positions is not None and self.rope is None:
            raise ValueError(located("`positions` are for `rope`, which this layer does not have."))
        q, k, v = self._heads(x if self.norm is None else self.norm(x), memory)
        if self.q_norm is not None and self.qk_norm_before_rope:
            q, k = self.q_norm(q), self.k_norm(k)
        if self.rope is not None:
            places = self._positions(q, "q", cache, options) if positions is None else positions
            q = self.rope(q, places)
            k = self.rope(k, self._positions(k, "kv", cache, options) if self.cross else places)
        if self.q_norm is not None and not self.qk_norm_before_rope:
            q, k = self.q_norm(q), self.k_norm(k)
        options = options if causal is None else options | {"causal": causal}
        result: Any = self.core(q, k, v, cache=cache, key=key, **options)
        return self.out(result) if cache is None else (self.out(result[0]), result[1])

    def _token_positions(self, length: int) -> tuple[Array, int] | None:
        """The positions of this rank's tokens and the full length, or None if it has them all."""
        parallel, start, ranks = getattr(self.out, "parallel", None), jnp.asarray(0), 1
        if parallel and parallel.sequence_parallel:
            name = parallel.axis_name
            start, ranks = lax.axis_index(name) * length, lax.axis_size(name)
        if not hasattr(self.core, "context"):
            return (start + jnp.arange(length), ranks * length) if ranks > 1 else None
        own, axis_name = ranks * length, self.core.context[0]
        positions = lax.dynamic_slice_in_dim(sequence_positions(own, axis_name), start, length)
        return positions, own * lax.axis_size(axis_name)

    def _positions(
        self, x: Array, side: str, cache: KVCache | None, options: dict[str, Any]
    ) -> Array | None:
        """Where each token of `x` is in its sequence; None if that is its index along axis -3."""
        sequence_first = options.get("layout") == "sbhd"
        if hasattr(self.core, "context"):
            own = sequence_positions(x.shape[0 if sequence_first else -3], self.core.context[0])
            return own[:, None] if sequence_first else own
        if cache is not None:
            return cache.positions(*one_batch_axis(x)[:2]).reshape(x.shape[:-2])
        token, offsets = jnp.arange(len(x)), options.get(f"cu_seqlens_{side}")
        if offsets is not None:
            starts = jnp.asarray(offsets)
            return token - jnp.where(starts <= token[:, None], starts, 0).max(-1)
        return token[:, None] if sequence_first else None

    def _heads(self, x: ArrayLike, memory: ArrayLike | None) -> list[Array]:
        """The queries, keys and values, each `[..., length, heads, channels]`."""
        core, (q_heads, kv_heads) = self.core, self.core._own_heads
        if self.cross:
            parts = [self.q(x), *jnp.split(self.kv(memory), 2, -1)]
        else:
            ends = [q_heads, q_heads + kv_heads]
            parts = jnp.split(self.qkv(x), [end * core.head_dim for end in ends], -1)
        counts = q_heads, kv_heads, kv_heads
        pairs = zip(parts, counts, strict=True)
        return [part.reshape(*part.shape[:-1], heads, core.head_dim) for part, heads in pairs]


MultiHeadAttention = MultiheadAttention


def split_heads(fields: dict[str, Any], parallel: TensorParallel) -> dict[str, Any]:
    """The fields of a `MultiheadAttention` that change when its heads are sharded over ranks."""
    core = fields["core"]
    size, queries = core.head_dim, core.head_dim * core.num_heads // core.num_kv_heads
    fused = {"q": (), "kv": (size, size)} if fields["cross"] else {"qkv": (queries, size, size)}
    return {
        "core": changed(core, head_axis=parallel.axis_name),
        "out": split_linear(fields["out"], parallel, "row"),
        **{name: split_linear(fields[name], parallel, "column", *p) for name, p in fused.items()},
    }
