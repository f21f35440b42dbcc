"""Window functions, which taper a signal towards both of its ends."""

from __future__ import annotations

import math
from collections.abc import Callable

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.promotion import default_float
from fuselet._core.typing import ArrayLike
from fuselet._primitives.functions import cos, exp, sqrt
from fuselet.lax._integrals import bessel_i0, bessel_i0e
from fuselet.numpy._creation import arange, ones


def _sampled(count: int, curve: Callable[[Array], Array]) -> Array:
    """A curve at `count` points from -1 to 1."""
    if count < 2:
        return ones(max(count, 0))
    return curve(arange(1 - count, count, 2, default_float()) / (count - 1))


@eager_jit
def bartlett(M: int) -> Array:
    """The triangular window of `M` points."""
    return _sampled(M, lambda x: 1 - abs(x))


@eager_jit
def blackman(M: int) -> Array:
    """Blackman's window of `M` points, a sum of three cosines."""
    return _sampled(M, lambda x: 0.42 + 0.5 * cos(math.pi * x) + 0.08 * cos(2 * math.pi * x))


@eager_jit
def hamming(M: int) -> Array:
    """Hamming's window of `M` points, a cosine that ends at 0.08."""
    return _sampled(M, lambda x: 0.54 + 0.46 * cos(math.pi * x))


@eager_jit
def hanning(M: int) -> Array:
    """Hann's window of `M` points, a cosine that ends at zero."""
    return _sampled(M, lambda x: 0.5 + 0.5 * cos(math.pi * x))


@eager_jit
def kaiser(M: int, beta: ArrayLike) -> Array:
    """Kaiser's window of `M` points, which narrows as `beta` grows."""

    def curve(x: Array) -> Array:
        height = as_array(beta) * sqrt((1 - x) * (1 + x))
        return bessel_i0e(height) / bessel_i0e(beta) * exp(abs(height) - abs(as_array(beta)))

    return _sampled(M, curve)


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of order 0."""
    return bessel_i0(x)
