"""The compiler from end to end: a program goes in, and a plan of kernels and buffers comes out."""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from fuselet._codegen.anchored import launch_anchored
from fuselet._codegen.columns import launch_columns
from fuselet._codegen.control import control_routine
from fuselet._codegen.library import find_routine
from fuselet._codegen.maps import launch_batch, launch_map
from fuselet._codegen.rows import launch_rows
from fuselet._codegen.thin import launch_thin, parts_of
from fuselet._codegen.tiled import launch_tiled
from fuselet._codegen.tiles import launch_tiles
from fuselet._compiler.anchor import Anchored
from fuselet._compiler.epilogues import fold_epilogues
from fuselet._compiler.graph import Graph, with_own_buffers
from fuselet._compiler.group import Argument, Group
from fuselet._compiler.layouts import place_results
from fuselet._compiler.memory import Assignment, Buffers, lay_out
from fuselet._compiler.overlap import Join, busy, synchronized
from fuselet._compiler.plan import (
    Buffer,
    Copy,
    Kernel,
    Launch,
    Plan,
    Pointer,
    Step,
    Strided,
    Target,
    walk,
)
from fuselet._compiler.prepare import prepare
from fuselet._compiler.routine import Routine
from fuselet._compiler.schedule import Batch, schedule
from fuselet._compiler.store import choose_stored
from fuselet._compiler.tasks import Call, Task, find_work
from fuselet._compiler.thin import ThinProduct
from fuselet._compiler.tiled import Tiled
from fuselet._core.primitive import Primitive
from fuselet._core.program import Program
from fuselet._core.types import Type
from fuselet._primitives.constant import Constant, Held


class _Compiler:
    def __init__(
        self, target: Target, on_kernel: Callable[[Kernel], object] | None, explained: bool
    ) -> None:
        self.target, self.on_kernel, self.explained = target, on_kernel, explained
        self.announced: set[str] = set()
        self.constants: dict[Held, Buffer] = {}

    def library(self, primitive: Primitive, operands: Sequence[Type]) -> Routine | None:
        if isinstance(primitive, Constant):
            return Routine(self.copy_constant)
        found = find_routine(primitive, operands, self.target)
        return found or control_routine(primitive, len(operands), self.plan_body)

    def copy_constant(
        self, constant: Constant, operands: object, results: Sequence[Strided], target: Target
    ) -> list[Step]:
        buffer = self.constants.setdefault(constant.held, Buffer(constant.held.type))
        return [Copy(results[0].pointer, Pointer(buffer), buffer.type.nbytes)]

    def graph(self, program: Program) -> Graph:
        return Graph(program, self.library, self.target)

    def plan_body(self, program: Program, donated: Mapping[int, int]) -> Plan:
        planned = self.plan(program, donated, may_forward=False)
        if not any(step.stream for step in planned.steps):
            return planned
        # A body's steps are repeated and spliced into others, so they keep to one stream.
        return replace(planned, steps=tuple(replace(s, stream=0, after=()) for s in planned.steps))

    def plan(self, program: Program, donated: Mapping[int, int], may_forward: bool) -> Plan:
        graph = self.graph(prepare(program, self.library, self.target))
        inputs, givers = graph.program.inputs, {output: k for k, output in donated.items()}
        forwarded = [
            graph.is_input(atom, givers[n]) if n in givers else may_forward
            for n, atom in enumerate(graph.program.outputs)
        ]
        graph = self.graph(with_own_buffers(graph, forwarded))
        stored = choose_stored(graph)
        if folded := fold_epilogues(graph, stored):
            graph = self.graph(folded)
            stored = choose_stored(graph)
        rewritten, placed = place_results(graph, stored)
        if placed:
            graph = self.graph(rewritten)
            stored = choose_stored(graph)
        outputs = [graph.unshaped(atom) for atom in graph.program.outputs]
        heirs = {outputs[n]: inputs[k] for n, k in givers.items()}
        work = find_work(graph, stored, placed)
        self.announce_slow_kernels([unit for unit in work if isinstance(unit, Call)])
        tasks = schedule(work, inputs, set(outputs), heirs, self.target, self.explained)
        memory = Assignment(tasks, inputs, outputs, heirs)
        buffers = memory.buffers
        stages = [
            [*_copies(copies), *self.steps(task, buffers)]
            for task, copies in zip(tasks, memory.copies, strict=True)
        ]
        _start_thin_products_early(tasks, stages)
        given, returned = (tuple(buffers[x] for x in side) for side in (inputs, outputs))
        elsewhere = {*given, *returned, *self.constants.values()}
        offsets, arena_bytes = lay_out(busy(tasks, stages), elsewhere)
        overwritten = (
            given[k]
            for k, n in donated.items()
            if given[k] is returned[n] or memory.is_overwritten(inputs[k])
        )
        return Plan(
            given,
            returned,
            program.output_types,
            synchronized(tasks, stages),
            constants={buffer: held.values for held, buffer in self.constants.items()},
            overwritten=frozenset(overwritten),
            offsets=offsets,
            arena_bytes=arena_bytes,
        )

    def announce_slow_kernels(self, calls: Sequence[Call]) -> None:
        """Hand-written kernels take longest to compile, so they start before fusion does."""
        for call in {
            call.primitive: call for call in calls if not call.primitive.programs
        }.values():
            self.steps(call, Buffers())

    def steps(self, task: Task, buffers: Buffers) -> list[Step]:
        steps = [
            s if s.source else replace(s, source=task.source) for s in self.emit(task, buffers)
        ]
        if steps and task.note:
            steps[0] = replace(steps[0], note=task.note)
        for step in walk(steps) if self.on_kernel else ():
            if (
                self.on_kernel
                and isinstance(step, Launch)
                and step.kernel.name not in self.announced
            ):
                self.announced.add(step.kernel.name)
                self.on_kernel(step.kernel)
        return steps

    def emit(self, task: Task, buffers: Buffers) -> Sequence[Step]:
        def pointers(arguments: Sequence[Argument]) -> list[Pointer]:
            return [Pointer(buffers[x], start * x.type.dtype.itemsize) for x, start in arguments]

        if isinstance(task, Join):
            return ()
        if isinstance(task, Call):
            if not (task.has_effects or any(result.type.size for result in task.results)):
                return ()
            operands, results = (
                [window.over(buffers[window.variable]) for window in side]
                for side in (task.operands, task.results)
            )
            steps = task.routine.steps(task.primitive, operands, results, self.target)
            stream = task.routine.stream
            return [replace(step, stream=stream) for step in steps] if stream else steps
        if isinstance(task, Anchored):
            body, arguments = task.group.body()
            halves = sorted(
                (x.start, k) for k, x in enumerate(arguments) if x.variable is task.product
            )
            operands = [window.over(buffers[window.variable]) for window in task.call.operands]
            kept = Pointer(buffers[task.product]) if task.product in task.writes else None
            numbers = tuple(number for _, number in halves)
            return launch_anchored(operands, body, pointers(arguments), numbers, kept, self.target)
        if isinstance(task, Batch):
            parts = [(group.domain.columns, pointers(each)) for group, each in task.parts.items()]
            return list(launch_batch(task.body, parts))
        if isinstance(task, ThinProduct):
            described, arguments = parts_of(task)
            return [launch_thin(described, pointers(arguments), self.target)]
        assert isinstance(task, Group | Tiled)
        if not task.writes:  # All its readers turned out to look only at padding.
            return ()
        body, arguments = task.body()
        if isinstance(task, Tiled):
            return [launch_tiled(body, pointers(arguments))]
        if task.reduces_rows:
            return launch_rows(body, pointers(arguments), self.target)
        if task.reduces:
            return launch_columns(body, pointers(arguments), self.target)
        return [launch_tiles(body, pointers(arguments)) or launch_map(body, pointers(arguments))]


def _copies(pairs: Sequence[tuple[Buffer, Buffer]]) -> list[Step]:
    return [
        Copy(Pointer(to), Pointer(old), old.type.nbytes) for to, old in pairs if old.type.nbytes
    ]


def _start_thin_products_early(tasks: Sequence[Task], stages: Sequence[list[Step]]) -> None:
    """A thin product reads weights while the step before it runs, so all earlier must be over.

    A kernel of our own sees to that. Nothing is known of a library's, or of another plan's.
    """
    previous: Step | None = None
    for task, stage in zip(tasks, stages, strict=True):
        for k, step in enumerate(stage):
            if isinstance(task, ThinProduct) and isinstance(step, Launch):
                stage[k] = replace(step, starts_early=isinstance(previous, Launch))
            previous = previous if step.stream else step


def compile_program(
    program: Program,
    donated: Mapping[int, int],
    target: Target,
    on_kernel: Callable[[Kernel], object] | None = None,
    explained: bool = False,
) -> Plan:
    """Plan a program. `on_kernel` hears of each kernel early, so that compiling it can begin.

    If `explained`, steps have notes that say why they were not fused.
    """
    collecting = gc.isenabled()
    gc.disable()  # The passes make many objects and few cycles.
    try:
        return _Compiler(target, on_kernel, explained).plan(program, donated, may_forward=True)
    finally:
        if collecting:
            gc.enable()
