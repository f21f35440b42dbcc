# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Sequence
from typing import Any

from fuselet._core.array import Array
from fuselet._core.axes import Axes
from fuselet._core.choices import Scaling
from fuselet._core.typing import ArrayLike, DTypeLike

def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Scaling | None = None) -> Array:
    """The Fourier transform along one axis."""

def fft2(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = ...,
    norm: Scaling | None = None,
) -> Array:
    """The Fourier transform along two axes."""

def fftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Any = None
) -> Array:
    """The frequency of each element of the `fft` of `n` samples that are `d` apart."""

def fftn(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Scaling | None = None,
) -> Array:
    """The Fourier transform along any axes."""

def fftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """Move the zero frequency to the middle."""

def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Scaling | None = None) -> Array:
    """The real spectrum of a signal with Hermitian symmetry, given its first half."""

def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Scaling | None = None) -> Array:
    """The inverse Fourier transform along one axis."""

def ifft2(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = ...,
    norm: Scaling | None = None,
) -> Array:
    """The inverse Fourier transform along two axes."""

def ifftn(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Scaling | None = None,
) -> Array:
    """The inverse Fourier transform along any axes."""

def ifftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """The inverse of `fftshift`."""

def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Scaling | None = None) -> Array:
    """The inverse of `hfft`."""

def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Scaling | None = None) -> Array:
    """The real signal whose `rfft` this is."""

def irfft2(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = ...,
    norm: Scaling | None = None,
) -> Array:
    """The real signal whose `rfft2` this is."""

def irfftn(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Scaling | None = None,
) -> Array:
    """The real signal whose `rfftn` this is."""

def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Scaling | None = None) -> Array:
    """The Fourier transform of real numbers along one axis, without the negative frequencies."""

def rfft2(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = ...,
    norm: Scaling | None = None,
) -> Array:
    """The Fourier transform of real numbers along two axes, of which the last is halved."""

def rfftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Any = None
) -> Array:
    """The frequency of each element of the `rfft` of `n` samples that are `d` apart."""

def rfftn(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Scaling | None = None,
) -> Array:
    """The Fourier transform of real numbers along any axes, of which the last is halved."""

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]
