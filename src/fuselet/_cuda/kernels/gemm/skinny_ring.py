"""Streams the matrix of a matmul with few rows through a ring of tiles in shared memory.

    decode(w[line * K + depth])      =>      decode(ring[stage][line in panel][depth in step])

The block copies each step's tile of raw bytes several steps ahead, the first ones while the
previous kernel runs. Lanes load their patches from the ring, by the matrix's own expression.
"""

from __future__ import annotations

from typing import NamedTuple

from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import Expression, KernelParameter, Substitution
from fuselet._compiler.kernel_ir.index import ZERO, Index, counter
from fuselet._compiler.lowering.nodes import DEPTH, LINE
from fuselet._core.integers import ceiling
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.codegen.writer import Writer, pointer
from fuselet._cuda.kernels.gemm.skinny_tiles import VECTOR_BYTES, Tiles

STAGE, THREAD = "stage", "thread"
LOCAL = {LINE: "line_in_panel", DEPTH: "depth_in_step"}
_SKEW = 32  # Bytes. The lanes that load together then meet in no bank.


class Stream(NamedTuple):
    """A load of the matrix that is contiguous along one counter, and strided along the other."""

    load: Expression
    inner: str
    packing: int  # The elements of the matrix that one loaded element serves.

    @property
    def outer(self) -> str:
        return DEPTH if self.inner == LINE else LINE

    @property
    def unit(self) -> int:
        """The elements of the matrix in one copy."""
        return VECTOR_BYTES // self.load.dtype.itemsize * self.packing


def find_stream(matrix: Expression, sizes: dict[str, int]) -> Stream | None:
    """The load that brings most of the matrix's bytes, if its lines are whole aligned vectors."""
    streams = []
    for load in (x for x in ir.ordered([matrix]) if x.kind == "load" and not x.parts):
        assert load.index is not None
        vector = VECTOR_BYTES // load.dtype.itemsize
        for inner, packing in (DEPTH, 1), (LINE, 1), (DEPTH, 2):
            stream, start = (
                Stream(load, inner, packing),
                Substitution({inner: ZERO}).index(load.index),
            )
            is_line = load.index is start + counter(inner, sizes[inner]) // packing
            is_aligned = start.is_multiple_of(vector) and load.detail.alignment % vector == 0
            is_whole = start.sole_term or [x.kind for x, _ in start.terms] == ["counter"]
            if is_line and is_aligned and is_whole and start.counters == {stream.outer}:
                streams += [stream] * (sizes[inner] % stream.unit == 0)
    return min(streams, key=lambda stream: stream.unit, default=None)


class Ring:
    def __init__(self, stream: Stream, tiles: Tiles, sizes: dict[str, int], number: int) -> None:
        self.stream, self.sizes, self.dtype = stream, sizes, stream.load.dtype
        self.extents = {LINE: tiles.panel, DEPTH: tiles.depth}
        self.slot = KernelParameter(number, self.dtype, VECTOR_BYTES // self.dtype.itemsize)
        self.pitch = self.extents[stream.inner] // stream.packing
        self.skewed_every = 1 if stream.inner == DEPTH else tiles.run
        lines = self.extents[stream.outer]
        self.elements = lines * self.pitch + lines // self.skewed_every * self._skew

    @property
    def _skew(self) -> int:
        return _SKEW // self.dtype.itemsize

    @property
    def stage_bytes(self) -> int:
        return self.elements * self.dtype.itemsize

    def _offset(self, stages: int, outer: Index, inner: Index) -> Index:
        start = counter(STAGE, stages) * self.elements + outer * self.pitch
        return start + outer // self.skewed_every * self._skew + inner // self.stream.packing

    def rerouted(self, matrix: Expression, stages: int) -> Expression:
        """The matrix, read from the ring at the counters `LOCAL`."""
        at = (counter(LOCAL[x], self.extents[x]) for x in (self.stream.outer, self.stream.inner))
        place = Substitution({})
        place.done[self.stream.load] = ir.load(self.slot, self.dtype, self._offset(stages, *at))
        return place(matrix)

    def declare(self, writer: Writer, start: int) -> None:
        kind = c_type(self.dtype)
        shared = f"reinterpret_cast<{kind}*>(dynamic_shared<u8>() + {start})"
        writer.line(f"{kind}* {pointer(self.slot)} = {shared};")

    def fill(self, writer: Writer, corner: dict[str, Index], stages: int, threads: int) -> None:
        """Copy the tile at a corner of the matrix into `STAGE`. Past the edges it has zeros."""
        stream, (load, inner, _) = self.stream, self.stream
        across = self.extents[inner] // stream.unit
        count = across * self.extents[stream.outer]
        assert load.index is not None
        for turn in range(ceiling(count, threads)):
            copy = counter(THREAD, threads) + turn * threads
            local = {stream.outer: copy // across, inner: copy % across * stream.unit}
            at = {name: corner[name] + index for name, index in local.items()}
            valid = ir.both(*(ir.inside(at[name], self.sizes[name]) for name in at))
            source = writer.address(load.detail, Substitution(at).index(load.index))
            target = writer.address(self.slot, self._offset(stages, *local.values()))
            call = f"copy_async16({target}, {source}, {writer.value(valid)});"
            writer.line(f"if ({writer.value(ir.inside(copy, count))}) {call}")
