"""Reductions by a given function: over sliding windows, which is pooling, or over whole axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal, to_numpy
from fuselet._core.axes import as_axes, integers
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._primitives.elementwise import convert, select
from fuselet._primitives.movement import Reduction, Sum, dilated, full, replaced
from fuselet._primitives.reduction import Maximum, Minimum, Product
from fuselet._primitives.window import FirstMaximum, FirstMinimum, Window, windows_of
from fuselet.lax import _arithmetic
from fuselet.lax._folding import fold, with_initial_values

Padding = str | Sequence[tuple[int, int]]
Computation = Callable[[Any, Any], Any]

_REDUCTIONS: dict[Computation, type[Reduction]] = {
    _arithmetic.add: Sum,
    _arithmetic.mul: Product,
    _arithmetic.max: Maximum,
    _arithmetic.min: Minimum,
    operator.add: Sum,
    operator.mul: Product,
}
_POOLING: dict[type[Reduction], type[Reduction]] = {Maximum: FirstMaximum, Minimum: FirstMinimum}
_FEW_TAPS = 9  # Up to a window of 3 x 3, a second pass over memory costs more than it saves.


def padtype_to_pads(
    in_shape: Sequence[int],
    window_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: str,
) -> list[tuple[int, int]]:
    """The padding before and after each axis that "VALID", "SAME" or "SAME_LOWER" stands for."""
    padding = padding.upper()
    one_of("a window", "padding", padding, ["VALID", "SAME", "SAME_LOWER"])
    pads = []
    for length, size, stride in zip(
        *map(integers, (in_shape, window_shape, window_strides)), strict=True
    ):
        total = 0 if padding == "VALID" else max((length - 1) // stride * stride + size - length, 0)
        before = (total + (padding == "SAME_LOWER")) // 2
        pads.append((before, total - before))
    return pads


def per_axis(name: str, values: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """A positive integer for each of `rank` axes; None stands for ones."""
    found = (1,) * rank if values is None else integers(values)
    if len(found) != rank or min(found, default=1) < 1:
        raise TypeError(located(f"`{name}` must hold {rank} positive integers, not {found}."))
    return found


def padded_windows(
    shape: Shape, padding: Padding, sizes: Shape, strides: Shape, dilations: Shape, spreads: Shape
) -> tuple[Window, ...]:
    if isinstance(padding, str):
        padding = padtype_to_pads(shape, list(map(dilated, sizes, dilations)), strides, padding)
    if len(padding) != len(shape) or not all(
        hasattr(p, "__len__") and len(p) == 2 for p in padding
    ):
        needs = f'"SAME", "VALID" or {len(shape)} pairs (before, after)'
        raise ValueError(located(f"`padding` must be {needs}, not {padding}."))
    each = zip(sizes, strides, dilations, map(integers, padding), spreads, strict=True)
    return tuple(
        Window(size, stride, dilation, before, after, spread)
        for size, stride, dilation, (before, after), spread in each
    )


def _starting_from(initial: Array, computation: Computation, result: Array) -> Array:
    """Take the initial value into a result, unless it is known to change nothing."""
    identity = _REDUCTIONS[computation](()).identity(result.dtype)
    if isinstance(initial, Literal) and to_numpy(initial) == identity:
        return result
    changed: Array = computation(initial, result)
    return changed


def _pooled_at_once(x: Array, kind: type[Reduction], windows: Sequence[Window]) -> Array:
    taps = tuple(range(1, 2 * x.ndim, 2))
    seen = windows_of(x, windows, kind(taps).identity(x.dtype))
    return _POOLING.get(kind, kind)(taps)(seen) if taps else x


@eager_jit
def _pooled(x: Array, kind: type[Reduction], windows: tuple[Window, ...]) -> Array:
    """Large windows that overlap go axis by axis, which adds their sides in place of multiplying.

    The last axis goes first, so that the first extreme element is the same either way.
    """
    axes = [axis for axis, window in enumerate(windows) if window != Window()]
    taps, places = math.prod(w.size for w in windows), map(Window.places, windows, x.shape)
    if len(axes) < 2 or taps <= _FEW_TAPS or taps * math.prod(places) <= 2 * x.size:
        return _pooled_at_once(x, kind, windows)
    y = x if kind in _POOLING else convert(x, dtypes.widened(x.dtype))
    for axis in reversed(axes):
        y = _pooled_at_once(y, kind, replaced([Window()] * x.ndim, axis, windows[axis]))
    return convert(y, x.dtype, x.weak_type)


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Computation,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """Reduce each window of an array, or of a pytree of arrays, starting from `init_value`.

    With `lax.max` or `lax.min`, a window's gradient goes to its first extreme element.
    """
    arrays, initial, structure = with_initial_values("reduce_window", operand, init_value)
    x = arrays[0]
    windows = padded_windows(
        x.shape,
        padding,
        per_axis("window_dimensions", window_dimensions, x.ndim),
        per_axis("window_strides", window_strides, x.ndim),
        per_axis("window_dilation", window_dilation, x.ndim),
        per_axis("base_dilation", base_dilation, x.ndim),
    )
    if structure._kind is None and computation in _REDUCTIONS:
        return _starting_from(
            initial[0], computation, _pooled(x, _REDUCTIONS[computation], windows)
        )
    inside = windows_of(full(x.type.with_dtype(dtypes.bool_), True), windows, False)
    pairs = zip(arrays, initial, strict=True)
    seen = [select(inside, windows_of(array, windows), start) for array, start in pairs]
    return fold(computation, seen, initial, structure, range(1, 2 * x.ndim, 2))


@takes_out_sharding
def reduce(
    operands: Any,
    init_values: Any,
    computation: Computation,
    dimensions: Sequence[int],
    out_sharding: Any = None,
) -> Any:
    """Reduce some axes of an array, or of a pytree of arrays, with an associative function."""
    arrays, initial, structure = with_initial_values("reduce", operands, init_values)
    axes = tuple(sorted(as_axes(dimensions, arrays[0].ndim)))
    if structure._kind is None and computation in _REDUCTIONS and axes:
        return _starting_from(initial[0], computation, _REDUCTIONS[computation](axes)(arrays[0]))
    return fold(computation, arrays, initial, structure, axes)
