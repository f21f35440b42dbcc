"""Scalar types, and questions about dtypes and shapes that need no device."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from fuselet._core import dtypes, promotion
from fuselet._core.array import Array
from fuselet._core.axes import Axes, as_axes
from fuselet._core.dtypes import DType
from fuselet._core.options import one_of
from fuselet._core.types import Shape
from fuselet._core.typing import DTypeLike
from fuselet.numpy._conversion import asarray


class ScalarType(type):
    """A class like `float32`: it stands for its dtype, and calling it makes an array."""

    dtype: np.dtype

    def __call__(cls, x: Any) -> Array:
        return asarray(x, cls.dtype)

    def __eq__(cls, other: object) -> bool:
        return cls is other or bool(cls.dtype.type == other)

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.dtype.type)


def _scalar_type(name: str) -> ScalarType:
    members = {"dtype": np.dtype(name), "__doc__": f"The scalar type of {name} arrays."}
    return ScalarType(name, (), {**members, "__module__": "fuselet.numpy"})


bool_ = _scalar_type("bool")
int8, int16, int32, int64 = map(_scalar_type, ("int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(_scalar_type, ("uint8", "uint16", "uint32", "uint64"))
float16, float32, float64 = map(_scalar_type, ("float16", "float32", "float64"))
bfloat16 = _scalar_type("bfloat16")
float8_e4m3fn, float8_e5m2 = map(_scalar_type, ("float8_e4m3fn", "float8_e5m2"))
float8_e4m3fnuz, float8_e5m2fnuz = map(_scalar_type, ("float8_e4m3fnuz", "float8_e5m2fnuz"))
int4, uint4 = map(_scalar_type, ("int4", "uint4"))
float8_e8m0fnu, float4_e2m1fn = map(_scalar_type, ("float8_e8m0fnu", "float4_e2m1fn"))
complex64, complex128 = map(_scalar_type, ("complex64", "complex128"))
int_, uint, float_, single, double = int64, uint64, float64, float32, float64

complex_, csingle, cdouble = complex128, complex64, complex128
finfo, iinfo = ml_dtypes.finfo, ml_dtypes.iinfo

_KINDS = {
    "bool": np.bool_,
    "signed integer": np.signedinteger,
    "unsigned integer": np.unsignedinteger,
    "integral": np.integer,
    "real floating": np.floating,
    "complex floating": np.complexfloating,
    "numeric": np.number,
}
# The types of ml_dtypes do not derive from NumPy's classes.
_PARENTS: dict[type, type] = {dtype.type: np.floating for dtype in dtypes.NARROW_FLOATS}
_PARENTS |= {dtypes.int4.type: np.signedinteger, dtypes.uint4.type: np.unsignedinteger}


def _scalar_class(kind: Any) -> type:
    if isinstance(kind, type) and issubclass(kind, np.generic):
        return kind
    scalar: type = (kind if kind is dtypes.key else np.dtype(kind)).type
    return scalar


def issubdtype(arg1: DTypeLike, arg2: DTypeLike) -> bool:
    """Whether a dtype is another or belongs to a class like `floating`, as all narrow floats do."""
    own, other = _scalar_class(arg1), _scalar_class(arg2)
    return issubclass(own, other) or issubclass(_PARENTS.get(own, own), other)


def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    """Whether a dtype is of a kind: a dtype, a name like "integral", or a tuple of these."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, str):
        one_of("isdtype", "kind", kind, _KINDS)
        kind = _KINDS[kind]
    return issubdtype(dtype, kind)


def result_type(*args: Any) -> DType:
    """The dtype that an operation on these arrays, numbers or dtypes gives."""
    return promotion.result_type(*args)


def shape(a: Any) -> Shape:
    """The size of each axis."""
    return tuple(a.shape) if hasattr(a, "shape") else np.shape(a)


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: Axes = None) -> int:
    """The number of elements, in all or along some axes."""
    sizes = shape(a)
    return math.prod(sizes[one] for one in as_axes(axis, len(sizes)))


def isscalar(element: Any) -> bool:
    """Whether it is a number or an array without axes."""
    return element.ndim == 0 if isinstance(element, Array | np.ndarray) else np.isscalar(element)


def iscomplexobj(x: Any) -> bool:
    """Whether it holds complex numbers."""
    return x.dtype in dtypes.COMPLEX if isinstance(x, Array) else bool(np.iscomplexobj(x))


def isrealobj(x: Any) -> bool:
    """Whether it holds no complex numbers."""
    return not iscomplexobj(x)
