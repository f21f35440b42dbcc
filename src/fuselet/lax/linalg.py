"""Factorisations and triangular systems, on the last two axes of their operands."""

from __future__ import annotations

import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._composite import linalg, triangular
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.elementwise import convert
from fuselet._primitives.matmul import swap_last
from fuselet._primitives.movement import broadcast_to
from fuselet._primitives.promotion import promote_inexact, widen

__all__ = ["cholesky", "lu", "lu_pivots_to_permutation", "triangular_solve"]


def _matrices(name: str, x: Array, square: bool) -> Array:
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise ValueError(located(f"{name} needs {'square ' * square}matrices, not {x.type}."))
    return widen(x)


@eager_jit
def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """The lower triangle `L` with `L @ L.T == x`. It is NaN unless `x` is positive definite."""
    (given,) = promote_inexact(x)
    a = _matrices("cholesky", given, True)
    (lower,) = linalg.Cholesky().bind((a + swap_last(a)) / 2 if symmetrize_input else a)
    return convert(triangular.triangle(lower, True, False), given.dtype)


@eager_jit
def triangular_solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """The `x` with `x @ a == b`, or with `left_side`, `a @ x == b`, from a triangle of `a`."""
    left, right = promote_inexact(a, b)
    matrix, is_vector = _matrices("triangular_solve", left, True), right.ndim == left.ndim - 1
    columns = widen(right[..., None] if is_vector else right if left_side else swap_last(right))
    if columns.shape[-2:-1] != matrix.shape[-1:]:
        raise TypeError(located(f"triangular_solve cannot solve {left.type} for {right.type}."))
    if transpose_a == left_side:
        matrix, lower = swap_last(matrix), not lower
    stack = np.broadcast_shapes(matrix.shape[:-2], columns.shape[:-2])
    matrix, columns = (broadcast_to(m, stack + m.shape[-2:]) for m in (matrix, columns))
    x = convert(triangular.triangular_solve(matrix, columns, lower, unit_diagonal), left.dtype)
    return x[..., 0] if is_vector else x if left_side else swap_last(x)


@eager_jit
def lu(x: ArrayLike) -> tuple[Array, Array, Array]:
    """`L` and `U` in one matrix, the row swaps, and the order `p` with `x[p] == L @ U`."""
    (given,) = promote_inexact(x)
    both, pivots = triangular.lu(_matrices("lu", given, False))
    return convert(both, given.dtype), pivots, triangular.permutation(pivots, given.shape[-2])


@eager_jit
def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """The order of some rows after each one, in turn, is swapped with the row that it names."""
    swaps = as_array(pivots)
    if swaps.dtype != dtypes.int32 or not swaps.ndim or swaps.shape[-1] > permutation_size:
        problem = f"pivots are at most {permutation_size} int32 along an axis, not {swaps.type}."
        raise ValueError(located(problem))
    return triangular.permutation(swaps, permutation_size)


def __dir__() -> list[str]:
    return __all__
