"""Parsing what stands between square brackets into a static `Selection` and its operands.

An index first narrows each axis to a span, and then arrays pick positions along some axes. Where
the spans start is an operand, so that an eager loop over `x[i]` or `x[i : i + n]` runs one program.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from fuselet._control.callback import check_index
from fuselet._core import caches, dtypes, errors
from fuselet._core.array import Array, Concrete, as_array
from fuselet._core.config import context
from fuselet._core.device import unplaced
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet.numpy._conversion import asarray


class Selection(NamedTuple):
    """All that is static about an index."""

    shape: Shape  # Of the indexed array, with an axis of size 1 for each None.
    counts: Shape  # How many positions each span has.
    steps: tuple[int, ...]
    picked: tuple[int, ...]  # The axes that arrays index. Their spans are whole.
    dropped: tuple[int, ...]  # The axes that static integers index.
    separated: bool  # Whether something stands between two arrays, which puts their axes first.

    @property
    def extents(self) -> Shape:
        """The shape of the smallest block that holds all the spans."""
        pairs = zip(self.counts, self.steps, strict=True)
        return tuple(count and (count - 1) * abs(step) + 1 for count, step in pairs)


class Subscript(NamedTuple):
    selection: Selection
    starts: tuple[int | None, ...]  # The corner of that block; None is zero.
    indices: tuple[Any, ...]  # One for each picked axis.


_LIMIT = 1024
_known: dict[Hashable, tuple[Selection, tuple[int | None, ...]]] = {}  # By shape and outline.


def _as_item(item: Any) -> Any:
    """None, an ellipsis, a slice, a Python int, an integer Array or a boolean NumPy array."""
    if item is None or item is ... or type(item) in (slice, int):
        return item
    if isinstance(item, list | tuple | range):
        item = asarray(item) if len(item) else np.zeros(0, np.int32)
    if isinstance(item, Array) and item.dtype == dtypes.bool_:
        return item._values(errors.NonConcreteBooleanIndexError, "uses as a mask")
    if not isinstance(item, Array):
        is_integer = isinstance(item, SupportsIndex) and not isinstance(item, bool)
        item = np.asarray(
            operator.index(item) if is_integer and not hasattr(item, "dtype") else item
        )
        if item.dtype.kind in "iu":
            limits = np.iinfo(dtypes.canonical(item.dtype))
            return as_array(item.clip(limits.min, limits.max)) if item.ndim else int(item)
    if item.dtype not in dtypes.INTEGERS and item.dtype != dtypes.bool_:
        advice = "Use integers, slices, None, an ellipsis, or arrays of integers or booleans."
        raise TypeError(located(f"cannot index with values of dtype {item.dtype}. {advice}"))
    return item


def _axes_used(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if isinstance(item, np.ndarray) else 1


def _per_axis(items: Sequence[Any], shape: Shape) -> Iterator[tuple[Any, int]]:
    """One slice, integer or array for each axis, old or new, with the size of the axis."""
    spare = len(shape) - sum(map(_axes_used, items))
    ellipses = sum(item is ... for item in items)
    if spare < 0:
        raise IndexError(located(f"too many indices for an array of shape {shape}."))
    if ellipses > 1:
        raise IndexError(located("an index can have only one ellipsis."))
    sizes = iter(shape)
    for item in items if ellipses else (*items, ...):
        if item is None:
            yield slice(None), 1
        elif item is ...:
            yield from [(slice(None), next(sizes)) for _ in range(spare)]
        elif isinstance(item, np.ndarray):
            covered = tuple(next(sizes) for _ in item.shape)
            if covered != item.shape:
                raise IndexError(located(f"a mask of shape {item.shape} does not fit {covered}."))
            yield from zip(
                map(as_array, np.atleast_1d(item).nonzero()), covered or (1,), strict=True
            )
        else:
            yield item, next(sizes)


def _span(item: slice, size: int) -> range:
    try:
        return range(*item.indices(size))
    except (errors.TracerIntegerConversionError, errors.ConcretizationTypeError):
        advice = "Use lax.dynamic_slice or lax.dynamic_update_slice for a block of static size."
        raise IndexError(located(f"the bounds of a slice must be static. {advice}")) from None


def _as_written(item: Any, items: Sequence[Any], written: Sequence[Any]) -> Any:
    """An item with its values, if it was written as a list of numbers or a NumPy array."""
    original = next((old for new, old in zip(items, written, strict=True) if new is item), item)
    if isinstance(original, list | tuple | range) and all(type(n) is int for n in original):
        return original
    return original if isinstance(original, np.ndarray) else item


def _index_array(item: Any, size: int) -> Concrete | None:
    """An array of integers that is on a device already, or that is in range and can be uploaded."""
    if type(item) is list and set(map(type, item)) == {int}:
        item = np.array(item)
    if type(item) is np.ndarray and item.dtype.kind in "iu" and item.ndim and item.size:
        item = as_array(item) if size < 2**31 and -size <= item.min() <= item.max() < size else None
    is_live = type(item) is Concrete and item._data is not None and item._device is not unplaced
    return item if is_live and item.dtype in dtypes.INTEGERS else None


def outline(index: Any, shape: Shape) -> tuple[list[Hashable], list[int], list[Array]] | None:
    """What decides an index's `Selection`, the starts that are not zero, and the index arrays.

    It gives None for a rare index, such as a mask, and for one that may deserve a warning.
    """
    pattern: list[Hashable] = []
    arrays: list[Array] = []
    items, starts, axis = index if type(index) is tuple else (index,), [], 0
    try:
        for item in items:
            kind = type(item)
            if kind is slice:
                start, stop, step = item.indices(shape[axis])
                count = stop - start if step == 1 else len(range(start, stop, step))
                if count <= 0:
                    return None
                if step < 0:
                    start += (count - 1) * step
                pattern.append((count, step, start > 0))
            elif kind is int or issubclass(kind, np.integer):
                size = shape[axis]
                if not -size <= item < size:
                    return None
                start = int(item) % size
                pattern.append(start > 0)
            elif item is None or item is ...:
                pattern.append(item)
                if item is ...:
                    later = items[len(pattern) :]
                    axis = len(shape) - len([each for each in later if each is not None])
                continue
            elif (array := _index_array(item, shape[axis])) is not None:
                start = 0
                pattern.append((array.type, array._device))
                arrays.append(array)
            else:
                return None
            if start:
                starts.append(start)
            axis += 1
    except (IndexError, TypeError, ValueError):  # `parse` says what is wrong.
        return None
    if arrays and (True in pattern or False in pattern):  # Beside an array, an integer is one too.
        return None
    return pattern, starts, arrays


def parse(index: Any, shape: Shape, wrap: bool = True, checked: bool = True) -> Subscript:
    """Take an index into an array of this shape apart. `wrap` lets negatives count from the end.

    If `checked`, a position out of range is taken for a mistake.
    """
    found = outline(index, shape) if wrap and not context().debug_bounds else None
    if found is None:
        return _parse(index, shape, wrap, checked)
    pattern, starts, arrays = found
    key = shape, *pattern
    selection, model = _known.get(key) or caches.remember(
        _known, key, _parse(index, shape, wrap, checked)[:2], _LIMIT
    )
    moved = iter(starts)
    return Subscript(selection, tuple([start and next(moved) for start in model]), tuple(arrays))


def _parse(index: Any, shape: Shape, wrap: bool, checked: bool) -> Subscript:
    written = index if isinstance(index, tuple) else (index,)
    items = [_as_item(item) for item in written]
    axes = list(_per_axis(items, shape))
    has_arrays = any(isinstance(item, Array) and item.ndim for item, _ in axes)
    spans, dropped, picks = [], [], {}
    for axis, (item, size) in enumerate(axes):
        if isinstance(item, slice):
            spans.append(_span(item, size))
        elif size == 0 and (isinstance(item, int) or item.size):
            raise IndexError(located(f"cannot pick an element of an empty axis of shape {shape}."))
        elif isinstance(item, int) and (-size if wrap else 0) <= item < size and not has_arrays:
            spans.append(range(item % size, item % size + 1))
            dropped.append(axis)
        else:
            if checked:
                check_index(_as_written(item, items, written), size, wrap)
            spans.append(range(size))
            picks[axis] = max(-size - 1, min(item, size)) if isinstance(item, int) else item
    places = [k for k, item in enumerate(items) if isinstance(item, int | Array | np.ndarray)]
    selection = Selection(
        shape=tuple(size for _, size in axes),
        counts=tuple(map(len, spans)),
        steps=tuple(span.step if len(span) > 1 else 1 for span in spans),
        picked=tuple(picks),
        dropped=tuple(dropped),
        separated=has_arrays and places[-1] - places[0] >= len(places),
    )
    starts = tuple((min(span[0], span[-1]) or None) if span else None for span in spans)
    return Subscript(selection, starts, tuple(picks.values()))
