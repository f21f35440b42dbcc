"""Convolving two arrays of one rank. Each mode is a part of the full convolution."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Literal

from fuselet import lax
from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.axes import as_axes
from fuselet._core.choices import Extent
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.precision import PrecisionLike, is_exact
from fuselet._primitives.promotion import promote_inexact, widen
from fuselet._primitives.window import Window, windows_of

Method = Literal["auto", "direct", "fft"]
Boundary = Literal["fill", "wrap", "symm"]
_FEW_TAPS = 128  # Up to this many, a fused sum beats the kernels, which are made for many channels.


def _operands(in1: ArrayLike, in2: ArrayLike) -> tuple[Array, Array]:
    x, y = promote_inexact(in1, in2)
    if x.ndim != y.ndim or not x.size or not y.size:
        shown = f"{x.type} and {y.type}"
        raise ValueError(located(f"a convolution needs elements, and one rank, unlike {shown}."))
    return x, y


def _cuts(first: Sequence[int], second: Sequence[int], mode: Extent) -> list[tuple[int, int]]:
    """How much of the full convolution a mode leaves out, before and after each axis."""
    one_of("a convolution", "mode", mode, Extent)
    if mode != "valid":
        return [((m - 1) // 2, m // 2) if mode == "same" else (0, 0) for m in second]
    least = tuple(map(min, first, second))
    if least not in (tuple(first), tuple(second)):
        raise ValueError(
            located(f'mode "valid" needs one of {first} and {second} to hold the other.')
        )
    return [(n - 1, n - 1) for n in least]


def _direct(x: Array, y: Array, cuts: Sequence[tuple[int, int]], precision: PrecisionLike) -> Array:
    x, y = (y, x) if y.size > x.size else (x, y)
    padding = [(m - 1 - a, m - 1 - b) for m, (a, b) in zip(y.shape, cuts, strict=True)]
    if y.size <= _FEW_TAPS:
        is_exact(precision)  # This only checks it, since the sums never use the tensor cores.
        windows = [Window(m, 1, 1, *ends) for m, ends in zip(y.shape, padding, strict=True)]
        taps = xp.expand_dims(xp.flip(widen(y)), range(0, 2 * y.ndim, 2))
        return (windows_of(widen(x), windows) * taps).sum(range(1, 2 * y.ndim, 2)).astype(x.dtype)
    operands = x[None, None], xp.flip(y)[None, None]
    return lax.conv_general_dilated(*operands, (1,) * x.ndim, padding, precision=precision)[0, 0]


@eager_jit
def fftconvolve(
    in1: ArrayLike, in2: ArrayLike, mode: Extent = "full", axes: Sequence[int] | int | None = None
) -> Array:
    """`convolve` by Fourier transforms, which suits large operands. Other axes broadcast."""
    x, y = _operands(in1, in2)
    axes = as_axes(axes, x.ndim)
    if not axes:
        return x * y
    first, second = ([operand.shape[axis] for axis in axes] for operand in (x, y))
    cuts, lengths = (
        _cuts(first, second, mode),
        [n + m - 1 for n, m in zip(first, second, strict=True)],
    )
    sizes = [importlib.import_module("scipy.fft").next_fast_len(n, real=True) for n in lengths]
    there, back = (
        (xp.fft.fftn, xp.fft.ifftn) if xp.iscomplexobj(x) else (xp.fft.rfftn, xp.fft.irfftn)
    )
    full = back(there(widen(x), sizes, axes) * there(widen(y), sizes, axes), sizes, axes)
    for axis, length, (before, after) in zip(axes, lengths, cuts, strict=True):
        full = lax.slice_in_dim(full, before, length - after, axis=axis)
    return full.astype(x.dtype)


@eager_jit
def convolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Extent = "full",
    method: Method = "auto",
    precision: PrecisionLike = None,
) -> Array:
    """The convolution along all axes. With the mode "same", it has the shape of `in1`."""
    one_of("convolve", "method", method, Method)
    if method == "fft":
        return fftconvolve(in1, in2, mode)
    x, y = _operands(in1, in2)
    return _direct(x, y, _cuts(x.shape, y.shape, mode), precision)


@eager_jit
def correlate(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Extent = "full",
    method: Method = "auto",
    precision: PrecisionLike = None,
) -> Array:
    """The cross-correlation along all axes."""
    return convolve(in1, xp.flip(xp.conj(in2)), mode, method, precision)


@eager_jit
def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Extent = "full",
    boundary: Boundary = "fill",
    fillvalue: float = 0,
    precision: PrecisionLike = None,
) -> Array:
    """`convolve` for matrices. `boundary` says how `in1` continues beyond its edges."""
    one_of("convolve2d", "boundary", boundary, Boundary)
    x, y = _operands(in1, in2)
    if x.ndim != 2:
        raise ValueError(located(f"convolve2d and correlate2d need matrices, not {x.type}."))
    cuts = _cuts(x.shape, y.shape, mode)
    if mode == "valid" or (boundary, fillvalue) == ("fill", 0):
        return _direct(x, y, cuts, precision)
    widths = [(m - 1 - a, m - 1 - b) for m, (a, b) in zip(y.shape, cuts, strict=True)]
    if boundary == "fill":
        x = xp.pad(x, widths, constant_values=fillvalue)
    else:
        x = xp.pad(x, widths, "wrap" if boundary == "wrap" else "symmetric")
    return convolve(x, y, "valid", precision=precision)


@eager_jit
def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Extent = "full",
    boundary: Boundary = "fill",
    fillvalue: float = 0,
    precision: PrecisionLike = None,
) -> Array:
    """`correlate` for matrices. With the mode "same", an even filter has another centre."""
    return xp.flip(convolve2d(xp.flip(in1), xp.conj(in2), mode, boundary, fillvalue, precision))
