"""Rounding floats to a narrower format, while they keep their dtype."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import ml_dtypes

from fuselet._api.eager_jit import eager_jit
from fuselet._composite.base import CompositeOperation
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.primitive import Tangents
from fuselet._core.sharding_rule import ShardingRule, axis_by_axis
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._core.typing import ArrayLike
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


@eager_jit
def reduce_precision(operand: ArrayLike, exponent_bits: int, mantissa_bits: int) -> Array:
    """Round to the nearest float with so many bits. That format has no subnormal numbers."""
    x, bits = as_array(operand), (operator.index(exponent_bits), operator.index(mantissa_bits))
    if x.dtype not in dtypes.FLOATS or bits[0] < 1 or bits[1] < 0:
        needs = "floats, and at least 1 and 0 bits"
        raise ValueError(located(f"reduce_precision needs {needs}, not {x.type} and {bits}."))
    return ReducePrecision(*bits)(x)
