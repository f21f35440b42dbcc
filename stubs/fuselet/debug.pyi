# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable
from typing import Any

def callback(
    callback: Callable[..., Any] | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    **kwargs: Any,
) -> Any:
    """Call a Python function for its effect when the values of its arguments are ready."""

def log(fmt: str, *args: Any, **kwargs: Any) -> None:
    """As `debug.print`, but as a record of level INFO on the logger "fuselet"."""

def print(
    fmt: str | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> Any:
    """Print `fmt.format(*args, **kwargs)` when the values are ready, as `debug.callback` would."""

__all__ = ["callback", "log", "print"]
