"""Rounding floats to a narrower format, while they keep their dtype."""

from __future__ import annotations

import operator

from fuselet._api.eager_jit import eager_jit
from fuselet._composite.reduce_precision import ReducePrecision
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike


@eager_jit
def reduce_precision(operand: ArrayLike, exponent_bits: int, mantissa_bits: int) -> Array:
    """Round to the nearest float with so many bits. That format has no subnormal numbers."""
    x, bits = as_array(operand), (operator.index(exponent_bits), operator.index(mantissa_bits))
    if x.dtype not in dtypes.FLOATS or bits[0] < 1 or bits[1] < 0:
        needs = "floats, and at least 1 and 0 bits"
        raise ValueError(located(f"reduce_precision needs {needs}, not {x.type} and {bits}."))
    return ReducePrecision(*bits)(x)
