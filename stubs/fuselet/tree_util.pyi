# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any as KeyEntry

from fuselet._api.registration import Partial, _Class, _Flatten, _Unflatten
from fuselet._core.nodes import DictKey, FlattenedIndexKey, GetAttrKey, KeyPath, SequenceKey
from fuselet._core.pytree import IsLeaf, PyTreeDef

def all_leaves(iterable: Iterable[KeyEntry], is_leaf: IsLeaf = None) -> bool:
    """Whether no item is a container."""

def flatten_one_level(tree: KeyEntry) -> tuple[Iterable[KeyEntry], Hashable]:
    """The children of a container, and its static data."""

def flatten_one_level_with_keys(
    tree: KeyEntry,
) -> tuple[Iterable[tuple[KeyEntry, KeyEntry]], Hashable]:
    """Pairs of a key and a child of a container, and its static data."""

def is_tree_node(typ: type) -> bool:
    """Whether the instances of a class are containers."""

def keystr(keys: KeyPath, *, simple: bool = False, separator: str = "") -> str:
    """A key path as text, such as `['layers'][0].weight`; `simple` leaves out the punctuation."""

def register_dataclass(
    nodetype: _Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = ...,
) -> _Class:
    """Register a class whose constructor takes its fields: data are children, and meta static."""

def register_pytree_node(
    nodetype: type[KeyEntry],
    flatten_func: _Flatten,
    unflatten_func: _Unflatten,
    flatten_with_keys_func: _Flatten | None = None,
) -> None:
    """Register a class by `flatten(node) -> (children, data)` and `unflatten(data, children)`."""

def register_pytree_node_class(cls: _Class) -> _Class:
    """Register a class that has `tree_flatten` and the class method `tree_unflatten`."""

def register_pytree_with_keys(
    nodetype: type[KeyEntry],
    flatten_with_keys: _Flatten,
    unflatten_func: _Unflatten,
    flatten_func: _Flatten | None = None,
) -> None:
    """Register a class whose flatten function gives pairs of a key and a child."""

def register_pytree_with_keys_class(cls: _Class) -> _Class:
    """Register a class that has `tree_flatten_with_keys` and the class method `tree_unflatten`."""

def register_static(cls: _Class) -> _Class:
    """Register a hashable class whose instances have no leaves, so `jit` takes them as static."""

def tree_all(tree: KeyEntry, *, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""

def tree_broadcast(prefix_tree: KeyEntry, full_tree: KeyEntry, is_leaf: IsLeaf = None) -> KeyEntry:
    """A tree like `full_tree`, with each leaf of the prefix repeated over the subtree below it."""

def tree_flatten(tree: KeyEntry, is_leaf: IsLeaf = None) -> tuple[list[KeyEntry], PyTreeDef]:
    """The leaves of a tree, and its structure. `is_leaf` may declare any subtree to be a leaf."""

def tree_flatten_with_path(
    tree: KeyEntry, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[KeyPath, KeyEntry]], PyTreeDef]:
    """Pairs of a key path and a leaf, and the tree's structure."""

def tree_leaves(tree: KeyEntry, is_leaf: IsLeaf = None) -> list[KeyEntry]:
    """The leaves of a tree. A dictionary's come in the order of its sorted keys."""

def tree_leaves_with_path(
    tree: KeyEntry, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> list[tuple[KeyPath, KeyEntry]]:
    """Pairs of a key path and a leaf."""

def tree_map(
    f: Callable[..., KeyEntry], tree: KeyEntry, *rest: KeyEntry, is_leaf: IsLeaf = None
) -> KeyEntry:
    """Apply `f` to each leaf of `tree` and the subtrees of `rest` at the same place."""

def tree_map_with_path(
    f: Callable[..., KeyEntry],
    tree: KeyEntry,
    *rest: KeyEntry,
    is_leaf: IsLeaf = None,
    is_leaf_takes_path: bool = False,
) -> KeyEntry:
    """Map over leaves with a function that takes each leaf's key path first."""

def tree_reduce(
    function: Callable[[KeyEntry, KeyEntry], KeyEntry],
    tree: KeyEntry,
    initializer: KeyEntry = ...,
    is_leaf: IsLeaf = None,
) -> KeyEntry:
    """Combine the leaves from left to right."""

def tree_reduce_associative(
    operation: Callable[[KeyEntry, KeyEntry], KeyEntry],
    tree: KeyEntry,
    *,
    identity: KeyEntry = ...,
    is_leaf: IsLeaf = None,
) -> KeyEntry:
    """Combine the leaves in a balanced tree. `identity` is the result if there are none."""

def tree_structure(tree: KeyEntry, is_leaf: IsLeaf = None) -> PyTreeDef:
    """All of a tree but its leaves."""

def tree_transpose(
    outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: KeyEntry
) -> KeyEntry:
    """Turn an outer tree of inner trees inside out. If not given, the inner structure is found."""

def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[KeyEntry]) -> KeyEntry:
    """The tree with a given structure and leaves."""

def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    """The structures of the root's children."""

def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Whether a structure has no children: it is a leaf, or an empty container."""

def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """The structure of a tuple of trees."""

__all__ = [
    "DictKey",
    "FlattenedIndexKey",
    "GetAttrKey",
    "KeyEntry",
    "KeyPath",
    "Partial",
    "PyTreeDef",
    "SequenceKey",
    "all_leaves",
    "flatten_one_level",
    "flatten_one_level_with_keys",
    "is_tree_node",
    "keystr",
    "register_dataclass",
    "register_pytree_node",
    "register_pytree_node_class",
    "register_pytree_with_keys",
    "register_pytree_with_keys_class",
    "register_static",
    "tree_all",
    "tree_broadcast",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_leaves",
    "tree_leaves_with_path",
    "tree_map",
    "tree_map_with_path",
    "tree_reduce",
    "tree_reduce_associative",
    "tree_structure",
    "tree_transpose",
    "tree_unflatten",
    "treedef_children",
    "treedef_is_leaf",
    "treedef_tuple",
]
