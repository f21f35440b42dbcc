"""Checking and normalising the static arguments that many functions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuselet._api.transfer import device_put
from fuselet._core import dtypes, errors
from fuselet._core.array import Array, Concrete, as_array, on_device
from fuselet._core.axes import as_axis
from fuselet._core.device import Device, own_device
from fuselet._core.dtypes import DType
from fuselet._core.promotion import common_kind, inexact
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import elementwise, movement
from fuselet._primitives.promotion import converted

ShapeLike = int | Sequence[int]


def dtype_or(dtype: DTypeLike | None, default: DType) -> DType:
    """The dtype that arrays get when `dtype` is asked for, or else the default as it is."""
    return default if dtype is None else dtypes.canonical(dtype)


def with_axis(a: ArrayLike, axis: int | None) -> tuple[Array, int]:
    """An array and one of its axes. None means the only axis of the flattened array."""
    x = as_array(a)
    return (movement.reshape(x, (x.size,)), 0) if axis is None else (x, as_axis(axis, x.ndim))


def at_least_axes(function: str, a: ArrayLike, ndim: int) -> Array:
    """An operand of `function`, which must have `ndim` axes or more."""
    x = as_array(a)
    if x.ndim < ndim:
        raise ValueError(located(f"{function} needs at least {ndim} axes, not {x.type}."))
    return x


def truth(a: ArrayLike) -> Array:
    """Where an array is not zero."""
    x = as_array(a)
    return x if x.dtype == dtypes.bool_ else elementwise.not_equal(x, 0)


def known(value: Any, use: str) -> np.ndarray:
    """The values of an argument on which a shape depends. A tracer's error says it was to `use`."""
    if isinstance(value, Array):
        return value._values(errors.ConcretizationTypeError, use)
    return np.asarray(value)


def placed(x: Array, device: Any) -> Array:
    """The array on a device, if one was asked for."""
    if not isinstance(device, Device):
        return x if device is None else device_put(x, device)
    return on_device(x, own_device(device)) if isinstance(x, Concrete) else x


def wide_floats(*values: ArrayLike) -> tuple[DType, list[Array]]:
    """The float dtype in which values meet, and the values in one wide enough to sum in."""
    dtype = inexact(common_kind(*map(as_array, values))[0])
    return dtype, [converted(value, dtypes.widened(dtype)) for value in values]


def only_copies(inplace: bool) -> None:
    """Refuse the default of the functions that change their operand in NumPy."""
    if inplace:
        raise ValueError(located("arrays are immutable. Pass inplace=False and use the result."))
