"""Fuses a pointwise group into the extern kernel that alone reads its result.

    t = abs(x)                  =>      one scan, which applies abs to each vector that it loads
    y = cumsum(t)

So `t` is never stored.
"""

from __future__ import annotations

from collections.abc import Container

from fuselet._compiler.fusion.fuser import Fuser
from fuselet._compiler.fusion.group import FusionGroup
from fuselet._compiler.lowering.nodes import KEPT, ExternCall, FusionNode, Task
from fuselet._core.program import Variable


class WithPrologue(Task):
    """A call with one operand, which is the one result of the group."""

    def __init__(self, group: FusionGroup, call: ExternCall) -> None:
        self.group, self.call = group, call
        self.position, self.source, self.bases = call.position, call.source, {}
        self.reads, self.writes = group.reads, call.writes


def _is_in_order(node: FusionNode) -> bool:
    """Whether it only maps elements. A transposed load needs the tiles of a kernel of its own."""
    whole = (x.index for x in node.loads if x.index and x.detail.type.size >= node.size)
    return not (node.index or node.reduction) and all(x.is_contiguous_in(KEPT) for x in whole)


def fuse_prologues(fuser: Fuser, outputs: Container[Variable]) -> None:
    for call in fuser.tasks():
        if not (isinstance(call, ExternCall) and call.extern.fuses_prologue):
            continue
        (operand,) = call.operands
        group = next(iter(fuser.current(fuser.writers[operand.variable])), None)
        if not isinstance(group, FusionGroup) or group.writes != [operand.variable]:
            continue
        is_private = fuser.consumers[group] == {call} and operand.variable not in outputs
        expressions = sum(node.expression_count for node in group.nodes)
        is_short = expressions <= fuser.tuning.prologue_max_expressions
        if is_private and is_short and operand.is_dense and all(map(_is_in_order, group.nodes)):
            fuser.replace([group, call], WithPrologue(group, call))
