"""The type of an array: all that is known about it while tracing."""

from __future__ import annotations

import math
from typing import Any

from fuselet._core import dtypes
from fuselet._core.dtypes import DType

Shape = tuple[int, ...]

_interned: dict[tuple[Shape, DType, bool], Type] = {}


class Type:
    """A shape, a dtype and whether the dtype is weak. Types are interned, so `is` compares them.

    A weak dtype comes from a Python scalar, and gives way to the other operand's in promotion.
    """

    __slots__ = ("dtype", "nbytes", "ndim", "shape", "size", "weak_type")

    shape: Shape
    dtype: DType
    weak_type: bool
    ndim: int
    size: int
    nbytes: int

    def __new__(cls, shape: Shape, dtype: DType, weak_type: bool = False) -> Type:
        known = _interned.get((shape, dtype, weak_type))
        if known is not None:
            return known
        self = object.__new__(cls)
        self.shape, self.dtype, self.weak_type = tuple(map(int, shape)), dtype, bool(weak_type)
        self.ndim, self.size = len(shape), math.prod(self.shape)
        self.nbytes = self.size * dtype.itemsize
        return _interned.setdefault((self.shape, dtype, self.weak_type), self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Type, (self.shape, self.dtype, self.weak_type)

    def with_shape(self, shape: Shape) -> Type:
        return Type(shape, self.dtype, self.weak_type)

    def with_dtype(self, dtype: DType) -> Type:
        return Type(self.shape, dtype)

    @property
    def strong(self) -> Type:
        return Type(self.shape, self.dtype)

    def __str__(self) -> str:
        return f"{dtypes.short_name(self.dtype)}[{','.join(map(str, self.shape))}]"

    def __repr__(self) -> str:
        return f"{'~' if self.weak_type else ''}{self}"


def dense_strides(shape: Shape) -> tuple[int, ...]:
    """The row-major strides of a shape, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
