"""The inverse of some indices, which makes the gradient of their gather a gather too."""

from __future__ import annotations

from fuselet import numpy as jnp
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._primitives.indexing import Scatter


def inverse(positions: Array, count: int) -> Array:
    """For each of `count` places, the flat index at which `positions` names it, or -1."""
    indices = jnp.arange(positions.size, dtype=dtypes.int32)
    nowhere = jnp.full(count, -1, dtypes.int32)
    return Scatter(0, "set", unique=True)(nowhere, indices, positions.reshape(-1))
