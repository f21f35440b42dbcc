"""Short approximations of `exp`, `erfc` and `sigmoid`, where the operand has only 16 bits.

y = exp(convert[f32] x:bf16)    becomes    y = approximate[exp](convert[f32] x)
"""

from __future__ import annotations

from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.functions import Erfc, Exp, Logistic

_REACH = 8  # How many operations back a 16-bit value is looked for.
_COSTS: dict[type, int] = {Erfc: 16, Exp: 4, Logistic: 4}  # In instructions.


class Approximate(Elementwise):
    """A function in a few instructions, good to about 1e-6, for operands good to 1e-3."""

    function_name: str
    cost: int  # type: ignore[misc]

    @property
    def cuda(self) -> str:
        return f"approximate::{self.function_name}({{0}})"


def _comes_from_narrow(rewriter: Rewriter, x: Array, reach: int) -> bool:
    if x.dtype in dtypes.NARROW_FLOATS:
        return True
    made = rewriter.producer(x, Elementwise) if reach else None
    return bool(made and any(_comes_from_narrow(rewriter, y, reach - 1) for y in made[1]))


def _approximate(rewriter: Rewriter, function: Elementwise, x: Array) -> Array | None:
    """Chosen per equation, not per kernel, so a value is the same wherever it is recomputed."""
    if x.dtype != dtypes.float64 and _comes_from_narrow(rewriter, x, _REACH):
        return Approximate(function.name, _COSTS[type(function)])(x)
    return None


RULES: Rules = ((tuple(_COSTS), _approximate),)
