"""Operations on the bits of integers, and the hash that random numbers come from."""

from __future__ import annotations

import numpy as np

from fuselet._core import dtypes
from fuselet._core.types import Type
from fuselet._primitives.elementwise import Elementwise


class _Logical(Elementwise):
    accepts = dtypes.INTEGERS | {dtypes.bool_}


class BitAnd(_Logical):
    function = np.bitwise_and


class BitOr(_Logical):
    function = np.bitwise_or


class BitXor(_Logical):
    function = np.bitwise_xor


class BitNot(_Logical):
    function = np.invert


class _Integral(Elementwise):
    """Shifts by a negative count or by the whole width move every bit out, as NumPy's do."""

    accepts = dtypes.INTEGERS


class ShiftLeft(_Integral):
    function = np.left_shift


class ShiftRightLogical(_Integral):
    @staticmethod
    def function(x: np.ndarray, count: np.ndarray) -> np.ndarray:
        return x.view(f"u{x.itemsize}") >> count.view(f"u{x.itemsize}")


class ShiftRightArithmetic(_Integral):
    @staticmethod
    def function(x: np.ndarray, count: np.ndarray) -> np.ndarray:
        return x.view(f"i{x.itemsize}") >> count.view(f"i{x.itemsize}")


class PopulationCount(_Integral):
    @staticmethod
    def function(x: np.ndarray) -> np.ndarray:
        return np.bitwise_count(x.view(f"u{x.itemsize}"))


_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


class Threefry(Elementwise):
    """Threefry-2x32 of a key and two uint32 counter words. The two output words form a key.

    As a uint64, a key has its first word in the low half.
    """

    cost = 80

    def type(self, *operands: Type) -> Type:
        return Type(max((x.shape for x in operands), key=len), dtypes.key)

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        key, a, b = operands
        low, high = key.astype(np.uint32), (key >> np.uint64(32)).astype(np.uint32)
        words = low, high, low ^ high ^ _PARITY
        a, b = a + low, b + high
        for block in range(1, 6):
            for shift in _ROTATIONS[(block - 1) % 2]:
                a = a + b
                b = (b << np.uint32(shift) | b >> np.uint32(32 - shift)) ^ a
            a, b = a + words[block % 3], b + words[(block + 1) % 3] + np.uint32(block)
        return a.astype(np.uint64) | b.astype(np.uint64) << np.uint64(32)


class XorHalves(Elementwise):
    """The xor of a key's two words. As its only reader, this lets a hash be inlined anywhere."""

    cuda = "u32({0}) ^ u32({0} >> 32)"

    def type(self, *operands: Type) -> Type:
        return Type(operands[0].shape, dtypes.uint32)

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        return (operands[0] ^ operands[0] >> np.uint64(32)).astype(np.uint32)


bit_and, bit_or, bit_xor, bit_not = BitAnd(), BitOr(), BitXor(), BitNot()
shift_left, population_count = ShiftLeft(), PopulationCount()
shift_right_logical, shift_right_arithmetic = ShiftRightLogical(), ShiftRightArithmetic()
threefry, xor_halves = Threefry(), XorHalves()
