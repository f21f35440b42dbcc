# Generated from the source by `make stubs`. Do not edit.
from typing import Any

def read(name: str) -> Any:
    """The value of a setting in this thread."""

def update(name: str, val: Any) -> None:
    """Change a setting for all threads, from now on."""

def __getattr__(name: str) -> Any: ...

__all__ = ["read", "update"]
