"""Has an extern kernel write its result straight into a transpose that must be materialised.

    y = a @ b                       =>      z = a @ b, stored with the strides of the transpose
    z = y.transpose(1, 0, 2)                y = z.transpose(1, 0, 2), for any other readers

The new equation's output has another shape than its primitive gives, so no rewrite may follow.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fuselet._compiler.kernel_ir.index import axis_counters, flatten, unflatten
from fuselet._compiler.lowering.graph import Graph, StridedView
from fuselet._core.program import Equation, Program, Variable
from fuselet._primitives.movement import Reshape, Transpose
from fuselet._transforms.dce import without_dead_code


def _views_behind(graph: Graph, value: Variable) -> list[Equation]:
    """The chain of transposes and reshapes that leads to a value, in program order."""
    views: list[Equation] = []
    while view := graph.producer(views[0].inputs[0] if views else value, (Reshape, Transpose)):
        views.insert(0, view)
    return views


def _writable(graph: Graph, result: Variable, views: Sequence[Equation]) -> StridedView | None:
    """Where a result lies within the last of its views, if an extern kernel can write it there."""
    producer = graph.producers.get(result)
    extern = producer and graph.extern(producer)
    if not (producer and extern and result.type.size):
        return None
    offset = flatten(axis_counters(result.type.shape), result.type.shape)
    for primitive, (x,), (y,), _ in views:
        if isinstance(primitive, Transpose):
            at = unflatten(offset, x.type.shape)
            offset = flatten([at[axis] for axis in primitive.order], y.type.shape)
    view = StridedView.at(views[-1].outputs[0], result.type, offset)
    position = producer.outputs.index(result)
    if not view or view.is_dense or position in extern.updates:
        return None
    accepted = extern.can_write(producer.primitive, position, view.over(), graph.target)
    return view if accepted else None


def _inverted(views: Sequence[Equation], result: Variable) -> Iterator[Equation]:
    """The equations that lead from the last of the views back to the value."""
    value = views[-1].outputs[0]
    for primitive, (x,), _, source in reversed(views):
        old = x.type.shape
        inverse = Transpose(primitive.inverse) if isinstance(primitive, Transpose) else Reshape(old)
        before = result if x is result else Variable(x.type)
        yield Equation(inverse, (value,), (before,), source)
        value = before


def place_results(
    graph: Graph, materialized: set[Variable]
) -> tuple[Program, dict[Variable, StridedView]]:
    """The rewritten program, and for each such transpose the view that its kernel writes."""
    returned = set(graph.returned)
    transposes: dict[Variable, Variable] = {}
    placed: dict[Variable, StridedView] = {}
    inverses: dict[Variable, list[Equation]] = {}
    for value in graph.producers:
        if value not in materialized or not graph.producer(value, Transpose):
            continue
        views = _views_behind(graph, value)
        result = views[0].inputs[0]
        if not isinstance(result, Variable) or result in returned or result in transposes:
            continue
        if view := _writable(graph, result, views):
            transposes[result], placed[value] = value, view
            inverses[result] = list(_inverted(views, result))
    if not placed:
        return graph.program, placed

    equations: list[Equation] = []
    for equation in graph.program.equations:
        if not any(x in placed for x in equation.outputs):
            outputs = tuple(transposes.get(x, x) for x in equation.outputs)
            equations.append(equation._replace(outputs=outputs))
            equations += (step for x in equation.outputs for step in inverses.get(x, ()))
    program = Program(graph.program.inputs, equations, graph.program.outputs)
    return without_dead_code(program), placed
