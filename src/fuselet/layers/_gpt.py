"""GPT-2's architecture, and generation as one compiled loop over a KV cache."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from fuselet import debug, lax, nn, random
from fuselet import numpy as jnp
from fuselet._api.jit import jit
from fuselet._core.array import Array
from fuselet._core.interpreter import evaluator, state
from fuselet._core.source import located
from fuselet._core.tracer import Tracer
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._module import Module, changed
from fuselet._primitives.promotion import widen
from fuselet.layers._kv_cache import KVCache, in_lockstep
from fuselet.layers._linear import Embedding
from fuselet.layers._normalization import LayerNorm
from fuselet.layers._parameters import check_sizes
from fuselet.layers._plain import Dropout
from fuselet.layers._transformer import TransformerLayer, split_key

_Pools = tuple[tuple[Array, ...], tuple[Array, ...]]  # A cache's keys and values.
_MIN_TEMPERATURE = 1e-20  # Below this, sampling is greedy, since logits could overflow.
_listener: ContextVar[Callable[[np.ndarray], Any]] = ContextVar("on_tokens")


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


class GPT(Module):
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

    def num_params(self) -> int:
        """Another name for `num_parameters`."""
        return self.num_parameters()

    def create_cache(
        self, max_batch_size: int, max_sequence_length: int | None = None, **options: Any
    ) -> KVCache:
        """An empty KV cache that suits this model. `options` go to `KVCache.create`."""
        config, core = self.config, self.blocks[0].attention.core
        length = config.max_seq_len if max_sequence_length is None else max_sequence_length
        sizes = config.num_layers, max_batch_size, length, core.num_kv_heads, core.head_dim
        return KVCache.create(*sizes, **{"dtype": self._dtype, **options})

    def generate(
        self,
        tokens: ArrayLike,
        max_new_tokens: int,
        temperature: float = 1.0,
        top_k: int = 0,
        *,
        key: Array | None = None,
        page_size: int | None = None,
        on_tokens: Callable[[np.ndarray], Any] | None = None,
    ) -> Array:
        """`tokens[batch, length]` followed by `max_new_tokens` more, from one compiled loop.

        Temperature 0 is greedy decoding. Any other samples, from the `top_k` likeliest tokens if
        that is not 0, and needs a `key`. With a `page_size` the KV cache is paged. `on_tokens` is
        called with each step's tokens `[batch]` as soon as they exist.

        >>> from fuselet import layers, random
        >>> config = layers.GPTConfig(vocab_size=50, d_model=16, num_heads=2, num_layers=1)
        >>> layers.GPT(config, key=random.key(0)).generate([[5, 7]], 3, temperature=0).shape
        (1, 5)
        """
        prompt = self._checked(tokens).astype(jnp.int32)
        _check_sampling(max_new_tokens, temperature, top_k, key)
        if prompt.ndim != 2 or not prompt.size:
            raise ValueError(located(f"generate needs tokens [batch, length], not {prompt.type}."))
        length = prompt.shape[1]
        self._check_length(length + max_new_tokens, f"{length} tokens and {max_new_tokens} new are")
        if not isinstance(prompt, Tracer):
            _check_vocabulary(np.asarray(prompt), self.config.vocab_size)
        if not max_new_tokens:
            return prompt
        sampling = (temperature, key) if temperature >= _MIN_TEMPERATURE else None
        top_k = top_k if top_k < self.config.vocab_size else 0
        run = partial(_generate, self, prompt, sampling, max_new_tokens, top_k, page_size)
        if on_tokens is None or state.interpreter is not evaluator:
            return run(on_tokens)
        # The program calls whichever listener is current, so a new one needs no recompile.
        outer = _listener.set(on_tokens)
        try:
            return run(_tell_listener)
        finally:
            _listener.reset(outer)

    @property
    def _dtype(self) -> Any:
        chosen = self.config.compute_dtype
        return self.tokens.weight.dtype if chosen is None else chosen

    def _hidden(self, tokens: Array, cache: KVCache | None, key: Array | None) -> tuple[Array, Any]:
        """The residual stream after the last block, and the cache."""
        attention = self.blocks[0].attention
        if cache is None and (shard := attention._token_positions(tokens.shape[-1])):
            self._check_length(shard[1], f"the {shard[1]} tokens of all ranks are")
            places = self.positions.weight[shard[0]]
        elif cache is None:
            places = self.positions.weight[: tokens.shape[-1]]
        else:
            self._check_cache(cache, tokens)
            # Only padding can lie past the end of the table.
            places = self.positions.weight.take(cache.positions(*tokens.shape), 0, mode="clip")
        first, *keys = split_key(key, 1 + len(self.blocks))
        x = self.dropout((self.tokens(tokens) + places).astype(self._dtype), key=first)
        for layer, (block, key) in enumerate(zip(self.blocks, keys, strict=True)):
            if cache is None:
                x = block(x, key=key)
            else:
                x, cache = block(x, cache=cache, layer=layer, key=key)
        return x, cache

    def _logits(self, x: Array) -> Array:
        return nn.linear(self.norm(x), self.tokens.weight)

    def _checked(self, tokens: ArrayLike) -> Array:
        tokens = jnp.asarray(tokens)
        if not tokens.ndim or not jnp.issubdtype(tokens.dtype, jnp.integer):
            raise TypeError(located(f"tokens must be integers [..., length], not {tokens.type}."))
        self._check_length(tokens.shape[-1], f"{tokens.shape[-1]} tokens are")
        return tokens

    def _check_length(self, length: int, subject: str) -> None:
        if length > (limit := self.config.max_seq_len):
            raise ValueError(located(f"{subject} more than the model's max_seq_len, {limit}."))

    def _check_cache(self, cache: KVCache, tokens: Array) -> None:
        longest = cache.max_sequence_length
        self._check_length(longest, f"the cache's max_sequence_length, {longest}, is")
        if cache.num_layers != len(self.blocks):
            counts = f"{cache.num_layers} layers, but the model has {len(self.blocks)}"
            raise ValueError(located(f"the cache has {counts}. Use `model.create_cache`."))
        if tokens.ndim != 2:
            raise ValueError(located(f"a cache needs tokens [batch, length], not {tokens.type}."))


def _tell_listener(tokens: np.ndarray) -> None:
    _listener.get()(tokens)


@jit(static_argnums=(3, 4, 5, 6))
def _generate(
    model: GPT,
    prompt: Array,
    sampling: tuple[Array, Array] | None,
    count: int,
    top_k: int,
    page_size: int | None,
    on_tokens: Callable[[np.ndarray], Any] | None,
) -> Array:
    model, (batch, length) = model.eval(), prompt.shape
    empty = model.create_cache(batch, length + count, page_size=page_size)

    def next_tokens(pools: _Pools, tokens: Array, held: Any, step: Any) -> tuple[_Pools, Array]:
        cache = in_lockstep(changed(empty, keys=pools[0], values=pools[1]), held, tokens.shape[1])
        x, cache = model._hidden(tokens, cache, None)
        logits = model._logits(x[:, -1])
        if sampling is None:
            chosen = logits.argmax(-1)
        else:
            temperature, key = sampling
            chosen = _sample(logits, temperature, top_k, random.fold_in(key, step))
        if on_tokens is not None:
            debug.callback(on_tokens, chosen)
        return (cache.keys, cache.values), chosen.astype(jnp.int32)[:, None]

    # The lengths follow from the step. Carrying them would cost a kernel and a copy per token.
    def body(carry: tuple[_Pools, Array], step: Array) -> tuple[tuple[_Pools, Array], Array]:
        pools, tokens = next_tokens(*carry, step + (length - 1), step)
        return (pools, tokens), tokens[:, 0]

    pools, first = next_tokens((empty.keys, empty.values), prompt, 0, 0)
    _, rest = lax.scan(body, (pools, first), jnp.arange(1, count))
    return jnp.concatenate([prompt, first, rest.T], 1)


def _sample(logits: Array, temperature: Array, top_k: int, key: Array) -> Array:
    """Sample a token for each row. Temperature keeps the order, so it is applied after top-k."""
    if not top_k:
        return random.categorical(key, widen(logits) / temperature)
    best, tokens = lax.top_k(logits, top_k)
    rank = random.categorical(key, widen(best) / temperature)
    return jnp.take_along_axis(tokens, rank[:, None], -1)[:, 0]


def _check_sampling(count: int, temperature: float, top_k: int, key: Array | None) -> None:
    for name, value in (("max_new_tokens", count), ("top_k", top_k)):
        if not isinstance(value, numbers.Integral) or value < 0:
            raise ValueError(located(f"`{name}` must be an integer from 0 up, not {value!r}."))
    if not 0 <= temperature < math.inf:
        raise ValueError(located(f"`temperature` must be 0 or positive, not {temperature}."))
    if temperature and key is None:
        raise ValueError(located("drawing tokens needs a `key=`. Temperature 0 needs none."))


def _check_vocabulary(tokens: np.ndarray, size: int) -> None:
    if (outside := tokens[(tokens < 0) | (tokens >= size)]).size:
        raise ValueError(located(f"token {outside[0]} is outside a vocabulary of {size}."))
