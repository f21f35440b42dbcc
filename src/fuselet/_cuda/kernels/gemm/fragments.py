"""Writes expressions as the 32-bit words that an MMA takes.

    bf16(codes[k]) * scale,  bf16(codes[k + 1]) * scale      =>      mul(from_bytes(...), scales)

At the memory's rate, a byte of weights leaves time for about four instructions. So 16-bit floats
are computed in pairs wherever that gives the same bits, and one by one elsewhere.
"""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._compiler.kernel_ir.expression import (
    Expression,
    KernelParameter,
    apply,
    constant,
    converted,
    value_of,
)
from fuselet._compiler.kernel_ir.index import Index, as_index
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._cuda.codegen.scalar_ops import c_type, operation_name
from fuselet._cuda.codegen.writer import Writer
from fuselet._primitives.arithmetic import Add, Mul, Sub
from fuselet._primitives.bits import BitAnd, ShiftRightLogical, shift_left
from fuselet._primitives.elementwise import Bitcast, Convert

BYTE_INTEGERS = frozenset({dtypes.int8, dtypes.uint8})
_IN_ANY_HALF = BYTE_INTEGERS | {dtypes.float8_e4m3fn, dtypes.float8_e5m2, dtypes.float4_e2m1fn}


def _exact_source(x: Expression, half: DType) -> Expression | None:
    """The expression without conversions that change no value, if `half` holds all its values."""
    if isinstance(x.detail, Convert) and x.dtype in (half, dtypes.float32):
        return _exact_source(x.operands[0], half) or (x if x.dtype == half else None)
    if x.kind == "constant" and x.dtype == dtypes.float32:
        return x if value_of(x) == value_of(x).clip(-6e4, 6e4).astype(half) else None
    is_scale = (x.dtype, half) == (dtypes.float8_e8m0fnu, dtypes.bfloat16)
    return x if x.dtype == half or x.dtype in _IN_ANY_HALF or is_scale else None


def _lane(x: Expression) -> tuple[Expression, int] | None:
    return (x.operands[0], x.index.constant) if x.kind == "lane" and x.index else None


def _whole_word(elements: Sequence[Expression]) -> tuple[Expression, int] | None:
    """The loaded vector and the number of its word, if the elements are just that word."""
    if (first := _lane(elements[0])) is None or first[1] % len(elements):
        return None
    vector, start = first
    is_run = all(_lane(x) == (vector, start + k) for k, x in enumerate(elements))
    return (vector, start // len(elements)) if is_run else None


def _unpacked(code: Expression) -> tuple[Expression, int, Expression] | None:
    """The vector, the lane and the shift of `lane >> shift & 15`, as `packing.unpack` makes it."""
    if not isinstance(code.detail, BitAnd) or code.operands[1] is not constant(15, dtypes.uint8):
        return None
    shifted = code.operands[0]
    lane = _lane(shifted.operands[0]) if isinstance(shifted.detail, ShiftRightLogical) else None
    return (*lane, shifted.operands[1]) if lane and _is_nibble_shift(shifted.operands[1]) else None


def _is_nibble_shift(shift: Expression) -> bool:
    """Whether it is 0 or 4, which `packing.unpack` computes from the element's position."""
    places = (Expression("number", dtypes.int32, index=as_index(k)) for k in (0, 1))
    two = constant(2, dtypes.uint8)
    return any(shift is apply(shift_left, two.dtype, converted(x, two.dtype), two) for x in places)


class FragmentWriter(Writer):
    def address(self, slot: KernelParameter, index: Index) -> str:
        """A constant that is added last goes into the instruction, and needs no register."""
        step = max(0, min(index.constant, index.low))
        return f"{super().address(slot, index - step)} + {step}"

    def words(self, elements: Sequence[Expression]) -> str:
        """The initialiser of the four words that these elements fill."""
        size = len(elements) // 4
        return f"{{{', '.join(self._word(elements[k * size :][:size]) for k in range(4))}}}"

    def _word(self, elements: Sequence[Expression]) -> str:
        dtype = elements[0].dtype
        if dtype == dtypes.float32:
            return f"hardware::to_tf32({self.value(*elements)})"
        if start := _whole_word(elements):
            return f"{self.value(start[0])}.word({start[1]})"
        if dtype in BYTE_INTEGERS:
            low, high = self._halves(*elements[:2]), self._halves(*elements[2:])
            return f"fragments::quarters({low}, {high})"
        return self._pair(dtype, *elements)

    def _halves(self, low: Expression, high: Expression) -> str:
        """A word with the bits of two elements at the low ends of its halves."""
        if low.kind != "lane" or high.kind != "lane":
            return f"fragments::halves({self.value(low)}, {self.value(high)})"
        lanes = (f"{self.value(*x.operands)}, {x.index}" for x in (low, high))
        return f"fragments::halves({', '.join(lanes)})"

    def _nibbles(self, low: Expression, high: Expression) -> str:
        """As `_halves`, but only the lowest four bits count. One shift unpacks both, if it can."""
        match _unpacked(low), _unpacked(high):
            case (vector, i, shift), (other, j, same) if (vector, shift) == (other, same):
                if j == i + 2 and i % 4 < 2:
                    return (
                        f"{self.value(vector)}.word({i // 4}) >> {i % 4 * 8} + {self.value(shift)}"
                    )
        return self._halves(low, high)

    def _pair(self, half: DType, *elements: Expression) -> str:
        low, high = both = [_exact_source(x, half) or x for x in elements]
        is_alike = (low.kind, low.dtype) == (high.kind, high.dtype)
        if is_alike and (word := self._paired(half, low, high)):
            return word
        values = (self.unrounded(x) if x.dtype == half else f"f32({self.value(x)})" for x in both)
        return f"pack<{c_type(half)}>({', '.join(values)})"

    def _paired(self, half: DType, low: Expression, high: Expression) -> str | None:
        kind = c_type(half)
        if low.dtype in BYTE_INTEGERS:
            is_signed = int(low.dtype == dtypes.int8)
            return f"fragments::from_bytes<{kind}, {is_signed}>({self._halves(low, high)})"
        if low.kind == "lane" and low.dtype == half:
            return self._halves(low, high)
        if low.kind != "apply" or low.detail != high.detail:
            return None
        a, b = low.operands[0], high.operands[0]
        if isinstance(low.detail, Bitcast) and low.dtype == dtypes.float4_e2m1fn:
            return f"fragments::from_fp4<{kind}>({self._nibbles(a, b)})"
        is_rounding = isinstance(low.detail, Convert) and (a.dtype, low.dtype) == (
            dtypes.float32,
            half,
        )
        if not (is_rounding and isinstance(a.detail, Add | Mul | Sub) and a.detail == b.detail):
            return None
        if not all(_exact_source(x, half) for x in a.operands + b.operands):
            return None
        pairs = (self._pair(half, *pair) for pair in zip(a.operands, b.operands, strict=True))
        return f"fragments::{operation_name(a.detail)}<{kind}>({', '.join(pairs)})"
