"""Cutting a step's products apart, so that only what the recurrence needs must stay in the loop."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce
from itertools import groupby

from fuselet._compiler.loops.body import (
    MemoryBudget,
    Reader,
    Recipe,
    ScanAnalysis,
    made_in,
    replacing,
)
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
        """An axis of the origin, and where it lies after each step, if it survives them all."""
        axes = [axis]
        for primitive, (x,), _, _ in self.steps:
            if isinstance(primitive, Transpose):
                axis = primitive.order.index(axis)
            elif isinstance(primitive, Reshape):
                places = [
                    (math.prod(primitive.sizes[:n]), k) for n, k in enumerate(primitive.sizes)
                ]
                place = math.prod(x.type.shape[:axis]), x.type.shape[axis]
                if place not in places:
                    return None
                axis = places.index(place)
            axes.append(axis)
        return axes

    def apply(self, x: Array, axes: Sequence[int]) -> Array:
        """Take a piece of the origin, cut along the first of `axes`, through the same steps."""
        size = x.shape[axes[0]]
        for step, axis in zip(self.steps, axes[1:], strict=True):
            if isinstance(step.primitive, Reshape):
                x = reshape(x, replaced(step.primitive.sizes, axis, size))
            else:
                (x,) = step.primitive.bind(x)
        return x


def split_matmuls(scan: Scan, room: MemoryBudget) -> Program:
    """Turn `concatenate([x, h]) @ w` into `x @ w[:n] + h @ w[n:]`, if `x` is known early."""
    body = ScanAnalysis(scan)
    recipes: dict[int, Recipe] = {}
    for position, product in enumerate(scan.body.equations):
        if (weights := body.weights(product)) is None:
            continue
        chain, result = _Chain(body, product.inputs[1 - weights]), product.outputs[0].type
        if chain.origin is None or not isinstance(chain.origin.primitive, Concatenate):
            continue
        axes = chain.axes(chain.origin.primitive.axis)
        mixed = len({piece in body.early for piece in variables(chain.origin.inputs)}) == 2
        if axes is None or axes[-1] != result.ndim - 2 + weights:  # Not the contracted axis.
            continue
        if mixed and room.fits([result.size * dtypes.widened(result.dtype).itemsize]):
            recipes[position] = partial(_in_parts, body, product, weights, chain, axes)
    return replacing(scan.body, recipes)


def _in_parts(
    body: ScanAnalysis,
    product: Equation,
    weights: int,
    chain: _Chain,
    axes: Sequence[int],
    read: Reader,
) -> list[Array]:
    assert chain.origin is not None
    dtype, w = product.outputs[0].type.dtype, read(product.inputs[weights])
    wide = product.primitive.replace(dtype=dtypes.widened(dtype))  # The sum is rounded only once.
    terms: list[Array] = []
    start = 0
    for _, pieces in groupby(chain.origin.inputs, lambda piece: piece in body.early):
        x = chain.apply(concatenate(list(map(read, pieces)), axes[0]), axes)
        rows = slice_axis(w, w.ndim - 1 - weights, start, start := start + x.shape[axes[-1]])
        terms += wide.bind(*((x, rows) if weights else (rows, x)))
    return [convert(reduce(add, terms), dtype)]


def narrow_matmuls(scan: Scan) -> Program:
    """Where only slices of `g @ w` are read, give those that the next step needs their own product.

    What remains of it is then dropped, or multiplied after the loop.
    """
    body = ScanAnalysis(scan)
    readers: dict[Variable, dict[int, Span]] = defaultdict(dict)
    for position, equation in enumerate(scan.body.equations):
        if found := _columns_read(body, equation):
            readers[found[0]][position] = found[1]
    recipes: dict[int, Recipe] = {}
    for product, spans in readers.items():
        slices = {position: scan.body.equations[position].outputs[0] for position in spans}
        rest, _ = between(scan.body, set(slices.values()), scan.body.outputs)
        needed = [spans[n] for n in spans if slices[n] in body.recurrent] or list(spans.values())
        hull = min(start for start, _ in needed), max(stop for _, stop in needed)
        width = product.type.shape[_free_axis(body, body.producers[product])]
        if hull != (0, width) and product not in made_in(rest):
            for position, span in spans.items():
                covering = hull if hull[0] <= span[0] and span[1] <= hull[1] else span
                equation = scan.body.equations[position]
                recipes[position] = partial(_from_narrower, body, equation, span, covering)
    return replacing(scan.body, recipes)


def _free_axis(body: ScanAnalysis, product: Equation) -> int:
    """The axis of a product that comes from its weights, which is the same axis of these."""
    return product.outputs[0].type.ndim - (1 if body.weights(product) else 2)


def _columns_read(body: ScanAnalysis, equation: Equation) -> tuple[Variable, Span] | None:
    """The product that an equation slices along its weights' axis, and the span that it takes."""
    if not isinstance(equation.primitive, Slice):
        return None
    chain = _Chain(body, equation.inputs[0])
    if chain.origin is None or body.weights(chain.origin) is None:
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
        slice_axis(read(x), axis, *covering) if body.is_fixed(x) else read(x)
        for x in chain.origin.inputs
    ]
    narrower = chain.apply(chain.origin.primitive.bind(*operands)[0], axes)
    return [slice_axis(narrower, axes[-1], span[0] - covering[0], span[1] - covering[0])]
