"""Converting operands to the dtype that the lattice of `_core.promotion` chooses for them."""

from __future__ import annotations

from typing import Any

from fuselet._core import dtypes
from fuselet._core.array import Array, Literal, as_array
from fuselet._core.dtypes import DType
from fuselet._core.promotion import common_kind, default_int, inexact
from fuselet._core.source import located
from fuselet._primitives.elementwise import convert


def converted(value: Any, dtype: DType, weak_type: bool = False) -> Array:
    """A value as an array of `dtype`. A Python int may exceed the default one if it fits this."""
    if type(value) is int and dtype in dtypes.NUMBERS:
        least, most = dtypes.extremes(dtype)
        if least <= value <= most:
            return Literal(value, dtype, weak_type)
    return convert(as_array(value), dtype, weak_type)


def _operands(values: tuple[Any, ...]) -> list[Any]:
    return [value if type(value) is int else as_array(value) for value in values]


def promote(*values: Any) -> list[Array]:
    """Arrays or numbers as arrays of their common dtype. Shapes stay as they are."""
    operands = _operands(values)
    dtype, weak_type = common_kind(*operands)
    return [converted(x, dtype, weak_type) for x in operands]


def promote_inexact(*values: Any) -> list[Array]:
    """As `promote`, but integers and booleans become floats."""
    operands = _operands(values)
    dtype, weak_type = common_kind(*operands)
    return [converted(x, inexact(dtype), weak_type) for x in operands]


def promote_real(*values: Any) -> list[Array]:
    """As `promote_inexact`, for a function that has no meaning for complex numbers."""
    arrays = promote_inexact(*values)
    if arrays[0].dtype in dtypes.COMPLEX:
        problem = f"this function takes real numbers, not {arrays[0].dtype}."
        raise TypeError(located(f"{problem} Pass the real part, or the absolute value."))
    return arrays


def promote_complex(*values: Any) -> list[Array]:
    """As `promote`, but all numbers become complex."""
    return [convert(x, dtypes.complex_of(x.dtype)) for x in promote_inexact(*values)]


def promote_numeric(*values: Any) -> list[Array]:
    """As `promote`, but booleans become integers."""
    arrays = promote(*values)
    return [convert(x, default_int()) if x.dtype == dtypes.bool_ else x for x in arrays]


def widen(x: Array) -> Array:
    """A narrow float as float32, so that a formula of several steps rounds only at its end."""
    return convert(x, dtypes.widened(x.dtype), x.weak_type)


def like(x: Array, model: Array) -> Array:
    """`x` with the dtype and the weak type of `model`."""
    return convert(x, model.dtype, model.weak_type)
