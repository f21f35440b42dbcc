"""Two aids for writing a function of floats as a formula of several steps."""

from __future__ import annotations

from collections.abc import Callable

from fuselet._api.custom import custom_jvp
from fuselet._core.array import Array
from fuselet._core.dtypes import COMPLEX
from fuselet._core.typing import ArrayLike
from fuselet._primitives.arithmetic import mul
from fuselet._primitives.promotion import like, promote_inexact, promote_real, widen

Formula = Callable[[Array], Array]


def rounded_once(formula: Callable[..., Array], *operands: ArrayLike) -> Array:
    """Apply a formula in at least float32, and round its result to the operands' common dtype."""
    arrays = promote_real(*operands)
    return like(formula(*map(widen, arrays)), arrays[0])


def holomorphic(formula: Callable[..., Array], *operands: ArrayLike) -> Array:
    """As `rounded_once`, for a formula that holds for complex numbers too."""
    arrays = promote_inexact(*operands)
    return formula(*arrays) if arrays[0].dtype in COMPLEX else rounded_once(formula, *arrays)


def with_slope(slope: Callable[[Array, Array], Array]) -> Callable[[Formula], Formula]:
    """Give a formula the derivative `slope(x, y)`, in place of that of its steps."""

    def decorate(formula: Formula) -> Formula:
        function = custom_jvp(formula)

        def rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            y = function(*primals)
            return y, mul(*tangents, slope(*primals, y))

        function.defjvp(rule)
        return function

    return decorate
