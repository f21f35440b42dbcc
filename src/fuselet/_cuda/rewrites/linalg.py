"""Prepares the factorisations that are too large for shared memory.

    cholesky(a)      =>      f, status = potrf(a.T);  tril(where(status == 0, f.T, nan))

cuSOLVER takes one matrix at a time. So a stack of middling matrices is cut into blocks instead,
which the small kernels and batched GEMMs take all at once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from fuselet._compiler.plan import Target
from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._composite.linalg.base import (
    Factorization,
    above,
    adjoint,
    as_element,
    beside,
    columns,
    dot,
    near_one,
    rows,
    triangle,
)
from fuselet._composite.linalg.factors import Cholesky, Householder, reflected
from fuselet._composite.linalg.polar import svd_by_polar
from fuselet._composite.linalg.spectral import Eigh, Svd
from fuselet._composite.linalg.systems import Lu, Solve, TriangularSolve
from fuselet._core.array import Array
from fuselet._core.integers import rounded_up
from fuselet._cuda.kernels.linalg.blocked import LuByColumns, has_panels
from fuselet._cuda.kernels.linalg.select import factorization_kernel
from fuselet._cuda.kernels.linalg.solver import Cusolver
from fuselet._primitives.arithmetic import div, mul, sub
from fuselet._primitives.bits import bit_and
from fuselet._primitives.complex import magnitude
from fuselet._primitives.elementwise import equal, less, select
from fuselet._primitives.matmul import swap_last
from fuselet._primitives.movement import Transpose, reshape, zeros

_Results = Sequence[Array] | None
# If the squares of a column underflow, cuSOLVER's eigenvectors are not orthonormal.
_HEADROOM = 2.0**40


def _is_stack(a: Array, target: Target) -> bool:
    """Whether there are enough matrices for their size to be worth cutting into blocks."""
    count = math.prod(a.shape[:-2])
    return count > 1 and count * target.tuning.blocked_rows_per_matrix >= a.shape[-2]


def _half(size: int) -> int:
    return rounded_up(size // 2, 8) if size > 16 else size // 2


def _or_nan(is_sound: Array, x: Array) -> Array:
    flags = reshape(is_sound, is_sound.shape + (1,) * (x.ndim - is_sound.ndim))
    return select(flags, x, math.nan)


def _cholesky(cholesky: Cholesky, a: Array, target: Target) -> _Results:
    if not _is_stack(a, target):
        factor, status = Cusolver("potrf").bind(swap_last(a))
        lower, last = swap_last(factor), factor
    else:
        half = _half(a.shape[-1])
        (first,) = cholesky.bind(columns(rows(a, 0, half), 0, half))
        across = TriangularSolve(True)(first, adjoint(columns(rows(a, half), 0, half)))
        (last,) = cholesky.bind(sub(columns(rows(a, half), half), dot(adjoint(across), across)))
        lower = above(beside(first, zeros(across.type)), beside(adjoint(across), last))
        status = None
    # A NaN anywhere in the triangle reaches its last element.
    is_definite = less(0, magnitude(columns(rows(last, last.shape[-1] - 1), last.shape[-1] - 1)))
    if status is not None:
        is_definite = bit_and(is_definite, as_element(equal(status, 0)))
    return [triangle(_or_nan(is_definite, lower), True)]


def _lu(lu: Lu, a: Array, target: Target) -> _Results:
    if has_panels(a.type) and a.shape[-2] <= target.tuning.lu_panel_max_rows:
        both, pivots = LuByColumns().bind(swap_last(a))
        return [swap_last(both), pivots]
    both, pivots, _ = Cusolver("getrf").bind(swap_last(a))
    return [swap_last(both), sub(pivots, 1)]


def _householder(householder: Householder, a: Array, target: Target) -> _Results:
    rank = min(a.shape[-2:])
    if rank < 2 or not _is_stack(a, target):
        h, scales, _ = Cusolver("geqrf").bind(swap_last(a))
        return [swap_last(h), scales]
    half = _half(rank)
    left, scales = householder.bind(columns(a, 0, half))
    rest = reflected(left, scales, columns(a, half), inverted=True)
    corner, more = householder.bind(rows(rest, half))
    return [beside(left, above(rows(rest, 0, half), corner)), beside(scales, more)]


def _eigh(eigh: Eigh, a: Array, target: Target) -> _Results:
    """The routine iterates, so it must get finite elements, whose squares stay in range."""
    lower, unit = near_one(triangle(a, True))
    is_finite = less(unit, math.inf)
    given = swap_last(select(as_element(is_finite), mul(lower, _HEADROOM), 0))
    vectors, values, status = Cusolver("syev", eigh.vectors).bind(given)
    is_sound = bit_and(is_finite, equal(status, 0))
    results = mul(div(values, _HEADROOM), reshape(unit, (*unit.shape, 1))), swap_last(vectors)
    return [_or_nan(is_sound, x) for x in results[: 1 + eigh.vectors]]


def _svd(svd: Svd, a: Array, target: Target) -> _Results:
    return svd_by_polar(a, svd.vectors)


def _without_kernel(
    rule: Callable[..., _Results], target: Target, _: Rewriter, primitive: Factorization, a: Array
) -> _Results:
    return None if factorization_kernel(primitive, [a.type], target) else rule(primitive, a, target)


def _by_a_triangle(rewriter: Rewriter, solve: Solve, a: Array, b: Array) -> Array | None:
    """A Cholesky factor, or its transpose, is factored already."""
    swap = (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2)
    view = rewriter.producer(a, Transpose)
    is_upper = view is not None and view.primitive.order == swap
    if not rewriter.producer(view.operands[0] if view and is_upper else a, Cholesky):
        return None
    return TriangularSolve(is_upper == solve.transposed)(solve.matrix(a), b)


EARLY_RULES: Rules = ((Solve, _by_a_triangle),)


def late_rules(target: Target) -> Rules:
    rules: dict[type, Callable[..., _Results]] = {
        Cholesky: _cholesky,
        Lu: _lu,
        Householder: _householder,
        Eigh: _eigh,
        Svd: _svd,
    }
    return [(kind, partial(_without_kernel, rule, target)) for kind, rule in rules.items()]
