"""Fuses independent pointwise groups that have the same body, as an optimiser's updates do.

    a2 = a - 0.1 * da        =>      one launch over the table [(a, da, a2), (b, db, b2)]
    b2 = b - 0.1 * db

The arrays may have different lengths.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from fuselet._compiler.fusion.fuser import Fuser
from fuselet._compiler.fusion.group import Argument, FusionGroup
from fuselet._compiler.kernel_ir.expression import KernelBody
from fuselet._compiler.kernel_ir.vectors import at_any_length
from fuselet._compiler.lowering.nodes import Task
from fuselet._core.program import Variable

_Part = tuple[int, Sequence[Argument]]  # A group's length, and what its parameters point to.


class MultiTensorApply(Task):
    def __init__(self, body: KernelBody, parts: Mapping[Task, _Part]) -> None:
        self.body, self.parts = body, parts
        last = max(parts, key=lambda group: group.position)
        self.position, self.source = last.position, last.source
        self.read_counts = Counter(variable for group in parts for variable in group.reads)
        self.writers = {variable: group for group in parts for variable in group.writes}
        self.reads, self.writes, self.bases = list(self.read_counts), list(self.writers), {}

    def overwritable(self, result: Variable) -> Sequence[Variable]:
        candidates = self.writers[result].overwritable(result)
        return [x for x in candidates if self.read_counts[x] == 1]


def fuse_multi_tensor(fuser: Fuser) -> None:
    """Groups that all have no consumers, or all have no producers, merge without a cycle."""
    body_of = cache(FusionGroup.body)
    for neighbours in (fuser.consumers, fuser.producers):
        alike: dict[KernelBody, dict[Task, _Part]] = defaultdict(dict)
        for task in fuser.tasks():
            if not isinstance(group := task.model, FusionGroup) or not task.writes:
                continue
            if not (group.reduces or task.bases or neighbours[task]):
                body, arguments = body_of(group)
                if general := at_any_length(body):
                    own = [Argument(task.own(x), start) for x, start in arguments]
                    alike[general][task] = group.domain.columns, own
        for body, parts in alike.items():
            if len(parts) > 1:
                fuser.replace(list(parts), MultiTensorApply(body, parts))
