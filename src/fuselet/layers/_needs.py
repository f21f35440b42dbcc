"""Which extra inputs, key and state a layer takes from its `Sequential`, and its extra outputs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from fuselet._core.array import Array
from fuselet._module import Module


class MakeExtraOutput(Module):
    """Passes its input on, and makes it the next of a `Sequential`'s extra outputs too."""

    def __call__(self, x: Array) -> tuple[Array, Array]:
        return x, x


class Needs(NamedTuple):
    inputs: int  # The number of inputs after the first.
    key: bool
    state: bool


@functools.lru_cache(maxsize=1024)
def needs_of(call: Callable[..., Any]) -> Needs:
    """What a method such as `__call__` takes after `self` and its first input."""
    parameters = inspect.signature(call).parameters
    required = [
        name
        for name, each in parameters.items()
        if each.kind <= each.POSITIONAL_OR_KEYWORD and each.default is each.empty
    ]
    inputs = len({*required[2:]} - {"key", "state"})
    return Needs(inputs, "key" in parameters, "state" in parameters)
