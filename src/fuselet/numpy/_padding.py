"""`pad`, which grows one axis after the other by a pair of borders."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._composite.extension import Borders, Extend
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import integers, is_sequence
from fuselet._core.choices import PadMode
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike
from fuselet._primitives import arithmetic, movement
from fuselet._primitives.arithmetic import sub
from fuselet._primitives.movement import broadcast_to, concatenate, replaced, slice_axis
from fuselet._primitives.promotion import converted, like
from fuselet.numpy import _arithmetic, _reductions
from fuselet.numpy._arguments import known
from fuselet.numpy._creation import linspace
from fuselet.numpy._moments import mean
from fuselet.numpy._quantiles import median
from fuselet.numpy._shapes import squeeze
from fuselet.numpy._vectorize import apply_along_axis

_STATISTICS: dict[str, Callable[..., Array]] = {
    "maximum": _reductions.max,
    "minimum": _reductions.min,
    "mean": mean,
    "median": median,
}
# The one keyword that each mode takes, if any.
_OPTIONS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
    **dict.fromkeys(("edge", "empty", "wrap"), ""),
}


def _pairs(name: str, value: Any, ndim: int) -> list[tuple[Any, Any]]:
    """What is given for all axes at once, or for each, as a (before, after) for each."""
    if isinstance(value, Mapping):
        raise TypeError(located(f"{name} must be a number or pairs of them, not a dict."))
    leaves: list[Any] = []

    def numbered(item: Any) -> Any:  # NumPy broadcasts the numbers, as it cannot hold tracers.
        if is_sequence(item):
            return list(map(numbered, item))
        leaves.append(item)
        return len(leaves) - 1

    try:
        table = np.broadcast_to(numbered(value), (ndim, 2))
    except ValueError:
        advice = "Give one value, a (before, after) pair, or a pair for each axis."
        raise ValueError(located(f"{name}={value} does not fit {ndim} axes. {advice}")) from None
    return [(leaves[before], leaves[after]) for before, after in table]


def _bordered(x: Array, axis: int, widths: Sequence[int], borders: Iterable[Array]) -> Array:
    before, after = (
        broadcast_to(b, replaced(x.shape, axis, n)) for b, n in zip(borders, widths, strict=True)
    )
    return concatenate([before] * (widths[0] > 0) + [x] + [after] * (widths[1] > 0), axis)


def _ends(x: Array, axis: int, lengths: Sequence[int | None] = (1, 1)) -> tuple[Array, Array]:
    size = x.shape[axis]
    first, last = (size if n is None else min(n, size) for n in lengths)
    return slice_axis(x, axis, 0, first), slice_axis(x, axis, size - last, size)


def _statistics_of_ends(
    x: Array, axis: int, mode: PadMode, lengths: Sequence[int | None]
) -> list[Array]:
    if any(length is not None and length < 1 for length in lengths):
        raise ValueError(located(f"stat_length must be positive, not {lengths}."))
    borders = [_STATISTICS[mode](end, axis, keepdims=True) for end in _ends(x, axis, lengths)]
    return [like(b if x.dtype in dtypes.INEXACT else _arithmetic.round(b), x) for b in borders]


def _ramp(edge: Array, end: ArrayLike, width: int, axis: int) -> Array:
    """Values that run from `end` towards an edge."""
    return linspace(end, squeeze(edge, axis), width, endpoint=False, dtype=edge.dtype, axis=axis)


def _mirrored_oddly(x: Array, axis: int, widths: Sequence[int], repeat_edge: bool) -> Array:
    skip = int(not repeat_edge and x.shape[axis] > 1)
    period = x.shape[axis] - skip
    for side, width in enumerate(widths):
        for done in range(0, width, period):
            count, size = min(period, width - done), x.shape[axis]
            start = size - skip - count if side else skip
            image = movement.reverse(slice_axis(x, axis, start, start + count), [axis])
            edge = _ends(x, axis)[side]
            image = arithmetic.add(edge, sub(edge, image))
            x = concatenate([x, image] if side else [image, x], axis)
    return x


@eager_jit
def _pad_with_number(x: Array, widths: Sequence[Shape], value: Any) -> Array:
    filler = known(converted(value, x.dtype), "pads with")[()]
    return movement.pad(x, filler, [(before, after, 0) for before, after in widths])


@eager_jit
def _pad(
    x: Array,
    widths: Sequence[Shape],
    mode: PadMode,
    values: Sequence[Sequence[ArrayLike]],
    option: Any,
) -> Array:
    for axis, pair in enumerate(widths):
        if pair == (0, 0):
            continue
        if mode == "constant":
            x = _bordered(x, axis, pair, [converted(v, x.dtype, x.weak_type) for v in values[axis]])
        elif x.shape[axis] == 0:
            raise ValueError(located(f"the mode {mode!r} cannot extend an empty axis of {x.type}."))
        elif mode == "linear_ramp":
            before, after = map(partial(_ramp, axis=axis), _ends(x, axis), values[axis], pair)
            x = _bordered(x, axis, pair, [before, movement.reverse(after, [axis])])
        elif mode in _STATISTICS:
            lengths = _pairs("stat_length", option, x.ndim)[axis]
            x = _bordered(x, axis, pair, _statistics_of_ends(x, axis, mode, lengths))
        elif option == "odd":
            x = _mirrored_oddly(x, axis, pair, mode == "symmetric")
        else:
            one_of("pad", "reflect_type", option, (None, "even", "odd"))
            x = Extend(replaced([Borders()] * x.ndim, axis, Borders(pair[0], pair[1], mode)))(x)
    return x


def pad(
    array: ArrayLike, pad_width: Any, mode: PadMode | Callable[..., Any] = "constant", **kwargs: Any
) -> Array:
    """Add borders, in any of NumPy's modes. A function as the mode returns each padded row."""
    x = as_array(array)
    widths = [integers(pair) for pair in _pairs("pad_width", pad_width, x.ndim)]
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(located(f"pad widths cannot be negative, as in {pad_width}. Use lax.pad."))
    if callable(mode):
        x = _pad_with_number(x, widths, 0)
        for axis, pair in enumerate(widths):
            x = apply_along_axis(mode, axis, x, pair, axis, kwargs)
        return x
    one_of("pad", "mode", mode, _OPTIONS)
    name = _OPTIONS[mode]
    if extra := set(kwargs) - {name}:
        raise ValueError(located(f"the pad mode {mode!r} does not take {sorted(extra)}."))
    if mode not in ("constant", "empty", "linear_ramp"):
        return _pad(x, widths, mode, (), kwargs.get(name))
    value = kwargs.get(name, 0)
    if mode != "linear_ramp" and isinstance(value, int | float | complex | np.generic):
        return _pad_with_number(x, widths, value)
    return _pad(x, widths, mode, _pairs(name, value, x.ndim), None)
