# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable
from typing import Any

from fuselet.experimental import mesh_utils as mesh_utils
from fuselet.experimental import multihost_utils as multihost_utils
from fuselet.experimental import ode as ode

def io_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    *args: Any,
    sharding: Any = None,
    ordered: bool = False,
    **kwargs: Any,
) -> Any:
    """As `pure_callback`, for a function with side effects: it runs once, in program order."""

__all__ = ["io_callback"]
