"""Numbers by their digits and factors: packed bits, binary exponents and common divisors."""

from __future__ import annotations

import math
from typing import Literal

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.dtypes import DType
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import movement
from fuselet._primitives.arithmetic import rem
from fuselet._primitives.elementwise import bitcast, select, stop_gradient
from fuselet._primitives.promotion import like, promote, promote_inexact, widen
from fuselet.lax._control_loops import while_loop
from fuselet.numpy._arguments import with_axis
from fuselet.numpy._arithmetic import copysign
from fuselet.numpy._creation import arange
from fuselet.numpy._logic import isfinite
from fuselet.numpy._math import nextafter
from fuselet.numpy._shapes import broadcast_arrays, moveaxis
from fuselet.numpy._types import finfo

BitOrder = Literal["big", "little"]
_STEPS = 8  # So many of Euclid's steps share a pass over memory.


def _shifts(function: str, bitorder: BitOrder) -> Array:
    one_of(function, "bitorder", bitorder, BitOrder)
    shifts = arange(8, dtype=dtypes.uint8)
    return shifts if bitorder == "little" else 7 - shifts


def _resized(x: Array, length: int) -> Array:
    return movement.pad(x, 0, [(0, 0, 0)] * (x.ndim - 1) + [(0, length - x.shape[-1], 0)])


@eager_jit
def packbits(a: ArrayLike, axis: int | None = None, bitorder: BitOrder = "big") -> Array:
    """Each eight elements along an axis as the bits of a uint8, which are set where not zero."""
    x, along = with_axis(a, axis)
    if x.dtype not in dtypes.INTEGERS | {dtypes.bool_}:
        raise TypeError(located(f"packbits needs integers or booleans, not {x.type}."))
    bits, count = moveaxis(x != 0, along, -1).astype(dtypes.uint8), (x.shape[along] + 7) // 8
    octets = _resized(bits, 8 * count).reshape(*bits.shape[:-1], count, 8)
    return moveaxis((octets << _shifts("packbits", bitorder)).sum(-1, dtypes.uint8), -1, along)


@eager_jit
def unpackbits(
    a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: BitOrder = "big"
) -> Array:
    """The inverse of `packbits`. `count` is the number of bits, or if negative how many to drop."""
    x, along = with_axis(a, axis)
    if x.dtype != dtypes.uint8:
        raise TypeError(located(f"unpackbits needs uint8, not {x.type}."))
    octets = moveaxis(x, along, -1)[..., None] >> _shifts("unpackbits", bitorder) & 1
    bits = octets.reshape(*octets.shape[:-2], 8 * x.shape[along])[..., :count]
    return moveaxis(_resized(bits, max(count or 0, bits.shape[-1])), -1, along)


def _integers_like(x: Array) -> DType:
    return dtypes.int64 if x.dtype == dtypes.float64 else dtypes.int32


def _doubled(x: Array, times: Array) -> Array:
    """`x * 2 ** times`, by two factors, since one alone might not be a float."""
    info = finfo(x.dtype)
    for part in (times >> 1, times - (times >> 1)):
        x = x * bitcast(part.astype(_integers_like(x)) + (info.maxexp - 1) << info.nmant, x.dtype)
    return x


def _exponent(x: Array) -> Array:
    info, size = finfo(x.dtype), abs(stop_gradient(x))
    is_subnormal = size < float(info.tiny)
    code = bitcast(select(is_subnormal, size * 2.0**info.nmant, size), _integers_like(x))
    exponent = (code >> info.nmant).astype(dtypes.int32) - (info.maxexp - 2)
    return select(isfinite(x) & (x != 0), select(is_subnormal, exponent - info.nmant, exponent), 0)


@eager_jit
def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """A mantissa of magnitude from 1/2 up to 1, and the power of two that scales it to `x`."""
    (given,) = promote_inexact(x)
    exponent = _exponent(widen(given))
    return like(_doubled(widen(given), -exponent), given), exponent


@eager_jit
def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 * 2 ** x2` for integers `x2`, rounded once."""
    (given,), power = promote_inexact(x1), as_array(x2)
    if power.dtype not in dtypes.INTEGERS | {dtypes.bool_}:
        raise ValueError(located(f"ldexp needs integers as exponents, not {power.type}."))
    mantissa, exponent = frexp(widen(given))
    limit = finfo(mantissa.dtype).maxexp * 3 // 2  # Beyond it, results are zero or infinite.
    total = (power.astype(dtypes.float32) + exponent).clip(-limit, limit).astype(dtypes.int32)
    return like(_doubled(mantissa, total), given)


@eager_jit
def spacing(x: ArrayLike, /) -> Array:
    """The step from `x` to the next float away from zero."""
    (at,) = promote_inexact(x)
    return nextafter(at, copysign(math.inf, at)) - at


def _magnitudes(function: str, x1: ArrayLike, x2: ArrayLike) -> list[Array]:
    a, b = broadcast_arrays(*promote(x1, x2))
    if a.dtype not in dtypes.INTEGERS:
        raise ValueError(located(f"{function} needs integers, not {a.dtype}."))
    return [abs(a), abs(b)]


@eager_jit
def gcd(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greatest common divisor."""

    def reduced(pair: list[Array]) -> list[Array]:
        a, b = pair
        for _ in range(_STEPS):
            a, b = select(b == 0, a, b), select(b == 0, b, rem(a, b))
        return [a, b]

    return abs(while_loop(lambda pair: pair[1].any(), reduced, _magnitudes("gcd", x1, x2))[0])


@eager_jit
def lcm(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The least common multiple."""
    a, b = _magnitudes("lcm", x1, x2)
    return a * (b // gcd(a, b).clip(1))
