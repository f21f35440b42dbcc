# Generated from the source by `make stubs`. Do not edit.
from typing import Any

from fuselet._core.array import Array

def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-05,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, None]:
    """Stabilised biconjugate gradients, for any `A`. It returns `x` and None."""

def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-05,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, None]:
    """Conjugate gradients, for a Hermitian positive definite `A`. It returns `x` and None."""

def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-05,
    atol: float = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: Any = None,
    solve_method: str = "batched",
) -> tuple[Any, Array]:
    """Restarted GMRES, for any `A`. It returns `x`, and 0, or -1 if `x` has a NaN."""

__all__ = ["bicgstab", "cg", "gmres"]
