"""From tokens to rows that are grouped by expert, and back."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence

from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._composite.take_rows import take_rows
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.choices import MapType
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.tracer import Tracer
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import like, widen
from fuselet.moe._rows import inverse


def _checked_map(routing_map: ArrayLike, map_type: MapType) -> Array:
    routes = as_array(routing_map)
    one_of("routing", "map_type", map_type, MapType)
    if routes.ndim != 2:
        raise ValueError(located(f"a routing map has a row for each token, not {routes.type}."))
    if map_type == "index" and routes.dtype not in dtypes.INTEGERS:
        raise TypeError(located(f'an "index" map holds integers, not {routes.type}.'))
    return routes


def _rows_for(routes: Array, wanted: int | None, map_type: MapType) -> int:
    if wanted is not None:
        if not isinstance(wanted, numbers.Integral) or wanted < 0:
            raise ValueError(located(f"num_out_tokens must be a whole number, not {wanted!r}."))
        return int(wanted)
    if map_type == "index":
        return routes.size
    count = jnp.count_nonzero(routes)
    if isinstance(count, Tracer):
        advice = "Pass num_out_tokens: the number of tokens times the experts that each chooses."
        raise ValueError(located(f"the shape of the result depends on a traced mask. {advice}"))
    return int(count)


def _row_ids(routes: Array, rows: int, map_type: MapType) -> Array:
    """The row of each choice, in order of expert and then of token, or -1."""
    if map_type == "mask":
        chosen = routes != 0
        ids = jnp.cumsum(chosen.T.reshape(-1), dtype=dtypes.int32).reshape(routes.shape[::-1]).T - 1
    else:
        chosen = routes >= 0
        experts = jnp.where(chosen, routes.astype(dtypes.int32), jnp.iinfo(dtypes.int32).max)
        order = jnp.argsort(experts.reshape(-1), stable=True)
        ids = inverse(order, routes.size).reshape(routes.shape)
    return jnp.where(chosen & (ids < rows), ids, -1)


@eager_jit
def _permute(x: Array, routes: Array, rows: int, map_type: MapType) -> tuple[Array, Array]:
    if x.shape[:1] != routes.shape[:1]:
        raise ValueError(located(f"the tokens {x.type} do not fit the routing map {routes.type}."))
    ids = _row_ids(routes, rows, map_type)
    return take_rows(x, inverse(ids, rows) // max(routes.shape[1], 1), ids), ids


def permute(
    x: ArrayLike,
    routing_map: ArrayLike,
    num_out_tokens: int | None = None,
    *,
    map_type: MapType = "mask",
) -> tuple[Array, Array]:
    """A copy of each token for each of its experts, in order of expert, and the `row_id_map`.

    Rows past `num_out_tokens` are dropped, as are negative choices, and spare rows are zero. The
    `row_id_map` has the shape of `routing_map`, and holds each choice's row or -1.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import moe
    >>> tokens, choices = jnp.array([10.0, 20.0]), jnp.array([[1, 2], [0, 1]])
    >>> rows, row_id_map = moe.permute(tokens, choices, map_type="index")
    >>> rows.tolist(), moe.unpermute(rows, row_id_map).tolist()
    ([20.0, 10.0, 20.0, 10.0], [20.0, 40.0])
    """
    routes = _checked_map(routing_map, map_type)
    return _permute(as_array(x), routes, _rows_for(routes, num_out_tokens, map_type), map_type)


@eager_jit
def _by_row(probs: Array, ids: Array, rows: int) -> Array:
    return take_rows(probs.reshape(-1), inverse(ids, rows), ids.reshape(-1, 1))


def permute_with_probs(
    x: ArrayLike, probs: ArrayLike, routing_map: ArrayLike, num_out_tokens: int | None = None
) -> tuple[Array, Array, Array]:
    """As `permute` with a mask: the rows, the entry of `probs[T, E]` for each, and the map."""
    (y, ids), probs = permute(x, routing_map, num_out_tokens), as_array(probs)
    if probs.shape != ids.shape:
        raise ValueError(located(f"probs must have the shape {ids.shape}, not {probs.shape}."))
    return y, _by_row(probs, ids, len(y)), ids


@eager_jit
def unpermute(
    y: ArrayLike,
    row_id_map: ArrayLike,
    merging_probs: ArrayLike | None = None,
    restore_shape: Sequence[int] | None = None,
) -> Array:
    """Each token's rows, added up in float32 with the weights `merging_probs`, or without any.

    `row_id_map` comes from `permute`, so it names no row twice. A dropped token gives zeros.
    """
    y, ids = as_array(y), as_array(row_id_map)
    if not y.ndim or ids.ndim != 2 or ids.dtype not in dtypes.INTEGERS:
        given = f"{y.type} and {ids.type}"
        raise TypeError(located(f"unpermute needs rows and permute's row_id_map, not {given}."))
    ids = ids.astype(dtypes.int32)
    rows = widen(take_rows(y, ids, inverse(ids, len(y))[:, None]))
    if merging_probs is not None:
        probs = as_array(merging_probs)
        if probs.shape != ids.shape:
            problem = f"merging_probs must have the shape {ids.shape}, not {probs.shape}."
            raise ValueError(located(problem))
        rows *= jnp.where(ids >= 0, widen(probs), 0).reshape(*ids.shape, *[1] * (y.ndim - 1))
    merged = like(rows.sum(1), y)
    if restore_shape is None:
        return merged
    if -1 not in restore_shape and math.prod(restore_shape) != merged.size:
        raise ValueError(
            located(f"the tokens {merged.type} cannot take the shape {restore_shape}.")
        )
    return merged.reshape(restore_shape)


@eager_jit
def tokens_per_expert(
    routing_map: ArrayLike, num_experts: int, *, map_type: MapType = "mask"
) -> Array:
    """How many tokens chose each expert, as int32: the `group_sizes` of the permuted rows."""
    routes = _checked_map(routing_map, map_type)
    if map_type == "index":
        routes = routes.reshape(-1, 1) == jnp.arange(num_experts)
    elif routes.shape[1] != num_experts:
        raise ValueError(located(f"the mask {routes.type} is not one of {num_experts} experts."))
    return jnp.sum(routes != 0, 0, dtype=dtypes.int32)
