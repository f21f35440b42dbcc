# Generated from the source by `make stubs`. Do not edit.
from typing import Any

from ml_dtypes import bfloat16

from fuselet._core.dtypes import extended, float0, prng_key
from fuselet._core.promotion import TypePromotionError
from fuselet._core.typing import DTypeLike
from fuselet.numpy._types import finfo, iinfo

def canonicalize_dtype(dtype: DTypeLike | None, allow_extended_dtype: bool = False) -> Any:
    """The dtype that arrays get when `dtype` is asked for: 64 bits become 32 unless x64 is on."""

def issubdtype(a: DTypeLike | None, b: DTypeLike | None) -> bool:
    """Whether a dtype is another, or belongs to a class such as `floating` or `prng_key`."""

def itemsize_bits(dtype: DTypeLike) -> int:
    """How many bits a value of a dtype has. A 4-bit one still takes a byte in an array."""

def result_type(*args: Any, return_weak_type_flag: bool = False) -> Any:
    """The dtype that an operation on these arrays, numbers or dtypes gives."""

def scalar_type_of(x: Any) -> type:
    """The Python type, such as `int` or `float`, of the elements of an array or of a number."""

__all__ = [
    "TypePromotionError",
    "bfloat16",
    "canonicalize_dtype",
    "extended",
    "finfo",
    "float0",
    "iinfo",
    "issubdtype",
    "itemsize_bits",
    "prng_key",
    "result_type",
    "scalar_type_of",
]
