"""Layouts: a routine writes a result straight into the transpose of it that has to be stored.

The transpose takes the result's place among the routine's outputs, and the result becomes a view of
it, so that its other readers follow. Such an equation has an output of another shape than its
primitive gives, which is why this is the last pass that rewrites the program.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fuselet._compiler.kernel_ir.index import axis_counters, flatten, unflatten
from fuselet._compiler.lowering.graph import Graph, StridedView
from fuselet._core.program import Equation, Program, Variable
from fuselet._primitives.movement import Reshape, Transpose
from fuselet._transforms.dce import without_dead_code


def _views_behind(graph: Graph, value: Variable) -> list[Equation]:
    """The transposes and reshapes that lead to a value, the first one first."""
    views: list[Equation] = []
    while view := graph.producer(views[0].inputs[0] if views else value, (Reshape, Transpose)):
        views.insert(0, view)
    return views


def _writable(graph: Graph, result: Variable, views: Sequence[Equation]) -> StridedView | None:
    """Where a value lies in the last of its views, if a routine makes it and can write it there."""
    maker = graph.producers.get(result)
    extern = maker and graph.extern(maker)
    if not (maker and extern and result.type.size):
        return None
    offset = flatten(axis_counters(result.type.shape), result.type.shape)
    for primitive, (x,), (y,), _ in views:
        if isinstance(primitive, Transpose):
            at = unflatten(offset, x.type.shape)
            offset = flatten([at[axis] for axis in primitive.order], y.type.shape)
    window = StridedView.at(views[-1].outputs[0], result.type, offset)
    position = maker.outputs.index(result)
    if not window or window.is_dense or position in extern.updates:
        return None
    accepted = extern.can_write(maker.primitive, position, window.over(), graph.target)
    return window if accepted else None


def _undone(views: Sequence[Equation], result: Variable) -> Iterator[Equation]:
    """The equations that lead from the last of the views back to the value."""
    value = views[-1].outputs[0]
    for primitive, (x,), _, source in reversed(views):
        shape = x.type.shape
        inverse = (
            Transpose(primitive.inverse) if isinstance(primitive, Transpose) else Reshape(shape)
        )
        before = result if x is result else Variable(x.type)
        yield Equation(inverse, (value,), (before,), source)
        value = before


def place_results(
    graph: Graph, materialized: set[Variable]
) -> tuple[Program, dict[Variable, StridedView]]:
    """The rewritten program, and the window that a routine fills in each transpose it now makes."""
    returned = set(map(graph.unshaped, graph.program.outputs))
    homes: dict[Variable, Variable] = {}
    windows: dict[Variable, StridedView] = {}
    ways_back: dict[Variable, list[Equation]] = {}
    for value in graph.producers:
        if value not in materialized or not graph.producer(value, Transpose):
            continue
        views = _views_behind(graph, value)
        result = views[0].inputs[0]
        if not isinstance(result, Variable) or result in returned or result in homes:
            continue
        if window := _writable(graph, result, views):
            homes[result], windows[value] = value, window
            ways_back[result] = list(_undone(views, result))
    if not windows:
        return graph.program, windows

    equations: list[Equation] = []
    for equation in graph.program.equations:
        if not any(x in windows for x in equation.outputs):
            outputs = tuple(homes.get(x, x) for x in equation.outputs)
            equations.append(equation._replace(outputs=outputs))
            equations += (step for x in equation.outputs for step in ways_back.get(x, ()))
    program = Program(graph.program.inputs, equations, graph.program.outputs)
    return without_dead_code(program), windows
