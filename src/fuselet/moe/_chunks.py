"""Reordering runs of rows, as is needed after tokens have been exchanged between devices."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._composite.ragged import group_of_rows, spans_of
from fuselet._composite.take_rows import take, take_rows
from fuselet._core import dtypes, pytree
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet.moe._rows import inverse


def _on_host(values: Any) -> bool:
    return not any(isinstance(leaf, Array) for leaf in pytree.flatten(values)[0])


def _checked(x: Array, split_sizes: Any, sorted_index: Any) -> tuple[Array, Array]:
    """The values are checked only if that needs no wait for the device."""
    sizes, order = jnp.asarray(split_sizes), jnp.asarray(sorted_index)
    integers = {sizes.dtype, order.dtype} <= dtypes.INTEGERS
    if not (x.ndim and integers and sizes.ndim == 1 and sizes.shape == order.shape):
        given = f"{x.type}, {sizes.type} and {order.type}"
        raise TypeError(located(f"rows, C sizes and C indices are needed, not {given}."))
    if _on_host(split_sizes) and (np.min(split_sizes, initial=0) < 0 or sum(split_sizes) > len(x)):
        raise ValueError(located(f"{len(x)} rows cannot be cut into chunks of {split_sizes}."))
    if _on_host(sorted_index) and sorted(sorted_index) != list(range(len(order))):
        raise ValueError(located(f"sorted_index must name each chunk once, not {sorted_index}."))
    return sizes, order.astype(dtypes.int32)


@eager_jit
def _sorted(sizes: Array, order: Array, *arrays: Array) -> tuple[Array, ...]:
    rows = len(arrays[0])
    before, after = spans_of(sizes, rows), spans_of(take(sizes, order), rows)
    chunks, shifts = group_of_rows(after, rows), take(before, order)[:, 0] - after[:, 0]
    indices = jnp.where(chunks < 0, -1, jnp.arange(rows, dtype=dtypes.int32) + take(shifts, chunks))
    uses = inverse(indices, rows)[:, None]
    return tuple(take_rows(array, indices, uses) for array in arrays)


def sort_chunks_by_index(x: ArrayLike, split_sizes: Any, sorted_index: Any) -> Array:
    """Cut the rows into chunks, and put chunk `sorted_index[i]` in place i. Spare rows are zero.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import moe
    >>> moe.sort_chunks_by_index(jnp.arange(5), [2, 3], [1, 0]).tolist()
    [2, 3, 4, 0, 1]
    """
    x = as_array(x)
    return _sorted(*_checked(x, split_sizes, sorted_index), x)[0]


def sort_chunks_by_index_with_probs(
    x: ArrayLike, probs: ArrayLike, split_sizes: Any, sorted_index: Any
) -> tuple[Array, Array]:
    """As `sort_chunks_by_index`, with one probability for each row moved along."""
    x, probs = as_array(x), as_array(probs)
    sizes, order = _checked(x, split_sizes, sorted_index)
    if probs.shape != x.shape[:1]:
        raise ValueError(located(f"probs must have the shape {x.shape[:1]}, not {probs.shape}."))
    y, moved = _sorted(sizes, order, x, probs)
    return y, moved
