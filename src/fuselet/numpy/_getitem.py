"""`x[index]`. An eager loop does little else, so what an index needs is prepared once."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import mul
from typing import Any

from fuselet._api.eager_jit import runner_for
from fuselet._core import caches
from fuselet._core.array import Array, Concrete
from fuselet._core.config import context
from fuselet._core.interpreter import evaluator, state
from fuselet._core.types import dense_strides
from fuselet._primitives.movement import without
from fuselet.numpy._indexing import read
from fuselet.numpy._subscripts import Selection, outline, parse

# Takes the array, the starts that are not zero and the index arrays. It may decline with None.
_Reader = Callable[[Concrete, list[int], list[Array]], Array | None]
_LIMIT = 1024
_readers = caches.Cache()


def get_item(x: Array, index: Any) -> Array:
    """`x[index]`, as in NumPy, except that positions out of range are clamped."""
    is_plain = type(x) is Concrete and x._data is not None and state.interpreter is evaluator
    if is_plain and (found := outline(index, x.type.shape)):
        pattern, starts, indices = found
        key = context(), x.type, x._device, *pattern  # type: ignore[attr-defined]
        reader = _readers.entries.get(key)
        if reader is None:
            reader = caches.remember(_readers.entries, key, _reader(x, index), _LIMIT)
        if (result := reader(x, starts, indices)) is not None:
            return result
    return read(x, *parse(index, x.shape))


def _is_part(selection: Selection) -> bool:
    """Whether it has only some of the elements, which lie side by side in memory and in order."""
    counts, shape = selection.counts, selection.shape
    if (
        selection.picked
        or not 0 < math.prod(counts) < math.prod(shape)
        or set(selection.steps) - {1}
    ):
        return False
    first = next((axis for axis, count in enumerate(counts) if count > 1), len(counts))
    return counts[first + 1 :] == shape[first + 1 :]


def _reader(x: Any, index: Any) -> _Reader:
    """A function that reads with any index of the same outline."""
    now, device = context(), x._device
    if now.checks_values or now.debug_bounds or max(x.shape, default=0) >= 2**31:
        return lambda x, starts, indices: None
    selection, corner, picks = parse(index, x.shape)
    if not _is_part(selection):
        run = runner_for(read, x, selection, corner, picks)
        return lambda x, starts, indices: run((x, *starts, *indices)) if run else None
    kind = x.type.with_shape(without(selection.counts, selection.dropped))
    axes = zip(dense_strides(selection.shape), corner, strict=True)
    strides = [stride * x.dtype.itemsize for stride, start in axes if start]
    copy = None

    def read_part(x: Concrete, starts: list[int], indices: list[Array]) -> Array | None:
        nonlocal copy
        offset = sum(map(mul, starts, strides))
        data = device._part(x._data, offset, kind.nbytes)
        if data is not None:
            return Concrete(kind, data, device)
        copy = copy or runner_for(read, x, selection, corner, ())
        return copy((x, *starts)) if copy else None

    return read_part
