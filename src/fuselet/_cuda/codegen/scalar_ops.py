"""The CUDA C++ for each type, constant and elementwise primitive."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuselet._compiler.lowering.graph import Copied
from fuselet._compiler.rewrites.chains import Chain
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._primitives.arithmetic import Add
from fuselet._primitives.bits import Threefry
from fuselet._primitives.elementwise import Comparison, Elementwise, Select
from fuselet._primitives.movement import Sum
from fuselet._primitives.packing import Saturate
from fuselet._primitives.reduction import Maximum, Minimum, Product

FUNCTORS = {Sum: "Sum", Product: "Product", Maximum: "Max", Minimum: "Min"}


def c_type(dtype: DType) -> str:
    """The type of an element in memory."""
    if dtype is dtypes.key or dtype in dtypes.NIBBLES:
        return f"u{8 * dtype.itemsize}"
    return dtypes.short_name(dtype)


def register_type(dtype: DType) -> str:
    return c_type(dtypes.widened(dtype))


def literal(value: Any, dtype: DType) -> str:
    """A constant with every one of its bits."""
    if dtype == dtypes.bool_:
        return "true" if value else "false"
    if dtype in dtypes.COMPLEX:
        a, b = (literal(part, dtypes.real_of(dtype)) for part in (value.real, value.imag))
        return f"op::make_complex({a}, {b})"
    if dtype in dtypes.NIBBLES:
        return f"u8({int(value) & 15})"
    if dtype not in dtypes.FLOATS:
        return (
            f"{c_type(dtype)}({int(value) % 2**64:#x}ull)"
            if abs(int(value)) >= 2**31
            else (f"{c_type(dtype)}({int(value)})")
        )
    number: Any = np.asarray(value).astype(dtypes.widened(dtype))[()]
    if np.isfinite(number):
        return np.format_float_scientific(number, trim="0") + "f" * (number.itemsize == 4)
    return f"from_bits<{c_type(number.dtype)}>({number.view(f'u{number.itemsize}'):#x}ull)"


def identity(reduction: Any, dtype: DType) -> str:
    wide = dtypes.widened(dtype)
    return literal(reduction(()).identity(wide), wide)


def conversion(text: str, old: DType, new: DType) -> str:
    if new == dtypes.bool_:
        return f"{text} != 0"
    if old == dtypes.bool_ and new in (dtypes.bfloat16, dtypes.float16):
        return f"f32({text})"
    if old in dtypes.BYTE_FLOATS and new == dtypes.bfloat16:  # It holds all their values.
        return text
    if new in dtypes.NARROW_FLOATS:
        return f"rounded<{c_type(new)}>(f32({text}))"
    if old in dtypes.FLOATS and new in dtypes.INTEGERS:
        return f"to_integer<{c_type(new)}>({text})"
    return f"{c_type(new)}({text})"


def operation_name(primitive: Elementwise) -> str:
    return getattr(
        primitive, "function_name", "add" if isinstance(primitive, Add) else primitive.name
    )


def formula(primitive: Elementwise, operands: list[str]) -> str:
    """A primitive is a function of its name in `prelude/math.cuh`, unless it is listed here.

    One that is defined elsewhere brings a `cuda` template, such as "{0} * {1}".
    """
    match primitive:
        case _ if template := getattr(primitive, "cuda", ""):
            return template.format(*operands)
        case Comparison():
            return f" {primitive.symbol} ".join(operands)
        case Select():
            return "{} ? {} : {}".format(*operands)
        case Saturate():
            return f"widen(saturate<{c_type(primitive.dtype)}>({operands[0]}))"
        case Threefry():
            return "op::threefry({}, u64({}) | u64({}) << 32)".format(*operands)
        case Chain():
            return primitive.folded(lambda each, *xs: formula(each, list(xs)), operands.__getitem__)
        case Copied():
            return operands[0]
    return f"op::{operation_name(primitive)}({', '.join(operands)})"
