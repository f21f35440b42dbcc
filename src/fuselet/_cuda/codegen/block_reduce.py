"""Block-scaled quantisation: the amax of each block of a matrix, and the casts that use it.

A thread block holds a tile in registers, 8 or 16 rows of 8 elements per thread. First each warp
leaves its partial amaxes in shared memory. Then one thread per amax finishes it and computes what
depends on it alone, such as a scale. Last, all threads store their elements.

The code is fully unrolled, and accesses that turn out to be adjacent become vectors. So a
transposed or packed store needs no rule of its own.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache, reduce

from fuselet._compiler.fusion.block_reduce import block_of, per_block_values
from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import (
    Expression,
    KernelBody,
    KernelParameter,
    Store,
    Substitution,
)
from fuselet._compiler.kernel_ir.index import ZERO, Index, as_index, counter
from fuselet._compiler.kernel_ir.vectors import Access, filled_widths
from fuselet._compiler.lowering.blocks import TILE_COLUMN, TILE_ROW, Matrix, binary
from fuselet._compiler.plan import Kernel, Launch, Pointer
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, c_type, register_type
from fuselet._cuda.codegen.vectorize import finish_kernel, offset_type, vector_type
from fuselet._cuda.codegen.writer import Writer, pointer
from fuselet._primitives.arithmetic import Abs, Max, maximum, minimum
from fuselet._primitives.bits import bit_or, shift_left
from fuselet._primitives.elementwise import Bitcast, Convert
from fuselet._primitives.packing import Saturate
from fuselet._primitives.reduction import Maximum

_HALVES = (dtypes.bfloat16, dtypes.float16)


def _compared(value: Expression) -> list[Expression]:
    """What a value is the maximum of."""
    if isinstance(value.detail, Max):
        return [x for operand in value.operands for x in _compared(operand)]
    return [value]


def _narrow_operand(value: Expression) -> Expression | None:
    """The 16-bit float that a value is the magnitude of."""
    if not isinstance(value.detail, Abs):
        return None
    (x,) = value.operands
    x = x.operands[0] if isinstance(x.detail, Convert) and x.dtype == dtypes.float32 else x
    return x if x.dtype in _HALVES else None


def _fp4_halves(byte: Expression) -> list[Expression]:
    """The two values that a byte holds saturated to FP4, or none if it is not made so."""
    if byte.detail != bit_or or byte.operands[1].detail != shift_left:
        return []
    low, (high, shift) = byte.operands[0], byte.operands[1].operands
    casts = [x.operands[0] for x in (low, high) if isinstance(x.detail, Bitcast)]
    values = [x.operands[0] for x in casts if x.detail == Saturate(dtypes.float4_e2m1fn)]
    return values if len(values) == 2 and shift is ir.constant(4, dtypes.uint8) else []


def _vector(writer: Writer, dtype: DType, lanes: Sequence[Expression]) -> str:
    """The vector of some values, after writing what that needs. Packing it rounds them."""
    kind, element = vector_type(dtype, len(lanes)), register_type(dtype)
    if len(lanes) % 4 == 0 and all(halves := [_fp4_halves(x) for x in lanes]):
        maker, element = "packed_fp4", "f32"
        values = [writer.value(x) for pair in halves for x in pair]
    elif all(isinstance(x.detail, Saturate) for x in lanes):
        maker, values = f"{kind}::saturated", [writer.value(x.operands[0]) for x in lanes]
    else:
        maker, values = f"{kind}::of", [writer.unrounded(x) for x in lanes]
    array = writer.fresh("out")
    writer.line(f"const {element} {array}[] = {{{', '.join(values)}}};")
    return f"{maker}({array})"


class Accesses:
    """Writes a kernel's loads and stores."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.held: dict[Expression, tuple[str, int]] = {}  # Each value's vector, and its lane.

    def _address(self, slot: KernelParameter, index: Index) -> str:
        """A constant that is added to the pointer, and not to the offset, costs no instruction."""
        step = index.constant if index.low >= index.constant else 0
        return f"{pointer(slot)} + ({self.writer.index(index - step)}) + {step}"

    def _bind(self, value: Expression, vector: str, lane: int) -> None:
        self.held[value] = vector, lane
        self.writer.bind(value, f"{vector}.get({lane})")

    def load(self, roots: Iterable[Expression]) -> None:
        """Make all the loads that some values need."""
        writer, vectors = self.writer, dict[Access, str]()
        needed = (x for x in ir.ordered(roots) if x.kind == "load" and x not in self.held)
        loads = {x: (x.detail, x.index, x.operands) for x in needed if x.index}
        widths = filled_widths(loads.values())
        for x, (slot, index, guard) in loads.items():
            width = widths[slot, index, guard]
            lane = index.constant % width
            if (start := (slot, index - lane, guard)) not in vectors:
                text = f"load<{width}>({self._address(slot, index - lane)})"
                if guard:
                    text = f"{writer.value(*guard)} ? {text} : {vector_type(x.dtype, width)}{{}}"
                vectors[start] = writer.fresh("held")
                writer.line(f"const auto {vectors[start]} = {text};")
            self._bind(x, vectors[start], lane)

    def store(self, stores: Sequence[Store], condition: str = "") -> None:
        """Make some stores of single elements, each vector as soon as its last lane comes."""
        writer, values = self.writer, {(s.parameter, s.offset, None): s.value for s in stores}
        self.load(root for s in stores for root in (*ir.loaded_by(s.offset), s.value))
        widths = filled_widths(values)
        for slot, offset, _ in values:
            width = widths[slot, offset, None]
            if (offset.constant + 1) % width == 0:
                start = offset - (width - 1)
                lanes = [values[slot, start + lane, None] for lane in range(width)]
                vector = _vector(writer, slot.dtype, lanes)
                action = f"store({self._address(slot, start)}, {vector});"
                writer.line(f"if ({condition}) {action}" if condition else action)

    def hold(self, values: Iterable[Expression]) -> None:
        """Pack the 16-bit floats that some values are magnitudes of, if they are not packed yet."""
        terms = dict.fromkeys(_narrow_operand(x) for value in values for x in _compared(value))
        for dtype in _HALVES:
            loose = [x for x in terms if x and x.dtype == dtype and x not in self.held]
            for pair in zip(loose[::2], loose[1::2], strict=False):
                name = self.writer.fresh("held")
                self.writer.line(f"const auto {name} = {_vector(self.writer, dtype, pair)};")
                for lane, x in enumerate(pair):
                    self._bind(x, name, lane)

    def greatest_magnitude(self, values: Iterable[Expression]) -> str | None:
        """The maximum of some values, if all are magnitudes of 16-bit floats that are held.

        Those are compared two at a time, and meanwhile stay packed, in half the registers.
        """
        halves: dict[str, int] = defaultdict(int)  # A bit for each half of a word that counts.
        terms = [_narrow_operand(x) for value in values for x in _compared(value)]
        for x in terms:
            if x is None or x not in self.held:
                return None
            vector, lane = self.held[x]
            halves[f"{vector}.word({lane // 2})"] |= 1 << lane % 2
        types = {c_type(x.dtype) for x in terms if x}
        if len(types) > 1 or len(masks := set(halves.values())) > 1:
            return None
        return f"greatest_magnitude<{types.pop()}, {masks.pop()}>({', '.join(halves)})"


_WARP_BITS = 5


def _settings(bits: Sequence[str]) -> list[Substitution]:
    """Every way to set some bits. The first changes fastest."""
    ways = itertools.product((ZERO, as_index(1)), repeat=len(bits))
    return [Substitution(dict(zip(reversed(bits), way, strict=True))) for way in ways]


def _placed(store: Store, place: Substitution) -> Store:
    return store._replace(offset=place.index(store.offset), value=place(store.value))


def _combined(total: Expression, values: Iterable[Expression]) -> Expression:
    combine = maximum if total.detail is Maximum else minimum
    return reduce(lambda a, b: ir.apply(combine, total.dtype, a, b), values)


class _BlockReduceKernel:
    """A position in the tile is a set of bits: `spread` select the thread, `own` its element."""

    def __init__(self, body: KernelBody) -> None:
        self.body, self.matrix = body, Matrix(body.rows, body.columns)
        down, along = self.matrix.bits
        # Where an element is made from several lines, a thread takes twice as many.
        loads = (x.counters for x in body.expressions() if x.kind == "load")
        height = 4 if any(down[4] in bits and down[0] not in bits for bits in loads) else 3
        self.own = along[:3] + down[:height]
        # A warp is 8 threads across and 4 down, and so uses whole sectors both ways.
        self.spread = along[3:6] + down[height : height + 2] + along[6:] + down[height + 2 :]
        self.threads, self.arrays = 1 << len(self.spread), len(body.parameters)
        self.elements = _settings(self.own)
        self.writer = Writer(
            offset_type(body, body.expressions()), TILE_ROW, TILE_COLUMN, *self.spread
        )
        self.accesses = Accesses(self.writer)
        self._write()

    def _array(self, dtype: DType, bits: Sequence[str]) -> KernelParameter:
        """Shared memory with an element for each setting of some bits."""
        slot = KernelParameter(self.arrays, dtypes.widened(dtype), 1)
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
        shares = (ir.load(slot, slot.dtype, way.index(at)) for way in _settings(warps))
        return _combined(total, shares)

    def _stage(self, stores: Sequence[Store]) -> tuple[list[Store], list[Store]]:
        """Stores to shared memory of what is the same for a whole row, and stores that read it."""
        staged, read = [], Substitution({})
        for value, row in per_block_values(stores).items():
            slot, at = self._array(value.dtype, self._bits(row)), binary(self._bits(row))
            staged.append(Store("row", slot, at, value))
            read.done[value] = ir.converted(ir.load(slot, slot.dtype, at), value.dtype)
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
        steps = _settings([bit for bit in self.own if bit in dealt.values()])
        condition = f"threadIdx.x < {1 << len(bits)}" if len(bits) < len(self.spread) else ""
        self.accesses.store([_placed(s, step) for step in steps for s in stores], condition)

    def _store_elements(self, stores: Sequence[Store]) -> None:
        self.accesses.store([_placed(store, at) for at in self.elements for store in stores])

    def _write(self) -> None:
        writer, stores, expressions = self.writer, self.body.stores, self.body.expressions()
        offset, across = writer.offset_type, self.matrix.columns // self.matrix.tile[1]
        writer.line(f"const {offset} {TILE_ROW} = blockIdx.x / {across};")
        writer.line(f"const {offset} {TILE_COLUMN} = blockIdx.x % {across};")
        for k, bit in enumerate(self.spread):
            writer.line(f"const u32 {bit} = threadIdx.x >> {k} & 1;")
        totals = [x for x in expressions if x.kind == "reduce"]
        scalars = [x for x in expressions if x.kind == "load" and not x.counters and not x.phase]
        terms = [at(total.operands[0]) for total in totals for at in self.elements]
        self.accesses.load([*terms, *scalars])
        self.accesses.hold(terms)
        early = [s for s in stores if not s.value.phase and not ir.loaded_by(s.offset)]
        self._store_elements(early)
        finished = {total: self._post(total) for total in totals}
        writer.line("__syncthreads();")

        per_row = [store for store in stores if block_of(store.value, store.offset)]
        staged, last = self._stage([store for store in stores if store not in early + per_row])
        for row in dict.fromkeys(total.index for total in totals if total.index):
            self._finish(row, [s for s in per_row + staged if block_of(s.value) is row], finished)
        writer.line("__syncthreads();")

        self._store_elements(last)


@lru_cache(256)
def _block_reduce_kernel(body: KernelBody) -> tuple[Kernel, int]:
    made = _BlockReduceKernel(body)
    parameters = [f"{c_type(slot.dtype)}* {pointer(slot)}" for slot in body.parameters]
    return finish_kernel("block_reduce", made.writer, parameters, str(made.threads)), made.threads


def launch_block_reduce(body: KernelBody, pointers: Sequence[Pointer]) -> Launch:
    kernel, threads = _block_reduce_kernel(body)
    blocks = body.rows * body.columns // math.prod(Matrix(body.rows, body.columns).tile)
    return Launch(kernel, (blocks, 1, 1), threads, tuple(pointers), dependent_launch=True)
