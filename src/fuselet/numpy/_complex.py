"""The parts and the phases of complex numbers. Real numbers are accepted too."""

from __future__ import annotations

import math

from fuselet._api.eager_jit import eager_jit, eager_shortcut
from fuselet._core.array import Array, as_array
from fuselet._core.typing import ArrayLike
from fuselet._primitives import complex as parts
from fuselet._primitives.arithmetic import mul
from fuselet._primitives.elementwise import equal, not_equal
from fuselet._primitives.functions import atan2
from fuselet._primitives.promotion import promote_inexact


@eager_shortcut
def real(val: ArrayLike, /) -> Array:
    """The real part."""
    return parts.real(as_array(val))


@eager_shortcut
def imag(val: ArrayLike, /) -> Array:
    """The imaginary part."""
    return parts.imag(as_array(val))


@eager_shortcut
def conjugate(x: ArrayLike, /) -> Array:
    """The complex conjugate."""
    return parts.conj(as_array(x))


@eager_jit
def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The phase, from -pi to pi, or in degrees."""
    (x,) = promote_inexact(z)
    phase = atan2(parts.imag(x), parts.real(x))
    return mul(phase, 180 / math.pi) if deg else phase


@eager_jit
def iscomplex(x: ArrayLike) -> Array:
    """Where the imaginary part is not zero."""
    return not_equal(imag(x), 0)


@eager_jit
def isreal(x: ArrayLike) -> Array:
    """Where the imaginary part is zero."""
    return equal(imag(x), 0)
