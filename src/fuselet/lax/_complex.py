"""Making complex numbers, and taking them apart."""

from __future__ import annotations

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import complex as parts
from fuselet._primitives.elementwise import convert
from fuselet.lax._arguments import agreeing


def _operand(name: str, x: ArrayLike) -> Array:
    x = as_array(x)
    if x.dtype not in dtypes.COMPLEX:
        problem = f"lax.{name} needs complex numbers, not {x.dtype}."
        raise TypeError(located(f"{problem} Use numpy.{name}."))
    return x


@eager_jit
def complex(x: ArrayLike, y: ArrayLike) -> Array:
    """`x + 1j * y`, for two arrays of float32 or of float64."""
    return parts.make_complex(*agreeing("complex", x, y))


@eager_jit
def real(x: ArrayLike) -> Array:
    """The real part of complex numbers."""
    return parts.real(_operand("real", x))


@eager_jit
def imag(x: ArrayLike) -> Array:
    """The imaginary part of complex numbers."""
    return parts.imag(_operand("imag", x))


@eager_jit
def conj(x: ArrayLike) -> Array:
    """The complex conjugate. Floats become complex."""
    x = as_array(x)
    if x.dtype in (dtypes.float32, dtypes.float64):
        return convert(x, dtypes.complex_of(x.dtype), x.weak_type)
    return parts.conj(_operand("conj", x))
