"""What the caches of traced functions share: their keys, their bounds and a way to empty them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any, TypeVar
from weakref import WeakSet, ref

import numpy as np

from fuselet._core.array import Array
from fuselet._core.pytree import PyTreeDef

_Value = TypeVar("_Value")
_PLAIN = frozenset({int, bool, str, type(None)})

holders: WeakSet[Any] = WeakSet()  # Everything with a `clear_cache` method.


def clear_caches() -> None:
    """Forget every traced and compiled function of this process. The disk cache stays."""
    for holder in list(holders):
        holder.clear_cache()


class Cache:
    """A dictionary that `clear_caches` empties."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, Any] = {}
        holders.add(self)

    def clear_cache(self) -> None:
        self.entries.clear()


class _Kept:
    """The caches of one function. `owner` detects a copy made by `functools.wraps` or pickle."""

    def __init__(self, owner: Callable[..., Any] | None = None) -> None:
        self.owner = None if owner is None else ref(owner)
        self.caches: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Kept, ()


def kept_by(function: Callable[..., Any], key: Hashable, make: Callable[[], _Value]) -> _Value:
    """A cache that lives as long as a function, or a new one for any other callable.

    It is stored in the function's attributes. In a weak dictionary, a trace whose rules refer back
    to the function would keep both alive for ever.
    """
    attributes = getattr(function, "__dict__", {})
    is_wrapper = "__wrapped__" in attributes and type(function).__hash__ is object.__hash__
    if not (is_wrapper or isinstance(function, FunctionType | partial)):
        return make()
    kept = attributes.get("_fuselet_caches")
    if kept is None or kept.owner is None or kept.owner() is not function:
        kept = attributes["_fuselet_caches"] = _Kept(function)
    cache: _Value = kept.caches.get(key) or kept.caches.setdefault(key, make())
    return cache


def remember(cache: dict[Any, _Value], key: Hashable, value: _Value, limit: int) -> _Value:
    """Add an entry, and drop the oldest if there are too many."""
    if len(cache) >= limit:
        with suppress(RuntimeError, StopIteration):  # Another thread is changing it too.
            cache.pop(next(iter(cache)), None)
    cache[key] = value
    return value


def static_key(value: Any) -> Hashable:
    """A key that tells apart values that Python finds equal: 1, 1.0 and True, or 0.0 and -0.0.

    Raises TypeError for an unhashable value; lists and slices count as hashable.
    """
    kind: Any = type(value)
    if kind in _PLAIN:
        return kind, value
    if kind is float:
        return kind, value.hex()
    if kind is complex:
        return kind, value.real.hex(), value.imag.hex()
    if kind is tuple or kind is list:
        return kind, *map(static_key, value)
    if kind is slice:
        return kind, *map(static_key, (value.start, value.stop, value.step))
    if isinstance(value, np.generic):
        return kind, value.tobytes()
    if isinstance(value, Array):
        raise TypeError("unhashable type: 'Array'")
    hash(value)
    return kind, value


def node_keys(structure: PyTreeDef) -> Iterator[Hashable]:
    """A `static_key` for each node's static data, so that 1 and 1.0 never share a program."""
    if structure._data is not None and structure._kind is not dict:
        try:
            yield static_key(structure._data)
        except TypeError:
            yield None
    for subtree in structure._subtrees:
        yield from node_keys(subtree)


def identical(a: Any, b: Any) -> bool:
    """Whether two static values may share a program."""
    try:
        return static_key(a) == static_key(b)
    except TypeError:
        return type(a) is type(b) and bool(a == b)
