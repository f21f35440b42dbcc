"""A whole value as the partitioner holds it: this rank's blocks of it, in any layout on demand."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from fuselet._core.array import Array
from fuselet._core.interpreter import state
from fuselet._core.source import Source
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import add
from fuselet._primitives.elementwise import convert, equal, select
from fuselet._spmd.collectives import AllGather, AxisIndex, NamedAxis, Prefetch
from fuselet._spmd.layouts import Layout, moves, share_sent
from fuselet._spmd.shards import resharded

_KEPT_WEIGHTS = 2  # A gathered weight is used again only if it is among the latest this many.


@contextmanager
def because(cause: str, source: Source | None) -> Iterator[None]:
    """Note with the collectives of a block why they are needed, for `explain`."""
    before, state.source = state.source, source and source._replace(cause=cause)
    try:
        yield
    finally:
        state.source = before


class Value:
    """`layout` is the one that propagation chose. Subclasses differ in how they make blocks."""

    def __init__(self, type: Type, layout: Layout) -> None:
        self.type, self.layout = type, layout

    def block(self, layout: Layout, need: str) -> Array:
        """This rank's block in a layout. `need` says who needs it so."""
        raise NotImplementedError


class Computed(Value):
    """A value that keeps its block in each layout that was asked for."""

    def __init__(self, type: Type, layout: Layout, blocks: dict[Layout, Array]) -> None:
        super().__init__(type, layout)
        self.blocks = blocks

    def block(self, layout: Layout, need: str) -> Array:
        if layout not in self.blocks:
            self.blocks[layout] = self._moved(layout, need)
        return self.blocks[layout]

    def _moved(self, layout: Layout, need: str, gather: type[AllGather] = AllGather) -> Array:
        nearest = min(self.blocks, key=lambda known: share_sent(known, layout))
        with because(f"{self.type} is resharded {need}", state.source):
            return resharded(self.blocks[nearest], nearest, layout, gather=gather)


class Weight(Computed):
    """A value that comes straight from the inputs, so it can be gathered ahead, and again.

    `latest` lists the large blocks that were gathered last. All weights of a program share it.
    """

    def __init__(
        self,
        type: Type,
        layout: Layout,
        blocks: dict[Layout, Array],
        latest: list[tuple[Weight, Layout]],
    ) -> None:
        super().__init__(type, layout, blocks)
        self.latest = latest

    def block(self, layout: Layout, need: str) -> Array:
        if layout not in self.blocks:
            is_gathered = any(move.kind == "all_gather" for move in moves(self.layout, layout))
            self.blocks[layout] = self._moved(layout, need, Prefetch)
            if is_gathered and self.blocks[layout].type.nbytes >= Prefetch.large_bytes:
                self.latest.append((self, layout))
        block = self.blocks[layout]
        while len(self.latest) > _KEPT_WEIGHTS:
            weight, old = self.latest.pop(0)
            del weight.blocks[old]
        return block


class Terms(Computed):
    """A sum of one `term` from each rank along some mesh axes, and of the values in `rest`.

    It is added up at its first use. Until then other sums may join it, and share its collective.
    """

    def __init__(
        self,
        y: Value,
        term: Array,
        cuts: Layout,
        axes: Sequence[NamedAxis],
        rest: Sequence[Value] = (),
    ) -> None:
        super().__init__(y.type, y.layout, {})
        self.term, self.cuts, self.axes, self.rest = term, cuts, tuple(axes), list(rest)
        self.source = state.source

    def block(self, layout: Layout, need: str) -> Array:
        if not self.blocks:
            sent = self.type.with_dtype(self.term.dtype)
            with because(f"{sent} is a sum over a sharded axis", self.source):
                total = resharded(self.term, self.cuts, self.layout, self.axes)
                total = convert(total, self.type.dtype, self.type.weak_type)
            for x in self.rest:
                total = add(x.block(self.layout if x.type.shape else (), "for add"), total)
            self.blocks[self.layout] = total
        return super().block(layout, need)


def on_first_rank(x: Array, axes: Sequence[NamedAxis]) -> Array:
    """Terms whose sum along the mesh axes is `x`."""
    for along in axes:
        x = select(equal(AxisIndex(along)(), 0), x, 0)
    return x


class Derived(Value):
    """A view or an iota, which is made anew in each layout. So views share a gathered operand."""

    def __init__(
        self, type: Type, layout: Layout, make: Callable[[Layout, str], Array], is_zero: bool
    ) -> None:
        super().__init__(type, layout)
        self.make, self.is_zero = make, is_zero

    def block(self, layout: Layout, need: str) -> Array:
        return self.make(layout, need)
