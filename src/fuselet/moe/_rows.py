"""Moving rows by a map whose inverse is known, so that the gradient is a gather too."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fuselet import numpy as jnp
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Operation, Tangents
from fuselet._core.types import Type
from fuselet._primitives.indexing import Gather, Scatter
from fuselet._primitives.promotion import like, widen

take = Gather(0)  # It reads zeros at -1.


class TakeRows(Operation):
    """`x[picks]`. Each row of `takers` lists where that row of `x` goes, as flat picks or -1."""

    def type(self, x: Type, picks: Type, takers: Type) -> Type:
        return take.type(x, picks)

    def numpy(self, x: np.ndarray, picks: np.ndarray, takers: np.ndarray) -> np.ndarray:
        return take.numpy(x, picks)

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return [take(*operands[:2])]

    def cotangents(self, cotangent: Array, x: Type, picks: Array, takers: Array) -> Tangents:
        shares = take(cotangent.reshape(picks.size, *x.shape[1:]), takers)
        return [like(widen(shares).sum(1), cotangent)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return take.batched(operands[:2], mapped[:2], size)


take_rows = TakeRows()


def inverse(positions: Array, count: int) -> Array:
    """For each of `count` places, the flat index at which `positions` names it, or -1."""
    indices = jnp.arange(positions.size, dtype=dtypes.int32)
    nowhere = jnp.full(count, -1, dtypes.int32)
    return Scatter(0, "set", unique=True)(nowhere, indices, positions.reshape(-1))


def reordered(x: Array, picks: Array) -> Array:
    """`x[picks]`, for picks that take no row twice."""
    return take_rows(x, picks, inverse(picks, len(x))[:, None])
