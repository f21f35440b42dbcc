"""Factorisations and triangular systems, on the last two axes of their operands."""

from __future__ import annotations

import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._composite import linalg, triangular
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.elementwise import convert, select
from fuselet._primitives.matmul import swap_last
from fuselet._primitives.movement import broadcast_to, concatenate, iota, move_axis, zeros
from fuselet._primitives.promotion import promote_inexact, widen
from fuselet.lax._control_loops import scan

__all__ = [
    "cholesky",
    "lu",
    "lu_pivots_to_permutation",
    "ormqr",
    "triangular_solve",
    "tridiagonal_solve",
]

_Row = list[Array]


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


@eager_jit
def ormqr(
    a: ArrayLike, taus: ArrayLike, c: ArrayLike, *, left: bool = True, transpose: bool = False
) -> Array:
    """`Q @ c`, or `c @ Q`, where `Q` is the product of the reflectors in the columns of `a`."""
    reflectors, scales, given = promote_inexact(a, taus, c)
    x = _matrices("ormqr", given if left else swap_last(given), False)
    if reflectors.shape[-2:-1] != x.shape[-2:-1] or scales.shape[-1] > min(reflectors.shape[-2:]):
        raise ValueError(located(f"ormqr cannot apply {reflectors.type} to {given.type}."))
    below = triangular.triangle(widen(reflectors[..., : scales.shape[-1]]), True, True)
    row, column = (iota(dtypes.int32, below.shape[-2:], axis) for axis in (0, 1))
    vectors = select(row == column, 1, below)

    def reflect(x: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        vector, scale = step[0][..., None], step[1][..., None, None]
        return x - vector * scale * (vector * x).sum(-2, keepdims=True), None

    steps = move_axis(vectors, vectors.ndim - 1, 0), move_axis(widen(scales), scales.ndim - 1, 0)
    result = convert(scan(reflect, x, steps, reverse=left != transpose)[0], given.dtype)
    return result if left else swap_last(result)


@eager_jit
def tridiagonal_solve(
    dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike, *, perturb_singular: bool = False
) -> Array:
    """The `x` with `a @ x == b`, where row `i` of `a` holds `dl[i]`, `d[i]` and `du[i]`.

    It eliminates one row after another, with partial pivoting.
    """
    if perturb_singular:
        raise NotImplementedError(located("tridiagonal_solve does not support `perturb_singular`."))
    *diagonals, given = promote_inexact(dl, d, du, b)
    if any(x.shape != given.shape[:-1] for x in diagonals) or given.ndim < 2:
        problem = f"tridiagonal_solve needs diagonals of shape {given.shape[:-1]} for {given.type}."
        raise TypeError(located(problem))
    parts = [x[..., None] for x in diagonals] + [given]
    lower, middle, upper, rights = (move_axis(widen(x), given.ndim - 2, 0) for x in parts)
    upper, zero = upper.at[-1].set(0), zeros(middle[0].type)

    def eliminate(held: _Row, new: _Row) -> tuple[_Row, _Row]:
        swaps, pairs = abs(new[0]) > abs(held[0]), list(zip(held, new, strict=True))
        pivot, other = (
            [select(swaps, y, x) for x, y in pairs],
            [select(swaps, x, y) for x, y in pairs],
        )
        first, second, right = (
            y - other[0] / pivot[0] * x for x, y in zip(pivot[1:], other[1:], strict=True)
        )
        return [first, second, zero, right], pivot

    def substitute(known: _Row, row: _Row) -> tuple[_Row, Array]:
        x = (row[3] - row[1] * known[0] - row[2] * known[1]) / row[0]
        return [x, known[0]], x

    later = [x[1:] for x in (lower, middle, upper, rights)]
    last, rows = scan(eliminate, [middle[0], upper[0], zero, rights[0]], later)
    end = last[3] / last[0]
    xs = scan(substitute, [end, zeros(end.type)], rows, reverse=True)[1]
    return convert(move_axis(concatenate([xs, end[None]], 0), 0, given.ndim - 2), given.dtype)


def __dir__() -> list[str]:
    return __all__
