"""Which values get memory, and which are computed again wherever they are needed.

Under `jit` the forward and backward passes are one program, so this also decides what is saved for
the backward pass. A value chosen here may still stay on chip, if all its readers join its kernel.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from fuselet._compiler.lowering.graph import PLAIN_VIEWS, Graph, is_unrolled
from fuselet._compiler.tuning import Tuning
from fuselet._core.program import Equation, Variable
from fuselet._primitives.elementwise import Convert, Elementwise
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import Broadcast, Concatenate, Reduction, Reshape

_DEEPEST = 60  # Levels, so that lowering stays well inside Python's recursion limit.


class _Recipe(NamedTuple):
    """What it takes to compute an element from stored values."""

    work: dict[Variable, int]  # The cost of each step. A step that is shared counts once.
    ingredients: frozenset[Variable]
    depth: int

    @property
    def cost(self) -> int:
        return sum(self.work.values())


def _is_never_inlined(equation: Equation, tuning: Tuning) -> bool:
    primitive, inputs, outputs, _ = equation
    if isinstance(primitive, Reduction):
        return not is_unrolled(primitive, inputs[0].type, tuning)
    if isinstance(primitive, Gather):
        # A late reader of a few elements would keep a large array from being overwritten.
        return inputs[0].type.size > max(
            tuning.large_elements, outputs[0].type.size * tuning.sparse_gather_ratio
        )
    return isinstance(primitive, Concatenate) and len(inputs) > tuning.inline_max_pieces


def _required(graph: Graph) -> set[Variable]:
    materialized = {*graph.program.inputs, *map(graph.unshaped, graph.program.outputs)}
    for equation in graph.program.equations:
        _, inputs, outputs, _ = equation
        if graph.extern(equation):
            materialized.update(graph.window(equation, k).variable for k in range(len(inputs)))
            materialized.update(outputs)
        elif graph.updates(equation):
            materialized.update([graph.unshaped(inputs[0]), *outputs])
        elif _is_never_inlined(equation, graph.tuning):
            materialized.update(outputs)
    return materialized


def _demands(graph: Graph) -> tuple[dict[Variable, float], dict[Variable, int]]:
    """How many times each value is used, through views, and the most that it may cost inline."""
    readings: dict[Variable, float] = defaultdict(float)
    budgets, tuning = dict[Variable, int](), graph.tuning
    for primitive, inputs, outputs, _ in reversed(graph.program.equations):
        for x in {atom for atom in inputs if isinstance(atom, Variable) and atom.type.size}:
            if not isinstance(primitive, PLAIN_VIEWS):
                # It is better to store a value than to store it widened.
                widens = isinstance(primitive, Convert) and outputs[0].type.nbytes > x.type.nbytes
                readings[x] += readings[outputs[0]] if widens else 1
                continue
            result = outputs[0]
            readings[x] += readings[result] * min(1, result.type.size / x.type.size)
            budget = min(
                budgets.get(x, tuning.inline_max_cost), budgets.get(result, tuning.inline_max_cost)
            )
            if isinstance(primitive, Broadcast) and result.type.size > x.type.size:
                by_lanes = (
                    result.type.ndim - 1 in primitive.axes
                    and result.type.size >= tuning.large_elements
                )
                budget = min(
                    budget,
                    tuning.lane_broadcast_max_cost if by_lanes else tuning.broadcast_max_cost,
                )
            budgets[x] = budget
    return readings, budgets


def _recipe(equation: Equation, parts: list[_Recipe]) -> _Recipe:
    primitive, inputs, (result,), _ = equation
    ingredients = frozenset().union(*(part.ingredients for part in parts))
    depth = 1 + max((part.depth for part in parts), default=0)
    if isinstance(primitive, Elementwise | Reshape):
        work = {step: cost for part in parts for step, cost in part.work.items()}
        work[result] = primitive.cost if isinstance(primitive, Elementwise) else 0
        return _Recipe(work, ingredients, depth)
    cost = sum(part.cost for part in parts)  # At another index, nothing is shared.
    if isinstance(primitive, Reduction):
        cost = (cost + 1) * (inputs[0].type.size // result.type.size)
    elif isinstance(primitive, Broadcast) and result.type.ndim - 1 not in primitive.axes:
        cost //= 8
    else:
        cost += 1
    return _Recipe({result: cost}, ingredients, depth)


def _bytes_to_recompute(value: Variable, recipe: _Recipe) -> int:
    return sum(
        min(x.type.size, value.type.size) * x.type.dtype.itemsize for x in recipe.ingredients
    )


def _has_epilogues(graph: Graph, totals: Variable, value: Variable) -> bool:
    """Whether the thin product that makes some totals could make a value too, at no cost."""
    maker = graph.producer(totals, Reduction)
    if maker is None or totals.type.size != value.type.size or value.type.size == 1:
        return False
    assert isinstance(maker.primitive, Reduction)
    terms, columns = maker.inputs[0].type, totals.type.size
    is_column_reduction = terms.ndim - 1 not in maker.primitive.axes
    return is_column_reduction and graph.tuning.gemv_is_one_pass(terms.size // columns, columns)


def choose_materialized(graph: Graph) -> set[Variable]:
    materialized, tuning = _required(graph), graph.tuning
    readings, budgets = _demands(graph)
    recipes: dict[Variable, _Recipe] = {}
    small = max(
        tuning.small_elements,
        max((x.type.size for x in materialized), default=0) // tuning.negligible_bytes_ratio,
    )
    for equation in graph.program.equations:
        if graph.extern(equation) or (value := equation.outputs[0]) in materialized:
            continue
        parts = [
            recipes.get(x) or _Recipe({}, frozenset([x]), 0)
            for x in equation.inputs
            if isinstance(x, Variable)
        ]
        recipe = _recipe(equation, parts)
        keep = recipe.cost > tuning.inline_max_cost or recipe.depth > _DEEPEST
        if isinstance(equation.primitive, PLAIN_VIEWS):
            keep &= not isinstance(equation.primitive, Reshape | Broadcast)
        else:
            budget = budgets.get(value, tuning.inline_max_cost)
            keep |= recipe.cost > budget
            if budget < tuning.inline_max_cost and recipe.cost > tuning.lane_broadcast_max_cost:
                keep |= any(_has_epilogues(graph, x, value) for x in recipe.ingredients)
            if readings[value] > 1:
                heavy = _bytes_to_recompute(value, recipe) >= 2 * value.type.nbytes
                matters = value.type.size > small or len(recipe.ingredients) > 2
                keep |= recipe.cost > tuning.recompute_max_cost or (heavy and matters)
        if keep:
            materialized.add(value)
        else:
            recipes[value] = recipe
    return materialized
