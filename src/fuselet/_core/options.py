"""Errors for invalid and unsupported options, worded the same way everywhere."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from fuselet._core.sharding import asks_nothing
from fuselet._core.source import located


def one_of(function: str, name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a value of the option `name` that is not among the choices."""
    if value not in tuple(choices):  # A dict would raise on an unhashable value.
        shown = ", ".join(map(repr, choices))
        raise ValueError(located(f"{function}: {name} must be one of {shown}, not {value!r}."))


def unsupported(function: str, **arguments: Any) -> None:
    """Refuse, by name, any of these arguments that was given."""
    for name, value in arguments.items():
        if value is not None and not asks_nothing(value):
            reason = "arrays are immutable" if name == "out" else "arrays are dense, on one device"
            raise NotImplementedError(located(f"{function} does not support `{name}`: {reason}."))
