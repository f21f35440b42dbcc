"""The primitive that rounds floats to so many bits of exponent and mantissa."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ml_dtypes

from fuselet._composite.base import CompositeOperation
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Tangents
from fuselet._core.sharding_rule import ShardingRule, axis_by_axis
from fuselet._core.types import Type
from fuselet._primitives.elementwise import bitcast, select
from fuselet._primitives.promotion import like, widen


class ReducePrecision(CompositeOperation):
    """As in JAX it counts as linear, so tangents and cotangents are rounded too."""

    exponent_bits: int
    mantissa_bits: int

    def type(self, x: Type) -> Type:
        return x

    def decompose(self, *operands: Array) -> Sequence[Array]:
        (given,) = operands
        y = x = widen(given)
        info = ml_dtypes.finfo(x.dtype)
        if (dropped := info.nmant - self.mantissa_bits) > 0:
            code = bitcast(x, dtypes.uint64 if x.dtype == dtypes.float64 else dtypes.uint32)
            code = code + (code >> dropped & 1) + ((1 << dropped - 1) - 1)
            y = bitcast(code >> dropped << dropped, x.dtype)
        if self.exponent_bits < ml_dtypes.finfo(given.dtype).nexp:
            top = 2 ** (self.exponent_bits - 1)
            y = select(
                abs(y) >= 2.0**top, y * math.inf, select(abs(y) < 2.0 ** (2 - top), y * 0, y)
            )
        return [like(select(x == x, y, x), given)]

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        return [self(cotangent)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return self(*operands)

    def sharding_rule(self, x: Type) -> ShardingRule:
        return axis_by_axis([x])
