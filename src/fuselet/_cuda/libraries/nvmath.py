"""The libraries that load at first use, through nvmath-python: cuSOLVER and cuFFT.

Each has a module beside this one, with a class `Library` that is made once for each GPU while that
GPU is current. A `LibraryStep` names the module and a method, which takes the step's options and
returns a `Routine`.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from fuselet._core.source import located
from fuselet._cuda.libraries.errors import UnusableGpuError

_TITLES = {"cufft": "cuFFT", "cusolver": "cuSOLVER"}


class Routine(NamedTuple):
    """`queue` takes the addresses of the step's pointers, that of the workspace, and a stream."""

    queue: Callable[..., None]
    workspace_bytes: int = 0


def load(name: str) -> Any:
    """A new `Library` of a module. Its constructor must call the library, which loads it."""
    try:
        return import_module(f"fuselet._cuda.libraries.{name}").Library()
    except (ImportError, OSError, RuntimeError) as error:
        problem = f"this operation needs {_TITLES[name]}, which could not be loaded ({error})."
        advice = "In a clone of fuselet, run: pip install '.[cuda]'"
        raise UnusableGpuError(located(f"{problem}\n{advice}")) from error
