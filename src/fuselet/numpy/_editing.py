"""Copies of an array with elements inserted, replaced or trimmed, or chosen case by case."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import Axes, as_axes
from fuselet._core.choices import ChooseMode, TakeMode
from fuselet._core.options import one_of, unsupported
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.elementwise import stop_gradient
from fuselet._primitives.movement import replaced, slice_axis, without
from fuselet._primitives.promotion import converted, promote
from fuselet.numpy._arguments import known, only_copies, truth, with_axis
from fuselet.numpy._conversion import array, asarray
from fuselet.numpy._creation import arange, zeros, zeros_like
from fuselet.numpy._joining import concatenate, resize, stack
from fuselet.numpy._selecting import take, take_along_axis, where
from fuselet.numpy._shapes import broadcast_arrays, broadcast_to, moveaxis, ravel
from fuselet.numpy._vectorize import vectorize

_FEW_CHOICES = 16  # Up to this many, selecting among them fuses better than a lookup in a stack.


def insert(
    arr: ArrayLike, obj: ArrayLike | slice, values: ArrayLike, axis: int | None = None
) -> Array:
    """The array with values put in front of some positions along an axis."""
    x, along = with_axis(arr, axis)
    length, new = x.shape[along], array(values, x.dtype, ndmin=x.ndim)
    places = arange(*obj.indices(length)) if isinstance(obj, slice) else asarray(obj)
    if places.ndim > 1 or (places.size and places.dtype not in dtypes.INTEGERS):
        raise ValueError(located(f"insert needs integers or a slice, not {places.type}."))
    new = new if places.ndim else moveaxis(new, 0, along)
    count = new.shape[along] if places.size == 1 else places.size
    places = broadcast_to(places.astype(dtypes.int32), (count,))
    places = where(places < 0, places + length, places).clip(0, length)
    places = places + places.argsort(stable=True).argsort()
    # Each position of the result reads an old element, or one of the new ones after them.
    sources = zeros(length + count, dtypes.int32).at[places].set(arange(count) + 1)
    olds = arange(length + count) - (sources > 0).cumsum()
    both = concatenate([x, broadcast_to(new, replaced(x.shape, along, count))], along)
    return take(both, where(sources > 0, sources + (length - 1), olds), along, mode="clip")


def put(
    a: ArrayLike,
    ind: ArrayLike,
    v: ArrayLike,
    mode: TakeMode | None = None,
    *,
    inplace: bool = True,
) -> Array:
    """Replace elements of the flattened array by `v`, repeated. It needs `inplace=False`."""
    only_copies(inplace)
    one_of("put", "mode", mode, (None, "clip", "wrap"))
    x, places, values = as_array(a), ravel(ind), ravel(v)
    if not (x.size and places.size and values.size):
        return x
    if mode is not None:
        places = places % x.size if mode == "wrap" else places.clip(0, x.size - 1)
    return ravel(x).at[places].set(resize(values, places.shape), mode="clip").reshape(x.shape)


def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> Array:
    """Replace the elements under a mask by `vals`, in turn. It needs `inplace=False`."""
    only_copies(inplace)
    x, chosen, values = as_array(arr), truth(ravel(mask)), ravel(vals)
    if chosen.size != x.size or not values.size:
        shown = f"{chosen.size} flags and {values.size} values"
        raise ValueError(located(f"place needs {x.size} flags and some values, not {shown}."))
    new = take(converted(values, x.dtype), chosen.cumsum() - 1, mode="wrap")
    result: Array = where(chosen, new, ravel(x))
    return result.reshape(x.shape)


def choose(
    a: ArrayLike,
    choices: Array | np.ndarray | Sequence[ArrayLike],
    out: None = None,
    mode: ChooseMode = "raise",
) -> Array:
    """At each position, the element of the choice that `a` names. Under `jit`, set a `mode`."""
    unsupported("choose", out=out)
    one_of("choose", "mode", mode, ChooseMode)
    index, count = as_array(a), len(choices)
    if index.dtype not in dtypes.INTEGERS:
        raise ValueError(located(f"choose needs integers, not {index.type}."))
    if mode == "raise":
        values = known(a, 'calls choose with mode "raise" on')
        if ((values < 0) | (values >= count)).any():
            raise ValueError(located(f"choose got an index outside its {count} choices."))
    index = index.astype(dtypes.int32) if index.dtype.itemsize < 4 else index
    index = index % count if mode == "wrap" else index.clip(0, count - 1)
    index, result, *others = broadcast_arrays(index, *promote(*choices))
    if count > _FEW_CHOICES:
        return take_along_axis(stack([result, *others]), index[None], 0)[0]
    for number, other in enumerate(others, 1):
        result = where(index == number, other, result)
    return result


def piecewise(
    x: ArrayLike,
    condlist: Array | Sequence[ArrayLike],
    funclist: list[ArrayLike | Callable[..., Array]],
    *args: Any,
    **kw: Any,
) -> Array:
    """For each element, the function or constant of the last condition that holds.

    One more function than conditions is the default, which is otherwise zero.
    """
    at, conditions = as_array(x), asarray(condlist, dtypes.bool_)
    conditions = conditions[None] if conditions.ndim <= at.ndim else conditions
    if len(funclist) - len(conditions) not in (0, 1):
        counts = f"{len(conditions)} conditions need as many functions or one more"
        raise ValueError(located(f"{counts}, not {len(funclist)}."))
    result, free = zeros_like(at), zeros(at.shape, dtypes.bool_) == 0
    for number in [*reversed(range(len(conditions))), *range(len(conditions), len(funclist))]:
        here = free & conditions[number] if number < len(conditions) else free
        piece, free = funclist[number], free & ~here
        if callable(piece):  # Elsewhere its slope may be NaN, which must not reach the gradient.
            seen = where(here, at, stop_gradient(at))
            piece = vectorize(lambda y, piece=piece: piece(y, *args, **kw))(seen)
        result = where(here, converted(piece, at.dtype), result)
    return result


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axes = None) -> Array:
    """The array without the zeros at the front ("f") and the back ("b") of some axes."""
    one_of("trim_zeros", "trim", trim.lower(), ("f", "b", "fb", "bf"))
    x, flags = as_array(filt), known(filt, "calls trim_zeros on") != 0
    for along in as_axes(axis, x.ndim):
        (kept,) = flags.any(without(range(x.ndim), [along])).nonzero()
        start = int(kept[0]) if kept.size and "f" in trim.lower() else 0
        stop = 0 if not kept.size else int(kept[-1]) + 1 if "b" in trim.lower() else x.shape[along]
        x = slice_axis(x, along, start, stop)
    return x
