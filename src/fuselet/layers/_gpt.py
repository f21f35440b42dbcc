"""GPT-2's architecture."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from fuselet import nn, random
from fuselet import numpy as jnp
from fuselet._core.array import Array
from fuselet._core.typing import DTypeLike
from fuselet.layers._kv_cache import KVCache
from fuselet.layers._language_model import LanguageModel
from fuselet.layers._linear import Embedding
from fuselet.layers._normalization import LayerNorm
from fuselet.layers._parameters import check_sizes
from fuselet.layers._plain import Dropout
from fuselet.layers._transformer import TransformerLayer


@dataclasses.dataclass(frozen=True)
class GPTConfig:
    """The sizes of a `GPT`; by default those of the smallest GPT-2.

    `d_ff` defaults to `4 * d_model`, and the activations' `compute_dtype` to the weights' dtype.
    """

    vocab_size: int = 50257
    max_seq_len: int = 1024
    d_model: int = 768
    num_heads: int = 12
    num_layers: int = 12
    d_ff: int | None = None
    dropout: float = 0.0
    compute_dtype: DTypeLike | None = None
    _source: str = dataclasses.field(default="{}", repr=False)  # The config.json that it came from.


class GPT(LanguageModel):
    """GPT-2: learned positions, causal `TransformerLayer`s, and a head tied to the embedding."""

    def __init__(self, config: GPTConfig, *, dtype: DTypeLike = jnp.float32, key: Array) -> None:
        check_sizes(vocab_size=config.vocab_size, max_seq_len=config.max_seq_len)
        check_sizes(d_model=config.d_model, num_layers=config.num_layers)
        first, second, *keys = random.split(key, 2 + config.num_layers)
        width, normal = config.d_model, nn.initializers.normal
        shared: dict[str, Any] = {"weight_init": normal(0.02), "dtype": dtype}
        self.config = config
        self.tokens = Embedding(config.vocab_size, width, key=first, **shared)
        self.positions = Embedding(config.max_seq_len, width, key=second, **shared)
        self.dropout = Dropout(config.dropout)
        self.blocks = [
            TransformerLayer(
                width,
                4 * width if config.d_ff is None else config.d_ff,
                config.num_heads,
                hidden_dropout=config.dropout,
                attention_dropout=config.dropout,
                # Every branch adds to the residual stream, whose variance must not grow with depth.
                output_init=normal(0.02 / math.sqrt(2 * config.num_layers)),
                key=key,
                **shared,
            )
            for key in keys
        ]
        self.norm = LayerNorm(width, dtype=dtype)

    def num_params(self) -> int:
        """Another name for `num_parameters`."""
        return self.num_parameters()

    def _embedded(self, tokens: Array, cache: KVCache | None, key: Array | None) -> Array:
        attention = self.blocks[0].attention
        if cache is not None:
            # Only padding can lie past the end of the table.
            places = self.positions.weight.take(cache.positions(*tokens.shape), 0, mode="clip")
        elif shard := attention._token_positions(tokens.shape[-1]):
            self._check_length(shard[1], f"the {shard[1]} tokens of all ranks are")
            places = self.positions.weight[shard[0]]
        else:
            places = self.positions.weight[: tokens.shape[-1]]
        return self.dropout((self.tokens(tokens) + places).astype(self._dtype), key=key)
