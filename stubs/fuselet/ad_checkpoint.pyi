# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fuselet import checkpoint_policies
from fuselet._api.checkpoint import _Parameters, _Result
from fuselet._control.checkpoint import Policy

def checkpoint(
    fun: Callable[_Parameters, _Result],
    *,
    prevent_cse: bool | Sequence[bool] = True,
    policy: Policy | None = None,
    static_argnums: int | Sequence[int] = ...,
    static_argnames: str | Iterable[str] = ...,
) -> Callable[_Parameters, _Result]:
    """Make `fun` compute its intermediate values again in the backward pass, and not keep them."""

def checkpoint_name(x: _Result, name: str) -> _Result:
    """Tag the arrays of a pytree, for policies such as `save_only_these_names`."""

def print_saved_residuals(f: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """Print the type and the origin of each value that reverse mode keeps for the backward pass."""

def remat(
    fun: Callable[_Parameters, _Result],
    *,
    prevent_cse: bool | Sequence[bool] = True,
    policy: Policy | None = None,
    static_argnums: int | Sequence[int] = ...,
    static_argnames: str | Iterable[str] = ...,
) -> Callable[_Parameters, _Result]:
    """Make `fun` compute its intermediate values again in the backward pass, and not keep them."""

__all__ = ["checkpoint", "checkpoint_name", "checkpoint_policies", "print_saved_residuals", "remat"]
