"""Expert parallelism: all-to-alls send tokens to their experts' ranks, and bring results back."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from fuselet import lax
from fuselet import numpy as jnp
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import like, widen


def expert_parallel(
    experts: Callable[[Array], Array],
    x: ArrayLike,
    expert_ids: ArrayLike,
    probs: ArrayLike,
    num_experts: int,
    axis_name: Hashable,
    capacity: int | None = None,
) -> Array:
    """Send tokens `x[T, D]` to the ranks of their experts, and mix what comes back by `probs`.

    `expert_ids` and `probs` are `[T, K]`. Each rank has equally many consecutive experts, and
    `experts` maps their tokens `[own experts, ranks * capacity, D]` to as many results. An expert
    takes the first `capacity` tokens from each rank, by default T; the others add nothing.
    """
    x, ids, probs = as_array(x), as_array(expert_ids), as_array(probs)
    if not (x.ndim == ids.ndim == 2 and len(x) == len(ids) and ids.shape == probs.shape):
        found = f"{x.type}, {ids.type} and {probs.type}"
        raise ValueError(located(f"expected x[T, D], and ids and probs [T, K], not {found}."))
    capacity = len(x) if capacity is None else capacity
    chosen = ids.reshape(-1, 1) == jnp.arange(num_experts)
    places = jnp.where(chosen, jnp.cumsum(chosen, 0) - 1, 0).sum(1).reshape(ids.shape)
    slots = num_experts * capacity
    fits = (places < capacity) & (ids >= 0) & (ids < num_experts)
    slot = jnp.where(fits, ids * capacity + places, slots)
    sent = jnp.zeros((slots, x.shape[1]), x.dtype).at[slot].add(x[:, None], mode="drop")
    arrived = lax.all_to_all(sent.reshape(num_experts, capacity, -1), axis_name, 0, 1, tiled=True)
    returned = lax.all_to_all(experts(arrived), axis_name, 1, 0, tiled=True).reshape(slots, -1)
    results = returned.at[slot].get(mode="fill", fill_value=0)
    return like((widen(results) * jnp.where(fits, probs, 0)[..., None]).sum(1), results)
