"""JAX's promotion lattice: the result has the least dtype that lies above every operand's.

The Python types `int`, `float` and `complex` stand for weak dtypes, the least of their kinds.
This module only chooses types; `_primitives.promotion.promote` converts values to them.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.source import located
from fuselet._core.types import Type

Kind = tuple[DType, bool]  # A dtype, and whether it is weak.

# The lattice is keyed by name, since NumPy's int64 compares equal to `int`.
_NEXT_ABOVE: dict[str, tuple[str, ...]] = {
    "bool": ("int",),
    "int": ("uint8", "int8", "uint4", "int4"),
    "uint8": ("uint16", "int16"),
    "uint16": ("uint32", "int32"),
    "uint32": ("uint64", "int64"),
    "uint64": ("float",),
    "int8": ("int16",),
    "int16": ("int32",),
    "int32": ("int64",),
    "int64": ("float",),
    "float": (*(dtype.name for dtype in dtypes.NARROW_FLOATS), "complex"),
    "float16": ("float32",),
    "bfloat16": ("float32",),
    "float32": ("float64", "complex64"),
    "float64": ("complex128",),
    "complex": ("complex64",),
    "complex64": ("complex128",),
}
_WEAK = {"int": dtypes.int64, "float": dtypes.float64, "complex": dtypes.complex128}
_NAMED = {dtype.name: dtype for dtype in dtypes.ALL} | _WEAK
_PYTHON = {kind: (dtype, kind is not bool) for kind, dtype in dtypes.PYTHON.items()}


class TypePromotionError(ValueError):
    """No dtype lies above those of all the operands."""


@cache
def _at_or_above(name: str) -> frozenset[str]:
    return frozenset({name}).union(*map(_at_or_above, _NEXT_ABOVE.get(name, ())))


def _name(dtype: DType, weak: bool) -> str:
    if weak and dtype in dtypes.NUMBERS:
        return "int" if dtype in dtypes.INTEGERS else "complex" if dtype.kind == "c" else "float"
    return str(dtype.name)


@cache
def _join(kinds: frozenset[Kind]) -> Kind | None:
    if len(kinds) == 1:
        return next(iter(kinds))
    bounds = frozenset.intersection(*(_at_or_above(_name(*kind)) for kind in kinds))
    for name in bounds:
        if _at_or_above(name) == bounds:
            return _NAMED[name], name in _WEAK
    return None


def kind_of(value: Any) -> Kind:
    """The dtype of an array, a number, a `Type` or anything that names a dtype."""
    if isinstance(value, Array | Type):
        return value.dtype, value.weak_type
    python = _PYTHON.get(value if isinstance(value, type) else type(value))
    if python is not None:
        return python
    if isinstance(value, int | float | complex) or (
        not isinstance(value, type) and hasattr(value, "dtype")
    ):
        value = value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype
    if value is dtypes.key:
        return value, False
    dtype = np.dtype(value)
    return (dtype if dtype in dtypes.ALL else dtypes.canonical(dtype)), False


def _least_above(*kinds: Kind) -> Kind:
    joined = _join(frozenset(kinds))
    if joined is None:
        shown = " and ".join(sorted({dtype.name for dtype, _ in kinds}))
        advice = "Convert one with astype; keys, 8-bit floats and 4-bit types never promote."
        raise TypePromotionError(located(f"{shown} have no common dtype. {advice}"))
    return joined


def common_kind(*values: Any) -> Kind:
    """The dtype that values or dtypes promote to, and whether it is weak."""
    if not values:
        raise ValueError(located("at least one array or dtype is required."))
    kinds = [(dtypes.canonical(dtype), weak) for dtype, weak in map(kind_of, values)]
    dtype, weak = _least_above(*kinds)
    return dtypes.canonical(dtype), weak


def result_type(*args: Any, return_weak_type_flag: bool = False) -> Any:
    """The dtype that an operation on these arrays, numbers or dtypes gives."""
    kind = common_kind(*(float if value is None else value for value in args))
    return kind if return_weak_type_flag else kind[0]


def promote_types(a: Any, b: Any) -> DType:
    """The least dtype above two others, which may have 64 bits even if arrays may not."""
    return _least_above(kind_of(a), kind_of(b))[0]


def default_int() -> DType:
    return dtypes.canonical(dtypes.int64)


def default_float() -> DType:
    return dtypes.canonical(dtypes.float64)


def inexact(dtype: DType) -> DType:
    """The floating-point or complex dtype in which functions like `sin` take values of `dtype`."""
    if dtype in dtypes.INEXACT or dtype is dtypes.key:
        return dtype
    return default_float() if dtype.itemsize == 8 else dtypes.float32
