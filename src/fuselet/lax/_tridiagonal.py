"""Tridiagonal systems."""

from __future__ import annotations

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.elementwise import convert, select
from fuselet._primitives.movement import concatenate, move_axis, zeros
from fuselet._primitives.promotion import promote_inexact, widen
from fuselet.lax._control_loops import scan

_Row = list[Array]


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
