"""Splits a pointwise body that loads across its stores into two, which meet in shared memory.

    y[i] = x[n * (i % m) + i // m] + 1      =>      tile[r, c] = x[n * c + r]     with r fastest
                                                    y[m * r + c] = tile[r, c] + 1  with c fastest

Both then access global memory in the order in which it lies.
"""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import (
    COLUMN,
    ROW,
    Expression,
    KernelBody,
    KernelParameter,
    Store,
    Substitution,
)
from fuselet._compiler.kernel_ir.index import Index, Term, counter
from fuselet._core.integers import ceiling, power_of_two, rounded_up

_TILE_BYTES = 16 << 10
_TILE_ELEMENTS = 1 << 12
_LONGEST_INNER_BYTES = 64  # A longer run fills whole sectors without any help.


class Transposition(NamedTuple):
    """The loop is a matrix of rows `pitch` long, and a load walks down it, `inner` columns wide."""

    pitch: int
    inner: int
    height: int  # So many rows are contiguous for the load.


class Tiled(NamedTuple):
    """Each body comes with the rows and columns of its part of one tile."""

    loading: KernelBody  # Its loop is the transpose of the other's.
    loading_tile: tuple[int, int]
    storing: KernelBody
    storing_tile: tuple[int, int]
    shared: tuple[KernelParameter, ...]
    shared_elements: int

    @property
    def grid(self) -> tuple[int, int]:
        """The number of tiles down and across the storing body."""
        rows, columns = self.storing_tile
        return ceiling(self.storing.rows, rows), ceiling(self.storing.columns, columns)


def _period(term: Term) -> int | None:
    """After how many columns a term changes, if it is one digit of the column."""
    if term.kind == "counter":
        return 1
    inner = term.base.sole_term if isinstance(term.base, Index) else None
    period = _period(inner) if inner else None
    return period and period * (term.size if term.kind == "quotient" else 1)


def _transposition(load: Expression, size: int) -> Transposition | None:
    assert load.index is not None
    inner = 1
    for term, weight in reversed(load.index.terms):
        period = _period(term)
        if period is None:
            continue
        if period == inner == abs(weight):
            inner *= term.high + 1
        elif period > inner and period % inner == size % period == 0 and abs(weight) <= 2 * inner:
            is_short = inner * load.dtype.itemsize < _LONGEST_INNER_BYTES
            # A load that stays the same along the rows, as a bias may, needs no tile.
            moves = any(_period(other) == inner for other, _ in load.index.terms)
            return Transposition(period, inner, term.high + 1) if is_short and moves else None
        else:
            break
    return None


def _tile(transposition: Transposition, rows: int, elements: int) -> tuple[int, int]:
    """A tile as square as the matrix allows. A short side is taken whole, so no thread idles."""
    pitch, inner, height = transposition
    side = 1 << (elements // inner).bit_length() // 2

    def evenly(length: int, most: int) -> int:
        return length if length <= most else rounded_up(ceiling(length, ceiling(length, most)), 8)

    across = pitch // inner
    if across <= 2 * side and across <= height:
        return min(rows, power_of_two(elements // pitch + 1) // 2), pitch
    down = height if height < side else side
    return down, inner * evenly(across, max(8, power_of_two(elements // inner // down + 1) // 2))


@lru_cache(256)
def folded(body: KernelBody, pitch: int) -> KernelBody:
    """A pointwise body as rows of `pitch` elements."""
    rows = body.columns // pitch
    place = Substitution({COLUMN: counter(ROW, rows) * pitch + counter(COLUMN, pitch)})
    return KernelBody(rows, pitch, body.parameters, tuple(map(place.store, body.stores)))


@lru_cache(256)
def tiled(body: KernelBody) -> Tiled | None:
    """The two bodies, or None if no load of a pointwise body is transposed."""
    loads = (x for x in body.expressions() if x.kind == "load" and x.index)
    found = {x: how for x in loads if (how := _transposition(x, body.columns))}
    weights: Counter[Transposition] = Counter()
    for load, how in found.items():
        weights[how] += load.dtype.itemsize
    if not weights:
        return None
    ((how, nbytes),) = weights.most_common(1)
    elements = min(_TILE_ELEMENTS, power_of_two(_TILE_BYTES // nbytes + 1) // 2)
    if elements < 16 * how.inner:
        return None
    rows, (pitch, inner, _) = body.columns // how.pitch, how
    down, across = _tile(how, rows, elements)
    # An odd number of words between the tile's rows spreads a column over all banks.
    staged = [load for load, other in found.items() if other == how and load.index]
    word = max(1, 4 // min(load.dtype.itemsize for load in staged))
    stride = (ceiling(across, word) | 1) * word
    shared = [KernelParameter(len(body.parameters) + n, x.dtype, 1) for n, x in enumerate(staged)]

    def placed(row: Index, column: Index) -> tuple[Substitution, Index]:
        return Substitution({COLUMN: row * pitch + column}), row % down * stride + column % across

    along = counter(COLUMN, rows * inner)
    place, at = placed(along // inner, counter(ROW, pitch // inner) * inner + along % inner)
    fills = [Store("element", tile, at, place(x)) for tile, x in zip(shared, staged, strict=True)]
    place, at = placed(counter(ROW, rows), counter(COLUMN, pitch))
    for tile, load in zip(shared, staged, strict=True):
        place.done[load] = ir.load(tile, load.dtype, at)
    return Tiled(
        KernelBody(pitch // inner, rows * inner, body.parameters, tuple(fills)),
        (across // inner, down * inner),
        KernelBody(rows, pitch, body.parameters, tuple(map(place.store, body.stores))),
        (down, across),
        tuple(shared),
        down * stride,
    )
