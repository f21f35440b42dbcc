"""Computes only the rows of a matmul that a later slice keeps, as of a prompt's last token.

    h = x + relu(x @ up) @ down      =>      t = x[:, -1]
    y = h[:, -1]                             y = t + relu(t @ up) @ down

A slice moves back through the operations that treat each row alone, as long as all the readers of a
value need the same part of it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from fuselet._core.array import Array
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.types import Shape
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.movement import (
    Broadcast,
    Reduction,
    Reshape,
    Slice,
    broadcast_in_dim,
    reshape,
    slice_axis,
)
from fuselet._transforms.edit import variables
from fuselet._transforms.stage import stage_closed


class _Part(NamedTuple):
    """The same span in each of `periods` equal runs of an array. A reshape does not change it."""

    periods: int
    start: Fraction
    stop: Fraction

    def has_whole(self, rows: int) -> bool:
        """Whether it consists of whole rows, if the array has so many."""
        return all((x * rows / self.periods) % 1 == 0 for x in (Fraction(1), self.start, self.stop))

    def shape(self, whole: Shape) -> Shape:
        """Its own shape, which keeps as many of the last axes as it can."""
        axis = next(k for k in range(len(whole) + 1) if self.has_whole(math.prod(whole[:k])))
        return int(math.prod(whole[:axis]) * (self.stop - self.start)), *whole[axis:]

    def of(self, x: Array) -> Array:
        length = x.size // self.periods
        runs = reshape(x, (self.periods, length))
        kept = slice_axis(runs, 1, int(length * self.start), int(length * self.stop))
        return reshape(kept, self.shape(x.shape))


def _sliced_part(equation: Equation) -> _Part | None:
    """What a slice along one axis keeps, if that is at most half. More is not worth a copy."""
    if not isinstance(equation.primitive, Slice):
        return None
    spans, shape = equation.primitive.spans, equation.inputs[0].type.shape
    cut = [axis for axis, size in enumerate(shape) if spans[axis] != (0, size, 1)]
    if len(cut) != 1:
        return None
    (start, stop, step), size = spans[cut[0]], shape[cut[0]]
    part = _Part(math.prod(shape[: cut[0]]), Fraction(start, size), Fraction(stop, size))
    return part if step == 1 and 0 < 2 * (stop - start) <= size else None


def _by_rows(equation: Equation) -> tuple[int, Callable[..., Array]] | None:
    """The number of rows that an operation treats alone, and its function for any fewer."""
    primitive, inputs, outputs, _ = equation
    if not (inputs and outputs):
        return None
    x, y = inputs[0].type, outputs[0].type

    def rows(part: Array, length: int) -> Array:
        return reshape(part, (part.size // length, length))

    match primitive:
        case Elementwise():
            return y.size, primitive
        case Reshape():
            return y.size, lambda part: part
        case Matmul() if x.ndim == 2:
            return x.shape[0], lambda a, b: primitive(rows(a, x.shape[1]), b)
        case Reduction(axes=axes) if axes == tuple(range(y.ndim, x.ndim)):
            return y.size, lambda part: primitive.replace(axes=(1,))(rows(part, x.size // y.size))
        case Broadcast(axes=axes) if axes == tuple(range(x.ndim)):
            return x.size, lambda a: broadcast_in_dim(
                rows(a, 1), (a.size, y.size // x.size), (0, 1)
            )
        case Slice(spans=[*_, span]) if x.shape[:-1] == y.shape[:-1]:
            length = x.shape[-1]
            return x.size // length, lambda part: slice_axis(rows(part, length), 1, *span)
    return None


def _row_operands(equation: Equation) -> Sequence[Atom]:
    return equation.inputs[:1] if isinstance(equation.primitive, Matmul) else equation.inputs


def _own_part(equation: Equation, needed: Mapping[Atom, _Part | None]) -> _Part | None:
    """The needed part of an equation's result, if it could compute that alone."""
    part = needed.get(equation.outputs[0]) if equation.outputs else None
    by_rows = part and _by_rows(equation)
    return part if part and by_rows and part.has_whole(by_rows[0]) else None


def needed_parts(program: Program) -> dict[Atom, _Part | None]:
    """The part of each value that all its readers need, or None for the whole."""
    needed: dict[Atom, _Part | None] = dict.fromkeys(program.outputs)
    for equation in reversed(program.equations):
        part = _own_part(equation, needed) or _sliced_part(equation)
        for position, x in enumerate(equation.inputs):
            own = part if part and position < len(_row_operands(equation)) else None
            needed[x] = own if needed.get(x, own) == own else None
    return needed


def _narrowed(program: Program) -> dict[Variable, _Part]:
    """The matmuls of which only a part is needed, and the values between them and the slices."""
    needed, narrowed = needed_parts(program), dict[Variable, _Part]()
    for equation in program.equations:
        if not (part := _own_part(equation, needed)):
            continue
        if isinstance(equation.primitive, Matmul) or narrowed.keys() & variables(equation.inputs):
            narrowed[equation.outputs[0]] = part
    return narrowed


def keep_needed_rows(program: Program) -> Program:
    if not (narrowed := _narrowed(program)):
        return program

    def apply(equation: Equation, operands: list[Array]) -> Sequence[Array]:
        primitive, inputs, outputs, _ = equation
        if outputs and (part := narrowed.get(outputs[0])) and (by_rows := _by_rows(equation)):
            for k, x in enumerate(_row_operands(equation)):
                if x.type.ndim and x not in narrowed:
                    operands[k] = part.of(operands[k])
            return [reshape(by_rows[1](*operands), part.shape(outputs[0].type.shape))]
        if isinstance(primitive, Slice) and inputs[0] in narrowed:
            return [reshape(operands[0], outputs[0].type.shape)]
        return primitive.bind(*operands)

    return stage_closed(lambda *inputs: program.interpret(inputs, apply), program.input_types)
