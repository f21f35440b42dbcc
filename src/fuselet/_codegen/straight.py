"""Straight-line code: a thread's elements are written out one by one, without loops.

Accesses that turn out to be neighbours become vectors. So a transposed or packed store needs no
rule of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from fuselet._codegen.scalar import Writer, c_type, pointer, register_type
from fuselet._codegen.vectors import Access, filled_widths, vector_type
from fuselet._compiler import loops
from fuselet._compiler.index import Index
from fuselet._compiler.loops import Expression, Slot, Store
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._primitives.arithmetic import Abs, Max
from fuselet._primitives.bits import bit_or, shift_left
from fuselet._primitives.elementwise import Bitcast, Convert
from fuselet._primitives.packing import Saturate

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
    return values if len(values) == 2 and shift is loops.constant(4, dtypes.uint8) else []


def _vector(writer: Writer, dtype: DType, lanes: Sequence[Expression]) -> str:
    """The vector of some values, after writing what that needs. Making it does the rounding."""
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

    def _address(self, slot: Slot, index: Index) -> str:
        """A constant that is added to the pointer, and not to the offset, costs no instruction."""
        step = index.constant if index.low >= index.constant else 0
        return f"{pointer(slot)} + ({self.writer.index(index - step)}) + {step}"

    def _bind(self, value: Expression, vector: str, lane: int) -> None:
        self.held[value] = vector, lane
        self.writer.bind(value, f"{vector}.get({lane})")

    def load(self, roots: Iterable[Expression]) -> None:
        """Make all the loads that some values need."""
        writer, vectors = self.writer, dict[Access, str]()
        needed = (x for x in loops.ordered(roots) if x.kind == "load" and x not in self.held)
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
        writer, values = self.writer, {(s.slot, s.offset, None): s.value for s in stores}
        self.load(root for s in stores for root in (*loops.loaded_by(s.offset), s.value))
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
