"""Short approximations of `exp`, `erfc` and `sigmoid`, for operands that come from 16-bit values.

    exp(x_bf16.astype(float32))      =>      approximate_exp(x_bf16.astype(float32))

Such an operand is accurate to about 1e-3, and the approximations are accurate to about 1e-6.
"""

from __future__ import annotations

from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.functions import Erfc, Exp, Logistic

_MAX_LOOKBACK = 8  # The search for a 16-bit value goes back through this many operations.
_COSTS: dict[type, int] = {Erfc: 16, Exp: 4, Logistic: 4}  # These count instructions.


class Approximate(Elementwise):
    """A call of one of the functions in the prelude's namespace `approximate`."""

    function_name: str
    cost: int  # type: ignore[misc]

    @property
    def cuda(self) -> str:
        return f"approximate::{self.function_name}({{0}})"


def _comes_from_narrow(rewriter: Rewriter, x: Array, lookback: int) -> bool:
    if x.dtype in dtypes.NARROW_FLOATS:
        return True
    op = rewriter.producer(x, Elementwise) if lookback else None
    return bool(op and any(_comes_from_narrow(rewriter, y, lookback - 1) for y in op.operands))


def _approximate(rewriter: Rewriter, function: Elementwise, x: Array) -> Array | None:
    """The choice is made per equation, so a value is the same in each kernel that recomputes it."""
    if x.dtype != dtypes.float64 and _comes_from_narrow(rewriter, x, _MAX_LOOKBACK):
        return Approximate(function.name, _COSTS[type(function)])(x)
    return None


RULES: Rules = ((tuple(_COSTS), _approximate),)
