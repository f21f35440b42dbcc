"""A transformer's layer: attention and an MLP, each a branch off the residual stream."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, overload

from fuselet import nn, random
from fuselet import numpy as jnp
from fuselet._core.array import Array
from fuselet._core.choices import (
    Activation,
    HeadNormalization,
    LayerType,
    Normalization,
    SoftmaxType,
)
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._module import Module
from fuselet._primitives.promotion import like, widen
from fuselet.layers._attention import Context, RotaryEmbedding, Window
from fuselet.layers._feed_forward import LayerNormMLP, norm_named
from fuselet.layers._kv_cache import KVCache
from fuselet.layers._multihead import MultiheadAttention
from fuselet.layers._parallel import TensorParallel
from fuselet.nn._linear import as_floats, check_probability
from fuselet.nn.initializers import Initializer


def split_key(key: Array | None, count: int) -> Sequence[Array | None]:
    """`count` keys, or `count` Nones if there is no key."""
    return [None] * count if key is None else list(random.split(key, count))


class TransformerLayer(Module):
    """`x += drop(attention(norm(x)))`, and then `x += drop(mlp(norm(x)))`.

    - `layer_type="decoder"` puts a third branch between them, which attends to `memory`.
    - `output_layernorm` moves the first norm to the layer's end.
    - `residual_post_layernorm` adds each branch to `norm(x)`, and not to `x`.
    - `parallel_attention_mlp` feeds the MLP the layer's input.
    - `drop_path_rate` is stochastic depth: the chance that a sequence skips a branch in training.

    The other options are those of `MultiheadAttention` and `LayerNormMLP`. A call's `options` go
    to self-attention, and `memory_options`, such as `{"kv_lengths": ...}`, to cross-attention.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import layers, random
    >>> layer = layers.TransformerLayer(16, 64, 4, activation="swiglu", key=random.key(0))
    >>> layer.eval()(jnp.ones((2, 5, 16))).shape
    (2, 5, 16)
    """

    def __init__(
        self,
        hidden_size: int,
        ffn_hidden_size: int,
        num_heads: int,
        *,
        eps: float = 1e-5,
        hidden_dropout: float = 0.1,
        attention_dropout: float = 0.1,
        drop_path_rate: float = 0.0,
        causal: bool = True,
        layer_type: LayerType = "encoder",
        activation: Activation = "gelu",
        activation_params: Mapping[str, Any] | None = None,
        normalization: Normalization = "layernorm",
        zero_centered_gamma: bool = False,
        output_layernorm: bool = False,
        residual_post_layernorm: bool = False,
        parallel_attention_mlp: bool = False,
        use_bias: bool = True,
        head_dim: int | None = None,
        num_kv_heads: int | None = None,
        window: Window = None,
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
        one_of("TransformerLayer", "layer_type", layer_type, LayerType)
        check_probability(hidden_dropout)
        check_probability(drop_path_rate)
        if parallel_attention_mlp and (output_layernorm or residual_post_layernorm):
            others = "`output_layernorm` or `residual_post_layernorm`"
            raise ValueError(located(f"`parallel_attention_mlp` cannot go with {others}."))
        shared: dict[str, Any] = {
            "use_bias": use_bias,
            "zero_centered_gamma": zero_centered_gamma,
            "weight_init": weight_init,
            "output_init": output_init,
            "parallel": parallel,
            "dtype": dtype,
        }

        def norm(is_used: bool) -> Any:
            settings = hidden_size, eps, zero_centered_gamma, dtype
            return norm_named(normalization, *settings) if is_used else None

        def attention(**options: Any) -> MultiheadAttention:
            return MultiheadAttention(
                hidden_size,
                num_heads,
                head_dim=head_dim,
                num_kv_heads=num_kv_heads,
                dropout=attention_dropout,
                qk_norm=qk_norm,
                qk_norm_eps=qk_norm_eps,
                qk_norm_before_rope=qk_norm_before_rope,
                softmax_type=softmax_type,
                softcap=softcap,
                context=context,
                **shared,
                **options,
            )

        keys, is_decoder = random.split(key, 3), layer_type == "decoder"
        self.attention_norm = norm(not output_layernorm)
        self.attention = attention(causal=causal, window=window, rope=rope, key=keys[0])
        self.cross_norm = norm(is_decoder)
        self.cross_attention = attention(cross=True, key=keys[1]) if is_decoder else None
        self.mlp = LayerNormMLP(
            hidden_size,
            ffn_hidden_size,
            eps,
            activation=activation,
            activation_params=activation_params,
            normalization=normalization,
            return_layernorm_output=True,
            key=keys[2],
            **shared,
        )
        self.output_norm = norm(output_layernorm)
        self.hidden_dropout, self.drop_path_rate = hidden_dropout, drop_path_rate
        self.residual_post_layernorm = residual_post_layernorm
        self.parallel_attention_mlp = parallel_attention_mlp

    @overload
    def __call__(
        self,
        x: ArrayLike,
        memory: ArrayLike | None = None,
        *,
        cache: None = None,
        key: Array | None = None,
        memory_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Array: ...
    @overload
    def __call__(
        self,
        x: ArrayLike,
        memory: ArrayLike | None = None,
        *,
        cache: KVCache,
        key: Array | None = None,
        memory_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> tuple[Array, KVCache]: ...
    def __call__(
        self,
        x: ArrayLike,
        memory: ArrayLike | None = None,
        *,
        cache: KVCache | None = None,
        key: Array | None = None,
        memory_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Any:
        if (self.cross_attention is None) != (memory is None):
            raise ValueError(located("a layer takes `memory` if, and only if, it is a 'decoder'."))
        if memory is None and memory_options:
            raise ValueError(located("`memory_options` are for a 'decoder', which has `memory`."))
        x = given = as_floats(x)
        keys, layout = split_key(key, 5), options.get("layout", "bshd")

        def joined(x: Array, normed: Array, branch: Array, key: Array | None) -> Array:
            residual = normed if self.residual_post_layernorm else x
            return residual + self._dropped(branch, layout, key)

        normed = x if self.attention_norm is None else self.attention_norm(x)
        branch: Any = self.attention(normed, cache=cache, key=keys[0], **options)
        if cache is not None:
            branch, cache = branch
        x = joined(x, normed, branch, keys[1])
        if self.cross_attention is not None:
            normed, options = self.cross_norm(x), {"layout": layout, **(memory_options or {})}
            branch = self.cross_attention(normed, memory, key=keys[2], **options)
            x = joined(x, normed, branch, keys[3])
        branch, normed = self.mlp(given if self.parallel_attention_mlp else x)
        x = joined(x, normed, branch, keys[4])
        x = x if self.output_norm is None else self.output_norm(x)
        return x if cache is None else (x, cache)

    def _dropped(self, branch: Array, layout: str, key: Array | None) -> Array:
        if not self.training:
            return branch
        elements, paths = split_key(key, 2)
        branch = nn.dropout(branch, self.hidden_dropout, key=elements)
        if not self.drop_path_rate:
            return branch
        one_of("TransformerLayer with `drop_path_rate`", "layout", layout, ("bshd", "sbhd"))
        sequences = (*branch.shape[:-2], 1, 1) if layout == "bshd" else (branch.shape[1], 1)
        kept = nn.dropout(jnp.ones(sequences), self.drop_path_rate, key=paths)
        return like(widen(branch) * kept, branch)


class _Simple(TransformerLayer):
    _is_causal = False

    def __init__(
        self,
        d_model: int,
        num_heads: int,
        d_ff: int,
        dropout: float = 0.0,
        *,
        dtype: DTypeLike = jnp.float32,
        key: Array,
    ) -> None:
        rates: dict[str, Any] = {"hidden_dropout": dropout, "attention_dropout": dropout}
        causal = self._is_causal
        super().__init__(d_model, d_ff, num_heads, causal=causal, dtype=dtype, key=key, **rates)


class TransformerBlock(_Simple):
    """A causal `TransformerLayer` with one dropout rate."""

    _is_causal = True


class TransformerEncoderLayer(_Simple):
    """A `TransformerLayer` with bidirectional attention and one dropout rate."""
