"""Generation: prefill and the decoding loop as one compiled program over a KV cache."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fuselet import debug, lax, nn, random
from fuselet import numpy as jnp
from fuselet._api.jit import jit
from fuselet._core.array import Array
from fuselet._core.interpreter import evaluator, state
from fuselet._core.source import located
from fuselet._core.tracer import Tracer
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._module import changed, inference_mode
from fuselet._primitives.promotion import widen
from fuselet.layers._kv_cache import KVCache, in_step, with_every_row

Prompts: TypeAlias = ArrayLike | Sequence[ArrayLike | Sequence[int]]
Listener: TypeAlias = Callable[[np.ndarray], Any]
_Pools: TypeAlias = dict[str, tuple[Array, ...]]  # The fields of a cache that a step writes.
_MIN_TEMPERATURE = 1e-20  # Below this, sampling is greedy, since logits could overflow.
_listener: ContextVar[Listener] = ContextVar("on_tokens")


class _Sampling(NamedTuple):
    temperature: Any
    top_p: Any  # None if every token may be drawn.
    key: Any


class _Options(NamedTuple):
    """What a program is compiled for."""

    new_tokens: int
    top_k: int
    stop_tokens: tuple[int, ...]
    cache: tuple[tuple[str, Any], ...]  # The keywords for `create_cache`.


def generate(
    model: Any,
    tokens: Prompts,
    max_new_tokens: int,
    temperature: float = 1.0,
    top_k: int = 0,
    *,
    top_p: float = 1.0,
    stop_tokens: int | Sequence[int] = (),
    key: Array | None = None,
    page_size: int | None = None,
    cache_dtype: DTypeLike | None = None,
    on_tokens: Listener | None = None,
) -> Any:
    """Each prompt followed by up to `max_new_tokens` more tokens, from one compiled loop.

    Prompts `[batch, length]` give an array. A list of uneven prompts gives a list of rows, and so
    do `stop_tokens`: a row ends with its first new one, and the loop ends once all rows have.
    Under `jit` the result is always an array, in which a row repeats its last token to the end.

    Temperature 0 is greedy decoding. Any other needs a `key`, and draws from the `top_k` likeliest
    tokens (0 for all), and of those from the fewest whose probability reaches `top_p`. With a
    `page_size` the KV cache is paged, and an FP8 `cache_dtype` halves its size. `on_tokens` is
    called with each step's tokens `[batch]` as soon as they exist, in which a finished row repeats
    its stop token.

    Any pytree serves as the model if `model(tokens, cache=cache)` gives the logits and the cache,
    and `model.create_cache(batch, length)` gives an empty `KVCache`.

    >>> from fuselet import layers, random
    >>> config = layers.GPTConfig(vocab_size=50, d_model=16, num_heads=2, num_layers=1)
    >>> model = layers.GPT(config, key=random.key(0))
    >>> [len(row) for row in layers.generate(model, [[5, 7], [9]], 3, temperature=0)]
    [5, 4]
    """
    if not hasattr(model, "create_cache"):
        wanted = "a method `create_cache(batch, length)` that gives an empty layers.KVCache"
        raise TypeError(located(f"generate needs a model with {wanted}."))
    prompt, lengths = _padded(tokens)
    stops = tuple(np.ravel(stop_tokens).tolist())
    _check_sampling(max_new_tokens, temperature, top_k, top_p, stops, key)
    if hasattr(model, "_check_prompt"):
        model._check_prompt(prompt, max_new_tokens)
    result, draws = prompt, temperature >= _MIN_TEMPERATURE
    if max_new_tokens:
        sampling = _Sampling(temperature, top_p if top_p < 1 else None, key) if draws else None
        keywords = ("page_size", page_size), ("dtype", cache_dtype)
        cache = tuple(pair for pair in keywords if pair[1] is not None)
        options = _Options(max_new_tokens, top_k * draws, stops, cache)
        result = _listening(
            partial(_generate, model, prompt, lengths, sampling, options), on_tokens
        )
    if isinstance(result, Tracer) or (lengths is None and not stops):
        return result
    rows, starts = [], np.full(len(prompt), prompt.shape[1]) if lengths is None else lengths
    for row, start in zip(np.asarray(result), starts, strict=True):
        stopped = np.flatnonzero(np.isin(row[start : start + max_new_tokens], stops))
        rows.append(
            jnp.asarray(row[: start + (stopped[0] + 1 if stopped.size else max_new_tokens)])
        )
    return rows


def _padded(tokens: Prompts) -> tuple[Array, np.ndarray | None]:
    """The prompts as one array, and their lengths if those differ."""
    lengths = None
    if isinstance(tokens, list | tuple) and len({np.shape(row) for row in tokens}) > 1:
        rows = [np.asarray(row) for row in tokens]
        if wrong := [n for n, row in enumerate(rows) if row.ndim != 1 or not row.size]:
            raise ValueError(located(f"prompt {wrong[0]} must be a list of one or more tokens."))
        lengths = np.array(list(map(len, rows)), np.int32)
        tokens = np.stack([np.pad(row, (0, lengths.max() - len(row)), "edge") for row in rows])
    prompt = jnp.asarray(tokens)
    if prompt.ndim != 2 or not prompt.size:
        raise ValueError(located(f"generate needs tokens [batch, length], not {prompt.type}."))
    if not jnp.issubdtype(prompt.dtype, jnp.integer):
        raise TypeError(located(f"tokens must be integers, not {prompt.type}."))
    return prompt.astype(jnp.int32), lengths


def _check_sampling(
    count: int, temperature: float, top_k: int, top_p: float, stops: Sequence[int], key: Any
) -> None:
    named = [("max_new_tokens", count), ("top_k", top_k), *(("stop_tokens", x) for x in stops)]
    for name, value in named:
        if not isinstance(value, numbers.Integral) or value < 0:
            raise ValueError(located(f"`{name}` must be an integer from 0 up, not {value!r}."))
    if not 0 <= temperature < math.inf:
        raise ValueError(located(f"`temperature` must be 0 or positive, not {temperature}."))
    if not 0 < top_p <= 1:
        raise ValueError(located(f"`top_p` must be above 0 and at most 1, not {top_p}."))
    if temperature and key is None:
        raise ValueError(located("drawing tokens needs a `key=`. Temperature 0 needs none."))


def _listening(run: Callable[[Listener | None], Array], on_tokens: Listener | None) -> Array:
    if on_tokens is None or state.interpreter is not evaluator:
        return run(on_tokens)
    # The program calls whichever listener is current, so a new one needs no recompile.
    outer = _listener.set(on_tokens)
    try:
        return run(_tell_listener)
    finally:
        _listener.reset(outer)


def _tell_listener(tokens: np.ndarray) -> None:
    _listener.get()(tokens)


def last_of_each(x: Array, lengths: Array | None) -> Array:
    """Of `x[batch, length, channels]`, each row's last entry that is not padding."""
    if lengths is None:
        return x[:, -1]
    return jnp.take_along_axis(x, lengths[:, None, None] - 1, 1, mode="clip")[:, 0]


def _next_logits(
    model: Any, tokens: Array, cache: KVCache, lengths: Array | None
) -> tuple[Array, KVCache]:
    if hasattr(model, "_next_logits"):  # It spares the head the other positions.
        return model._next_logits(tokens, cache, lengths)
    logits, cache = model(tokens, cache=cache)
    return last_of_each(logits, lengths), cache


@jit(static_argnums=(4, 5))
def _generate(
    model: Any,
    prompt: Array,
    lengths: Array | None,
    sampling: _Sampling | None,
    options: _Options,
    on_tokens: Listener | None,
) -> Array:
    model, (batch, length), count = inference_mode(model), prompt.shape, options.new_tokens
    empty = with_every_row(model.create_cache(batch, length + count, **dict(options.cache)))
    given = length if lengths is None else lengths

    def has_stopped(tokens: Array) -> Array:
        return (tokens[:, None] == jnp.asarray(options.stop_tokens, jnp.int32)).any(-1)

    def drawn(logits: Array, step: Any, before: Array | None) -> Array:
        chosen = _choose(logits, sampling, options.top_k, step).astype(jnp.int32)
        if options.stop_tokens and before is not None:
            chosen = jnp.where(has_stopped(before), before, chosen)
        if on_tokens is not None:
            debug.callback(on_tokens, chosen)
        return chosen

    # The lengths follow from the step. Carrying them would cost a kernel and a copy per token.
    def decode(carry: tuple[_Pools, Array], step: Array) -> tuple[tuple[_Pools, Array], Array]:
        pools, before = carry
        cache = in_step(changed(empty, **pools), step + (given - 1), 1, (batch, 1))
        logits, cache = _next_logits(model, before[:, None], cache, None)
        chosen = drawn(logits, step, before)
        return (_pools(cache), chosen), chosen

    logits, cache = _next_logits(model, prompt, in_step(empty, 0, given, (batch, length)), lengths)
    first = drawn(logits, 0, None)
    start = _pools(cache), first
    if options.stop_tokens:
        new = _until(lambda carry: has_stopped(carry[1]).all(), decode, start, count)
    else:
        new = jnp.concatenate([first[None], lax.scan(decode, start, jnp.arange(1, count))[1]])
    both = jnp.concatenate([prompt, new.T], 1)
    if lengths is None:
        return both
    places = jnp.arange(length + count)
    skipped = jnp.where(places < lengths[:, None], 0, length - lengths[:, None])
    return jnp.take_along_axis(both, places + skipped, 1, mode="clip")


def _pools(cache: KVCache) -> _Pools:
    return {"keys": cache.keys, "values": cache.values, "scales": cache.scales}


def _until(
    is_done: Callable[[Any], Array], decode: Callable[..., Any], start: Any, count: int
) -> Array:
    """The tokens `[count, batch]` of a loop that may end early. Each row repeats its last."""

    def body(loop: Any) -> Any:
        step, carry, tokens = loop
        carry, chosen = decode(carry, step)
        return step + 1, carry, lax.dynamic_update_index_in_dim(tokens, chosen, step, 0)

    loop = jnp.int32(1), start, jnp.broadcast_to(start[1], (count, len(start[1])))
    steps, (_, last), tokens = lax.while_loop(lambda x: (x[0] < count) & ~is_done(x[1]), body, loop)
    return jnp.where(jnp.arange(count)[:, None] < steps, tokens, last)


def _choose(logits: Array, sampling: _Sampling | None, top_k: int, step: Any) -> Array:
    """A token for each row. Temperature keeps the order, so it is applied after top-k."""
    if sampling is None:
        return logits.argmax(-1)
    tokens = None
    if 0 < top_k < logits.shape[-1]:
        logits, tokens = lax.top_k(logits, top_k)
    scores = widen(logits) / sampling.temperature
    key = random.fold_in(sampling.key, step)
    if sampling.top_p is not None and tokens is None:
        return _from_nucleus(key, scores, sampling.top_p)
    if sampling.top_p is not None:  # The scores are in falling order.
        chances = nn.softmax(scores)
        is_needed = jnp.cumsum(chances, -1) - chances < sampling.top_p
        least = jnp.where(is_needed, scores, jnp.inf).min(-1, keepdims=True)
        scores = jnp.where(scores < least, -jnp.inf, scores)
    rank = random.categorical(key, scores)
    return rank if tokens is None else jnp.take_along_axis(tokens, rank[:, None], -1)[:, 0]


def _from_nucleus(key: Array, scores: Array, top_p: Any) -> Array:
    """What `categorical` draws from the fewest tokens whose probability reaches `top_p`, unsorted.

    A draw is the token whose score is greatest with noise. If the tokens above it reach `top_p`
    without it, the nucleus lies among those, so the same noise picks again from them.
    """
    noisy, chances = scores + random.gumbel(key, scores.shape, scores.dtype), nn.softmax(scores)

    def draw(floor: Array) -> tuple[Array, Array, Array]:
        token = jnp.where(scores > floor, noisy, -jnp.inf).argmax(-1, keepdims=True)
        score = jnp.take_along_axis(scores, token, -1, mode="clip")
        is_outside = jnp.where(scores > score, chances, 0).sum(-1, keepdims=True) >= top_p
        return token, jnp.where(is_outside, score, floor), is_outside.any()

    first = draw(jnp.full((len(scores), 1), -jnp.inf, scores.dtype))
    return lax.while_loop(lambda x: x[2], lambda x: draw(x[1]), first)[0][:, 0]
