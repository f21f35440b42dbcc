"""A dense or paged KV cache with continuous batching: sequences join and leave the batch.

Each layer has a pool of pages, and a table says which pages belong to which row of the batch. A
dense cache is the case of one page for each sequence, and does without the table for as long as
row i owns page i. `pre_step` does the bookkeeping on the host. Everything else runs under `jit`.
The lengths and the table are arrays, so a new set of sequences needs no recompile.
"""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from fuselet import nn
from fuselet import numpy as jnp
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling
from fuselet._core.source import located
from fuselet._core.tracer import Tracer
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._module import Module, changed, field
from fuselet._primitives.packing import largest
from fuselet.layers._parameters import check_sizes

_Cache = TypeVar("_Cache", bound="KVCache")
_NO_SEQUENCE = -1  # In place of an id.
_LEAST_SCALE = float(np.finfo(np.float32).tiny)
_LATER_FIELDS: dict[str, object] = {"scales": (), "_stepped": frozenset(), "_overflowed": None}
_ADVICE = "Call `cache = cache.pre_step({id: new_tokens})`, or `advance`, before each step."


class KVCache(Module):
    """A KV cache for generation. Make one with `create`; every method returns a new one.

    Token t of row b is at `keys[layer][page_table[b, t // page_size], t % page_size]`. `lengths`
    count each row's tokens with those of the current step, and `lengths_before_step` without.
    An FP8 cache also has `scales`, one for the key and one for the value of each token and head.
    Donate the cache to a jitted step, and it is updated in place.
    """

    keys: tuple[Array, ...] = field(trainable=False)
    values: tuple[Array, ...] = field(trainable=False)
    page_table: Array | None
    sequence_ids: Array
    lengths_before_step: Array
    lengths: Array
    max_sequence_length: int = field(static=True)
    is_paged: bool = field(static=True)
    step_shape: tuple[int, int] | None = field(static=True, default=None)
    scales: tuple[Array, ...] = field(trainable=False, default=())
    _stepped: frozenset[int] = field(static=True, default=frozenset())  # Layers written this step.
    _overflowed: Array | None = None  # A flag for each row, from the first `advance` on.

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # A cache from the first release's pickles lacks these fields.
            try:
                return super().__getattr__(name)
            except AttributeError:
                if name not in _LATER_FIELDS:
                    raise
                return _LATER_FIELDS[name]

    @classmethod
    def create(
        cls,
        num_layers: int,
        max_batch_size: int,
        max_sequence_length: int,
        num_kv_heads: int,
        head_dim: int,
        *,
        v_head_dim: int | None = None,
        dtype: DTypeLike = jnp.bfloat16,
        page_size: int | None = None,
        num_pages: int | None = None,
    ) -> Self:
        """An empty cache: dense, or paged if given a `page_size`.

        By default there are enough pages for every sequence to reach the maximum length.
        """
        if page_size is None and num_pages is not None:
            raise ValueError(located("`num_pages` is for a paged cache: give a `page_size` too."))
        size = max_sequence_length if page_size is None else page_size
        v_head_dim = head_dim if v_head_dim is None else v_head_dim
        check_sizes(num_layers=num_layers, max_batch_size=max_batch_size)
        check_sizes(max_sequence_length=max_sequence_length, page_size=size)
        check_sizes(num_kv_heads=num_kv_heads, head_dim=head_dim, v_head_dim=v_head_dim)
        table = max_batch_size, ceiling(max_sequence_length, size)
        pages = table[0] * table[1] if num_pages is None else num_pages
        check_sizes(num_pages=pages)

        def pools(channels: int, dtype: DTypeLike = dtype) -> tuple[Array, ...]:
            shape = pages, size, num_kv_heads, channels
            return tuple(jnp.zeros(shape, dtype) for _ in range(num_layers))

        return cls(
            pools(head_dim),
            pools(v_head_dim),
            None if page_size is None else jnp.zeros(table, jnp.int32),
            sequence_ids=jnp.full(max_batch_size, _NO_SEQUENCE, jnp.int32),
            lengths_before_step=jnp.zeros(max_batch_size, jnp.int32),
            lengths=jnp.zeros(max_batch_size, jnp.int32),
            max_sequence_length=max_sequence_length,
            is_paged=page_size is not None,
            scales=pools(2, jnp.float32) if dtypes.canonical(dtype) in dtypes.BYTE_FLOATS else (),
        )

    @property
    def num_layers(self) -> int:
        """How many layers it serves."""
        return len(self.keys)

    @property
    def max_batch_size(self) -> int:
        """How many sequences it can hold at once."""
        return len(self.lengths)

    @property
    def num_pages(self) -> int:
        """The pages of each layer's pool. A dense cache has one for each row."""
        return self.keys[0].shape[0]

    @property
    def page_size(self) -> int:
        """The tokens that a page holds."""
        return self.keys[0].shape[1]

    def pre_step(self, new_tokens: Mapping[int, int], shape: tuple[int, int] | None = None) -> Self:
        """Make room for a step that adds `new_tokens[id]` tokens to each sequence. Not for `jit`.

        The step's batch has these sequences in this order, each padded at its end. New ids join,
        and ids that are left out leave, which frees their pages; a count of 0 pauses a sequence.
        `shape` is the `(batch, length)` of the step's input, if that is padded further.

        >>> from fuselet import layers
        >>> cache = layers.KVCache.create(1, 2, 16, num_kv_heads=1, head_dim=8, page_size=4)
        >>> cache = cache.pre_step({10: 5, 11: 3})  # Two prompts.
        >>> cache.pre_step({11: 1, 12: 2}).lengths.tolist()  # 10 leaves, 11 goes on, and 12 joins.
        [4, 2]
        """
        ids, lengths, table = self._host_tables()
        shape = self._checked_step(new_tokens, shape)
        rows = {id: row for row, id in enumerate(ids.tolist()) if id in new_tokens}
        if self._overflowed is not None:
            for id in ids[np.asarray(self._overflowed)].tolist():
                if id in new_tokens:
                    problem = f"sequence {id} outgrew the cache in a traced `advance`"
                    raise ValueError(located(f"{problem}. Leave it out of this step."))
        new_ids, before, after = np.full_like(ids, _NO_SEQUENCE), *np.zeros((2, len(ids)), np.int32)
        new_table = np.zeros_like(table)
        for row, (id, count) in enumerate(new_tokens.items()):
            if id in rows:
                before[row], new_table[row] = lengths[rows[id]], table[rows[id]]
            if (length := int(before[row]) + count) > self.max_sequence_length:
                limit = f"the cache's max_sequence_length is {self.max_sequence_length}"
                raise ValueError(located(f"sequence {id} would have {length} tokens, but {limit}."))
            new_ids[row], after[row] = id, length
        return changed(
            self,
            page_table=self._allocated(new_table, before, after),
            sequence_ids=jnp.asarray(new_ids),
            lengths_before_step=jnp.asarray(before),
            lengths=jnp.asarray(after),
            step_shape=shape,
            _stepped=frozenset(),
            _overflowed=None,
        )

    def advance(self, new_tokens: ArrayLike = 1, length: int = 1) -> Self:
        """`pre_step` for a fixed set of sequences. It also works under `jit` and in loops.

        Each row adds `new_tokens`, one number or one for each row, from an input `[batch, length]`.
        An empty cache starts a sequence in every row. Call it at the end of a loop's body, so that
        the carry keeps its structure. A traced row that outgrows the cache gives NaN from then on.
        """
        cache, counts = self._reserved(), jnp.asarray(new_tokens)
        assert cache.step_shape is not None
        batch, limit = cache.step_shape[0], self.max_sequence_length
        if counts.shape not in ((), (batch,)) or not jnp.issubdtype(counts.dtype, jnp.integer):
            wanted = f"one integer or {batch} of them, not {counts.type}"
            raise ValueError(located(f"`new_tokens` must be {wanted}."))
        known = np.zeros(1) if isinstance(counts, Tracer) else np.asarray(counts)
        if not 0 <= known.min() <= known.max() <= length:
            raise ValueError(located(f"`new_tokens` must be from 0 to {length=}, not {counts}."))
        counts = jnp.broadcast_to(counts.astype(jnp.int32), batch)
        counts = jnp.pad(counts, (0, self.max_batch_size - batch))
        after = cache.lengths + counts
        if not isinstance(after, Tracer) and (longest := np.asarray(after).max()) > limit:
            problem = f"a sequence would have {longest} tokens"
            raise ValueError(located(f"{problem}, but the cache's max_sequence_length is {limit}."))
        overflowed = (after > limit) | (counts < 0) | (counts > length)
        if cache._overflowed is not None:
            overflowed |= cache._overflowed
        # Such a row's step stays inside its pages, and `step` fills it with NaN.
        counts = jnp.clip(counts, 0, min(length, limit))
        before = jnp.minimum(cache.lengths, limit - counts)
        return changed(in_step(cache, before, counts, (batch, length)), _overflowed=overflowed)

    def _reserved(self) -> Self:
        """The same sequences, each with the pages for its greatest length."""
        if self.step_shape is None:
            return with_every_row(self)
        if self.page_table is None or self._overflowed is not None:
            return self
        _, lengths, table = self._host_tables()
        most = self.max_sequence_length * (np.arange(len(lengths)) < self.step_shape[0])
        return changed(self, page_table=self._allocated(table.copy(), lengths, most))

    def reset(self) -> Self:
        """An empty cache, with all its pages free."""
        return self.pre_step({})

    def positions(self, batch: int, length: int) -> Array:
        """The position in its sequence of each token of a step's input `[batch, length]`."""
        self._check_input(batch, length)
        return self.lengths_before_step[:batch, None] + jnp.arange(length, dtype=jnp.int32)

    def step(self, layer: int | None, k: ArrayLike, v: ArrayLike) -> Self:
        """Append a step's `k` and `v`, `[batch, length, heads, channels]`, to one layer."""
        layer, k, v = self._checked_layer(layer), as_array(k), as_array(v)
        for name, x, pool in (("k", k, self.keys[layer]), ("v", v, self.values[layer])):
            if x.shape != (*k.shape[:2], *pool.shape[2:]):
                wanted = f"[batch, length, {pool.shape[2]} heads, {pool.shape[3]} channels]"
                raise ValueError(located(f"this cache takes {name}{wanted}, not {x.type}."))
        if layer in self._stepped:
            problem = f"layer {layer} of this cache has had its step, whose tokens would be lost"
            raise ValueError(located(f"{problem}. {_ADVICE}"))
        places, rows = self.positions(*k.shape[:2]), jnp.arange(len(k))[:, None]
        pages = rows if self.page_table is None else self.page_table[rows, places // self.page_size]
        # Padding is sent past the end of its page, where nothing is written.
        offsets = jnp.where(places < self.lengths[: len(k), None], places % self.page_size, 2**30)

        def appended(pools: tuple[Array, ...], x: Array) -> tuple[Array, ...]:
            slots = pools[layer].at[pages, offsets]
            pool = slots.set(x.astype(pools[layer].dtype), mode="drop", unique_indices=True)
            return (*pools[:layer], pool, *pools[layer + 1 :])

        if self._overflowed is not None:
            k, v = (jnp.where(self._overflowed[rows, None, None], jnp.nan, x) for x in (k, v))
        scales = self.scales
        if scales:
            (k, k_scale), (v, v_scale) = (_scaled(x, self.keys[0].dtype) for x in (k, v))
            scales = appended(scales, jnp.concatenate([k_scale, v_scale], -1))
        keys, values = appended(self.keys, k), appended(self.values, v)
        stepped = self._stepped | {layer}
        return changed(self, keys=keys, values=values, scales=scales, _stepped=stepped)

    def attend(self, layer: int | None, q: ArrayLike, **options: Any) -> Array:
        """`nn.attention` of a step's queries over one layer, in the cache's dtype unless FP8.

        The queries are the last tokens of their sequences, and those that are padding give zeros.
        """
        layer, q = self._checked_layer(layer), as_array(q)
        if q.ndim != 4:
            raise ValueError(located(f"q must be [batch, length, heads, channels], not {q.type}."))
        if taken := {"q_lengths", "kv_lengths", "align", "page_table"} & options.keys():
            raise ValueError(located(f"the cache itself decides {sorted(taken)}: leave them out."))
        self._check_input(*q.shape[:2])
        rows = slice(len(q))
        k, v = self._pools(layer, q.dtype, rows if self.page_table is None else slice(None))
        if self.page_table is not None:
            options["page_table"] = self.page_table[rows]
        y: Array = nn.attention(
            q.astype(k.dtype),
            k,
            v,
            align="bottom_right",
            q_lengths=(self.lengths - self.lengths_before_step)[rows],
            kv_lengths=self.lengths[rows],
            **options,
        )
        return y.astype(q.dtype)

    def to_dense(self, layer: int) -> tuple[Array, Array]:
        """A layer's keys and values as `[batch, max_sequence_length, heads, channels]`.

        Rows are in the order of the latest `pre_step`, with zeros after each one's tokens. An FP8
        cache gives float32.
        """
        layer, places = self._checked_layer(layer), jnp.arange(self.max_sequence_length)
        pages = self._table()[:, places // self.page_size]
        is_token = (places < self.lengths[:, None])[..., None, None]
        k, v = (pool[pages, places % self.page_size] for pool in self._pools(layer, jnp.float32))
        return jnp.where(is_token, k, 0), jnp.where(is_token, v, 0)

    def _pools(
        self, layer: int, dtype: DTypeLike, pages: slice = slice(None)
    ) -> tuple[Array, Array]:
        """A layer's keys and values. Those in FP8 are scaled back, into `dtype`."""
        k, v = self.keys[layer][pages], self.values[layer][pages]
        if k.dtype not in dtypes.BYTE_FLOATS:
            return k, v
        scales = self.scales[layer][pages] if self.scales else jnp.ones(2)
        k, v = k.astype(jnp.float32) * scales[..., :1], v.astype(jnp.float32) * scales[..., 1:]
        return k.astype(dtype), v.astype(dtype)

    def _table(self) -> Array:
        if self.page_table is None:
            return jnp.arange(self.max_batch_size, dtype=jnp.int32)[:, None]
        return self.page_table

    def _host_tables(self) -> list[np.ndarray]:
        if isinstance(self.lengths, Tracer):
            raise TypeError(located("`pre_step` runs on the host: call it outside `jit`."))
        return [np.asarray(x) for x in (self.sequence_ids, self.lengths, self._table())]

    def _allocated(self, table: np.ndarray, before: np.ndarray, after: np.ndarray) -> Array | None:
        """The table with free pages for the rows that grow; None if a dense cache needs none."""
        starts = np.arange(table.shape[1]) * self.page_size
        held, needed = starts < before[:, None], starts < after[:, None]
        if needed.sum() > self.num_pages:
            raise ValueError(
                located(
                    f"the cache is full: this step needs {needed.sum()} pages of {self.page_size} "
                    f"tokens, but num_pages is {self.num_pages}. Leave a sequence out."
                )
            )
        is_free = np.ones(self.num_pages, bool)
        is_free[table[held]] = False
        table[needed & ~held] = np.flatnonzero(is_free)[: needed.sum() - held.sum()]
        if not self.is_paged and (table[needed] == np.flatnonzero(needed)).all():
            return None
        return jnp.asarray(table)

    def _checked_step(
        self, new_tokens: Mapping[int, int], shape: tuple[int, int] | None
    ) -> tuple[int, int] | None:
        for id, count in new_tokens.items():
            if not all(isinstance(n, numbers.Integral) and 0 <= n < 2**31 for n in (id, count)):
                wanted = "ids and counts of tokens are integers from 0 to 2**31 - 1"
                raise ValueError(located(f"pre_step: {wanted}, not {id!r} and {count!r}."))
        least = len(new_tokens), int(max(new_tokens.values(), default=0))
        batch, length = shape or least
        if batch < least[0] or length < least[1]:
            raise ValueError(located(f"this step needs a shape of at least {least}, not {shape}."))
        if batch > self.max_batch_size:
            limit = f"max_batch_size is {self.max_batch_size}"
            raise ValueError(located(f"the cache is full: {batch} sequences, but {limit}."))
        return (batch, length) if batch else None

    def _check_input(self, batch: int, length: int) -> None:
        if self.step_shape is None:
            raise ValueError(located(f"the cache holds no sequence. {_ADVICE}"))
        if not self.step_shape[0] <= batch <= self.max_batch_size or length < self.step_shape[1]:
            raise ValueError(
                located(
                    f"an input of (batch, length) = {batch, length} does not fit: `pre_step` "
                    f"announced {self.step_shape}, and max_batch_size is {self.max_batch_size}."
                )
            )

    def _checked_layer(self, layer: int | None) -> int:
        if layer is None or layer not in range(self.num_layers):
            layers = f"from 0 to {self.num_layers - 1}"
            raise ValueError(located(f"`layer` must be one of the cache's, {layers}, not {layer}."))
        return layer


def _scaled(x: Array, dtype: DType) -> tuple[Array, Array]:
    """Head vectors that fill the range of `dtype`, and their scales. An infinity becomes NaN."""
    x = x.astype(jnp.float32)
    scale = jnp.maximum(jnp.abs(x).max(-1, keepdims=True) / largest(dtype), _LEAST_SCALE)
    return x / scale, scale


def with_every_row(cache: _Cache) -> _Cache:
    """An empty cache in which row i holds sequence i, and has all the pages that it can need."""
    table, rows = cache.page_table, cache.max_batch_size
    if table is not None and table.size > cache.num_pages:
        problem = f"{rows} rows of full length need {table.size} pages"
        raise ValueError(located(f"{problem}, but num_pages is {cache.num_pages}."))
    if table is not None:
        table = jnp.arange(table.size, dtype=jnp.int32).reshape(table.shape)
    ids = jnp.arange(rows, dtype=jnp.int32)
    return changed(cache, page_table=table, sequence_ids=ids, step_shape=(rows, 1))


def in_step(cache: _Cache, held: ArrayLike, added: ArrayLike, shape: tuple[int, int]) -> _Cache:
    """A cache whose rows have their pages, hold `held` tokens and now get `added` more."""
    before = jnp.full(cache.max_batch_size, held, jnp.int32)
    return changed(
        cache,
        lengths_before_step=before,
        lengths=before + added,
        step_shape=shape,
        _stepped=frozenset(),
    )
