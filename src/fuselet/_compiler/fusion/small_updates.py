"""Lets a small update in place ride in a larger pointwise kernel beside it.

    q = rotate(qkv[:, :2048])                     one kernel over q's elements, in which the
    keys[place] = rotate(qkv[:, 2048:])    =>     first threads also update the keys

Both take less time than a launch, and loops of different lengths never merge otherwise.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

from fuselet._compiler.fusion.fuser import Fuser
from fuselet._compiler.fusion.group import FusionGroup
from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import Substitution
from fuselet._compiler.kernel_ir.index import counter
from fuselet._compiler.lowering.nodes import KEPT, FusionNode, Task

_MOST_REPEATS = 16


def _is_plain(task: Task, fuser: Fuser) -> bool:
    if not isinstance(task, FusionGroup) or task not in fuser.producers or task.reduces:
        return False
    is_special = any(node.combiner or node.stores_transposed for node in task.nodes)
    return not is_special and task.domain.columns <= fuser.tuning.launch_bound_elements


def _are_ordered(fuser: Fuser, first: Task, second: Task) -> bool:
    pairs = (first, second), (second, first)
    return any(fuser.ancestors(later) & fuser.bits[earlier] for earlier, later in pairs)


def _stretched(node: FusionNode, size: int) -> FusionNode:
    """Threads past the node's end repeat its work, and store nothing."""
    kept = counter(KEPT, size)
    place = Substitution({KEPT: kept % node.size})
    guard = ir.both(place(node.guard), ir.inside(kept, node.size))
    index = place.index(node.index or counter(KEPT, node.size))
    return replace(node, size=size, value=place(node.value), guard=guard, index=index)


def fuse_small_updates(fuser: Fuser) -> None:
    for first, second in pairwise(fuser.tasks()):
        if not (_is_plain(first, fuser) and _is_plain(second, fuser)):
            continue
        assert isinstance(first, FusionGroup) and isinstance(second, FusionGroup)
        small, large = sorted((first, second), key=lambda group: group.domain.columns)
        repeats, rest = divmod(large.domain.columns, small.domain.columns)
        only_updates = small.writes and all(x in small.bases for x in small.writes)
        if rest or repeats > _MOST_REPEATS or not only_updates or large.bases:
            continue
        is_free = not any(base in large.reads for base in small.bases.values())
        fits = len(large.nodes) + len(small.nodes) <= fuser.tuning.fusion_max_nodes
        if is_free and fits and not _are_ordered(fuser, first, second):
            stretched = [_stretched(node, large.domain.columns) for node in small.nodes]
            whole = FusionGroup([*large.nodes, *stretched], large.domain)
            whole.keep_only({*large.writes, *small.writes})
            fuser.replace([first, second], whole)
