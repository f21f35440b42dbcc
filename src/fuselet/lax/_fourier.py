"""The Fourier transform over the last axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import IntEnum

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.axes import as_shape
from fuselet._core.options import one_of
from fuselet._core.typing import ArrayLike
from fuselet._primitives.fourier import Fft, InverseRealFft, RealFft
from fuselet._primitives.promotion import promote_complex, promote_inexact


class FftType(IntEnum):
    """A kind of Fourier transform: complex or real, and forward or inverse."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


@eager_jit
def fft(x: ArrayLike, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Array:
    """The Fourier transform over the last one to three axes, whose lengths the signal has."""
    if isinstance(fft_type, str):
        one_of("fft", "fft_type", fft_type.upper(), FftType.__members__)
    kind = FftType[fft_type.upper()] if isinstance(fft_type, str) else FftType(fft_type)
    (operand,) = promote_inexact(x) if kind is FftType.RFFT else promote_complex(x)
    if not (lengths := as_shape(fft_lengths)):
        return operand
    scale = 1 / max(math.prod(lengths), 1)
    return {
        FftType.FFT: Fft(lengths),
        FftType.IFFT: Fft(lengths, scale, inverse=True),
        FftType.RFFT: RealFft(lengths),
        FftType.IRFFT: InverseRealFft(lengths, scale),
    }[kind](operand)
