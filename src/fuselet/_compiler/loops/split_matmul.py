"""Splits the matmuls of a scan's body, so that only the recurrent part has to stay in the loop.

    concatenate([x, h], 1) @ w      =>      x @ w[:n] + h @ w[n:]
    (g @ w)[:, n:]                  =>      g @ w[:, n:]

The first form lets `x @ w[:n]` be hoisted. The second arises in the gradient of the first.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce
from itertools import groupby

from fuselet._compiler.loops.body import MemoryBudget, ScanAnalysis, computed_in
from fuselet._compiler.rewrites.recipes import Reader, Recipe, replacing
from fuselet._control.scan.primitive import Scan
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._primitives.arithmetic import add
from fuselet._primitives.elementwise import Convert, convert
from fuselet._primitives.movement import (
    Concatenate,
    Reshape,
    Slice,
    Transpose,
    concatenate,
    replaced,
    reshape,
    slice_axis,
)
from fuselet._transforms.edit import between, variables

Span = tuple[int, int]


class _Chain:
    """The reshapes, transposes and conversions that lead from an equation's result to an atom."""

    def __init__(self, body: ScanAnalysis, atom: Atom) -> None:
        self.steps: list[Equation] = []
        self.origin = body.producers.get(atom) if isinstance(atom, Variable) else None
        while self.origin and isinstance(self.origin.primitive, Reshape | Transpose | Convert):
            self.steps.insert(0, self.origin)
            (atom,) = self.origin.inputs
            self.origin = body.producers.get(atom) if isinstance(atom, Variable) else None

    def axes(self, axis: int) -> list[int] | None:
        """An axis of the origin and its position after each step, unless a reshape destroys it."""
        axes = [axis]
        for primitive, (x,), _, _ in self.steps:
            if isinstance(primitive, Transpose):
                axis = primitive.order.index(axis)
            elif isinstance(primitive, Reshape):
                old, new = x.type.shape, primitive.sizes
                places = [(math.prod(new[:n]), size) for n, size in enumerate(new)]
                if (place := (math.prod(old[:axis]), old[axis])) not in places:
                    return None
                axis = places.index(place)
            axes.append(axis)
        return axes

    def apply(self, x: Array, axes: Sequence[int]) -> Array:
        """Apply the same steps to a slice of the origin along `axes[0]`."""
        size = x.shape[axes[0]]
        for step, axis in zip(self.steps, axes[1:], strict=True):
            if isinstance(step.primitive, Reshape):
                x = reshape(x, replaced(step.primitive.sizes, axis, size))
            else:
                (x,) = step.primitive.bind(x)
        return x


def split_matmuls(scan: Scan, budget: MemoryBudget) -> Program:
    """Split a matmul along K, if some pieces of its operand are precomputable and some are not."""
    body = ScanAnalysis(scan)
    recipes: dict[int, Recipe] = {}
    for position, matmul in enumerate(scan.body.equations):
        if (weights := body.weight_position(matmul)) is None:
            continue
        chain, result = _Chain(body, matmul.inputs[1 - weights]), matmul.outputs[0].type
        if chain.origin is None or not isinstance(chain.origin.primitive, Concatenate):
            continue
        axes = chain.axes(chain.origin.primitive.axis)
        mixed = len({x in body.precomputable for x in variables(chain.origin.inputs)}) == 2
        if axes is None or axes[-1] != result.ndim - 2 + weights:  # The pieces must lie along K.
            continue
        if mixed and budget.fits([result.size * dtypes.widened(result.dtype).itemsize]):
            recipes[position] = partial(_in_parts, body, matmul, weights, chain, axes)
    return replacing(scan.body, recipes)


def _in_parts(
    body: ScanAnalysis,
    matmul: Equation,
    weights: int,
    chain: _Chain,
    axes: Sequence[int],
    read: Reader,
) -> list[Array]:
    assert chain.origin is not None
    dtype, w = matmul.outputs[0].type.dtype, read(matmul.inputs[weights])
    wide = matmul.primitive.replace(dtype=dtypes.widened(dtype))  # The sum is rounded only once.
    terms: list[Array] = []
    start = 0
    for _, pieces in groupby(chain.origin.inputs, lambda piece: piece in body.precomputable):
        x = chain.apply(concatenate(list(map(read, pieces)), axes[0]), axes)
        rows = slice_axis(w, w.ndim - 1 - weights, start, start := start + x.shape[axes[-1]])
        terms += wide.bind(*((x, rows) if weights else (rows, x)))
    return [convert(reduce(add, terms), dtype)]


def narrow_matmuls(scan: Scan) -> Program:
    """If only slices of `g @ w` are read, give the recurrent slices a matmul of their own.

    The remaining columns are then dropped, or computed after the loop.
    """
    body = ScanAnalysis(scan)
    readers: dict[Variable, dict[int, Span]] = defaultdict(dict)
    for position, equation in enumerate(scan.body.equations):
        if found := _columns_read(body, equation):
            readers[found[0]][position] = found[1]
    recipes: dict[int, Recipe] = {}
    for matmul, spans in readers.items():
        slices = {position: scan.body.equations[position].outputs[0] for position in spans}
        rest, _ = between(scan.body, set(slices.values()), scan.body.outputs)
        needed = [spans[n] for n in spans if slices[n] in body.recurrent] or list(spans.values())
        hull = min(start for start, _ in needed), max(stop for _, stop in needed)
        width = matmul.type.shape[_free_axis(body, body.producers[matmul])]
        if hull != (0, width) and matmul not in computed_in(rest):
            for position, span in spans.items():
                covering = hull if hull[0] <= span[0] and span[1] <= hull[1] else span
                equation = scan.body.equations[position]
                recipes[position] = partial(_from_narrower, body, equation, span, covering)
    return replacing(scan.body, recipes)


def _free_axis(body: ScanAnalysis, matmul: Equation) -> int:
    """The axis that a matmul's result shares with its weights."""
    return matmul.outputs[0].type.ndim - (1 if body.weight_position(matmul) else 2)


def _columns_read(body: ScanAnalysis, equation: Equation) -> tuple[Variable, Span] | None:
    """The matmul that an equation slices along its weights' axis, and the span that it takes."""
    if not isinstance(equation.primitive, Slice):
        return None
    chain = _Chain(body, equation.inputs[0])
    if chain.origin is None or body.weight_position(chain.origin) is None:
        return None
    if (axes := chain.axes(_free_axis(body, chain.origin))) is None:
        return None
    start, stop, _ = equation.primitive.spans[axes[-1]]
    whole = [(0, size, 1) for size in equation.inputs[0].type.shape]
    plain = equation.primitive.spans == replaced(whole, axes[-1], (start, stop, 1))
    return (chain.origin.outputs[0], (start, stop)) if plain else None


def _from_narrower(
    body: ScanAnalysis, equation: Equation, span: Span, covering: Span, read: Reader
) -> list[Array]:
    chain = _Chain(body, equation.inputs[0])
    assert chain.origin is not None
    axis = _free_axis(body, chain.origin)
    axes = chain.axes(axis)
    assert axes is not None
    operands = [
        slice_axis(read(x), axis, *covering) if body.is_invariant(x) else read(x)
        for x in chain.origin.inputs
    ]
    narrower = chain.apply(chain.origin.primitive.bind(*operands)[0], axes)
    return [slice_axis(narrower, axes[-1], span[0] - covering[0], span[1] - covering[0])]
