"""Picks the middle layer's tasks out of the window's, and writes them as equations of any layer.

    t2 = h2 @ w2;  h3 = relu(t2)      =>      h3 = repeated_task[gemm + relu](h2, w2)
    t3 = h3 @ w3;  h4 = relu(t3)              h4 = repeated_task[gemm + relu](h3, w3)

A stored value is *named* if it is a value of the original program, and only those pass from one
layer's tasks to another's. What all layers share stays equations, to be fused with the rest. So
does small work that may share a launch with other layers, such as the terms of a global norm.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from fuselet._compiler.fusion.group import FusionGroup
from fuselet._compiler.fusion.multi_tensor import MultiTensorApply
from fuselet._compiler.fusion.repeat import RepeatedTask
from fuselet._compiler.layers.search import Layers
from fuselet._compiler.layers.window import Elsewhere
from fuselet._compiler.lowering.graph import Copied, Graph
from fuselet._compiler.lowering.nodes import ExternCall, FusionNode, Task
from fuselet._compiler.rewrites.rewriter import Images
from fuselet._control.call import Call
from fuselet._core.array import Array
from fuselet._core.primitive import Primitive
from fuselet._core.program import Equation, Program, Variable
from fuselet._core.types import Type
from fuselet._primitives.movement import Reshape, reshape
from fuselet._transforms.edit import between, variables
from fuselet._transforms.stage import stage_closed


class Placed(NamedTuple):
    """An equation, with its position in the original program and its rank among the tasks there."""

    order: tuple[int, int]
    equation: Equation


class _Call(NamedTuple):
    task: Task
    primitive: Primitive
    operands: Sequence[Variable]
    results: Sequence[Variable]


def _varying(window: Program, per_layer: Container[Variable]) -> set[Variable]:
    """The values that layers do not share. A copy is one, since it may be updated in place."""
    found = {x for x in window.inputs if x in per_layer}
    for primitive, inputs, outputs, _ in window.equations:
        if isinstance(primitive, Elsewhere):
            found.update(y for y in outputs if y in per_layer)
        elif isinstance(primitive, Copied) or not found.isdisjoint(variables(inputs)):
            found.update(outputs)
    return found


def _reshaped(x: Variable, y: Variable) -> Equation:
    return Equation(Reshape(y.type.shape), (x,), (y,), None)


def _shaped(arrays: Iterable[Array], types: Iterable[Type]) -> list[Array]:
    return [reshape(x, type.shape) for x, type in zip(arrays, types, strict=True)]


class Template:
    """`rewritten`, `graph` and `tasks` are the window's stages, and `images` has its values."""

    def __init__(
        self,
        layers: Layers,
        rewritten: Program,
        graph: Graph,
        tasks: Sequence[Task],
        images: Images,
    ) -> None:
        self.layers, self.rewritten, self.graph = layers, rewritten, graph
        self.names: dict[Variable, list[Variable]] = {}  # The earliest comes first.
        alive = {*graph.program.inputs, *graph.producers}
        for x, image in images.items():
            if image in alive:
                self.names.setdefault(graph.unshaped(image), []).append(x)
        per_layer = {y for y, (x, *_) in self.names.items() if x in layers.places}
        self.varying = _varying(graph.program, per_layer)
        self.landmarks = self._landmarks()
        self.from_externs = {y for y, made in graph.producers.items() if graph.extern(made)}
        parts, self.unfused = self._taken_apart(tasks)
        self.writers: dict[Variable, list[Task]] = defaultdict(list)
        for task in parts:
            for y in task.writes:
                self.writers[y].append(task)
        chosen = set(self._of_middle_layer(parts))
        self.calls = [self._call(task) for task in parts if task in chosen]
        # No later pass merges these, so they can start to compile.
        self.final_tasks = [x for x in tasks if x in chosen and not isinstance(x, ExternCall)]

    def _own_names(self, y: Variable) -> list[Variable]:
        names = self.names.get(y, ()) if y in self.varying else ()
        return [x for x in names if x in self.layers.places]

    def _type(self, y: Variable) -> Type:
        return (self._own_names(y) or [y])[0].type

    def _landmarks(self) -> list[Variable]:
        """For each equation, the next value of a layer that the original program has too."""
        found: list[Variable] = []
        for equation in reversed(self.graph.program.equations):
            named = (x for y in equation.outputs for x in self._own_names(y))
            found.append(next(named, found[-1] if found else self.layers.start))
        return found[::-1]

    def _taken_apart(self, tasks: Sequence[Task]) -> tuple[list[Task], set[Task]]:
        """The tasks, so that none works for several layers, and those to be fused again."""
        parts: list[Task] = []
        unfused: set[Task] = set()
        read: set[Variable] = set()  # By the later tasks that stay fused.
        for task in reversed(tasks):
            if isinstance(task, FusionGroup) and (loose := self._loosened(task, read)):
                parts += reversed(loose)
                unfused.update(loose)
            elif not (isinstance(task, ExternCall) and isinstance(task.primitive, Elsewhere)):
                parts += task.parts if isinstance(task, MultiTensorApply) else [task]
                read.update(task.reads, task.bases.values())
        return parts[::-1], unfused

    def _loosened(self, group: FusionGroup, read: set[Variable]) -> list[FusionGroup]:
        """A part for each layer, if the group does or could share a launch between layers."""
        if any(node.index or self.graph.producer(node.variable, Copied) for node in group.nodes):
            return []
        nodes: dict[int, list[FusionNode]] = defaultdict(list)
        layers_by_role: dict[int, set[int]] = defaultdict(set)
        for node in group.nodes:
            role, layer = self.layers.places[self.landmarks[node.position]]
            nodes[layer].append(node)
            layers_by_role[id(role)].add(layer)
        parts = [FusionGroup(own, group.domain) for own in nodes.values()]
        passed = {x for part in parts for x in part.reads if x in group.made}
        for part in parts:
            part.keep_only({*group.writes, *passed})
        if any(len(layers) > 1 for layers in layers_by_role.values()):
            return parts
        is_free = (len(parts) > 1 and not passed) or read.isdisjoint(group.writes)
        is_small = math.prod(group.domain) <= self.graph.tuning.launch_bound_elements
        is_total = all(y.type.size == 1 for y in group.writes)
        return parts if is_free and (is_small or is_total) else []

    def _of_middle_layer(self, tasks: Sequence[Task]) -> Iterator[Task]:
        """Tasks that pass unnamed values stay together, in the first layer that they write to."""
        teams = {task: [task] for task in tasks}
        for task in tasks:
            operands = (x for x in (*task.reads, *task.bases.values()) if not self._own_names(x))
            tied = filter(self.varying.__contains__, (*operands, *task.writes))
            for other in (other for x in tied for other in self.writers[x]):
                if (own := teams[task]) is not (joining := teams[other]):
                    own += joining
                    teams.update(dict.fromkeys(joining, own))
        for team in {id(team): team for team in teams.values()}.values():
            written = (x for task in team for y in task.writes for x in self._own_names(y))
            if min((self.layers.places[x][1] for x in written), default=0) == self.layers.middle:
                yield from team

    def _call(self, task: Task) -> _Call:
        """Each further piece of a concatenation updates the earlier ones."""
        writes = list(dict.fromkeys(task.writes))
        results = tuple(map(self._type, writes))
        if task not in self.unfused:
            updated = tuple(y for y in writes if y in task.bases or self.writers[y][0] is not task)
            operands = [*task.reads, *(task.bases.get(y, y) for y in updated)]
            return _Call(task, RepeatedTask(task, updated, results), operands, writes)
        # Its equations may have operands that it never loads, as under a pad that a slice undoes.
        work, operands = between(self.graph.program, self.from_externs.union(task.reads), writes)
        body = stage_closed(
            lambda *xs: _shaped(work(*_shaped(xs, work.input_types)), results),
            list(map(self._type, operands)),
        )
        return _Call(task, Call(body), operands, writes)

    def shared_equations(self) -> Iterator[Placed]:
        """They keep the window's variables, so the tasks of all layers can read them."""
        given, last = list(self.rewritten.inputs), len(self.layers.program.equations)
        for n, equation in enumerate(self.rewritten.equations):
            if isinstance(equation.primitive, Elsewhere):
                given += equation.outputs
            elif self.varying.isdisjoint((*variables(equation.inputs), *equation.outputs)):
                yield Placed((last, n), equation)
        for y in given:
            if y in self.names and y not in self.varying:
                yield Placed((last, -1), _reshaped(self.names[y][0], y))

    def equations(self, shift: int) -> Iterator[Placed]:
        """The equations of the layer that is so many after the middle one."""
        shifted, made = self.layers.shifted, dict[Variable, Variable]()

        def read(x: Variable) -> Variable:
            return made.get(x) or next((shifted(name, shift) for name in self._own_names(x)), x)

        for task, primitive, operands, results in self.calls:
            inputs = tuple(map(read, operands))
            if isinstance(primitive, RepeatedTask) and self.varying.isdisjoint(operands):
                primitive = primitive.replace(layer=shift)
            landmark = shifted(self.landmarks[task.position], shift)
            order = self.layers.positions.get(landmark, 0), task.position
            for y in results:
                names = self._own_names(y) if self.writers[y][-1] is task else ()
                made[y], *others = [shifted(x, shift) for x in names] or [Variable(self._type(y))]
                yield from (Placed(order, _reshaped(made[y], x)) for x in others)
            outputs = tuple(made[y] for y in results)
            yield Placed(order, Equation(primitive, inputs, outputs, task.source))
