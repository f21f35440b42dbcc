"""Polynomials, each a vector of coefficients with the highest power first."""

from __future__ import annotations

import math
import operator
from typing import Any

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.dtypes import complex_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import converted, promote, promote_inexact
from fuselet.numpy import linalg
from fuselet.numpy._creation import arange, eye, ones, zeros
from fuselet.numpy._editing import trim_zeros
from fuselet.numpy._joining import append, stack
from fuselet.numpy._matrices import vander
from fuselet.numpy._padding import pad
from fuselet.numpy._products import matmul, outer
from fuselet.numpy._selecting import where
from fuselet.numpy._shapes import atleast_1d, broadcast_to, expand_dims
from fuselet.numpy._sliding import convolve
from fuselet.numpy._types import finfo


def _aligned(a1: ArrayLike, a2: ArrayLike) -> list[Array]:
    both = promote(atleast_1d(a1), atleast_1d(a2))
    length = max(map(len, both))
    return [pad(p, [(length - len(p), 0)] + [(0, 0)] * (p.ndim - 1)) for p in both]


def _order(function: str, m: int) -> int:
    if operator.index(m) < 0:
        raise ValueError(located(f"the order of {function} cannot be negative, as {m} is."))
    return m


@eager_jit
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The sum of two polynomials."""
    p, q = _aligned(a1, a2)
    return p + q


@eager_jit
def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The difference of two polynomials."""
    p, q = _aligned(a1, a2)
    return p - q


def polymul(a1: ArrayLike, a2: ArrayLike, *, trim_leading_zeros: bool = False) -> Array:
    """The product of two polynomials. Trimming needs their values, so it fails under `jit`."""
    both = promote_inexact(atleast_1d(a1), atleast_1d(a2))
    trimmed = (trim_zeros(p, "f") if trim_leading_zeros else p for p in both)
    p, q = (p if p.size else zeros(1, p.dtype) for p in trimmed)
    return convolve(p, q)


@eager_jit
def _divided(u: Array, v: Array) -> tuple[Array, Array]:
    terms, count = [], len(u) - len(v) + 1
    for k in range(count):
        terms.append(u[k] / v[0])
        u = u - pad(terms[-1] * v, (k, count - 1 - k))
    return stack(terms) if terms else zeros(1, u.dtype), u


def polydiv(u: ArrayLike, v: ArrayLike, *, trim_leading_zeros: bool = False) -> tuple[Array, Array]:
    """The quotient, and the remainder, which is as long as `u` unless it is trimmed."""
    quotient, rest = _divided(*promote_inexact(atleast_1d(u), atleast_1d(v)))
    if trim_leading_zeros:
        kept = trim_zeros(abs(rest) >= math.sqrt(finfo(rest.dtype).eps), "f")
        rest = rest[len(rest) - len(kept) :]
    return quotient, rest


@eager_jit
def polyder(p: ArrayLike, m: int = 1) -> Array:
    """The derivative of order `m`."""
    (x,) = promote_inexact(p)
    for _ in range(_order("polyder", m)):
        x = x[:-1] * arange(len(x) - 1, 0, -1).astype(x.dtype)
    return x


@eager_jit
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    """The integral of order `m`. `k` is the constant of every integration, or one for each."""
    x, constants = promote_inexact(p, 0 if k is None else k)
    if constants.shape not in ((), (1,), (_order("polyint", m),)):
        raise ValueError(located(f"polyint needs one constant or {m}, not {constants.type}."))
    for constant in broadcast_to(constants, (m,)):
        x = append(x / arange(len(x), 0, -1).astype(x.dtype), constant)
    return x


@eager_jit
def poly(seq_of_zeros: ArrayLike) -> Array:
    """The monic polynomial with these roots, or the characteristic one of a square matrix."""
    (found,) = promote_inexact(atleast_1d(seq_of_zeros))
    if found.shape == (len(found),) * 2:
        found = linalg.eigvals(found)
    if found.ndim != 1:
        raise ValueError(located(f"poly needs a vector or a square matrix, not {found.type}."))
    product = ones(1, found.dtype)
    for root in found:
        product = pad(product, (0, 1)) - root * pad(product, (1, 0))
    return product if found.size else product[0]


@eager_jit
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial that fits `y`, or each of its columns, best. `w` multiplies the residuals.

    `full` adds what `lstsq` returns and `rcond`. `cov` adds the coefficients' covariance, scaled by
    the residuals unless it is "unscaled".
    """
    at, values, weights = promote_inexact(x, y, 1 if w is None else w)
    fits = at.ndim == 1 and at.size and values.ndim in (1, 2) and len(values) == len(at)
    if not fits or weights.shape not in ((), at.shape):
        shown = f"{at.type}, {values.type} and {weights.type}"
        raise TypeError(located(f"polyfit needs x, y and w of one length, not {shown}."))
    count, columns = _order("polyfit", deg) + 1, range(1, values.ndim)
    rcond = len(at) * float(finfo(at.dtype).eps) if rcond is None else rcond
    weights = broadcast_to(weights, at.shape)
    powers = vander(at, count) * weights[:, None]
    scale = linalg.vector_norm(powers, axis=0)
    powers = powers / scale
    solution, residuals, *rest = linalg.lstsq(powers, values * expand_dims(weights, columns), rcond)
    coefficients = solution / expand_dims(scale, columns)
    if full:
        return coefficients, residuals, *rest, converted(as_array(rcond), scale.dtype)
    if not cov:
        return coefficients
    if cov != "unscaled" and len(at) <= count:
        raise ValueError(located(f"a covariance needs more than {count} points, not {len(at)}."))
    spread = linalg.inv(matmul(powers.T, powers, precision="highest")) / outer(scale, scale)
    variance = 1 if cov == "unscaled" else residuals.reshape(values.shape[1:]) / (len(at) - count)
    return coefficients, expand_dims(spread, [axis + 1 for axis in columns]) * variance


def roots(p: ArrayLike, *, strip_zeros: bool = True) -> Array:
    """The complex roots, as the eigenvalues of the companion matrix.

    Stripping leading zeros needs their values. Under `jit`, pass `strip_zeros=False`, and each of
    them gives a NaN at the end.
    """
    (x,) = promote_inexact(atleast_1d(p))
    if x.ndim != 1:
        raise ValueError(located(f"roots needs a vector of coefficients, not {x.type}."))
    x = trim_zeros(x, "f") if strip_zeros else x
    if (degree := len(x) - 1) < 1:
        return zeros(0, complex_of(x.dtype))
    leading = ((x != 0).cumsum() == 0).sum()
    x = x[(arange(len(x)) + leading) % len(x)]  # The zeros move to the end, as roots at zero.
    found = linalg.eigvals(eye(degree, k=-1, dtype=x.dtype).at[0].set(-x[1:] / x[0]))
    found = found[((found == 0) & (leading > 0)).argsort()]
    return where(arange(degree) < degree - leading, found, complex(math.nan, math.nan))
