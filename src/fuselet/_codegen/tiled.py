"""Maxima over blocks that lie along or across the lines of a tile, and the maps that use them.

A block of threads holds a tile in registers, 8 or 16 lines of 8 elements each, and takes three
steps. Every thread leaves its share of the totals in shared memory. One thread for each total then
finishes it, and makes all that depends on it alone: a scale, say. Last come the elements.

A thread's elements are written out one by one, and accesses that turn out to be neighbours become
vectors. So a transposed or packed store needs no rule of its own.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, reduce

from fuselet._codegen.scalar import FUNCTORS, Writer, c_type, pointer
from fuselet._codegen.vectors import finish_kernel, offset_type, packed, single_store
from fuselet._compiler import loops
from fuselet._compiler.index import ZERO, Index, as_index, counter
from fuselet._compiler.loops import ROW, Body, Expression, Slot, Store, Substitution
from fuselet._compiler.plan import Kernel, Launch, Pointer
from fuselet._compiler.tiling import BAND, PLACE, Matrix, binary
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling
from fuselet._primitives.arithmetic import maximum, minimum
from fuselet._primitives.reduction import Maximum

_WARP_BITS = 5


def _settings(bits: Sequence[str]) -> list[Substitution]:
    """Every way to set some bits. The first changes fastest."""
    ways = itertools.product((ZERO, as_index(1)), repeat=len(bits))
    return [Substitution(dict(zip(reversed(bits), way, strict=True))) for way in ways]


def _width(slot: Slot, base: Index, steps: Iterable[int]) -> int:
    """The widest aligned vectors that accesses at `base + step` fill."""
    taken, width = set(steps), math.gcd(slot.alignment, *(weight for _, weight in base.terms))
    while len({step // width for step in taken}) * width > len(taken):
        width //= 2
    return width


def _row_of(value: Expression) -> Index | None:
    """The row of the totals that a value is made from, if it has them all in one."""
    rows = {x.index for x in loops.ordered([value], stop="reduce") if x.kind == "reduce"}
    return rows.pop() if len(rows) == 1 else None


class _TiledKernel:
    def __init__(self, body: Body) -> None:
        self.body, self.matrix = body, Matrix(body.rows, body.columns)
        down, along = self.matrix.bits
        # Where two lines make a byte, a thread needs twice as many to fill a vector.
        in_pairs = any({*down[:2]} - s.offset.counters == {down[0]} for s in body.stores)
        height = 4 if in_pairs else 3
        self.own = along[:3] + down[:height]
        # A warp is 8 threads across and 4 down, and so uses whole sectors both ways.
        self.shared = along[3:6] + down[height : height + 2] + along[6:] + down[height + 2 :]
        self.threads, self.arrays = 1 << len(self.shared), len(body.slots)
        self.elements = _settings(self.own)
        self.writer = Writer(offset_type(body, body.expressions()), BAND, PLACE, *self.shared)
        self.loaded: set[Expression] = set()
        self._write()

    def _array(self, dtype: DType, bits: Sequence[str]) -> Slot:
        """Shared memory with an element for each setting of some bits."""
        slot = Slot(self.arrays, dtypes.widened(dtype), 1)
        self.arrays += 1
        self.writer.line(f"__shared__ {c_type(slot.dtype)} {pointer(slot)}[{1 << len(bits)}];")
        return slot

    def _bits(self, row: Index) -> list[str]:
        """Those that tell the rows of a tile apart, with a warp's first to spread over banks."""
        return [bit for bit in self.shared + self.own if bit in row.counters]

    def _is_per_row(self, row: Index | None, counters: frozenset[str]) -> bool:
        return row is not None and counters <= row.counters | {BAND, PLACE}

    def _load(self, roots: Iterable[Expression]) -> None:
        """Make all the loads that some values need, by vectors."""
        loads = [x for x in loops.ordered(roots) if x.kind == "load" and x not in self.loaded]
        steps = defaultdict(list)
        for x in loads:
            assert x.index is not None
            steps[x.detail, x.index - x.index.constant, x.operands].append(x.index.constant)
        widths = {key: _width(*key[:2], found) for key, found in steps.items()}
        for x in loads:
            assert x.index is not None
            width = widths[x.detail, x.index - x.index.constant, x.operands]
            lane = x.index.constant % width
            vector = loops.load((x.detail, width), x.dtype, x.index - lane, *x.operands)
            self.writer.bind(x, f"{self.writer.value(vector)}.get({lane})")
        self.loaded.update(loads)

    def _post(self, total: Expression) -> Expression:
        """Leave each warp's share of a total in shared memory. The result puts those together."""
        assert total.index is not None
        writer, bits = self.writer, self._bits(total.index)
        others = [bit for bit in self.shared if bit not in bits]
        masks = [1 << k for k, bit in enumerate(self.shared[:_WARP_BITS]) if bit in others]
        warps = others[len(masks) :]
        slot, at = self._array(total.dtype, bits + warps), binary(bits + warps)

        def combined(values: Iterable[Expression]) -> Expression:
            combine = maximum if total.detail is Maximum else minimum
            return reduce(lambda a, b: loops.apply(combine, total.dtype, a, b), values)

        terms: dict[Index, dict[Expression, None]] = defaultdict(dict)
        for place in self.elements:
            terms[place.index(at)][place(total.operands[0])] = None
        for offset, values in terms.items():
            share = writer.value(combined(values))
            share = f"reduce_bits<{FUNCTORS[total.detail]}, {sum(masks)}>({share})"
            name, target = writer.fresh("share"), f"{pointer(slot)}[{writer.index(offset)}]"
            writer.line(f"const {c_type(slot.dtype)} {name} = {share};")
            writer.line(f"if ((threadIdx.x & {sum(masks)}) == 0) {target} = {name};")
        return combined(loops.load(slot, slot.dtype, way.index(at)) for way in _settings(warps))

    def _stage(self, stores: Sequence[Store]) -> tuple[list[Store], list[Store]]:
        """Stores to shared memory of what is the same for a whole row, and stores that read it."""
        staged, read, seen = [], Substitution({}), set()
        pending = [root for s in stores for root in (s.value, *loops.loaded_by(s.offset))]
        while pending:
            if (value := pending.pop()) in seen or not value.phase:
                continue
            seen.add(value)
            if (row := _row_of(value)) and self._is_per_row(row, value.counters):
                slot, at = self._array(value.dtype, self._bits(row)), binary(self._bits(row))
                staged.append(Store("row", slot, at, value))
                read.done[value] = loops.converted(loops.load(slot, slot.dtype, at), value.dtype)
            else:
                pending.extend(value.parts())
        return staged, [
            s._replace(offset=read.index(s.offset), value=read(s.value)) for s in stores
        ]

    def _finish(
        self, row: Index, stores: Sequence[Store], totals: Mapping[Expression, Expression]
    ) -> None:
        """Neighbouring threads take neighbouring rows, so that they store side by side."""
        writer, bits = self.writer, list(self.matrix.weights(row) or ())
        count, finished = 1 << len(bits), Substitution({})
        finished.done.update(totals)
        place = Substitution({bit: counter(ROW, count) // 2**k % 2 for k, bit in enumerate(bits)})
        stores = [
            s._replace(offset=place.index(s.offset), value=place(finished(s.value))) for s in stores
        ]
        turns = f"for (u32 turn = 0; turn < {ceiling(count, self.threads)}; ++turn)"
        in_range = f"if (const u32 row = turn * {self.threads} + threadIdx.x; row < {count})"
        outside = set(self.loaded)
        with writer.block(turns, unroll=0), writer.block(in_range, ROW):
            self._load(store.value for store in stores)
            writer.line(*[single_store(writer, store, "") for store in stores])
        self.loaded = outside

    def _store(self, store: Store, values: Mapping[Index, Expression]) -> None:
        writer, runs = self.writer, defaultdict(list)
        for offset in values:
            runs[offset - offset.constant].append(offset.constant)
        for base, steps in runs.items():
            width = _width(store.slot, base, steps)
            for start in sorted(steps)[::width]:
                lanes = [values[base + (start + lane)] for lane in range(width)]
                vector = packed(writer, store.slot.dtype, lanes)
                address = f"{pointer(store.slot)} + ({writer.index(base + start)})"
                writer.line(f"store({address}, {vector});")

    def _write(self) -> None:
        writer, stores, expressions = self.writer, self.body.stores, self.body.expressions()
        offset, across = writer.offset_type, self.matrix.length // self.matrix.tile[1]
        writer.line(f"const {offset} band = blockIdx.x / {across}, place = blockIdx.x % {across};")
        writer.line(
            *(f"const u32 {b} = threadIdx.x >> {k} & 1;" for k, b in enumerate(self.shared))
        )
        totals = [x for x in expressions if x.kind == "reduce"]
        scalars = [x for x in expressions if x.kind == "load" and not x.counters and not x.phase]
        self._load([*(at(x.operands[0]) for x in totals for at in self.elements), *scalars])
        finished = {total: self._post(total) for total in totals}
        writer.line("__syncthreads();")

        per_row = [
            s
            for s in stores
            if self._is_per_row(_row_of(s.value), s.value.counters | s.offset.counters)
            and not loops.loaded_by(s.offset)
        ]
        staged, last = self._stage([store for store in stores if store not in per_row])
        for row in dict.fromkeys(total.index for total in totals if total.index):
            self._finish(row, [s for s in per_row + staged if _row_of(s.value) is row], finished)
        writer.line("__syncthreads();")

        values = [{at.index(s.offset): at(s.value) for at in self.elements} for s in last]
        self._load(value for each in values for value in each.values())
        for store, each in zip(last, values, strict=True):
            self._store(store, each)


@lru_cache(256)
def _tiled_kernel(body: Body) -> tuple[Kernel, int]:
    made = _TiledKernel(body)
    parameters = [f"{c_type(slot.dtype)}* {pointer(slot)}" for slot in body.slots]
    return finish_kernel("tiled", made.writer, parameters, str(made.threads)), made.threads


def launch_tiled(body: Body, pointers: Sequence[Pointer]) -> Launch:
    kernel, threads = _tiled_kernel(body)
    blocks = body.rows * body.columns // math.prod(Matrix(body.rows, body.columns).tile)
    return Launch(kernel, (blocks, 1, 1), threads, tuple(pointers), starts_early=True)
