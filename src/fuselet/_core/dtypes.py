"""Element types: NumPy's, the narrow floats of ml_dtypes, and one for random keys."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from fuselet._core.config import context
from fuselet._core.source import located


class extended(np.generic):
    """The supertype of element types that NumPy does not know."""


class prng_key(extended):
    """The scalar type of random keys."""


class KeyDType:
    """The dtype of random keys. A key is one 8-byte element, so views and gathers work on keys."""

    name = "key<fry>"
    kind = "V"
    itemsize = 8
    type = prng_key

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return "key"


DType = Any  # A `np.dtype` or `key`.

key = KeyDType()
float0 = np.dtype([("float0", np.void, 0)])  # The dtype of an integer's tangent.

bool_ = np.dtype(np.bool_)
int8, int16, int32, int64 = map(np.dtype, ("int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(np.dtype, ("uint8", "uint16", "uint32", "uint64"))
float16, float32, float64 = map(np.dtype, ("float16", "float32", "float64"))
complex64, complex128 = map(np.dtype, ("complex64", "complex128"))
bfloat16 = np.dtype(ml_dtypes.bfloat16)
float8_e4m3fn = np.dtype(ml_dtypes.float8_e4m3fn)
float8_e5m2 = np.dtype(ml_dtypes.float8_e5m2)
# These have one zero, and their NaN has the bits of the other.
float8_e4m3fnuz = np.dtype(ml_dtypes.float8_e4m3fnuz)
float8_e5m2fnuz = np.dtype(ml_dtypes.float8_e5m2fnuz)
float8_e8m0fnu = np.dtype(ml_dtypes.float8_e8m0fnu)
float4_e2m1fn = np.dtype(ml_dtypes.float4_e2m1fn)  # One value a byte, as in ml_dtypes.
int4, uint4 = np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4)  # So are these.

SIGNED = frozenset({int8, int16, int32, int64})
UNSIGNED = frozenset({uint8, uint16, uint32, uint64})
INTEGERS = SIGNED | UNSIGNED
BYTE_FLOATS = frozenset({float8_e4m3fn, float8_e5m2, float8_e8m0fnu, float4_e2m1fn})
BYTE_FLOATS |= {float8_e4m3fnuz, float8_e5m2fnuz}
NARROW_FLOATS = BYTE_FLOATS | {float16, bfloat16}  # These compute in float32.
FLOATS = NARROW_FLOATS | {float32, float64}
COMPLEX = frozenset({complex64, complex128})
INEXACT = FLOATS | COMPLEX  # These have derivatives.
REALS = INTEGERS | FLOATS
NUMBERS = REALS | COMPLEX
COMPUTED = NUMBERS | {bool_}
NIBBLES = frozenset({int4, uint4})  # These are only stored, moved and converted.
ALL = COMPUTED | NIBBLES

PYTHON: dict[type, DType] = {bool: bool_, int: int64, float: float64, complex: complex128}
_HALVED = {int64: int32, uint64: uint32, float64: float32, complex128: complex64}
_PARTS = {complex64: float32, complex128: float64}


def canonical(dtype: Any) -> DType:
    """The dtype that arrays really get when `dtype` is asked for: 32 bits unless x64 is on."""
    if dtype is key:
        return key
    dtype = np.dtype(dtype)
    if dtype not in ALL:
        if dtype == float0:
            advice = "Skip the leaves whose dtype is float0."
            raise TypeError(located(f"the gradient of an integer holds no values. {advice}"))
        if dtype.newbyteorder() not in ALL:
            held = "booleans, integers, floats or complex numbers"
            raise TypeError(located(f"arrays hold {held}, not {dtype}."))
        dtype = dtype.newbyteorder()
    return dtype if context().enable_x64 else _HALVED.get(dtype, dtype)


def computed(operation: str, dtype: DType) -> DType:
    """The dtype, unless it is one that has no arithmetic."""
    if dtype in NIBBLES:
        raise TypeError(located(f"{operation} does not accept {dtype}. Convert it with astype."))
    return dtype


def storage(dtype: DType) -> np.dtype:
    """The NumPy dtype that holds the bits of an element."""
    return uint64 if dtype is key else dtype


def stand_in(dtype: DType) -> np.dtype:
    """One of NumPy's own dtypes of the same size: an unsigned integer, if there is one."""
    return complex128 if dtype.itemsize == 16 else np.dtype(f"u{dtype.itemsize}")


def widened(dtype: DType) -> DType:
    """The dtype in which arithmetic on `dtype` is carried out."""
    return float32 if dtype in NARROW_FLOATS else dtype


def widest(dtype: DType) -> DType:
    """float64 for a float and complex128 for a complex dtype. Any other stays as it is."""
    return float64 if dtype in FLOATS else complex128 if dtype in COMPLEX else dtype


def real_of(dtype: DType) -> DType:
    """The dtype of a complex number's parts. Any other dtype is its own."""
    return _PARTS.get(dtype, dtype)


def complex_of(dtype: DType) -> DType:
    """The complex dtype whose parts hold a float, or whose parts have as many bits."""
    return complex128 if real_of(dtype) == float64 else complex64


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The least and greatest values of a dtype, which are infinite if it has infinities."""
    if dtype == bool_:
        return False, True
    if dtype in INTEGERS or dtype in NIBBLES:
        return int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)
    if dtype in BYTE_FLOATS and dtype != float8_e5m2:
        return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)
    return -np.inf, np.inf


def short_name(dtype: DType) -> str:
    """`f32` for float32, and so on."""
    name: str = dtype.name.replace("complex", "c")
    return name.replace("float", "f").replace("uint", "u").replace("int", "i")
