"""Turning Python and NumPy data into arrays, and arrays into other dtypes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from fuselet._api import transfer
from fuselet._api.constraints import with_out_sharding
from fuselet._api.eager_jit import eager_jit, eager_shortcut
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal, as_array, from_numpy
from fuselet._core.dtypes import DType
from fuselet._core.options import unsupported
from fuselet._core.promotion import common_kind, default_float
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import arithmetic, bits, elementwise, movement
from fuselet._primitives.complex import make_complex, parts, side_by_side
from fuselet._primitives.compositions import unsigned_like
from fuselet._primitives.packing import evens_and_odds
from fuselet._primitives.promotion import converted
from fuselet.numpy._arguments import dtype_or, placed


def _leaves(nest: Any) -> Iterator[Any]:
    if isinstance(nest, list | tuple):
        for item in nest:
            yield from _leaves(item)
    else:
        yield nest


def _from_host(data: Any, dtype: DType) -> Array:
    with np.errstate(over="ignore"):
        values = np.asarray(data, dtype)
    return from_numpy(values) if values.ndim else Literal(values[()], dtype)


def _stacked(nest: Any, dtype: DType) -> Array:
    if not isinstance(nest, list | tuple):
        return converted(nest, dtype)
    rows = [_stacked(item, dtype) for item in nest]
    if not rows:
        return movement.zeros(Type((0,), dtype))
    return movement.concatenate([movement.reshape(row, (1, *row.shape)) for row in rows], 0)


@eager_jit
def _from_arrays(nest: Sequence[ArrayLike], dtype: DType) -> Array:
    return _stacked(nest, dtype)


def _from_nest(nest: Sequence[Any], dtype: DType | None) -> Array:
    leaves = list(_leaves(nest))
    kinds = set(map(type, leaves))
    if type(None) in kinds:
        raise ValueError(located("None cannot be an element of an array. Use nan."))
    numbers = kinds & dtypes.PYTHON.keys()
    others = [x for x in leaves if type(x) not in numbers] if kinds - numbers else []
    if dtype is None:
        typed = (x if isinstance(x, Array) else np.asarray(x) for x in others)
        dtype = common_kind(*numbers, *typed)[0] if leaves else default_float()
    if any(isinstance(x, Array) for x in others):
        return _from_arrays(nest, dtype)
    return _from_host(nest, dtype)


def _from_anything(data: Any, dtype: DType | None) -> Array:
    if isinstance(data, list | tuple | range):
        return _from_nest(list(data), dtype)
    if hasattr(data, "__jax_array__") or isinstance(data, Array):
        data = as_array(data)
    if isinstance(data, Array) or type(data) in dtypes.PYTHON:
        if dtype is None:
            return as_array(data)
        return converted(data, dtype) if isinstance(data, Array) else _from_host(data, dtype)
    if data is None:
        raise ValueError(located("None cannot be made into an array. Use nan."))
    values = np.asarray(data)
    own = dtypes.canonical(values.dtype)
    return _from_host(values, own if dtype is None else dtype)


def _duplicate(x: Array) -> Array:
    """An array of its own, which can be donated or deleted without harm to `x`."""
    if isinstance(x, Literal) and x._data is not None:
        return Literal(x._data[()], x.dtype, x.weak_type)
    return elementwise.Convert(x.dtype, x.weak_type)(x)


def array(
    object: Any,
    dtype: DTypeLike | None = None,
    *args: Any,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """A new array from an array, a number, NumPy data or nested lists of them."""
    if args:  # NumPy once took these by position.
        named = dict(zip(("copy", "order", "ndmin")[: len(args)], args, strict=True))
        options: dict[str, Any] = {"copy": copy, "order": order, "ndmin": ndmin, **named}
        return array(object, dtype, **options, device=device, out_sharding=out_sharding)
    unsupported("array", order=None if order in ("K", "C") else order)
    x = _from_anything(object, dtype_or(dtype, None))
    if x.ndim < ndmin:
        x = movement.reshape(x, (1,) * (ndmin - x.ndim) + x.shape)
    x = placed(_duplicate(x) if copy and x is object else x, device)
    return with_out_sharding("array", x, out_sharding)


def asarray(
    a: Any,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """As `array`, but an array that needs no change is returned as it is."""
    if copy is False and not isinstance(a, Array):
        raise ValueError(located(f"a {type(a).__name__} must be copied. Pass copy=None."))
    return array(a, dtype, copy=copy, order=order, device=device, out_sharding=out_sharding)


def copy(a: ArrayLike, order: str | None = None) -> Array:
    """An array with the same values and memory of its own."""
    return array(as_array(a), order=order)


@eager_shortcut
def astype(
    x: ArrayLike, dtype: DTypeLike | None, /, *, copy: bool = False, device: Any = None
) -> Array:
    """Convert to a dtype. Floats become integers by truncation, saturating, with 0 for NaN."""
    result = converted(x, dtypes.canonical(dtype))
    return placed(_duplicate(result) if copy and result is x else result, device)


@eager_jit
def view(x: Array, dtype: DTypeLike | None = None, type: None = None) -> Array:
    """The same bytes as another dtype. If its width differs, the last axis changes in size."""
    unsupported("view", type=type)
    target = dtype_or(dtype, x.dtype)
    old, new = x.dtype.itemsize, target.itemsize
    if old != new and (not x.ndim or x.shape[-1] * old % new):
        raise ValueError(located(f"the last axis of {x.type} is no whole number of {target}."))
    if x.dtype == target:
        return elementwise.convert(x, target)
    if x.dtype in dtypes.COMPLEX:
        viewed = view(side_by_side(*parts(x)), target)
        return viewed if x.ndim else movement.reshape(viewed, ())
    if target in dtypes.COMPLEX:
        floats = view(movement.reshape(x, x.shape or (1,)), dtypes.real_of(target))
        viewed = make_complex(*evens_and_odds(floats))
        return viewed if x.ndim else movement.reshape(viewed, ())
    source, words = unsigned_like(x.dtype), unsigned_like(target)
    raw = (elementwise.convert if x.dtype == dtypes.bool_ else elementwise.bitcast)(x, source)
    if old > new:
        shape = (*x.shape, old // new)
        shifts = arithmetic.mul(movement.iota(source, shape, x.ndim), 8 * new)
        pieces = bits.shift_right_logical(movement.reshape(raw, (*x.shape, 1)), shifts)
        raw = movement.reshape(pieces, (*x.shape[:-1], x.shape[-1] * old // new))
    elif old < new:
        shape = (*x.shape[:-1], x.shape[-1] * old // new, new // old)
        shifts = arithmetic.mul(movement.iota(words, shape, x.ndim), 8 * old)
        pieces = bits.shift_left(movement.reshape(elementwise.convert(raw, words), shape), shifts)
        raw = movement.reduce_sum(pieces, (x.ndim,))
    raw = elementwise.convert(raw, words)
    return (elementwise.convert if target == dtypes.bool_ else elementwise.bitcast)(raw, target)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array on the memory of another library's, which must not be written to afterwards."""
    return transfer.from_dlpack(x, device, copy)


def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """As NumPy's `load`. One array of numbers comes back on the device, and bfloat16 as itself."""
    values = np.load(file, *args, **kwargs)
    if isinstance(values, np.ndarray) and values.dtype == "V2":  # NumPy's files know no bfloat16.
        values = values.view(dtypes.bfloat16)
    is_array = isinstance(values, np.ndarray) and values.dtype.newbyteorder("=") in dtypes.ALL
    return asarray(values) if is_array else values


def array_repr(
    arr: ArrayLike,
    max_line_width: int | None = None,
    precision: int | None = None,
    suppress_small: bool | None = None,
) -> str:
    """An array as text, with these of NumPy's options for printing."""
    text = np.array_repr(np.asarray(arr), max_line_width, precision, suppress_small)
    return text.replace("array", "Array", 1) if isinstance(arr, Array) else text


def frombuffer(buffer: Any, dtype: DTypeLike = float, count: int = -1, offset: int = 0) -> Array:
    """A vector with a copy of the bytes of a buffer."""
    return array(np.frombuffer(buffer, np.dtype(cast(Any, dtype)), count, offset))


def fromiter(*args: Any, **kwargs: Any) -> Array:
    """A vector of an iterable's numbers, from the arguments of NumPy's `fromiter`."""
    return asarray(np.fromiter(*args, **kwargs))
