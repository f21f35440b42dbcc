"""Chooses which values are materialised. Every other value is recomputed wherever it is read.

    y = 2 * x                           s = (2 * x).sum(1)
    s = y.sum(1)             =>         z = (2 * x) / s[:, None]
    z = y / s[:, None]

Under `jit` the forward and backward passes are one program, so this also decides what is saved for
the backward pass. A materialised value still stays on chip if all its readers fuse with its kernel.
`fusion/recompute.py` has the cost model check these choices.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from fuselet._compiler.lowering.graph import PLAIN_VIEWS, GemvSum, Graph, SkinnyMatmul
from fuselet._compiler.tuning import Tuning
from fuselet._core.dtypes import real_of
from fuselet._core.program import Atom, Equation, Variable
from fuselet._primitives.arithmetic import Mul
from fuselet._primitives.elementwise import Convert, Elementwise
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import Broadcast, Concatenate, Reduction, Reshape, Transpose
from fuselet._primitives.window import Windows
from fuselet._transforms.edit import variables

_MAX_FOLDED_ELEMENTS = 256
_NO_LOADS = frozenset[Variable]()
_MAX_DEPTH = 60  # This keeps lowering well inside Python's recursion limit.


class _Recipe(NamedTuple):
    """What it takes to compute one element of a value from materialised values."""

    work: dict[Variable, int]  # The cost of each operation, so that a shared one counts once.
    loads: frozenset[Variable]
    depth: int
    taps: int = 1  # A pooling window loads each array this many times.

    @property
    def cost(self) -> int:
        return sum(self.work.values())


def _is_never_inlined(equation: Equation, tuning: Tuning) -> bool:
    primitive, inputs, outputs, _ = equation
    if isinstance(primitive, Gather):
        # A late reader of a few elements would keep a large array from being overwritten.
        limit = max(tuning.large_elements, outputs[0].type.size * tuning.sparse_gather_ratio)
        return inputs[0].type.size > limit
    if isinstance(primitive, SkinnyMatmul):
        return True
    return isinstance(primitive, Concatenate) and len(inputs) > tuning.inline_max_pieces


def required(graph: Graph) -> set[Variable]:
    materialized = {*graph.program.inputs, *graph.returned}
    for equation in graph.program.equations:
        _, inputs, outputs, _ = equation
        if graph.extern(equation):
            views = (graph.operand_view(equation, k) for k in range(len(inputs)))
            materialized.update([view.variable for view in views], outputs)
        elif graph.updates(equation):
            materialized.update([graph.unshaped(inputs[0]), *outputs])
        elif graph.is_long_reduction(equation) or _is_never_inlined(equation, graph.tuning):
            materialized.update(outputs)
    return materialized


def _lanes_alike(broadcast: Broadcast) -> int:
    """How many lanes of a vector get the same element of a broadcast's operand."""
    return math.gcd(8, math.prod(broadcast.sizes[max(broadcast.axes, default=-1) + 1 :]))


def _repeated_budget(
    reader: Gather | Windows, x: Variable, result: Variable, tuning: Tuning
) -> int:
    """The most that `x` may cost, given that each lookup or window would compute it again."""
    repeats = result.type.size / x.type.size
    if repeats < 2 or result.type.size < tuning.large_elements:
        return tuning.inline_max_cost
    if isinstance(reader, Gather):
        return 0
    return max(tuning.per_lane_max_cost, int(tuning.recompute_max_cost / (repeats - 1)))


def _vector_of_row_gemv(graph: Graph, terms: Atom) -> Atom | None:
    """The vector of a large `x @ w.T`, which is read again for each element of the matrix."""
    product = graph.producer(terms, Mul)
    if product is None or terms.type.size < graph.tuning.gemv_stored_vector_elements:
        return None
    sources = []
    for x in product.inputs:
        while producer := graph.producer(x, (Broadcast, Convert, Reshape)):
            if x.type.dtype.itemsize < producer.inputs[0].type.dtype.itemsize:
                break
            x = producer.inputs[0]
        sources.append(x)
    vector, matrix = sorted(sources, key=lambda x: x.type.size)
    return vector if graph.producer(matrix, Transpose) else None


def _demands(graph: Graph) -> tuple[dict[Variable, float], dict[Variable, int], Counter[Variable]]:
    """For each value, through views: how many operations read it, the most that it may cost if
    inlined, and how many elements its largest broadcast along outer axes has."""
    reads, loads = defaultdict[Variable, float](float), Counter[Variable]()
    budgets, tuning = dict[Variable, int](), graph.tuning
    for primitive, inputs, outputs, _ in reversed(graph.program.equations):
        for x in {atom for atom in inputs if isinstance(atom, Variable) and atom.type.size}:
            if isinstance(primitive, SkinnyMatmul):  # Every block computes the rows again.
                most = tuning.skinny_rows_max_cost if x is inputs[0] else tuning.recompute_max_cost
                budgets[x] = min(budgets.get(x, most), most)
            vector = _vector_of_row_gemv(graph, x) if isinstance(primitive, GemvSum) else None
            if isinstance(vector, Variable):
                budgets[vector] = tuning.skinny_rows_max_cost
            if not isinstance(primitive, PLAIN_VIEWS):
                # The readers of a widened copy count for its source, which is cheaper to store.
                widens = isinstance(primitive, Convert) and outputs[0].type.nbytes > x.type.nbytes
                reads[x] += reads[outputs[0]] if widens else 1
                if x is inputs[0] and isinstance(primitive, Gather | Windows):
                    budget = _repeated_budget(primitive, x, outputs[0], tuning)
                    budgets[x] = min(budget, budgets.get(x, budget))
                continue
            result = outputs[0]
            reads[x] += reads[result] * min(1, result.type.size / x.type.size)
            limits = [budgets.get(y, tuning.inline_max_cost) for y in (x, result)]
            if isinstance(primitive, Broadcast) and result.type.size > x.type.size:
                limits.append(tuning.broadcast_max_cost)
                if result.type.size >= tuning.large_elements:
                    limits.append(tuning.per_lane_max_cost * _lanes_alike(primitive))
            budgets[x] = min(limits)
            if not isinstance(primitive, Broadcast) or result.type.ndim - 1 in primitive.axes:
                loads[x] = max(loads[x], loads[result], result.type.size)
    return reads, budgets, loads


def _recipe(equation: Equation, parts: list[_Recipe]) -> _Recipe:
    primitive, inputs, (result,), _ = equation
    loads, depth, taps = _NO_LOADS, 1, 1
    for part in parts:
        loads, depth, taps = loads | part.loads, max(depth, part.depth + 1), max(taps, part.taps)
    if isinstance(primitive, Elementwise | Reshape):
        work: dict[Variable, int] = {}
        for part in parts:
            work |= part.work
        work[result] = primitive.cost if isinstance(primitive, Elementwise) else 0
        return _Recipe(work, loads, depth, taps)
    cost = sum(part.cost for part in parts)  # At another index, no work is shared.
    if isinstance(primitive, Reduction):
        terms = inputs[0].type.size // result.type.size
        cost, taps = (cost + 1) * terms, taps * terms
    elif isinstance(primitive, Broadcast) and result.type.size > inputs[0].type.size:
        cost, taps = (cost // lanes if (lanes := _lanes_alike(primitive)) > 1 else cost + 1), 1
    elif isinstance(primitive, Broadcast) and _lanes_alike(primitive) > 1:
        cost //= _lanes_alike(primitive)
    else:
        cost += 1
    return _Recipe({result: cost}, loads, depth, taps)


def _fits_gemv_epilogue(graph: Graph, sums: Variable, value: Variable) -> bool:
    """Whether `sums` comes from a GEMV, whose epilogue could compute `value` for free."""
    producer = graph.producer(sums, Reduction)
    if (
        producer is None
        or not value.type.size
        or sums.type.size / value.type.size not in (1, 2)
        or value.type.size == 1
    ):
        return False
    assert isinstance(producer.primitive, Reduction)
    terms, columns = producer.inputs[0].type, sums.type.size
    is_column_reduction = terms.ndim - 1 not in producer.primitive.axes
    return is_column_reduction and graph.tuning.gemv_is_one_pass(terms.size // columns, columns)


def _is_gathered_often(view: Equation, broadcast_size: int, tuning: Tuning) -> bool:
    """Whether a broadcast would repeat the scattered loads of a transpose many times."""
    transpose, (x,), _, _ = view
    if not isinstance(transpose, Transpose) or broadcast_size < tuning.large_elements:
        return False
    moved = [axis for axis in transpose.order if x.type.shape[axis] > 1]
    is_often = broadcast_size >= tuning.transpose_max_repeats * x.type.size
    return is_often and bool(moved) and moved[-1] != max(moved)


def choose_materialized(graph: Graph) -> set[Variable]:
    materialized, tuning = required(graph), graph.tuning
    reads, budgets, broadcast_sizes = _demands(graph)
    recipes: dict[Variable, _Recipe] = {}
    largest = max((x.type.size for x in materialized), default=0)
    huge = max(
        tuning.huge_bytes, tuning.huge_ratio * max((x.type.nbytes for x in materialized), default=0)
    )
    small = max(tuning.small_elements, largest // tuning.negligible_bytes_ratio)
    for equation in graph.program.equations:
        if graph.extern(equation) or (value := equation.outputs[0]) in materialized:
            continue
        operands = variables(equation.inputs)
        parts = [recipes.get(x) or _Recipe({}, frozenset([x]), 0) for x in operands]
        recipe = _recipe(equation, parts)
        keep = recipe.cost > tuning.inline_max_cost or recipe.depth > _MAX_DEPTH
        if isinstance(equation.primitive, PLAIN_VIEWS):
            keep &= not isinstance(equation.primitive, Reshape | Broadcast)
            keep |= _is_gathered_often(equation, broadcast_sizes[value], tuning)
        elif value.type.nbytes <= huge:
            budget = budgets.get(value, tuning.inline_max_cost)
            # A small table of constants, such as a Hadamard matrix, folds into the unrolled code.
            folds = budget > 0 and not recipe.loads and value.type.size <= _MAX_FOLDED_ELEMENTS
            keep |= recipe.cost > max(budget, tuning.broadcast_max_cost * folds)
            if budget < tuning.inline_max_cost and recipe.cost > tuning.per_lane_max_cost:
                keep |= any(_fits_gemv_epilogue(graph, x, value) for x in recipe.loads)
            if reads[value] > 1:
                size = value.type.size
                loaded = sum(  # The two parts of a result share the loads of complex operands.
                    min(x.type.size, size) * real_of(x.type.dtype).itemsize for x in recipe.loads
                )
                is_pooled = size >= tuning.large_elements and budget == tuning.inline_max_cost
                heavy = loaded * (recipe.taps if is_pooled else 1) >= 2 * value.type.nbytes
                matters = size > small or len(recipe.loads) > 2
                keep |= recipe.cost > tuning.recompute_max_cost or (heavy and matters)
        if keep:
            materialized.add(value)
        else:
            recipes[value] = recipe
    return materialized
