"""The discrete cosine transform of type 2, and its inverse.

Each is one real Fourier transform of the same length, of the even samples followed by the odd ones
in reverse (Makhoul, 1980).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.axes import as_axes, integers
from fuselet._core.choices import Scaling
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.complex import by_parts, make_complex
from fuselet._primitives.movement import pad
from fuselet._primitives.promotion import promote_inexact, widen

__all__ = ["dct", "dctn", "idct", "idctn"]


def _twiddles(x: Array, sign: int) -> Array:
    """The phases of a shift by half a sample, for the first half of the frequencies."""
    n = x.shape[-1]
    return jnp.exp(
        make_complex(0, jnp.arange(n // 2 + 1, dtype=x.dtype) * (sign * math.pi / 2 / n))
    )


def _scales(x: Array, norm: Scaling) -> Array | float:
    """What each sum of cosines is multiplied by."""
    n = x.shape[-1]
    if norm == "ortho":
        return jnp.where(jnp.arange(n) == 0, math.sqrt(1 / n), math.sqrt(2 / n))
    return 2.0 if norm == "backward" else 1 / n


def _forward(x: Array, norm: Scaling) -> Array:
    folded = jnp.concatenate([x[..., ::2], jnp.flip(x[..., 1::2], -1)], -1)
    half = jnp.fft.rfft(folded) * _twiddles(x, -1)
    rest = jnp.flip(half.imag[..., 1 : (x.shape[-1] + 1) // 2], -1)
    return jnp.concatenate([half.real, -rest], -1) * _scales(x, norm)


def _backward(y: Array, norm: Scaling) -> Array:
    n, sums = y.shape[-1], y / _scales(y, norm)
    unpadded = [(0, 0, 0)] * (y.ndim - 1)
    mirrored = pad(jnp.flip(sums[..., (n + 1) // 2 :], -1), 0, [*unpadded, (1, 0, 0)])
    half = make_complex(sums[..., : n // 2 + 1], -mirrored) * _twiddles(y, 1)
    places = jnp.arange(n)
    unfolded = jnp.where(places % 2 == 0, places // 2, n - 1 - places // 2)
    return jnp.take(jnp.fft.irfft(half, n), unfolded, -1, mode="clip", unique_indices=True)


def _transform(
    along_last: Callable[[Array, Scaling], Array],
    a: ArrayLike,
    type: int,
    s: Sequence[int] | None,
    axes: Sequence[int] | None,
    norm: Scaling | None,
) -> Array:
    if type != 2:
        raise NotImplementedError(
            located(f"only the cosine transform of type 2 exists, not {type}.")
        )
    one_of("a cosine transform", "norm", norm := norm or "backward", Scaling)
    (given,) = promote_inexact(a)
    axes = as_axes(range(-len(s), 0) if axes is None and s is not None else axes, given.ndim)
    lengths = [given.shape[axis] for axis in axes] if s is None else integers(s)
    if len(lengths) != len(axes) or min(lengths, default=1) < 1:
        problem = f"a cosine transform needs a positive length for each of the axes {axes}"
        raise ValueError(located(f"{problem}, not {tuple(lengths)}."))

    def of_real(x: Array) -> Array:
        for axis, length in zip(axes, lengths, strict=True):
            x = jnp.moveaxis(x, axis, -1)
            x = pad(x, 0, [(0, 0, 0)] * (x.ndim - 1) + [(0, length - x.shape[-1], 0)])
            x = jnp.moveaxis(along_last(x, norm), -1, axis)
        return x

    return jnp.astype(by_parts(of_real, widen(given)), given.dtype)


@eager_jit
def dct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: Scaling | None = None
) -> Array:
    """The cosine transform along one axis, which is first cut or padded to the length `n`."""
    return _transform(_forward, x, type, None if n is None else [n], [axis], norm)


@eager_jit
def idct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: Scaling | None = None
) -> Array:
    """The inverse of `dct`."""
    return _transform(_backward, x, type, None if n is None else [n], [axis], norm)


@eager_jit
def dctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Scaling | None = None,
) -> Array:
    """The cosine transform along several axes, by default all."""
    return _transform(_forward, x, type, s, axes, norm)


@eager_jit
def idctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Scaling | None = None,
) -> Array:
    """The inverse of `dctn`."""
    return _transform(_backward, x, type, s, axes, norm)


def __dir__() -> list[str]:
    return __all__
