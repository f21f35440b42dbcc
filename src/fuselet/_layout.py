"""The static half of a module: its class, the names of its children and its static settings.

A module is just a tuple of children and a layout. Equal layouts are one object, so `jit` checks a
whole layer with one `is`, and flattening one copies nothing.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Hashable
from typing import Any
from weakref import WeakValueDictionary

from fuselet._core.caches import identical, static_key


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Layout:
    kind: type[Any]
    names: tuple[str, ...]
    settings: dict[str, Any]
    training: bool

    def contents(self) -> tuple[Any, ...]:
        return self.kind, self.names, [*self.settings.items()], self.training

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and identical(self.contents(), other.contents())

    def __hash__(self) -> int:
        return hash((self.kind, self.names))

    def __repr__(self) -> str:
        settings = [f"{name}={value!r}" for name, value in self.settings.items()]
        return ", ".join([*self.names, *settings, *["eval"] * (not self.training)])

    def __reduce__(self) -> tuple[Any, ...]:
        return layout_of, (self.kind, self.names, self.settings, self.training)


def snapshot(value: Any) -> Any:
    """A value that later changes of the original leave alone. Arrays are not copied."""
    kind = type(value)
    if kind is tuple or (isinstance(value, tuple) and hasattr(value, "_make")):
        return getattr(value, "_make", tuple)(map(snapshot, value))
    # What can be hashed is constant or compared by identity, and a copy would compare unequal.
    if isinstance(value, Hashable) or hasattr(value, "dtype"):
        return value
    try:
        own = copy.copy(value)
    except TypeError:  # It is a view, such as a dict's keys.
        return value
    if isinstance(own, list):
        own[:] = map(snapshot, value)
    elif isinstance(own, dict):
        for key, item in value.items():
            own[key] = snapshot(item)
    elif dataclasses.is_dataclass(kind) and hasattr(own, "__dict__"):
        vars(own).update(snapshot(vars(value)))
    return own


_known: WeakValueDictionary[Hashable, Layout] = WeakValueDictionary()


def layout_of(
    kind: type[Any], names: tuple[str, ...], settings: dict[str, Any], training: bool
) -> Layout:
    """The one layout with these contents; a new one if some setting cannot be hashed."""
    layout = Layout(kind, names, settings, training)
    try:
        return _known.setdefault(static_key(layout.contents()), layout)
    except TypeError:
        return layout
