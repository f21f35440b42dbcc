"""A task that was fused once, for one layer, and that runs on the arrays of another."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from fuselet._compiler.backend import ExternKernel
from fuselet._compiler.lowering.nodes import ExternCall, FusionNode, Task
from fuselet._core.primitive import Primitive
from fuselet._core.program import Variable
from fuselet._core.types import Type


class RepeatedTask(Primitive):
    """Its operands stand for what the task reads, and then for the arrays that it updates."""

    task: Task
    updated: tuple[Variable, ...]  # The task's results that start as an operand.
    results: tuple[Type, ...]
    layer: int = 0  # It keeps CSE from sharing an array that each layer fills and then updates.

    def types(self, *operands: Type) -> Sequence[Type]:
        return self.results

    @cached_property
    def writes(self) -> list[Variable]:
        return list(dict.fromkeys(self.task.writes))

    @cached_property
    def overwritable(self) -> list[Sequence[Variable]]:
        return list(map(self.task.overwritable, self.writes))

    @cached_property
    def kernel(self) -> ExternKernel:
        """It tells lowering which operands are updated. A `Repeat` gets its model's steps."""
        updates = {
            self.writes.index(y): k for k, y in enumerate(self.updated, len(self.task.reads))
        }
        return ExternKernel(lambda *_: (), updates=updates)


class Repeat(Task):
    def __init__(self, call: ExternCall, repeated: RepeatedTask) -> None:
        self.repeated, model = repeated, repeated.task
        self.position, self.reads, self.writes = call.position, call.reads, call.writes
        self.bases = call.bases
        self.source, self.overlap, self.note = model.source, model.overlap, model.note
        own = *self.reads, *self.writes
        self.names = dict(zip((*model.reads, *repeated.writes), own, strict=True))
        self.names |= {x: self.bases[self.names[y]] for y, x in model.bases.items()}
        self.uncopied = [self.names[y] for y in repeated.writes if y in model.uncopied]

    @property
    def model(self) -> Task:
        return self.repeated.task

    def own(self, variable: Variable) -> Variable:
        return self.names[variable]

    def overwritable(self, result: Variable) -> Sequence[Variable]:
        return [self.names[x] for x in self.repeated.overwritable[self.writes.index(result)]]


def with_repeats(work: Sequence[FusionNode | Task]) -> list[FusionNode | Task]:
    return [
        Repeat(x, x.primitive)
        if isinstance(x, ExternCall) and isinstance(x.primitive, RepeatedTask)
        else x
        for x in work
    ]
