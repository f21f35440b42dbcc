# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike

class OptimizeResults(NamedTuple):
    x: Array
    success: Array
    status: Array
    fun: Array
    jac: Array
    hess_inv: Array
    nfev: Array
    njev: Array
    nit: Array

def minimize(
    fun: Callable[..., ArrayLike],
    x0: ArrayLike,
    args: tuple[Any, ...] = ...,
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """Minimise `fun(x, *args)` over a vector. `method` must be "BFGS"."""

__all__ = ["OptimizeResults", "minimize"]
