"""Llama's architecture, which Mistral, Qwen2 and SmolLM2 share."""

from __future__ import annotations

import dataclasses
from typing import Any

from fuselet import nn, random
from fuselet import numpy as jnp
from fuselet._core.array import Array
from fuselet._core.typing import DTypeLike
from fuselet.layers._attention import RotaryEmbedding
from fuselet.layers._feed_forward import projection
from fuselet.layers._language_model import LanguageModel
from fuselet.layers._linear import Embedding
from fuselet.layers._normalization import RMSNorm
from fuselet.layers._parameters import check_sizes
from fuselet.layers._surgery import tree_at
from fuselet.layers._transformer import TransformerLayer
from fuselet.nn._rope_scaling import RopeScaling


@dataclasses.dataclass(frozen=True)
class LlamaConfig:
    """The sizes and options of a `Llama`; by default those of Llama 2 7B.

    With a `window`, a token sees that many, itself included, from layer `first_windowed` on.
    The activations' `compute_dtype` defaults to the weights' dtype.
    """

    vocab_size: int = 32000
    max_seq_len: int = 4096
    d_model: int = 4096
    num_heads: int = 32
    num_layers: int = 32
    d_ff: int = 11008
    num_kv_heads: int | None = None
    head_dim: int | None = None
    eps: float = 1e-5
    rope_base: float = 10000.0
    rope_scaling: RopeScaling | None = None
    window: int | None = None
    first_windowed: int = 0
    tied: bool = False
    qkv_bias: bool = False
    out_bias: bool = False
    mlp_bias: bool = False
    attention_dropout: float = 0.0
    compute_dtype: DTypeLike | None = None
    _source: str = dataclasses.field(default="{}", repr=False)  # The config.json that it came from.


def _block(config: LlamaConfig, layer: int, **shared: Any) -> TransformerLayer:
    window = config.window if layer >= config.first_windowed else None
    block = TransformerLayer(
        config.d_model,
        config.d_ff,
        config.num_heads,
        eps=config.eps,
        hidden_dropout=0.0,
        attention_dropout=config.attention_dropout,
        activation="swiglu",
        normalization="rmsnorm",
        head_dim=config.head_dim,
        num_kv_heads=config.num_kv_heads,
        window=None if window is None else (window - 1, 0),
        rope=RotaryEmbedding(base=config.rope_base, scaling=config.rope_scaling),
        output_init=shared["weight_init"],
        **shared,
    )
    kept = config.qkv_bias, config.out_bias, config.mlp_bias, config.mlp_bias

    def biases(m: TransformerLayer) -> list[Any]:
        linears = m.attention.qkv, m.attention.out, m.mlp.up, m.mlp.down
        return [linear.bias for linear, stays in zip(linears, kept, strict=True) if not stays]

    return tree_at(biases, block, replace_fn=lambda _: None)


class Llama(LanguageModel):
    """RoPE, RMSNorm, grouped-query attention and SwiGLU. Its `head` is None if that is tied."""

    def __init__(self, config: LlamaConfig, *, dtype: DTypeLike = jnp.float32, key: Array) -> None:
        check_sizes(vocab_size=config.vocab_size, max_seq_len=config.max_seq_len)
        check_sizes(d_model=config.d_model, num_layers=config.num_layers)
        first, last, *keys = random.split(key, 2 + config.num_layers)
        shared: dict[str, Any] = {"weight_init": nn.initializers.normal(0.02), "dtype": dtype}
        self.config, sizes = config, (config.d_model, config.vocab_size)
        self.tokens = Embedding(config.vocab_size, config.d_model, key=first, **shared)
        self.blocks = [_block(config, n, key=own, **shared) for n, own in enumerate(keys)]
        self.norm = RMSNorm(config.d_model, config.eps, dtype=dtype)
        self.head = None if config.tied else projection(*sizes, False, key=last, **shared)
