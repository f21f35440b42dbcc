"""Spectra of the overlapping, windowed segments of a signal, and the way back."""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from fuselet import lax
from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.integers import ceiling
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import promote_inexact, widen
from fuselet._primitives.window import Window, windows_of

Trend = Literal["linear", "constant"]
Detrend = Trend | Literal[False] | Callable[[Array], Array] | None
Taper = str | tuple[Any, ...] | ArrayLike  # What SciPy's `get_window` takes, or the weights.
_EXTENSIONS: dict[str, Any] = {
    "zeros": {},
    "constant": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


@eager_jit
def detrend(
    data: ArrayLike,
    axis: int = -1,
    type: Trend = "linear",
    bp: Any = 0,
    overwrite_data: None = None,
) -> Array:
    """Subtract the mean, or the line that fits best between each two break points `bp`."""
    one_of("detrend", "type", type, Trend)
    (given,) = promote_inexact(data)
    x, parts = xp.moveaxis(widen(given), axis, -1), []
    edges = np.unique(np.r_[0, bp if type == "linear" else 0, x.shape[-1]]).tolist()
    if edges[0] < 0 or edges[-1] > x.shape[-1]:
        raise ValueError(located(f"break points {bp} must lie within a length of {x.shape[-1]}."))
    for start, stop in itertools.pairwise(edges):
        part, count = x[..., start:stop], stop - start
        part = part - part.mean(-1, keepdims=True)
        if type == "linear" and count > 1:
            time = (xp.arange(count, dtype=x.real.dtype) - (count - 1) / 2) / count
            part = part - time * (part * time).sum(-1, keepdims=True) / ((count - 1 / count) / 12)
        parts.append(part)
    return xp.moveaxis(xp.concatenate(parts or [x], -1), -1, axis).astype(given.dtype)


def _weights(window: Taper, nperseg: int | None, longest: int, dtype: Any) -> Array:
    if isinstance(window, str | tuple):
        size = min(256 if nperseg is None else nperseg, longest)
        return xp.asarray(importlib.import_module("scipy.signal").get_window(window, size), dtype)
    weights = xp.asarray(window, dtype)
    if weights.ndim != 1 or len(weights) > longest or nperseg not in (None, len(weights)):
        needs = f"a vector no longer than {longest}, that agrees with {nperseg=}"
        raise ValueError(located(f"the window must be {needs}, not {weights.type}."))
    return weights


def _hop(size: int, noverlap: int | None, nfft: int | None) -> tuple[int, int]:
    """The distance between segments of this size, and the length of their transforms."""
    hop, length = size - (size // 2 if noverlap is None else noverlap), nfft or size
    if hop < 1 or length < size:
        needs = "a shorter overlap, and transforms at least as long"
        raise ValueError(located(f"segments of {size} need {needs}, not {noverlap=}, {nfft=}."))
    return hop, length


def _spectra(x: Array, weights: Array, hop: int, nfft: int, trend: Detrend, half: bool) -> Array:
    """`[..., segments, frequencies]` for signals along the last axis."""
    windows = [Window()] * (x.ndim - 1) + [Window(len(weights), hop)]
    segments = windows_of(x, windows).reshape(*x.shape[:-1], -1, len(weights))
    if trend:
        segments = trend(segments) if callable(trend) else detrend(segments, type=trend)
    return (xp.fft.rfft if half else xp.fft.fft)(segments * weights, nfft)


def _frequencies(nfft: int, fs: ArrayLike, half: bool, dtype: Any) -> Array:
    return ((xp.fft.rfftfreq if half else xp.fft.fftfreq)(nfft, dtype=dtype) * fs).astype(dtype)


def _signal(x: ArrayLike, axis: int) -> Array:
    return xp.moveaxis(widen(*promote_inexact(x)), axis, -1)


def _lengthened(x: Array, before: int, after: int, **options: Any) -> Array:
    return xp.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)], **options)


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
    one_of("stft", "boundary", boundary, (None, *_EXTENSIONS))
    signal = _signal(x, axis)
    real, half = signal.real.dtype, return_onesided and not xp.iscomplexobj(signal)
    weights = _weights(window, nperseg, signal.shape[-1], real)
    size, (hop, length) = len(weights), _hop(len(weights), noverlap, nfft)
    if boundary:
        signal = _lengthened(signal, size // 2, size // 2, **_EXTENSIONS[boundary])
    if padded:
        signal = _lengthened(signal, 0, (size - signal.shape[-1]) % hop)
    spectra = _spectra(signal, weights / abs(weights.sum()), hop, length, detrend, half)
    times = (xp.arange(spectra.shape[-2], dtype=real) * hop + (0 if boundary else size / 2)) / fs
    return _frequencies(length, fs, half, real), times, xp.moveaxis(spectra, -1, axis % signal.ndim)


def _overlapped(segments: Array, hop: int) -> Array:
    """The sum of `[..., segments, size]`, each `hop` later than the one before."""
    *outer, count, size = segments.shape
    pieces = ceiling(size, hop)
    rows = _lengthened(segments, 0, pieces * hop - size)
    shifted = (
        _lengthened(row.reshape(*outer, count * hop), n * hop, (pieces - 1 - n) * hop)
        for n, row in enumerate(xp.split(rows, pieces, -1))
    )
    return sum(shifted, next(shifted))[..., : size + (count - 1) * hop]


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
    spectra = xp.moveaxis(Zxx, (time_axis, freq_axis), (-2, -1))
    usual = 2 * (spectra.shape[-1] - 1) if input_onesided else spectra.shape[-1]
    size = nperseg or usual
    hop, length = _hop(
        size, noverlap, nfft or (size if input_onesided and size == usual + 1 else usual)
    )
    segments = (xp.fft.irfft if input_onesided else xp.fft.ifft)(spectra, length)[..., :size]
    weights = _weights(window, size, size, segments.real.dtype)
    energy = _overlapped(xp.broadcast_to(weights * weights, segments.shape[-2:]), hop)
    x = _overlapped(segments * (weights * weights.sum()), hop) / xp.where(energy > 1e-10, energy, 1)
    if boundary:
        x = lax.slice_in_dim(x, size // 2, x.shape[-1] - size // 2, axis=-1)
    time, frequency = time_axis % spectra.ndim, freq_axis % spectra.ndim
    times = xp.arange(x.shape[-1], dtype=weights.dtype) / fs
    return times, xp.moveaxis(x, -1, time - (frequency < time))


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
    one_of("a spectrum", "scaling", scaling, ("density", "spectrum"))
    one_of("a spectrum", "average", average, ("mean", "median"))
    signals = promote_inexact(*(_signal(one, axis) for one in (x, y) if one is not None))
    real, half = signals[0].real.dtype, return_onesided and not xp.iscomplexobj(signals[0])
    longest = max(one.shape[-1] for one in signals)
    weights = _weights(window, nperseg, longest, real)
    hop, length = _hop(len(weights), noverlap, nfft)
    spectra = [
        _spectra(_lengthened(one, 0, longest - one.shape[-1]), weights, hop, length, detrend, half)
        for one in signals
    ]
    power = spectra[0].conj() * spectra[-1]
    if average == "mean":
        power = power.mean(-2)
    else:  # The median of exponentially distributed powers is this share of their mean.
        bias = sum((-1) ** n / (n + 1) for n in range((power.shape[-2] - 1) | 1))
        power = lax.complex(xp.median(power.real, -2), xp.median(power.imag, -2)) / bias
    if half:  # Most frequencies stand for their negatives too.
        power = xp.where(2 * xp.arange(power.shape[-1]) % length == 0, power, 2 * power)
    unit = fs * (weights * weights).sum() if scaling == "density" else weights.sum() ** 2
    return _frequencies(length, fs, half, real), xp.moveaxis(power / unit, -1, axis)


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
    options = window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average
    frequencies, power = csd(x, None, fs, *options)
    return frequencies, power.real
