"""The state of layers such as batch norm, kept apart from the model so that nothing is mutated.

A layer cannot know where it lies in a model, and every transformation copies it. So it carries a
slot, a unique number in a static field, by which it finds its entry in the state.
"""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from fuselet._core import nodes
from fuselet._core.array import Array
from fuselet._core.nodes import DictKey, Node, keystr
from fuselet._core.source import located
from fuselet._module import Module, modules_in, named_leaves, with_named_leaves

Entry = dict[str, Array]


class Slot(int):
    """The identity of a stateful layer."""

    def __repr__(self) -> str:
        return f"#{self % (1 << 16):04x}"


class StatefulLayer(Module):
    """A layer that is called as `y, state = layer(x, state)`.

    A subclass calls `super().__init__()`, defines `initial_state`, and reads and writes its entry
    with `state.get(self)` and `state.set(self, entry)`.
    """

    _slot: Slot

    def __init__(self) -> None:
        self._slot = Slot(uuid.uuid4().int)  # A counter could repeat in an unpickled model.

    def initial_state(self) -> Entry:
        """The arrays that this layer starts with, by name."""
        raise NotImplementedError(f"{type(self).__name__} must define initial_state.")


class State:
    """The running statistics of a model's layers: an immutable pytree, named like the model.

    It belongs to the model it was made from, and to the copies and updates of that model.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import layers
    >>> norm = layers.BatchNorm2d(1, momentum=0.5)
    >>> y, state = norm(jnp.full((2, 1, 4, 4), 6.0), layers.State(norm))
    >>> state.get(norm)["running_mean"].tolist()
    [3.0]
    """

    __slots__ = ("_entries", "_places")

    def __init__(self, model: Any) -> None:
        found: dict[Slot, tuple[str, Entry]] = {}
        for path, layer in modules_in(model):
            if not isinstance(layer, StatefulLayer):
                continue
            name = keystr(path, simple=True, separator=".") or type(layer).__name__
            if layer._slot in found:
                raise ValueError(
                    located(
                        f"`{found[layer._slot][0]}` and `{name}` are the same layer, and would "
                        "share their state. Construct each of them separately."
                    )
                )
            found[layer._slot] = name, layer.initial_state()
        self._places = _Places({slot: name for slot, (name, _) in found.items()})
        self._entries = tuple(entry for _, entry in found.values())

    def _position(self, layer: StatefulLayer) -> int:
        if layer._slot not in self._places.positions:
            raise ValueError(
                located(
                    f"this state has no entry for this {type(layer).__name__}. Make it from the "
                    "model that is being called, with `layers.State(model)`."
                )
            )
        return self._places.positions[layer._slot]

    def get(self, layer: StatefulLayer) -> Entry:
        """The arrays of one layer, by name."""
        return dict(self._entries[self._position(layer)])

    def set(self, layer: StatefulLayer, entry: Entry) -> State:
        """A new state, with other arrays for one layer."""
        entries = list(self._entries)
        entries[self._position(layer)] = dict(entry)
        return _assemble(self._places, entries)

    def state_dict(self) -> dict[str, Array]:
        """Every array by its dotted path, such as `stem.1.running_mean`."""
        return named_leaves(self)

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> State:
        """A copy that holds the arrays of `state`, as `Module.load_state_dict` gives."""
        return with_named_leaves(self, state, strict)

    def __repr__(self) -> str:
        return f"State({', '.join(self.state_dict())})"


class _Places:
    """The static half of a state: where each slot's entry lies, and what it is called."""

    def __init__(self, names: dict[Slot, str]) -> None:
        self.names = tuple(names.values())
        self.positions = {slot: position for position, slot in enumerate(names)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Places) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.names)

    def __repr__(self) -> str:
        return repr(dict(zip(self.positions, self.names, strict=True)))


def _assemble(places: _Places, entries: Sequence[Entry]) -> State:
    state = object.__new__(State)
    state._places, state._entries = places, tuple(entries)
    return state


nodes.register(
    State,
    Node(
        lambda state: (state._entries, state._places),
        _assemble,
        lambda state: list(map(DictKey, state._places.names)),
    ),
)
