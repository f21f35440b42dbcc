"""A warning for a function that keeps being compiled, which says what changed between two calls."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, field
from types import CodeType
from weakref import WeakKeyDictionary, WeakSet

from fuselet._api import arguments
from fuselet._api.tracing import Invocation
from fuselet._core import caches
from fuselet._core.config import context
from fuselet._core.source import warn

_WARNED_AT = 5
_SIGNATURES = 64  # Remembered for each function.
_FRESH = (
    "the function or a static argument is a new object, such as a fresh lambda. "
    "Create it once, outside the loop."
)


class RetraceWarning(UserWarning):
    """A `jit` function was traced and compiled many times."""


@dataclass
class History:
    """The compilations of one function object."""

    count: int = 0
    previous: dict[str, str] = field(default_factory=dict)


# These are keyed by code object, so that a lambda made afresh for each call is noticed too.
_signatures: WeakKeyDictionary[CodeType, dict[int, int]] = WeakKeyDictionary()
_warned: WeakSet[CodeType] = WeakSet()


def note(call: Invocation, history: History) -> None:
    """Count one more compilation of a function."""
    function = inspect.unwrap(call.function)
    function = getattr(function, "func", function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if code is None or code in _warned:
        return
    history.count += 1
    counts, signature = _signatures.setdefault(code, {}), hash(call.key())
    repeats = caches.remember(counts, signature, counts.get(signature, 0) + 1, _SIGNATURES)
    if _WARNED_AT in (history.count, repeats):
        _warned.add(code)
        change = _FRESH if repeats == _WARNED_AT else _change(history.previous, _describe(call))
        name = arguments.name_of(call.function)
        warn(f"jit has traced `{name}` {_WARNED_AT} times. This time, {change}", RetraceWarning)
    elif history.count == _WARNED_AT - 1:
        history.previous = _describe(call)


def _describe(call: Invocation) -> dict[str, str]:
    """Everything that the choice of a program depends on, by name."""
    facts = dict(zip(call.names(), map(repr, call.types), strict=False))
    args, kwargs = call.structure._subtrees
    for where, tree in (
        *enumerate(args._subtrees),
        *zip(kwargs._data, kwargs._subtrees, strict=True),
    ):
        name = arguments.argument_name(call.function, where)
        facts.setdefault(name, repr(call.static.get(where, tree)))
    return facts | {f"config.{name}": repr(x) for name, x in vars(context().settings).items()}


def _change(before: dict[str, str], after: dict[str, str]) -> str:
    for name in before | after:
        if before.get(name) != after.get(name):
            old, new = (facts.get(name, "absent")[:200] for facts in (before, after))
            advice = "Pad arrays to a few shapes, and pass changing numbers as arrays."
            return f"{name}: {old} -> {new}. {advice}"
    return _FRESH
