"""What decoder-only language models share: logits, the loss, the KV cache and generation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

import numpy as np

from fuselet import nn
from fuselet import numpy as jnp
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.tracer import Tracer
from fuselet._core.typing import ArrayLike
from fuselet._module import Module
from fuselet.layers._generation import generate, last_of_each
from fuselet.layers._kv_cache import KVCache
from fuselet.layers._transformer import split_key


class LanguageModel(Module):
    """A subclass has a `config`, an `Embedding` named `tokens`, `blocks` and a last `norm`."""

    if TYPE_CHECKING:  # As annotations of the class, they would fix the order of the leaves.
        config: Any
        tokens: Any
        blocks: list[Any]
        norm: Any

    @overload
    def __call__(
        self, tokens: ArrayLike, *, cache: None = None, key: Array | None = None
    ) -> Array: ...
    @overload
    def __call__(
        self, tokens: ArrayLike, *, cache: KVCache, key: Array | None = None
    ) -> tuple[Array, KVCache]: ...
    def __call__(
        self, tokens: ArrayLike, *, cache: KVCache | None = None, key: Array | None = None
    ) -> Any:
        """The logits `[batch, length, vocab_size]` of each next token, and the cache if given."""
        x, cache = self._hidden(self._checked(tokens), cache, key)
        return self._logits(x) if cache is None else (self._logits(x), cache)

    def compute_loss(
        self, tokens: ArrayLike, targets: ArrayLike, *, key: Array | None = None
    ) -> Array:
        """The mean cross entropy. `targets[b, t]` is the token that follows `tokens[b, t]`."""
        return nn.cross_entropy(self(tokens, key=key), jnp.asarray(targets))

    def create_cache(
        self, max_batch_size: int, max_sequence_length: int | None = None, **options: Any
    ) -> KVCache:
        """An empty KV cache that suits this model. `options` go to `KVCache.create`."""
        config, core = self.config, self.blocks[0].attention.core
        length = config.max_seq_len if max_sequence_length is None else max_sequence_length
        sizes = config.num_layers, max_batch_size, length, core.num_kv_heads, core.head_dim
        return KVCache.create(*sizes, **{"dtype": self._dtype, **options})

    generate = generate

    @property
    def _dtype(self) -> Any:
        """That of the activations."""
        chosen = getattr(self.tokens, "compute_dtype", self.config.compute_dtype)
        return self.tokens.weight.dtype if chosen is None else chosen

    def _embedded(self, tokens: Array, cache: KVCache | None, key: Array | None) -> Array:
        """The residual stream before the first block."""
        x: Array = self.tokens(tokens).astype(self._dtype)
        return x

    def _hidden(self, tokens: Array, cache: KVCache | None, key: Array | None) -> tuple[Array, Any]:
        """The residual stream after the last block, and the cache."""
        if cache is not None:
            self._check_cache(cache, tokens)
        first, *keys = split_key(key, 1 + len(self.blocks))
        x = self._embedded(tokens, cache, first)
        for layer, (block, key) in enumerate(zip(self.blocks, keys, strict=True)):
            if cache is None:
                x = block(x, key=key)
            else:
                x, cache = block(x, cache=cache, layer=layer, key=key)
        return x, cache

    def _logits(self, x: Array) -> Array:
        head = getattr(self, "head", None)
        logits: Array = (self.tokens.attend if head is None else head)(self.norm(x))
        return logits

    def _next_logits(
        self, tokens: Array, cache: KVCache, lengths: Array | None
    ) -> tuple[Array, KVCache]:
        x, cache = self._hidden(tokens, cache, None)
        return self._logits(last_of_each(x, lengths)), cache

    def _checked(self, tokens: ArrayLike) -> Array:
        tokens = jnp.asarray(tokens)
        if not tokens.ndim or not jnp.issubdtype(tokens.dtype, jnp.integer):
            raise TypeError(located(f"tokens must be integers [..., length], not {tokens.type}."))
        self._check_length(tokens.shape[-1], f"{tokens.shape[-1]} tokens are")
        return tokens

    def _check_length(self, length: int, subject: str) -> None:
        if length > (limit := self.config.max_seq_len):
            raise ValueError(located(f"{subject} more than the model's max_seq_len, {limit}."))

    def _check_prompt(self, prompt: Array, count: int) -> None:
        length, size = prompt.shape[1], self.config.vocab_size
        self._check_length(length + count, f"{length} tokens and {count} new are")
        if not isinstance(prompt, Tracer):
            tokens = np.asarray(prompt)
            if (outside := tokens[(tokens < 0) | (tokens >= size)]).size:
                raise ValueError(located(f"token {outside[0]} is outside a vocabulary of {size}."))

    def _check_cache(self, cache: KVCache, tokens: Array) -> None:
        longest = cache.max_sequence_length
        self._check_length(longest, f"the cache's max_sequence_length, {longest}, is")
        if cache.num_layers != len(self.blocks):
            counts = f"{cache.num_layers} layers, but the model has {len(self.blocks)}"
            raise ValueError(located(f"the cache has {counts}. Use `model.create_cache`."))
        if tokens.ndim != 2:
            raise ValueError(located(f"a cache needs tokens [batch, length], not {tokens.type}."))
