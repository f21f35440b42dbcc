# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Sequence
from typing import Any, Literal

from fuselet._core.array import Array
from fuselet._core.choices import Extent
from fuselet._core.typing import ArrayLike
from fuselet._primitives.precision import PrecisionLike
from fuselet.scipy.signal._convolution import Boundary, Method
from fuselet.scipy.signal._spectra import Detrend, Taper, Trend

def convolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Extent = "full",
    method: Method = "auto",
    precision: PrecisionLike = None,
) -> Array:
    """The convolution along all axes. With the mode "same", it has the shape of `in1`."""

def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Extent = "full",
    boundary: Boundary = "fill",
    fillvalue: float = 0,
    precision: PrecisionLike = None,
) -> Array:
    """`convolve` for matrices. `boundary` says how `in1` continues beyond its edges."""

def correlate(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Extent = "full",
    method: Method = "auto",
    precision: PrecisionLike = None,
) -> Array:
    """The cross-correlation along all axes."""

def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Extent = "full",
    boundary: Boundary = "fill",
    fillvalue: float = 0,
    precision: PrecisionLike = None,
) -> Array:
    """`correlate` for matrices. With the mode "same", an even filter has another centre."""

def csd(
    x: ArrayLike,
    y: ArrayLike | None,
    fs: ArrayLike = 1.0,
    window: Taper = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Detrend = "constant",
    return_onesided: bool = True,
    scaling: Literal["density", "spectrum"] = "density",
    axis: int = -1,
    average: Literal["mean", "median"] = "mean",
) -> tuple[Array, Array]:
    """The frequencies, and the cross power of two signals at each, averaged over segments."""

def detrend(
    data: ArrayLike,
    axis: int = -1,
    type: Trend = "linear",
    bp: Any = 0,
    overwrite_data: None = None,
) -> Array:
    """Subtract the mean, or the line that fits best between each two break points `bp`."""

def fftconvolve(
    in1: ArrayLike, in2: ArrayLike, mode: Extent = "full", axes: Sequence[int] | int | None = None
) -> Array:
    """`convolve` by Fourier transforms, which suits large operands. Other axes broadcast."""

def istft(
    Zxx: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Taper = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
) -> tuple[Array, Array]:
    """The times, and the signal that `stft` turns into these spectra."""

def stft(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Taper = "hann",
    nperseg: int | None = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Detrend = False,
    return_onesided: bool = True,
    boundary: Literal["zeros", "constant", "even", "odd"] | None = "zeros",
    padded: bool = True,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """The frequencies, the times, and the spectra, whose segments run along a new last axis."""

def welch(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Taper = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Detrend = "constant",
    return_onesided: bool = True,
    scaling: Literal["density", "spectrum"] = "density",
    axis: int = -1,
    average: Literal["mean", "median"] = "mean",
) -> tuple[Array, Array]:
    """The frequencies, and the signal's power at each, averaged over segments."""

__all__ = [
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "csd",
    "detrend",
    "fftconvolve",
    "istft",
    "stft",
    "welch",
]
