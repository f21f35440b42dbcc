# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable, Sequence
from typing import Any

def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ...,
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Assert that the derivatives of `f` up to some order agree with finite differences."""

def check_jvp(
    f: Callable[..., Any],
    f_jvp: Callable[..., Any],
    args: Sequence[Any],
    atol: float | None = None,
    rtol: float | None = None,
    eps: float = ...,
    err_msg: str = "",
) -> None:
    """Assert that `f_jvp(args, tangents)` agrees with `f` along a random direction."""

def check_vjp(
    f: Callable[..., Any],
    f_vjp: Callable[..., Any],
    args: Sequence[Any],
    atol: float | None = None,
    rtol: float | None = None,
    eps: float = ...,
    err_msg: str = "",
) -> None:
    """Assert that `f_vjp(*args)` agrees with `f`, projected on random directions."""

__all__ = ["check_grads", "check_jvp", "check_vjp"]
