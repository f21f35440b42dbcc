"""Reading and updating a selection. Scalars and slices address a block, and arrays gather."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal, as_array
from fuselet._core.source import located
from fuselet._core.types import Shape, Type
from fuselet._core.typing import ArrayLike
from fuselet._primitives import movement
from fuselet._primitives.compositions import kept
from fuselet._primitives.elementwise import convert, select
from fuselet._primitives.indexing import (
    Combiner,
    DynamicSlice,
    Scatter,
    dynamic_update_slice,
    without_repeats,
)
from fuselet._primitives.movement import (
    broadcast_in_dim,
    broadcast_to,
    reshape,
    take_slice,
    transpose,
    without,
)
from fuselet._primitives.promotion import converted, like, promote
from fuselet.numpy._arithmetic import add, maximum, minimum, multiply
from fuselet.numpy._positions import aligned, as_positions, clamped, filler, gather, in_range
from fuselet.numpy._subscripts import Selection

_ON_BOOLEANS: dict[Combiner, Combiner] = {"add": "max", "mul": "min"}
_SPARSE = 4  # Spans that skip more of their block than this ratio are written one by one.


class _Region:
    """A selection with its operands: a strided block of an array, and a gather within it."""

    def __init__(
        self,
        selection: Selection,
        starts: Sequence[Any],
        indices: Sequence[ArrayLike],
        mode: str,
        wrap: bool,
    ) -> None:
        self.starts = [0 if start is None else start for start in starts]
        self.inside: Array | None = None  # Whether the scalar indices are in range, if it matters.
        sizes = [selection.shape[axis] for axis in selection.picked]
        self.indices = [as_positions(i, n, wrap) for i, n in zip(indices, sizes, strict=True)]
        if self.indices and not any(index.ndim for index in self.indices):
            # Scalars need no gather: each is the start of a span of one element.
            self.inside = in_range(self.indices, sizes) if mode == "fill" else None
            for axis, index in zip(selection.picked, self.indices, strict=True):
                self.starts[axis] = index
            counts = kept(selection.counts, selection.picked)
            dropped = selection.dropped + selection.picked
            selection = selection._replace(counts=counts, picked=(), dropped=dropped)
            self.indices = []
        self.selection = selection
        self.reversed = [axis for axis, step in enumerate(selection.steps) if step < 0]

    def _corner(self) -> list[Array]:
        narrow = max(self.selection.shape, default=0) < 2**31
        corner = [
            s if isinstance(s, Array) else Literal(s, dtypes.int32 if narrow else dtypes.int64)
            for s in self.starts
        ]
        dtype = np.result_type(*(start.dtype for start in corner))
        return [convert(start, dtype) for start in corner]

    def _block(self, x: Array) -> Array:
        extents = self.selection.extents
        if any(isinstance(start, Array) for start in self.starts):
            return DynamicSlice(extents)(x, *self._corner())
        return take_slice(x, [(s, s + n, 1) for s, n in zip(self.starts, extents, strict=True)])

    def read_spans(self, x: Array) -> Array:
        """The elements that the spans cover, before any array picks among them."""
        block = self._block(x)
        strides = zip(block.shape, self.selection.steps, strict=True)
        strided = take_slice(block, [(0, size, abs(step)) for size, step in strides])
        return movement.reverse(strided, self.reversed)

    def write_spans(self, x: Array, values: Array) -> Array:
        """`x` with `values` in place of what `read_spans` gives."""
        if values.size * _SPARSE < math.prod(self.selection.extents):
            shape = values.shape[: self._indexed()[-1] + 1]
            positions = (self._span(axis, shape, axis) for axis in range(len(shape)))
            return Scatter(0, "set", unique=True)(x, values, *positions)
        block = movement.reverse(values, self.reversed)
        if block.shape != self.selection.extents:
            gaps = [(0, 0, abs(step) - 1) for step in self.selection.steps]
            written = movement.pad(
                movement.full(Type(block.shape, dtypes.bool_), True), False, gaps
            )
            block = select(written, movement.pad(block, 0, gaps), self._block(x))
        return block if block.shape == x.shape else dynamic_update_slice(x, block, *self._corner())

    def arrangement(self) -> tuple[tuple[int, ...], int, list[Array]]:
        """An order of the axes that suits `Gather`, its number of batch axes, and its indices."""
        selection, axes = self.selection, tuple(range(len(self.selection.shape)))
        order, batch_axes = axes, selection.picked[0]
        if selection.separated:
            order, batch_axes = selection.picked + without(axes, selection.picked), 0
        return order, batch_axes, self.picks(selection.counts[:batch_axes])

    def picks(self, batch: Shape = ()) -> list[Array]:
        try:
            return aligned(self.indices, batch)
        except ValueError:
            shapes = " and ".join(str(index.shape) for index in self.indices)
            raise IndexError(located(f"indices of shapes {shapes} do not broadcast.")) from None

    def _span(self, axis: int, shape: Shape, place: int) -> Array:
        """The positions of a span, along the axis `place` of an array of this shape."""
        step, extent = self.selection.steps[axis], self.selection.extents[axis]
        first = self._corner()[axis]
        positions = movement.iota(first.dtype, (self.selection.counts[axis],))
        if step != 1:
            positions = add(multiply(positions, step), extent - 1 if step < 0 else 0)
        if isinstance(self.starts[axis], Array) or self.starts[axis]:
            positions = add(positions, clamped(first, self.selection.shape[axis] - extent + 1))
        return broadcast_in_dim(positions, shape, (place,))

    def _indexed(self) -> list[int]:
        """The axes of which the selection does not take all positions in order."""
        shape, counts, steps, picked, *_ = self.selection
        return [k for k, n in enumerate(shape) if k in picked or (counts[k], steps[k]) != (n, 1)]

    def scatter(
        self, x: Array, values: Array, combiner: Combiner, clip: bool, unique: bool, is_sorted: bool
    ) -> Array:
        """Scatter straight into `x`, which then needs no copy. Spans become indices if need be."""
        shape, counts, _, picked, _, separated = self.selection
        sizes, picks, indexed = tuple(shape[axis] for axis in picked), self.picks(), self._indexed()
        if clip:
            picks, unique = list(map(clamped, picks, sizes)), False
        batch_axes, place = (0, 0) if separated else (indexed[0], picked[0])
        spans = without(range(indexed[-1] + 1), picked)
        if spans and combiner == "set" and not unique:  # Each span would repeat this work.
            picks, unique = without_repeats(0, sizes, picks), True
        lengths, along = [counts[axis] for axis in spans], range(place, place + picks[0].ndim)
        whole = (*lengths[:place], *picks[0].shape, *lengths[place:])
        places = without(range(len(whole)), along)
        positions = [
            broadcast_in_dim(picks[picked.index(axis)], whole, along)
            if axis in picked
            else self._span(axis, whole, places[spans.index(axis)])
            for axis in range(batch_axes, indexed[-1] + 1)
        ]
        return scatter(x, values, positions, batch_axes, combiner, "fill", unique, is_sorted)


@eager_jit
def read(
    x: Array,
    selection: Selection,
    starts: Sequence[ArrayLike | None],
    indices: Sequence[ArrayLike],
    mode: str = "clip",
    wrap: bool = True,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The selected elements."""
    region = _Region(selection, starts, indices, mode, wrap)
    spans = region.read_spans(reshape(x, selection.shape))
    if region.indices:
        order, batch_axes, positions = region.arrangement()
        return gather(transpose(spans, order), positions, batch_axes, mode, fill_value)
    result = reshape(spans, without(spans.shape, region.selection.dropped))
    return result if region.inside is None else select(region.inside, result, filler(fill_value, x))


def fitted(values: Array, shape: Shape) -> Array:
    """Values broadcast to the shape of a selection. They may have extra leading axes of size 1."""
    extra = max(values.ndim - len(shape), 0)
    if set(values.shape[:extra]) <= {1}:
        values = reshape(values, values.shape[extra:])
    return broadcast_to(values, shape)


def scatter(
    x: Array,
    values: Array,
    positions: Sequence[Array],
    batch_axes: int,
    combiner: Combiner,
    mode: str,
    unique: bool = False,
    is_sorted: bool = False,
) -> Array:
    """`Scatter`, with positions out of range dropped, or under the mode "clip" clamped."""
    if mode == "clip":
        positions = list(map(clamped, positions, x.shape[batch_axes:]))
    target, values = (x, like(values, x)) if combiner == "set" else promote(x, values)
    if target.dtype == dtypes.bool_:
        combiner = _ON_BOOLEANS.get(combiner, combiner)
    values = fitted(values, positions[0].shape + x.shape[batch_axes + len(positions) :])
    primitive = Scatter(batch_axes, combiner, unique and mode != "clip", is_sorted)
    return like(primitive(target, values, *positions), x)


@eager_jit
def update(
    x: Array,
    values: ArrayLike,
    selection: Selection,
    starts: Sequence[ArrayLike | None],
    indices: Sequence[ArrayLike],
    combiner: Combiner,
    mode: str,
    wrap: bool,
    unique: bool,
    is_sorted: bool,
) -> Array:
    """`x` with the selected elements set to `values`, or combined with them."""
    region = _Region(selection, starts, indices, mode, wrap)
    whole = reshape(x, selection.shape)
    new = converted(values, x.dtype, x.weak_type) if combiner == "set" else as_array(values)
    if region.indices:
        return reshape(
            region.scatter(whole, new, combiner, mode == "clip", unique, is_sorted), x.shape
        )
    counts = region.selection.counts
    new = reshape(fitted(new, without(counts, region.selection.dropped)), counts)
    if combiner != "set":
        combine = {"add": add, "mul": multiply, "min": minimum, "max": maximum}[combiner]
        new = like(combine(region.read_spans(whole), new), x)
    if region.inside is not None:
        new = select(region.inside, new, region.read_spans(whole))
    return reshape(region.write_spans(whole, new), x.shape)
