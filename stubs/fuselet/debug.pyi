# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable
from typing import Any

from fuselet._core.array import Array
from fuselet._core.sharding import Sharding

def callback(
    callback: Callable[..., Any] | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    **kwargs: Any,
) -> Any:
    """Call a Python function for its effect when the values of its arguments are ready."""

def inspect_array_sharding(value: Any, *, callback: Callable[[Sharding], object]) -> None:
    """Call `callback` with each leaf's sharding. Under `jit` it is called once, when compiling."""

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

def visualize_array_sharding(arr: Array, **options: Any) -> None:
    """Print a grid of the blocks of a vector or a matrix, each with the devices that hold it."""

__all__ = ["callback", "inspect_array_sharding", "log", "print", "visualize_array_sharding"]
