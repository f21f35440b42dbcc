"""Changing a model without mutating it: replacing some parts, or splitting it in two."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fuselet._core import pytree
from fuselet._core.nodes import node_of
from fuselet._core.source import located
from fuselet._module import (
    check_untied,
    fields_of,
    is_module,
    module_of,
    modules_in,
    with_children,
    with_fields,
)

_Tree = TypeVar("_Tree")
_Path = tuple[Any, ...]
_UNSET: Any = object()


class _Mark:
    """Stands for a leaf or a static field, since one array or number may occur in two places."""


def _parts(node: Any) -> tuple[list[Any], Callable[[Sequence[Any]], Any]] | None:
    """The parts of a container, static fields included, and a function that rebuilds it."""
    if is_module(node):
        fields = fields_of(node)

        def rebuild(parts: Sequence[Any]) -> Any:
            return module_of(type(node), dict(zip(fields, parts, strict=True)), node.training)

        return list(fields.values()), rebuild
    rules = None if node is None else node_of(type(node))
    if rules is None:
        return None
    children, data = rules.flatten(node)
    return list(children), lambda parts: rules.unflatten(data, tuple(parts))


def _marked(node: Any, path: _Path, paths: dict[int, _Path], alive: list[Any]) -> Any:
    """A copy of a tree in which every node is a new object, whose path is noted in `paths`."""
    opened = _parts(node)
    if opened is None:
        copy: Any = _Mark()
    else:
        parts = [_marked(part, (*path, n), paths, alive) for n, part in enumerate(opened[0])]
        copy = with_fields(node, parts) if is_module(node) else opened[1](parts)
    paths[id(copy)] = path
    alive.append(copy)
    return copy


def _is_mask(module: Any) -> bool:
    """Whether flags stand for its arrays. They must not turn into static fields."""
    return {type(leaf) for leaf in pytree.flatten(module)[0]} == {bool}


def _replaced(node: Any, path: _Path, change: Callable[[Any], Any]) -> Any:
    if not path:
        return change(node)
    opened = _parts(node)
    assert opened is not None
    parts, rebuild = opened
    parts[path[0]] = _replaced(parts[path[0]], path[1:], change)
    if is_module(node) and path[0] < (count := len(node._children)) and _is_mask(node):
        return with_children(node, parts[:count])
    return rebuild(parts)


def tree_at(
    where: Callable[[_Tree], Any],
    tree: _Tree,
    replace: Any = _UNSET,
    replace_fn: Callable[[Any], Any] | None = None,
) -> _Tree:
    """A copy of a pytree in which the part that `where` picks is `replace`, or `replace_fn(part)`.

    `tree_at(lambda m: m.head.weight, model, w)` replaces one array. `where` may pick any leaf,
    subtree or static field, or return a tuple or list of them. Then `replace` has a value for each.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import layers
    >>> layers.tree_at(lambda m: m.bias, layers.Bias(2), jnp.ones(2))(jnp.ones(2)).tolist()
    [2.0, 2.0]
    """
    if (replace is _UNSET) == (replace_fn is None):
        raise TypeError(located("tree_at needs either `replace` or `replace_fn`."))
    paths: dict[int, _Path] = {}
    alive: list[Any] = []
    picked = where(_marked(tree, (), paths, alive))
    several = id(picked) not in paths and isinstance(picked, tuple | list)
    parts = picked if several else [picked]
    if any(id(part) not in paths for part in parts):
        raise ValueError(located("`where` must return parts of the tree, not values made of them."))
    values = [None] * len(parts) if replace_fn else replace if several else [replace]
    if len(values) != len(parts):
        raise ValueError(
            located(f"`where` picks {len(parts)} parts, but got {len(values)} values.")
        )
    for part, value in zip(parts, values, strict=True):
        tree = _replaced(tree, paths[id(part)], replace_fn or _constant(value))
    for _, module in modules_in(tree):
        check_untied(module)
    return tree


def _constant(value: Any) -> Callable[[Any], Any]:
    return lambda _: value


def partition(tree: _Tree, filter_spec: Any) -> tuple[_Tree, _Tree]:
    """Two trees like `tree`: the leaves that are chosen, and the rest. Each has None for a gap.

    `filter_spec` is a function of a leaf, a bool, or a prefix of the tree with those as leaves,
    such as `layers.trainable(tree)`.
    """
    leaves, structure = pytree.flatten(tree)
    tests = zip(pytree.broadcast_prefix(filter_spec, tree), leaves, strict=True)
    chosen = [bool(test(leaf) if callable(test) else test) for test, leaf in tests]

    def side(wanted: bool) -> _Tree:
        pairs = zip(leaves, chosen, strict=True)
        return structure.unflatten([leaf if flag == wanted else None for leaf, flag in pairs])

    return side(True), side(False)


def combine(*trees: _Tree) -> _Tree:
    """The inverse of `partition`: in each place, the first value that is not None."""

    def first(*values: Any) -> Any:
        return next((value for value in values if value is not None), None)

    return pytree.tree_map(first, *trees, is_leaf=lambda node: node is None)
