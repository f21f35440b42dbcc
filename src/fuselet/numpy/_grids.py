"""Arrays that are written as subscripts: `mgrid`, `ogrid`, `r_` and `c_`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuselet._api.vmap import vmap
from fuselet._core.array import Array
from fuselet._core.axes import as_shape
from fuselet._core.source import located
from fuselet._core.typing import DTypeLike
from fuselet.numpy._conversion import array, asarray
from fuselet.numpy._creation import arange, linspace, meshgrid
from fuselet.numpy._joining import concatenate, stack
from fuselet.numpy._shapes import moveaxis


def _line(span: slice) -> Array:
    """The values of a slice. An imaginary step is their number, and then the end is included."""
    start, step = (default if x is None else x for x, default in ((span.start, 0), (span.step, 1)))
    if isinstance(step, complex):
        line: Array = linspace(start, span.stop, int(abs(step)))
        return line
    return arange(start, span.stop, step)


class Grid:
    """Indexing it with a slice for each axis gives the coordinates of a grid's points."""

    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Array | Any:
        if isinstance(key, slice):
            return _line(key)
        axes = meshgrid(*map(_line, key), indexing="ij", sparse=self._sparse)
        return list(axes) if self._sparse else stack(axes) if axes else arange(0)


class Joiner:
    """Indexing it joins arrays, numbers and slices along an axis.

    A first item such as "0,2,-1" sets that axis, the least number of axes, and where a shorter
    item's own axes start. "r" and "c" make a vector into a row or a column.
    """

    def __init__(self, *settings: int) -> None:
        self._settings = settings

    def __getitem__(self, key: Any) -> Array:
        items = list(key) if isinstance(key, tuple) else [key]
        directive = items.pop(0) if isinstance(items[0], str) else ""
        try:
            given = [] if directive in ("", "r", "c") else list(map(int, directive.split(",")))
            axis, ndmin, start = *given, *self._settings[len(given) :]
        except ValueError:
            needs = '"r", "c", or up to three integers with commas'
            raise ValueError(located(f"a directive is {needs}, not {directive!r}.")) from None
        parts = []
        for item in items:
            x = _line(item) if isinstance(item, slice) else asarray(item)
            first = start % (added + 1) if (added := ndmin - x.ndim) > 0 else 0
            own = range(max(added, 0), max(ndmin, x.ndim))
            parts.append(moveaxis(array(x, ndmin=ndmin), own, range(first, first + x.ndim)))
        joined = concatenate(parts, axis)
        if directive in ("r", "c") and joined.ndim == 1:
            return joined[None] if directive == "r" else joined[:, None]
        return joined


mgrid, ogrid = Grid(sparse=False), Grid(sparse=True)
r_, c_ = Joiner(0, 1, -1), Joiner(-1, 2, 0)


def fromfunction(
    function: Callable[..., Array], shape: Any, *, dtype: DTypeLike = float, **kwargs: Any
) -> Array:
    """The array whose element at each position is `function` of the position's coordinates."""
    sizes = as_shape(shape)

    def mapped(*position: Array) -> Array:
        if len(position) == len(sizes):
            return function(*position, **kwargs)
        return vmap(lambda i: mapped(*position, i))(arange(sizes[len(position)], dtype=dtype))

    return mapped()
