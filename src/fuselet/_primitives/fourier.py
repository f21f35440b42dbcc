"""Discrete Fourier transforms over the last one to three axes.

Each is a plain sum times `scale`, so the compiler can put a normalisation wherever it fuses.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.primitive import Operation, Tangents
from fuselet._core.sharding_rule import ShardingRule, along_leading
from fuselet._core.source import located
from fuselet._core.types import Shape, Type
from fuselet._primitives.arithmetic import mul
from fuselet._primitives.bits import bit_or
from fuselet._primitives.complex import by_parts, conj
from fuselet._primitives.elementwise import equal, select
from fuselet._primitives.movement import iota

MOST_AXES = 3


def halved(lengths: Shape) -> Shape:
    """The shape of a real signal's spectrum, without the frequencies that mirror others."""
    return (*lengths[:-1], lengths[-1] // 2 + 1 if lengths[-1] else 0)


def is_own_mirror(length: int) -> Array:
    """Which frequencies of a halved axis are real in a real signal: zero, and the highest."""
    steps = iota(dtypes.int32 if length < 2**32 else dtypes.int64, halved((length,)))
    return equal(steps, 0) if length % 2 else bit_or(equal(steps, 0), equal(steps, length // 2))


class Fourier(Operation):
    lengths: Shape
    scale: float = 1.0

    def _type(self, x: Type, accepted: frozenset[DType], sizes: Shape, result: Type) -> Type:
        """`result`, after the batch axes of `x`, which must end in axes of these sizes."""
        if x.dtype not in accepted:
            names = " or ".join(sorted(dtype.name for dtype in accepted))
            raise ValueError(
                located(f"{self.name} needs {names}, not {x}. Convert it with astype.")
            )
        if not 0 < len(sizes) <= MOST_AXES or x.shape[-len(sizes) :] != sizes:
            problem = f"{self.name} with the lengths {self.lengths} cannot transform {x}."
            raise ValueError(located(f"{problem} Its last one to three axes must be {sizes}."))
        return result.with_shape(x.shape[: -len(sizes)] + result.shape)

    def _by_scipy(self, name: str, x: np.ndarray, norm: str = "backward") -> np.ndarray:
        result = self.type(Type(x.shape, x.dtype))
        if not x.size:
            return np.zeros(result.shape, result.dtype)
        values: np.ndarray = getattr(import_module("scipy.fft"), name)(x, self.lengths, norm=norm)
        return values if self.scale == 1 else values * self.scale

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return self(*operands)

    def sharding_rule(self, x: Type) -> ShardingRule:
        return along_leading(x.ndim - len(self.lengths), [x], self.types(x))


class Fft(Fourier):
    """From complex numbers to complex numbers. Its matrix is symmetric."""

    inverse: bool = False

    def type(self, z: Type) -> Type:
        return self._type(z, dtypes.COMPLEX, self.lengths, Type(self.lengths, z.dtype))

    def numpy(self, z: np.ndarray) -> np.ndarray:
        return self._by_scipy("ifftn", z, "forward") if self.inverse else self._by_scipy("fftn", z)

    def cotangents(self, cotangent: Array, z: Type) -> Tangents:
        return [self(cotangent)]


class RealFft(Fourier):
    """From a real signal to its `halved` spectrum."""

    def type(self, x: Type) -> Type:
        spectrum = Type(halved(self.lengths), dtypes.complex_of(x.dtype))
        return self._type(x, frozenset({dtypes.float32, dtypes.float64}), self.lengths, spectrum)

    def numpy(self, x: np.ndarray) -> np.ndarray:
        return self._by_scipy("rfftn", x)

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        halves = _weighted(conj(cotangent), self.lengths, 0.5)
        return [InverseRealFft(self.lengths, self.scale)(halves)]


class InverseRealFft(Fourier):
    """The real part of the signal that has a `halved` spectrum, and its mirror image."""

    def type(self, z: Type) -> Type:
        signal = Type(self.lengths, dtypes.real_of(z.dtype))
        return self._type(z, dtypes.COMPLEX, halved(self.lengths), signal)

    def numpy(self, z: np.ndarray) -> np.ndarray:
        return self._by_scipy("irfftn", z, "forward")

    def cotangents(self, cotangent: Array, z: Type) -> Tangents:
        spectrum = RealFft(self.lengths, self.scale)(cotangent)
        return [_weighted(conj(spectrum), self.lengths, 2)]


def _weighted(spectrum: Array, lengths: Shape, weight: float) -> Array:
    """A spectrum in which each frequency that also stands for its mirror image is weighted."""
    alone = is_own_mirror(lengths[-1])
    return by_parts(lambda part: select(alone, part, mul(part, weight)), spectrum)
