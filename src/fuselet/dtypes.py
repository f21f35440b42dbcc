"""Questions about dtypes, including the two that NumPy lacks: keys and `float0`."""

from __future__ import annotations

from typing import Any

from ml_dtypes import bfloat16

from fuselet._core import dtypes as _dtypes
from fuselet._core.dtypes import extended, float0, prng_key
from fuselet._core.promotion import TypePromotionError, kind_of, result_type
from fuselet._core.source import located
from fuselet._core.typing import DTypeLike
from fuselet.numpy import _types
from fuselet.numpy._types import finfo, iinfo

__all__ = [
    "TypePromotionError", "bfloat16", "canonicalize_dtype", "extended", "finfo", "float0", "iinfo",
    "issubdtype", "itemsize_bits", "prng_key", "result_type", "scalar_type_of",
]  # fmt: skip


def canonicalize_dtype(dtype: DTypeLike | None, allow_extended_dtype: bool = False) -> Any:
    """The dtype that arrays get when `dtype` is asked for: 64 bits become 32 unless x64 is on."""
    if dtype is _dtypes.key and not allow_extended_dtype:
        raise ValueError(located(f"{dtype} needs allow_extended_dtype=True."))
    return float0 if dtype is float0 else _dtypes.canonical(dtype)


def issubdtype(a: DTypeLike | None, b: DTypeLike | None) -> bool:
    """Whether a dtype is another, or belongs to a class such as `floating` or `prng_key`."""
    return _types.issubdtype(float if a is None else a, float if b is None else b)


def itemsize_bits(dtype: DTypeLike) -> int:
    """How many bits a value of a dtype has. A 4-bit one still takes a byte in an array."""
    kind = kind_of(dtype)[0]
    if kind in _dtypes.NIBBLES:
        return 4
    return int(finfo(kind).bits if kind in _dtypes.FLOATS else 8 * kind.itemsize)


def scalar_type_of(x: Any) -> type:
    """The Python type, such as `int` or `float`, of the elements of an array or of a number."""
    dtype = result_type(x)
    if dtype is _dtypes.key:
        raise TypeError(located("a key is no number."))
    if dtype in _dtypes.COMPLEX:
        return complex
    return float if dtype in _dtypes.FLOATS else bool if dtype == _dtypes.bool_ else int


def __dir__() -> list[str]:
    return __all__
