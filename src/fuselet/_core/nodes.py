"""The containers that pytrees are made of, and the keys that name their children."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from fuselet._core.primitive import Record


class SequenceKey(Record):
    """A position in a list or a tuple."""

    __match_args__ = ("idx",)
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"


class DictKey(Record):
    """A key of a dictionary."""

    __match_args__ = ("key",)
    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"


class GetAttrKey(Record):
    """The name of an attribute."""

    __match_args__ = ("name",)
    name: str

    def __str__(self) -> str:
        return f".{self.name}"


class FlattenedIndexKey(Record):
    """A position among the children of a container that was registered without keys."""

    __match_args__ = ("key",)
    key: int

    def __str__(self) -> str:
        return f"[<flat index {self.key}>]"


KeyEntry = Any
KeyPath = tuple[Any, ...]


def keystr(keys: KeyPath, *, simple: bool = False, separator: str = "") -> str:
    """A key path as text, such as `['layers'][0].weight`; `simple` leaves out the punctuation."""

    def text(key: Any) -> str:
        return str(*key.parameters.values()) if simple and isinstance(key, Record) else str(key)

    return separator.join(map(text, keys))


class Node(NamedTuple):
    """How to take a container apart, into children and static data, and to put it together."""

    flatten: Callable[[Any], tuple[Iterable[Any], Any]]
    unflatten: Callable[[Any, Any], Any]
    keys: Callable[[Any], Sequence[Any]] | None = None
    has_buffers: bool = False  # Whether `grad` expects integers and booleans among its leaves.


def _flatten_dict(mapping: dict[Any, Any]) -> tuple[list[Any], tuple[Any, ...]]:
    try:
        keys = tuple(sorted(mapping))
    except TypeError as error:
        raise ValueError(f"the keys of a dict in a pytree must be sortable: {error}") from None
    return [mapping[key] for key in keys], keys


def _flatten_defaultdict(mapping: defaultdict[Any, Any]) -> tuple[list[Any], Any]:
    values, keys = _flatten_dict(mapping)
    return values, (mapping.default_factory, keys)


def _positions(sequence: Sequence[Any]) -> list[SequenceKey]:
    return [SequenceKey(position) for position in range(len(sequence))]


def _sorted_keys(mapping: dict[Any, Any]) -> list[DictKey]:
    return [DictKey(key) for key in sorted(mapping)]


registry: dict[type, Node] = {
    type(None): Node(lambda _: ((), None), lambda _, children: None),
    tuple: Node(lambda items: (items, None), lambda _, children: tuple(children), _positions),
    list: Node(lambda items: (items, None), lambda _, children: list(children), _positions),
    dict: Node(_flatten_dict, lambda keys, xs: dict(zip(keys, xs, strict=True)), _sorted_keys),
    OrderedDict: Node(
        lambda mapping: (mapping.values(), tuple(mapping)),
        lambda keys, children: OrderedDict(zip(keys, children, strict=True)),
        lambda mapping: [DictKey(key) for key in mapping],
    ),
    defaultdict: Node(
        _flatten_defaultdict,
        lambda data, children: defaultdict(data[0], zip(data[1], children, strict=True)),
        _sorted_keys,
    ),
}

NAMED_TUPLE = Node(
    lambda items: (items, type(items)),
    lambda kind, children: kind(*children),
    lambda items: [GetAttrKey(name) for name in items._fields],
)


def node_of(kind: type) -> Node | None:
    """The rules for a type of container, or None if its instances are leaves."""
    node = registry.get(kind)
    if node is None and issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return NAMED_TUPLE
    return node


def register(kind: type, node: Node) -> None:
    if kind in registry:
        raise ValueError(f"Duplicate custom PyTreeDef type registration for {kind}.")
    registry[kind] = node
