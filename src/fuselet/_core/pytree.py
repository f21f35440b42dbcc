"""Pytrees: nested containers, seen as a flat list of leaves and a structure to put them back in.

Dictionaries are visited in the order of their sorted keys, and `None` is an empty container.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fuselet._core.nodes import NAMED_TUPLE, FlattenedIndexKey, KeyPath, keystr, node_of
from fuselet._core.source import located

IsLeaf = Callable[..., bool] | None


class PyTreeDef:
    """The structure of a pytree: its root's type (None for a leaf), static data and subtrees."""

    __slots__ = ("_data", "_kind", "_subtrees", "num_leaves")

    def __init__(self, kind: type | None, data: Any, subtrees: tuple[PyTreeDef, ...]) -> None:
        self._kind, self._data, self._subtrees = kind, data, subtrees
        self.num_leaves: int = 1 if kind is None else sum([tree.num_leaves for tree in subtrees])

    @property
    def num_nodes(self) -> int:
        """How many containers and leaves it has."""
        return 1 + sum(tree.num_nodes for tree in self._subtrees)

    def children(self) -> list[PyTreeDef]:
        """The structures of the root's children."""
        return list(self._subtrees)

    def node_data(self) -> tuple[type, Any] | None:
        """The root's type and static data, or None for a leaf."""
        if self._kind is None:
            return None
        if node_of(self._kind) is NAMED_TUPLE:
            return self._kind, None
        return self._kind, list(self._data) if self._kind is dict else self._data

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """A tree of this structure that holds `leaves`."""
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            amount = "few" if len(leaves) < self.num_leaves else "many"
            raise ValueError(
                f"Too {amount} leaves for {self}: expected {self.num_leaves}, got {len(leaves)}."
            )
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self._kind is None:
            return next(leaves)
        node = node_of(self._kind)
        assert node is not None
        return node.unflatten(self._data, tuple([tree._build(leaves) for tree in self._subtrees]))

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """The subtrees of `tree` that lie where this structure has its leaves."""
        found: list[Any] = []
        self._match(tree, found, [])
        return found

    def _match(self, tree: Any, found: list[Any], trail: list[tuple[Any, int]]) -> None:
        if self._kind is None:
            found.append(tree)
            return
        node = node_of(self._kind) if type(tree) is self._kind else None
        items, data = node.flatten(tree) if node else ((), None)
        children = list(items)
        if node is None or len(children) != len(self._subtrees) or not _same(data, self._data):
            path = keystr(tuple(child_keys(parent)[n] for parent, n in trail)) or "the root"
            raise ValueError(
                f"pytree structures differ at {path}: expected {_brief(self)}, "
                f"got {_brief(flatten(tree)[1])}."
            )
        for position, (subtree, child) in enumerate(zip(self._subtrees, children, strict=True)):
            trail.append((tree, position))
            subtree._match(child, found, trail)
            trail.pop()

    def from_iterable_tree(self, xs: Any) -> Any:
        """A tree of this structure, from nested iterables that hold its leaves."""
        if self._kind is None:
            return xs
        pairs = zip(self._subtrees, xs, strict=True)
        root = PyTreeDef(self._kind, self._data, (LEAF,) * len(self._subtrees))
        return root.unflatten([tree.from_iterable_tree(x) for tree, x in pairs])

    @staticmethod
    def from_node_data_and_children(
        registry: Any, node_data: tuple[type, Any] | None, children: Iterable[PyTreeDef]
    ) -> PyTreeDef:
        """The inverse of `node_data` and `children`. There is only one registry, so any will do."""
        if node_data is None:
            return LEAF
        kind, data = node_data
        if (node := node_of(kind)) is None:
            raise ValueError(located(f"{kind} is not registered as a pytree node."))
        data = kind if node is NAMED_TUPLE else tuple(data) if kind is dict else data
        return PyTreeDef(kind, data, tuple(children))

    def walk(
        self,
        f_node: Callable[[Any, Any], Any],
        f_leaf: Callable[[Any], Any] | None,
        leaves: Iterable[Any],
    ) -> Any:
        """Fold from the leaves up, by `f_leaf(leaf)` and `f_node(children, static data)`."""
        given = list(leaves)
        if len(given) != self.num_leaves:
            raise ValueError(located(f"{self} has {self.num_leaves} leaves, not {len(given)}."))
        source = iter(given) if f_leaf is None else map(f_leaf, given)

        def fold(tree: PyTreeDef) -> Any:
            if (root := tree.node_data()) is None:
                return next(source)
            data = root[0] if node_of(root[0]) is NAMED_TUPLE else root[1]
            return f_node(tuple(map(fold, tree._subtrees)), data)

        return fold(self)

    def compose(self, inner: PyTreeDef) -> PyTreeDef:
        """This structure with `inner` in place of each leaf."""
        if self._kind is None:
            return inner
        return PyTreeDef(self._kind, self._data, tuple(t.compose(inner) for t in self._subtrees))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, PyTreeDef)
            and self._kind is other._kind
            and _same(self._data, other._data)
            and self._subtrees == other._subtrees
        )

    def __hash__(self) -> int:
        # Static data need only be comparable, so it stays out of the hash.
        return hash((self._kind, self._subtrees))

    def __reduce__(self) -> tuple[Any, ...]:
        return PyTreeDef, (self._kind, self._data, self._subtrees)

    def _text(self) -> str:
        if self._kind is None or self._kind is type(None):
            return "*" if self._kind is None else "None"
        parts = [tree._text() for tree in self._subtrees]
        if self._kind is dict:
            return "{" + ", ".join(map("{!r}: {}".format, self._data, parts)) + "}"
        inside = ", ".join(parts)
        if self._kind is tuple:
            return f"({inside},)" if len(parts) == 1 else f"({inside})"
        if self._kind is list:
            return f"[{inside}]"
        if node_of(self._kind) is NAMED_TUPLE:
            return f"CustomNode(namedtuple[{self._kind.__name__}], [{inside}])"
        return f"CustomNode({self._kind.__name__}[{self._data}], [{inside}])"

    def __repr__(self) -> str:
        return f"PyTreeDef({self._text()})"


LEAF = PyTreeDef(None, None, ())


def _same(a: Any, b: Any) -> bool:
    try:
        return a is b or bool(a == b)
    except ValueError as error:
        problem = f"the static data of a pytree must be comparable with ==, unlike {a!r}."
        raise ValueError(located(f"{problem} Make arrays children of the node.")) from error


def _brief(structure: PyTreeDef) -> str:
    text = structure._text()
    return "a leaf" if structure._kind is None else text if len(text) < 200 else text[:200] + "..."


def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """The leaves of a tree, and its structure."""
    leaves: list[Any] = []
    return leaves, _flatten(tree, is_leaf, leaves)


def _flatten(tree: Any, is_leaf: IsLeaf, leaves: list[Any]) -> PyTreeDef:
    node = None if is_leaf is not None and is_leaf(tree) else node_of(type(tree))
    if node is None:
        leaves.append(tree)
        return LEAF
    children, data = node.flatten(tree)
    return PyTreeDef(type(tree), data, tuple([_flatten(x, is_leaf, leaves) for x in children]))


def child_keys(container: Any) -> list[Any]:
    """The key of each child of a container."""
    node = node_of(type(container))
    assert node is not None
    if node.keys is not None:
        return list(node.keys(container))
    return [FlattenedIndexKey(n) for n, _ in enumerate(node.flatten(container)[0])]


def flatten_with_path(
    tree: Any, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[KeyPath, Any]], PyTreeDef]:
    """As `flatten`, with the keys that lead to each leaf."""
    leaves: list[tuple[KeyPath, Any]] = []
    stop = is_leaf if is_leaf_takes_path or is_leaf is None else lambda _, tree: is_leaf(tree)
    return leaves, _flatten_at((), tree, stop, leaves)


def _flatten_at(path: KeyPath, tree: Any, is_leaf: IsLeaf, leaves: list[Any]) -> PyTreeDef:
    node = None if is_leaf is not None and is_leaf(path, tree) else node_of(type(tree))
    if node is None:
        leaves.append((path, tree))
        return LEAF
    children, data = node.flatten(tree)
    pairs = zip(child_keys(tree), children, strict=True)
    subtrees = [_flatten_at((*path, key), child, is_leaf, leaves) for key, child in pairs]
    return PyTreeDef(type(tree), data, tuple(subtrees))


def leaf_names(tree: Any, root: str = "") -> list[str]:
    """What to call each leaf in an error, such as `params['w']`."""
    return [root + keystr(path) for path, _ in flatten_with_path(tree)[0]]


def tree_map(function: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Call a function on the matching leaves of some trees, and arrange the results alike."""
    leaves, structure = flatten(tree, is_leaf)
    columns = [structure.flatten_up_to(other) for other in rest]
    return structure.unflatten([function(*row) for row in zip(leaves, *columns, strict=True)])


def lie_within(tree: Any, is_wanted: Callable[[Any], bool]) -> list[bool]:
    """For each leaf, whether it is inside a subtree for which `is_wanted` is true."""
    return [is_wanted(node) for node in flatten(tree, is_wanted)[0] for _ in flatten(node)[0]]


def broadcast_prefix(prefix: Any, tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """For each leaf of `tree`, the leaf of `prefix` that lies above it."""
    values, structure = flatten(prefix, is_leaf)
    pairs = zip(values, structure.flatten_up_to(tree), strict=True)
    return [value for value, subtree in pairs for _ in flatten(subtree)[0]]
