"""Errors for invalid and unsupported options, worded the same way everywhere."""

from __future__ import annotations

from typing import Any, get_args

from fuselet._core.sharding import asks_nothing
from fuselet._core.source import located


def one_of(function: str, name: str, value: Any, choices: Any) -> None:
    """Refuse a value of the option `name` that is not in `choices`, a collection or a `Literal`."""
    choices = get_args(choices) or tuple(choices)  # A dict would raise on an unhashable value.
    if value not in choices:
        shown = ", ".join(map(repr, choices))
        raise ValueError(located(f"{function}: {name} must be one of {shown}, not {value!r}."))


def unsupported(function: str, **arguments: Any) -> None:
    """Refuse, by name, any of these arguments that was given."""
    for name, value in arguments.items():
        if value is not None and not asks_nothing(value):
            reason = (
                "arrays are immutable"
                if name == "out"
                else "arrays are dense, and placed by device_put"
            )
            raise NotImplementedError(located(f"{function} does not support `{name}`: {reason}."))
