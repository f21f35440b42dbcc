# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable
from typing import Any

from fuselet._core.typing import ArrayLike

def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: ArrayLike,
    *args: Any,
    rtol: float = 1.4e-08,
    atol: float = 1.4e-08,
    mxstep: float = ...,
    hmax: float = ...,
) -> Any:
    """The solution of `dy/dt = func(y, t, *args)` at the ascending times `t`, the first `y0`'s."""

__all__ = ["odeint"]
