"""Asks the backend for each task's steps, and announces each kernel when it first appears."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace

from fuselet._compiler.backend import Backend, Views
from fuselet._compiler.fusion.repeat import Repeat
from fuselet._compiler.lowering.nodes import ExternCall, Task
from fuselet._compiler.plan import (
    Buffer,
    Copy,
    Kernel,
    Launch,
    Pointer,
    Step,
    moved,
    pointers,
    walk,
)
from fuselet._compiler.scheduling.memory import Buffers
from fuselet._compiler.scheduling.streams import Join
from fuselet._compiler.scheduling.traffic import with_traffic
from fuselet._primitives.constant import Constant, Held


class Emitter:
    def __init__(self, backend: Backend, on_kernel: Callable[[Kernel], object] | None) -> None:
        self.backend, self.target, self.on_kernel = backend, backend.target, on_kernel
        self.constants: dict[Held, Buffer] = {}
        self._announced: set[str] = set()
        self._first_steps: dict[Hashable, tuple[list[Step], list[Buffer]]] = {}

    def steps(self, task: Task, buffers: Buffers) -> list[Step]:
        if isinstance(task, Join):
            return []
        steps = (
            self._copied(task, buffers) if isinstance(task, Repeat) else self._new(task, buffers)
        )
        if stream := task.overlap.stream:
            steps = [replace(step, stream=stream) for step in steps]
        if steps and task.note:
            steps[0] = replace(steps[0], note=task.note)
        return steps

    def copy_constant(
        self, constant: Constant, operands: object, results: Views, target: object
    ) -> list[Step]:
        buffer = self.constants.setdefault(constant.held, Buffer(constant.held.type))
        return [Copy(results[0].pointer, Pointer(buffer), buffer.type.nbytes)]

    def _new(self, task: Task, buffers: Buffers) -> list[Step]:
        if isinstance(task, ExternCall):
            made = task.steps(buffers, self.target)
        else:
            made = self.backend.emit(task, buffers)
        made = with_traffic(task, made, buffers, self.target)
        if self.on_kernel:
            for step in walk(made):
                if isinstance(step, Launch) and step.kernel.name not in self._announced:
                    self._announced.add(step.kernel.name)
                    self.on_kernel(step.kernel)
        return [step if step.source else replace(step, source=task.source) for step in made]

    def _copied(self, task: Repeat, buffers: Buffers) -> list[Step]:
        """The steps of an earlier layer, if its operands and results share buffers alike."""
        own = [buffers[x] for x in task.names.values()]
        key = task.model, *((own.index(x), x.type, x.pinned) for x in own)
        if key not in self._first_steps:
            steps = self._new(task.model, Buffers(zip(task.names, own, strict=True)))
            scratch = {x.buffer for x in pointers(tuple(steps))} - {*own, *self.constants.values()}
            self._first_steps[key] = steps, [*own, *scratch]
        steps, old = self._first_steps[key]
        new = *own, *map(replace, old[len(own) :])
        places = dict(zip(old, map(Pointer, new), strict=True))
        return [moved(step, places) for step in steps]
