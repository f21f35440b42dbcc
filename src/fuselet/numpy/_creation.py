"""New arrays. All are broadcast scalars or functions of an iota, so a kernel never loads them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from fuselet._api.arguments import is_float0
from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit, eager_shortcut
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal, as_array
from fuselet._core.axes import as_axis, as_shape
from fuselet._core.choices import Indexing
from fuselet._core.dtypes import DType
from fuselet._core.mesh import NamedSharding, named
from fuselet._core.options import one_of, unsupported
from fuselet._core.promotion import common_kind, default_int, inexact
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import arithmetic, elementwise, functions, movement
from fuselet._primitives.arithmetic import add, div, floor, mul, sub
from fuselet._primitives.elementwise import convert, equal, less_equal
from fuselet._primitives.movement import broadcast_in_dim, broadcast_to, iota, reshape
from fuselet._primitives.promotion import converted
from fuselet.lax._shapes import in_blocks, sharding_of
from fuselet.numpy._arguments import ShapeLike, dtype_or, known, placed
from fuselet.numpy._conversion import asarray


def full(
    shape: ShapeLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """An array of one value, or of an array broadcast to the shape."""
    if isinstance(
        sharding := named(device if out_sharding is None else out_sharding), NamedSharding
    ):
        return in_blocks(asarray(fill_value, dtype), as_shape(shape), sharding)
    unsupported("full", out_sharding=named(out_sharding))
    return placed(broadcast_to(asarray(fill_value, dtype), as_shape(shape)), device)


@eager_shortcut
def zeros(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """An array of zeros, of the default float dtype unless told."""
    zero = Literal(0, dtypes.canonical(dtype))
    return full(shape, zero, device=device, out_sharding=out_sharding)


@eager_shortcut
def ones(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """An array of ones, of the default float dtype unless told."""
    one = Literal(1, dtypes.canonical(dtype))
    return full(shape, one, device=device, out_sharding=out_sharding)


def empty(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """The same as `zeros`: no array is ever left uninitialised."""
    return zeros(shape, dtype, device=device, out_sharding=out_sharding)


def full_like(
    a: Any,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """As `full`, with the shape and dtype of `a` unless told."""
    model = a if hasattr(a, "shape") and hasattr(a, "dtype") else as_array(a)
    weak_type = dtype is None and getattr(model, "weak_type", False)
    dtype = dtypes.canonical(model.dtype if dtype is None else dtype)
    if dtype is dtypes.key and type(fill_value) is int:
        value: Array = Literal(fill_value, dtype)
    else:
        value = converted(fill_value, dtype, weak_type)
    device = sharding_of(model, shape) if device is None else device
    shape = model.shape if shape is None else shape
    return full(shape, value, device=device, out_sharding=out_sharding)


def zeros_like(
    a: Any,
    dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Zeros with the shape and dtype of `a` unless told."""
    if is_float0(a) and dtype is None and shape is None:
        return cast(Array, a)
    return full_like(a, 0, dtype, shape, device=device, out_sharding=out_sharding)


def ones_like(
    a: Any,
    dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Ones with the shape and dtype of `a` unless told."""
    return full_like(a, 1, dtype, shape, device=device, out_sharding=out_sharding)


def empty_like(
    prototype: Any,
    dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None,
    *,
    device: Any = None,
) -> Array:
    """The same as `zeros_like`."""
    return zeros_like(prototype, dtype, shape, device=device)


def _counting_dtype(dtype: DType) -> DType:
    """A dtype that can count as far as any axis goes, and then be converted to `dtype`."""
    if dtype in dtypes.INEXACT:
        return dtypes.widened(dtype)
    return dtype if dtype.itemsize >= 4 else dtypes.int32


@eager_jit
def _progression(start: Array | None, step: Array | None, size: int, dtype: DType) -> Array:
    values = iota(_counting_dtype(dtype), (size,))
    values = values if step is None else mul(values, step)
    return convert(values if start is None else add(values, start), dtype)


@takes_out_sharding
def arange(
    start: ArrayLike,
    stop: ArrayLike | None = None,
    step: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Evenly spaced values from `start` up to `stop`, excluded. The bounds must be static."""
    given = [bound for bound in (start, stop, step) if bound is not None]
    dtype = common_kind(*given)[0] if dtype is None else dtypes.canonical(dtype)
    bounds = (0, start) if stop is None else (start, stop)
    first, end, stride = (
        known(bound, "takes the size of an arange from").item()
        for bound in (*bounds, 1 if step is None else step)
    )
    if complex in map(type, (first, end, stride)):
        raise ValueError(located("arange cannot count in complex steps. Use linspace."))
    if stride == 0:
        raise ValueError(located("the step of arange cannot be zero."))
    if not math.isfinite(end - first) or math.isnan(stride):
        raise ValueError(located(f"arange cannot count from {first} to {end} by {stride}."))
    exact = all(isinstance(bound, int) for bound in (first, end, stride))
    size = len(range(first, end, stride)) if exact else max(math.ceil((end - first) / stride), 0)
    counting = _counting_dtype(dtype)
    offset, scale = (
        None if value == neutral else Literal(np.asarray(value).astype(counting)[()], counting)
        for value, neutral in ((first, 0), (stride, 1))
    )
    return placed(_progression(offset, scale, size, dtype), device)


@eager_jit
def _spaced(
    start: ArrayLike, stop: ArrayLike, num: int, endpoint: bool, dtype: DType, axis: int
) -> tuple[Array, Array]:
    """The values, not yet rounded to a narrow dtype, and the step between them."""
    first, last = (converted(x, dtypes.widened(inexact(dtype))) for x in (start, stop))
    shape = elementwise.broadcast_shapes("linspace", first.shape, last.shape)
    steps = num - endpoint
    position = iota(first.dtype, (num, *shape))
    share = div(position, max(steps, 1))
    values = add(mul(first, sub(1, share)), mul(last, share))
    if dtype in dtypes.INTEGERS:  # Multiplying first keeps the steps that are whole numbers exact.
        values = floor(add(first, div(mul(sub(last, first), position), max(steps, 1))))
    step = div(sub(last, first), steps if steps > 0 else math.nan)
    values = movement.move_axis(values, 0, as_axis(axis, values.ndim))
    return values, convert(step, inexact(dtype))


def _spacing_dtype(start: ArrayLike, stop: ArrayLike, num: int, dtype: DTypeLike | None) -> DType:
    if operator.index(num) < 0:
        raise ValueError(located(f"the number of samples cannot be negative, as {num} is."))
    ends = [end if type(end) is int else as_array(end) for end in (start, stop)]
    return inexact(common_kind(*ends)[0]) if dtype is None else dtypes.canonical(dtype)


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` their distance."""
    dtype = _spacing_dtype(start, stop, num, dtype)
    values, step = _spaced(start, stop, operator.index(num), endpoint, dtype, axis)
    values = placed(convert(values, dtype), device)
    return (values, placed(step, device)) if retstep else values


@eager_jit
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    """`base` to the powers that `linspace` gives."""
    dtype = _spacing_dtype(start, stop, num, dtype)
    exponents, _ = _spaced(start, stop, num, endpoint, inexact(dtype), axis)
    return convert(functions.power(converted(base, exponents.dtype), exponents), dtype)


@eager_jit
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    """`num` values from `start` to `stop` with equal ratios between neighbours."""
    dtype = _spacing_dtype(start, stop, num, dtype)
    first, last = (converted(x, dtypes.widened(inexact(dtype))) for x in (start, stop))
    sign = arithmetic.sign(first)
    low, high = (functions.log(div(x, sign)) for x in (first, last))
    exponents, _ = _spaced(low, high, num, endpoint, first.dtype, 0)
    values = convert(mul(functions.exp(exponents), sign), dtype)
    return movement.move_axis(values, 0, as_axis(axis, values.ndim))


@eager_jit
def _band(compare: elementwise.Comparison, shape: Shape, k: ArrayLike, dtype: DType) -> Array:
    """`compare(column, row + k)` at each position of a matrix."""
    offset = as_array(k)
    if offset.shape or offset.dtype not in dtypes.INTEGERS:
        raise ValueError(located(f"the diagonal k must be an integer scalar, not {offset.type}."))
    rows, columns = (iota(dtypes.int32, shape, axis) for axis in (0, 1))
    if not (type(k) is int and k == 0):
        rows = add(rows, convert(offset, dtypes.int32))
    return convert(compare(columns, rows), dtype)


@eager_shortcut
def eye(
    N: int,
    M: int | None = None,
    k: ArrayLike = 0,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
) -> Array:
    """A matrix with ones on its `k`-th diagonal."""
    shape = as_shape((N, N if M is None else M))
    return placed(_band(equal, shape, k, dtypes.canonical(dtype)), device)


def identity(n: int, dtype: DTypeLike | None = None) -> Array:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None) -> Array:
    """A matrix with ones on and below its `k`-th diagonal."""
    return _band(
        less_equal, as_shape((N, N if M is None else M)), k, dtype_or(dtype, dtypes.float32)
    )


def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: Indexing = "xy"
) -> list[Array]:
    """Coordinate grids from vectors. With "xy" indexing, the first two axes are swapped."""
    one_of("meshgrid", "indexing", indexing, Indexing)
    one_of("meshgrid", "copy", copy, (True,))
    vectors = list(map(as_array, xi))
    if any(x.ndim != 1 for x in vectors):
        raise ValueError(located(f"meshgrid needs vectors, not {[x.shape for x in vectors]}."))
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = [vectors[axis].size for axis in axes]
    placements = zip(vectors, axes, strict=True)
    if sparse:
        return [
            reshape(x, movement.replaced([1] * len(axes), axis, x.size)) for x, axis in placements
        ]
    return [broadcast_in_dim(x, shape, (axis,)) for x, axis in placements]


def indices(dimensions: Sequence[int], dtype: DTypeLike | None = None, sparse: bool = False) -> Any:
    """The coordinates of each position of a shape: stacked, or with `sparse` as a tuple."""
    dtype = dtype_or(dtype, default_int())
    grids = meshgrid(*(arange(n, dtype=dtype) for n in dimensions), sparse=sparse, indexing="ij")
    return tuple(grids) if sparse else asarray(grids, dtype)


def _as_index(vector: ArrayLike) -> Array:
    """A mask stands for the positions at which it is true, and an empty list for no positions."""
    x = asarray(vector)
    if x.dtype == dtypes.bool_ and x.ndim == 1:
        return asarray(np.flatnonzero(known(vector, "calls ix_ with the mask")))
    return x if x.size else convert(x, default_int())


def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """Index vectors, shaped so that together they select their whole cross product."""
    return tuple(meshgrid(*map(_as_index, args), sparse=True, indexing="ij"))
