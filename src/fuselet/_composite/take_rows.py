"""Gathering rows by indices whose inverse is known, so that the gradient is a gather too."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fuselet._core.array import Array
from fuselet._core.primitive import Operation, Tangents
from fuselet._core.sharding_rule import Blocks, ShardingRule
from fuselet._core.types import Type
from fuselet._primitives.indexing import Gather
from fuselet._primitives.promotion import like, widen

take = Gather(0)  # It reads zeros at -1.


class TakeRows(Operation):
    """`x[ids]`. Row i of `uses` lists the flat positions in `ids` that hold i, padded with -1."""

    def type(self, x: Type, ids: Type, uses: Type) -> Type:
        return take.type(x, ids)

    def numpy(self, x: np.ndarray, ids: np.ndarray, uses: np.ndarray) -> np.ndarray:
        return take.numpy(x, ids)

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return [take(*operands[:2])]

    def cotangents(self, cotangent: Array, x: Type, ids: Array, uses: Array) -> Tangents:
        shares = take(cotangent.reshape(ids.size, *x.shape[1:]), uses)
        return [like(widen(shares).sum(1), cotangent)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return take.batched(operands[:2], mapped[:2], size)

    def sharding_rule(self, x: Type, ids: Type, uses: Type) -> ShardingRule:
        rule = take.sharding_rule(x, ids)
        return rule._replace(operands=[*rule.operands, (None,) * uses.ndim])

    def on_blocks(self, blocks: Blocks, *operands: Array) -> Sequence[Array]:
        return take.on_blocks(blocks, *operands[:2])


take_rows = TakeRows()
