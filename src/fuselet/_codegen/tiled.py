"""Maxima over blocks that lie along or across the lines of a tile, and the maps that use them.

A block of threads holds a tile in registers, 8 or 16 lines of 8 elements each, and takes three
steps. Every thread leaves its share of the totals in shared memory. One thread for each total then
finishes it, and makes all that depends on it alone: a scale, say. Last come the elements.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache, reduce

from fuselet._codegen.scalar import FUNCTORS, Writer, c_type, pointer
from fuselet._codegen.straight import Accesses
from fuselet._codegen.vectors import finish_kernel, offset_type
from fuselet._compiler import loops
from fuselet._compiler.index import ZERO, Index, as_index, counter
from fuselet._compiler.loops import Body, Expression, Slot, Store, Substitution
from fuselet._compiler.plan import Kernel, Launch, Pointer
from fuselet._compiler.tiled import row_of, row_values
from fuselet._compiler.tiling import BAND, PLACE, Matrix, binary
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._primitives.arithmetic import maximum, minimum
from fuselet._primitives.reduction import Maximum

_WARP_BITS = 5


def _settings(bits: Sequence[str]) -> list[Substitution]:
    """Every way to set some bits. The first changes fastest."""
    ways = itertools.product((ZERO, as_index(1)), repeat=len(bits))
    return [Substitution(dict(zip(reversed(bits), way, strict=True))) for way in ways]


def _placed(store: Store, place: Substitution) -> Store:
    return store._replace(offset=place.index(store.offset), value=place(store.value))


def _combined(total: Expression, values: Iterable[Expression]) -> Expression:
    combine = maximum if total.detail is Maximum else minimum
    return reduce(lambda a, b: loops.apply(combine, total.dtype, a, b), values)


class _TiledKernel:
    """Of the bits of a position in the tile, `own` are a thread's, and `spread` its number."""

    def __init__(self, body: Body) -> None:
        self.body, self.matrix = body, Matrix(body.rows, body.columns)
        down, along = self.matrix.bits
        # Where an element is made from several lines, a thread takes twice as many.
        loads = (x.counters for x in body.expressions() if x.kind == "load")
        height = 4 if any(down[4] in bits and down[0] not in bits for bits in loads) else 3
        self.own = along[:3] + down[:height]
        # A warp is 8 threads across and 4 down, and so uses whole sectors both ways.
        self.spread = along[3:6] + down[height : height + 2] + along[6:] + down[height + 2 :]
        self.threads, self.arrays = 1 << len(self.spread), len(body.slots)
        self.elements = _settings(self.own)
        self.writer = Writer(offset_type(body, body.expressions()), BAND, PLACE, *self.spread)
        self.accesses = Accesses(self.writer)
        self._write()

    def _array(self, dtype: DType, bits: Sequence[str]) -> Slot:
        """Shared memory with an element for each setting of some bits."""
        slot = Slot(self.arrays, dtypes.widened(dtype), 1)
        self.arrays += 1
        self.writer.line(f"__shared__ {c_type(slot.dtype)} {pointer(slot)}[{1 << len(bits)}];")
        return slot

    def _bits(self, row: Index) -> list[str]:
        """Those that tell the rows of a tile apart, with a warp's first to spread over banks."""
        return [bit for bit in self.spread + self.own if bit in row.counters]

    def _share(self, total: Expression, values: Collection[Expression]) -> str:
        """One thread's part of a total."""
        packed = self.accesses.greatest_magnitude(values) if total.detail is Maximum else None
        return packed or self.writer.value(_combined(total, values))

    def _post(self, total: Expression) -> Expression:
        """Leave each warp's share of a total in shared memory. The result puts those together."""
        assert total.index is not None
        writer, bits = self.writer, self._bits(total.index)
        others = [bit for bit in self.spread if bit not in bits]
        lanes = sum(1 << k for k, bit in enumerate(self.spread[:_WARP_BITS]) if bit in others)
        warps = others[lanes.bit_count() :]
        slot, at = self._array(total.dtype, bits + warps), binary(bits + warps)
        terms: dict[Index, dict[Expression, None]] = defaultdict(dict)
        for place in self.elements:
            terms[place.index(at)][place(total.operands[0])] = None
        for offset, values in terms.items():
            share = f"reduce_bits<{FUNCTORS[total.detail]}, {lanes}>({self._share(total, values)})"
            name, target = writer.fresh("share"), f"{pointer(slot)}[{writer.index(offset)}]"
            writer.line(f"const {c_type(slot.dtype)} {name} = {share};")
            writer.line(f"if ((threadIdx.x & {lanes}) == 0) {target} = {name};")
        shares = (loops.load(slot, slot.dtype, way.index(at)) for way in _settings(warps))
        return _combined(total, shares)

    def _stage(self, stores: Sequence[Store]) -> tuple[list[Store], list[Store]]:
        """Stores to shared memory of what is the same for a whole row, and stores that read it."""
        staged, read = [], Substitution({})
        for value, row in row_values(stores).items():
            slot, at = self._array(value.dtype, self._bits(row)), binary(self._bits(row))
            staged.append(Store("row", slot, at, value))
            read.done[value] = loops.converted(loops.load(slot, slot.dtype, at), value.dtype)
        return staged, [_placed(store, read) for store in stores]

    def _finish(
        self, row: Index, stores: Sequence[Store], totals: Mapping[Expression, Expression]
    ) -> None:
        """Neighbouring threads take neighbouring rows, so that they store side by side."""
        bits, finished = list(self.matrix.weights(row) or ()), Substitution({})
        finished.done.update(totals)
        dealt = dict(zip(bits, self.spread + self.own, strict=False))
        deal = Substitution({bit: counter(other, 2) for bit, other in dealt.items()})
        stores = [_placed(_placed(store, finished), deal) for store in stores]
        turns = _settings([bit for bit in self.own if bit in dealt.values()])
        condition = f"threadIdx.x < {1 << len(bits)}" if len(bits) < len(self.spread) else ""
        self.accesses.store([_placed(s, turn) for turn in turns for s in stores], condition)

    def _store_elements(self, stores: Sequence[Store]) -> None:
        self.accesses.store([_placed(store, at) for at in self.elements for store in stores])

    def _write(self) -> None:
        writer, stores, expressions = self.writer, self.body.stores, self.body.expressions()
        offset, across = writer.offset_type, self.matrix.length // self.matrix.tile[1]
        writer.line(f"const {offset} band = blockIdx.x / {across}, place = blockIdx.x % {across};")
        for k, bit in enumerate(self.spread):
            writer.line(f"const u32 {bit} = threadIdx.x >> {k} & 1;")
        totals = [x for x in expressions if x.kind == "reduce"]
        scalars = [x for x in expressions if x.kind == "load" and not x.counters and not x.phase]
        terms = [at(total.operands[0]) for total in totals for at in self.elements]
        self.accesses.load([*terms, *scalars])
        self.accesses.hold(terms)
        early = [s for s in stores if not s.value.phase and not loops.loaded_by(s.offset)]
        self._store_elements(early)
        finished = {total: self._post(total) for total in totals}
        writer.line("__syncthreads();")

        per_row = [store for store in stores if row_of(store.value, store.offset)]
        staged, last = self._stage([store for store in stores if store not in early + per_row])
        for row in dict.fromkeys(total.index for total in totals if total.index):
            self._finish(row, [s for s in per_row + staged if row_of(s.value) is row], finished)
        writer.line("__syncthreads();")

        self._store_elements(last)


@lru_cache(256)
def _tiled_kernel(body: Body) -> tuple[Kernel, int]:
    made = _TiledKernel(body)
    parameters = [f"{c_type(slot.dtype)}* {pointer(slot)}" for slot in body.slots]
    return finish_kernel("tiled", made.writer, parameters, str(made.threads)), made.threads


def launch_tiled(body: Body, pointers: Sequence[Pointer]) -> Launch:
    kernel, threads = _tiled_kernel(body)
    blocks = body.rows * body.columns // math.prod(Matrix(body.rows, body.columns).tile)
    return Launch(kernel, (blocks, 1, 1), threads, tuple(pointers), starts_early=True)
