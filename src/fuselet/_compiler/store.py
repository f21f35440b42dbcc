"""Which values get memory, and which are computed again wherever they are needed.

Under `jit` the forward and backward passes are one program, so this also decides what is saved for
the backward pass. A value chosen here may still stay on chip, if all its readers join its kernel.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from fuselet._compiler import thin
from fuselet._compiler.graph import PLAIN_VIEWS, Graph, is_unrolled
from fuselet._core.program import Equation, Variable
from fuselet._primitives.elementwise import Convert, Elementwise
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import Broadcast, Concatenate, Reduction, Reshape

# Costs are in instructions an element. An H100 runs about 10 of them per byte that it moves.
_RECOMPUTED = 40
_REPEATED = 24  # For a value that is broadcast, and so computed once for each vector that uses it.
_REPEATED_BY_LANES = 4  # Likewise, if each lane of the vector has another element of it.
_LARGEST = 400
_DEEPEST = 60  # Levels, so that lowering stays well inside Python's recursion limit.
_SMALL = 1 << 12  # Elements whose bytes do not matter.
_NEGLIGIBLE = 1024  # Nor do those of a value this many times smaller than the largest.
_LARGE = 1 << 18  # Elements whose instructions matter more than a launch.
_INLINED_PIECES = 4
_SPARSE = 256  # A gather that takes less than one element in so many is not put off.


class _Recipe(NamedTuple):
    """What it takes to compute an element from stored values."""

    work: dict[Variable, int]  # The cost of each step. A step that is shared counts once.
    ingredients: frozenset[Variable]
    depth: int

    @property
    def cost(self) -> int:
        return sum(self.work.values())


def _is_never_inlined(equation: Equation) -> bool:
    primitive, inputs, outputs, _ = equation
    if isinstance(primitive, Reduction):
        return not is_unrolled(primitive, inputs[0].type)
    if isinstance(primitive, Gather):
        # A late reader of a few elements would keep a large array from being overwritten.
        return inputs[0].type.size > max(_LARGE, outputs[0].type.size * _SPARSE)
    return isinstance(primitive, Concatenate) and len(inputs) > _INLINED_PIECES


def _required(graph: Graph) -> set[Variable]:
    stored = {*graph.program.inputs, *map(graph.unshaped, graph.program.outputs)}
    for equation in graph.program.equations:
        _, inputs, outputs, _ = equation
        if graph.routine(equation):
            stored.update(graph.window(equation, k).variable for k in range(len(inputs)))
            stored.update(outputs)
        elif graph.updates(equation):
            stored.update([graph.unshaped(inputs[0]), *outputs])
        elif _is_never_inlined(equation):
            stored.update(outputs)
    return stored


def _demands(graph: Graph) -> tuple[dict[Variable, float], dict[Variable, int]]:
    """How many times each value is used, through views, and the most that it may cost inline."""
    readings: dict[Variable, float] = defaultdict(float)
    budgets: dict[Variable, int] = {}
    for primitive, inputs, outputs, _ in reversed(graph.program.equations):
        for x in {atom for atom in inputs if isinstance(atom, Variable) and atom.type.size}:
            if not isinstance(primitive, PLAIN_VIEWS):
                # It is better to store a value than to store it widened.
                widens = isinstance(primitive, Convert) and outputs[0].type.nbytes > x.type.nbytes
                readings[x] += readings[outputs[0]] if widens else 1
                continue
            result = outputs[0]
            readings[x] += readings[result] * min(1, result.type.size / x.type.size)
            budget = min(budgets.get(x, _LARGEST), budgets.get(result, _LARGEST))
            if isinstance(primitive, Broadcast) and result.type.size > x.type.size:
                by_lanes = result.type.ndim - 1 in primitive.axes and result.type.size >= _LARGE
                budget = min(budget, _REPEATED_BY_LANES if by_lanes else _REPEATED)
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
    maker = graph.made_by(totals, Reduction)
    if maker is None or totals.type.size != value.type.size or value.type.size == 1:
        return False
    assert isinstance(maker.primitive, Reduction)
    terms, columns = maker.inputs[0].type, totals.type.size
    by_columns = terms.ndim - 1 not in maker.primitive.axes
    return by_columns and thin.is_shallow(terms.size // columns, columns)


def choose_stored(graph: Graph) -> set[Variable]:
    stored = _required(graph)
    readings, budgets = _demands(graph)
    recipes: dict[Variable, _Recipe] = {}
    small = max(_SMALL, max((x.type.size for x in stored), default=0) // _NEGLIGIBLE)
    for equation in graph.program.equations:
        if graph.routine(equation) or (value := equation.outputs[0]) in stored:
            continue
        parts = [
            recipes.get(x) or _Recipe({}, frozenset([x]), 0)
            for x in equation.inputs
            if isinstance(x, Variable)
        ]
        recipe = _recipe(equation, parts)
        keep = recipe.cost > _LARGEST or recipe.depth > _DEEPEST
        if isinstance(equation.primitive, PLAIN_VIEWS):
            keep &= not isinstance(equation.primitive, Reshape | Broadcast)
        else:
            budget = budgets.get(value, _LARGEST)
            keep |= recipe.cost > budget
            if budget < _LARGEST and recipe.cost > _REPEATED_BY_LANES:
                keep |= any(_has_epilogues(graph, x, value) for x in recipe.ingredients)
            if readings[value] > 1:
                heavy = _bytes_to_recompute(value, recipe) >= 2 * value.type.nbytes
                matters = value.type.size > small or len(recipe.ingredients) > 2
                keep |= recipe.cost > _RECOMPUTED or (heavy and matters)
        if keep:
            stored.add(value)
        else:
            recipes[value] = recipe
    return stored
