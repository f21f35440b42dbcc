"""Functions on pytrees, which `fuselet.tree` and `fuselet.tree_util` offer under two names."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from fuselet._core import nodes, pytree
from fuselet._core.nodes import KeyPath
from fuselet._core.pytree import IsLeaf, PyTreeDef
from fuselet._core.source import located

_UNSPECIFIED: Any = object()


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """The leaves of a tree, and its structure. `is_leaf` may declare any subtree to be a leaf."""
    return pytree.flatten(tree, is_leaf)


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """The tree with a given structure and leaves."""
    return treedef.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves of a tree. A dictionary's come in the order of its sorted keys."""
    return pytree.flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> PyTreeDef:
    """All of a tree but its leaves."""
    return pytree.flatten(tree, is_leaf)[1]


def tree_map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Apply `f` to each leaf of `tree` and the subtrees of `rest` at the same place."""
    return pytree.tree_map(f, tree, *rest, is_leaf=is_leaf)


def tree_flatten_with_path(
    tree: Any, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[KeyPath, Any]], PyTreeDef]:
    """Pairs of a key path and a leaf, and the tree's structure."""
    return pytree.flatten_with_path(tree, is_leaf, is_leaf_takes_path)


def tree_leaves_with_path(
    tree: Any, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> list[tuple[KeyPath, Any]]:
    """Pairs of a key path and a leaf."""
    return pytree.flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


def tree_map_with_path(
    f: Callable[..., Any],
    tree: Any,
    *rest: Any,
    is_leaf: IsLeaf = None,
    is_leaf_takes_path: bool = False,
) -> Any:
    """Map over leaves with a function that takes each leaf's key path first."""
    pairs, structure = pytree.flatten_with_path(tree, is_leaf, is_leaf_takes_path)
    rows = zip(pairs, *map(structure.flatten_up_to, rest), strict=True)
    return structure.unflatten([f(*pair, *others) for pair, *others in rows])


def tree_all(tree: Any, *, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return all(tree_leaves(tree, is_leaf))


def tree_reduce(
    function: Callable[[Any, Any], Any],
    tree: Any,
    initializer: Any = _UNSPECIFIED,
    is_leaf: IsLeaf = None,
) -> Any:
    """Combine the leaves from left to right."""
    start = () if initializer is _UNSPECIFIED else (initializer,)
    return functools.reduce(function, tree_leaves(tree, is_leaf), *start)


def tree_reduce_associative(
    operation: Callable[[Any, Any], Any],
    tree: Any,
    *,
    identity: Any = _UNSPECIFIED,
    is_leaf: IsLeaf = None,
) -> Any:
    """Combine the leaves in a balanced tree. `identity` is the result if there are none."""

    def combine(leaves: list[Any]) -> Any:
        half = len(leaves) // 2
        return operation(combine(leaves[:half]), combine(leaves[half:])) if half else leaves[0]

    leaves = tree_leaves(tree, is_leaf)
    if not leaves and identity is _UNSPECIFIED:
        raise TypeError("reduce_associative of a tree without leaves needs an identity.")
    return combine(leaves) if leaves else identity


def tree_transpose(
    outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: Any
) -> Any:
    """Turn an outer tree of inner trees inside out. If not given, the inner structure is found."""
    if inner_treedef is None:
        inner_treedef = tree_structure(outer_treedef.flatten_up_to(pytree_to_transpose)[0])
    leaves, structure = pytree.flatten(pytree_to_transpose)
    count = inner_treedef.num_leaves
    if len(leaves) != outer_treedef.num_leaves * count:
        raise TypeError(f"Mismatch: {structure} is not {outer_treedef.compose(inner_treedef)}.")
    return inner_treedef.unflatten(outer_treedef.unflatten(leaves[n::count]) for n in range(count))


def tree_broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree like `full_tree`, with each leaf of the prefix repeated over the subtree below it."""
    leaves = pytree.broadcast_prefix(prefix_tree, full_tree, is_leaf)
    return tree_structure(full_tree).unflatten(leaves)


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Whether a structure has no children: it is a leaf, or an empty container."""
    return not treedef._subtrees


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    """The structures of the root's children."""
    return treedef.children()


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """The structure of a tuple of trees."""
    return PyTreeDef(tuple, None, tuple(treedefs))


def all_leaves(iterable: Iterable[Any], is_leaf: IsLeaf = None) -> bool:
    """Whether no item is a container."""
    return all((is_leaf and is_leaf(x)) or nodes.node_of(type(x)) is None for x in iterable)


def is_tree_node(typ: type) -> bool:
    """Whether the instances of a class are containers."""
    return nodes.node_of(typ) is not None


def flatten_one_level(tree: Any) -> tuple[Iterable[Any], Hashable]:
    """The children of a container, and its static data."""
    if (node := nodes.node_of(type(tree))) is None:
        raise ValueError(located(f"a {type(tree).__name__} is a leaf, which cannot be flattened."))
    children, data = node.flatten(tree)
    return children if isinstance(children, tuple) else list(children), data


def flatten_one_level_with_keys(tree: Any) -> tuple[Iterable[tuple[Any, Any]], Hashable]:
    """Pairs of a key and a child of a container, and its static data."""
    children, data = flatten_one_level(tree)
    return list(zip(pytree.child_keys(tree), children, strict=True)), data
