"""Arrays known only by their shape and dtype."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.device import default_device
from fuselet._core.dtypes import DType
from fuselet._core.mesh import NamedSharding, named
from fuselet._core.sharding import Sharding, SingleDeviceSharding, device_of
from fuselet._core.types import Shape, Type


class _ShapesOnly(threading.local):
    stager: Any = None  # That of the innermost `eval_shape`.


shapes_only = _ShapesOnly()


class ShapeDtypeStruct:
    """A shape and a dtype, which stand in for an array in `eval_shape` and `jit(f).lower`."""

    __slots__ = ("dtype", "shape", "sharding", "weak_type")

    shape: Shape
    dtype: DType
    sharding: Sharding | None
    weak_type: bool

    def __init__(
        self,
        shape: Iterable[int],
        dtype: Any,
        *,
        sharding: Sharding | None = None,
        weak_type: bool = False,
        manual_axis_type: Any = None,
        is_ref: bool = False,
    ) -> None:
        if manual_axis_type is not None or is_ref:
            raise NotImplementedError("ShapeDtypeStruct supports no manual_axis_type or is_ref.")
        if dtype is None:
            raise ValueError("ShapeDtypeStruct: dtype must be specified.")
        if not isinstance(sharding := named(sharding), NamedSharding):
            device_of(sharding, "sharding")
        self.shape = tuple(map(operator.index, shape))
        self.dtype = dtype if dtype is dtypes.key else np.dtype(dtype)
        self.sharding, self.weak_type = sharding, weak_type

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def update(self, **changes: Any) -> ShapeDtypeStruct:
        """A copy with some attributes replaced."""
        fields = {name: getattr(self, name) for name in ShapeDtypeStruct.__slots__}
        return type(self)(**{**fields, **changes})

    def _stand_in(self) -> Array | None:
        """Inside `eval_shape`, where no value is needed, a tracer of this type."""
        return None if shapes_only.stager is None else shapes_only.stager.input(type_of(self))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeDtypeStruct) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Any, ...]:
        return self.shape, self.dtype.name, self.weak_type

    def __repr__(self) -> str:
        weak = ", weak_type=True" if self.weak_type else ""
        return f"ShapeDtypeStruct(shape={self.shape}, dtype={self.dtype}{weak})"


class ShapedArray(ShapeDtypeStruct):
    """The type of an array, as `typeof` gives it."""

    __slots__ = ()

    def __init__(
        self, shape: Iterable[int], dtype: Any, weak_type: bool = False, **options: Any
    ) -> None:
        super().__init__(shape, dtype, weak_type=weak_type, **options)

    def to_tangent_aval(self) -> ShapedArray:
        """The type of a tangent, whose dtype is `float0` unless this one is a float."""
        dtype = self.dtype if self.dtype in dtypes.INEXACT else dtypes.float0
        return ShapedArray(self.shape, dtype, self.weak_type and dtype is self.dtype)

    def strip_weak_type(self) -> ShapedArray:
        """The same type, but not weak."""
        return ShapedArray(self.shape, self.dtype, sharding=self.sharding)

    def str_short(self, short_dtypes: bool = False) -> str:
        """The dtype and the shape, as in `float32[2,3]`."""
        name = dtypes.short_name(self.dtype) if short_dtypes else self.dtype.name
        return f"{name}[{','.join(map(str, self.shape))}]"

    def __str__(self) -> str:
        return "~" * self.weak_type + self.str_short()

    def __repr__(self) -> str:
        weak = ", weak_type=True" if self.weak_type else ""
        return f"ShapedArray({str(self).lstrip('~')}{weak})"


def type_of(value: Any) -> Type:
    """The type that a value has as an array. It may be anything with a shape and a dtype."""
    if not isinstance(value, Array) and hasattr(value, "shape") and hasattr(value, "dtype"):
        weak = getattr(value, "weak_type", False)
        return Type(tuple(value.shape), dtypes.canonical(value.dtype), weak)
    return as_array(value).type


def struct_of(type: Type, sharding: Sharding | None = None) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(type.shape, type.dtype, sharding=sharding, weak_type=type.weak_type)


def typeof(x: Any) -> ShapedArray:
    """The shape and dtype of an array, traced or not, or of a value that would become one."""
    if isinstance(x, np.ndarray | ShapeDtypeStruct) and x.dtype == dtypes.float0:
        return ShapedArray(x.shape, x.dtype)
    type, sharding = type_of(x), SingleDeviceSharding(default_device())
    return ShapedArray(type.shape, type.dtype, sharding=sharding, weak_type=type.weak_type)
