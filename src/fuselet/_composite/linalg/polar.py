"""The SVD of a square matrix in a fixed number of steps, so that nothing waits for convergence.

Nakatsukasa and Higham's QDWH iteration takes `a` to its unitary factor `w`. The eigenvalues of
`w.H @ a` are then the singular values, and its eigenvectors are the right singular vectors.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from fuselet._composite.linalg.base import (
    above,
    adjoint,
    as_element,
    as_row,
    diagonal,
    dot,
    hermitian_part,
    identity,
    near_one,
    rows,
    times,
)
from fuselet._composite.linalg.factors import Cholesky, Qr
from fuselet._composite.linalg.spectral import Eigh
from fuselet._composite.linalg.systems import TriangularSolve
from fuselet._core.array import Array
from fuselet._primitives.arithmetic import add, mul, neg
from fuselet._primitives.complex import real, squared_magnitude
from fuselet._primitives.elementwise import less, select
from fuselet._primitives.functions import rsqrt
from fuselet._primitives.movement import reduce_sum, reshape, reverse

_CHOLESKY_MAX_WEIGHT = 100  # A step with a greater weight needs the accuracy of QR.


def _weights(least: float, epsilon: float) -> Iterator[tuple[float, float, float]]:
    """Each step maps `x` to `x (a + b x^2) / (1 + c x^2)`, which best lifts `[least, 1]` to 1."""
    while 1 - least > 4 * epsilon:
        gamma = math.cbrt(4 * (1 - least**2) / least**4)
        root = math.sqrt(1 + gamma)
        a = root + math.sqrt(2 - gamma + 2 * (2 - least**2) / (least**2 * root))
        b = (a - 1) ** 2 / 4
        c = a + b - 1
        least *= (a + b * least**2) / (1 + c * least**2)
        yield a, b, c


def _unitary_factor(x: Array) -> Array:
    """`x` has elements of up to 1. Singular values below its rounding error may stay below 1."""
    size, epsilon = x.shape[-1], float(np.finfo(x.dtype).eps)
    total = as_element(reduce_sum(squared_magnitude(x), [x.ndim - 2, x.ndim - 1]))
    x, unit = times(x, rsqrt(add(total, epsilon))), identity(x.shape, x.dtype)
    for a, b, c in _weights(epsilon / math.sqrt(size), epsilon):
        if c > _CHOLESKY_MAX_WEIGHT:
            q, _ = Qr(False).bind(above(mul(x, math.sqrt(c)), unit))
            quotient = mul(dot(rows(q, 0, size), adjoint(rows(q, size))), 1 / math.sqrt(c))
        else:
            (lower,) = Cholesky().bind(add(unit, mul(dot(adjoint(x), x), c)))
            inverse = TriangularSolve(True)(lower, unit)
            quotient = dot(dot(x, adjoint(inverse)), inverse)
        x = add(mul(x, b / c), mul(quotient, a - b / c))
    return x


def svd_by_polar(a: Array, vectors: bool) -> list[Array]:
    """As `Svd`. The left vectors come from a QR, so they are orthonormal for any rank."""
    x, unit = near_one(a)
    rising, *basis = Eigh(vectors).bind(hermitian_part(dot(adjoint(_unitary_factor(x)), x)))
    values = reverse(select(less(rising, 0), 0, rising), [a.ndim - 2])
    values = mul(values, reshape(unit, (*unit.shape, 1)))
    if not vectors:
        return [values]
    v = reverse(basis[0], [a.ndim - 1])
    q, r = Qr(False).bind(dot(x, v))
    return [values, q, adjoint(select(less(as_row(real(diagonal(r))), 0), neg(v), v))]
