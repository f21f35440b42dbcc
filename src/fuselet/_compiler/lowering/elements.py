"""Writes one element of a value as a kernel IR expression, whose leaves load materialised values.

    y = 2 * x.T[1:]    for x: [4, 8]      =>      y[i] = 2 * x[8 * (i % 4) + i // 4 + 1]

A view never runs. It changes the offset at which its operand is read. A pad, a concatenation or a
gather also adds a guard, which keeps the loads below it in bounds.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import (
    TRUE,
    Expression,
    apply,
    both,
    constant,
    converted,
    inside,
)
from fuselet._compiler.kernel_ir.index import ZERO, Index, as_index, flatten, unflatten
from fuselet._compiler.lowering.graph import PLAIN_VIEWS, Copied, GemvSum, Graph
from fuselet._core import dtypes
from fuselet._core.array import Literal
from fuselet._core.dtypes import DType
from fuselet._core.program import Atom, Variable
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._primitives.arithmetic import Abs, Max, Min, Neg, add, maximum, minimum, mul
from fuselet._primitives.elementwise import (
    Bitcast,
    Convert,
    Elementwise,
    Select,
    less_equal,
    select,
)
from fuselet._primitives.indexing import DynamicSlice, DynamicUpdateSlice, Gather
from fuselet._primitives.movement import Concatenate, Iota, Reduction, Reshape, Sum, View, replaced
from fuselet._primitives.packing import Saturate
from fuselet._primitives.reduction import Maximum, Minimum, Product

# These are exact in any dtype, so a 16-bit or 8-bit result needs no rounding.
_EXACT = (Abs, Bitcast, Convert, Max, Min, Neg, Saturate, Select)
_COMBINERS = {Sum: add, GemvSum: add, Product: mul, Maximum: maximum, Minimum: minimum}
_FEW_OUT_OF_BOUNDS = 16

Position = tuple[Index, ...]


class AddSquare(Elementwise):
    """`a + b * b` in one instruction. Squares cannot cancel, so the saved rounding never shows."""


class Place(NamedTuple):
    """An element of an array, to be computed only where `guard` holds."""

    offset: Index
    guard: Expression = TRUE
    position: Position | None = None  # The offset's coordinates, where they are known already.

    @classmethod
    def of(cls, position: Sequence[Index | int], shape: Shape, guard: Expression) -> Place:
        return cls(flatten(position, shape), guard, tuple(map(as_index, position)))

    def coordinates(self, shape: Shape) -> Position:
        return self.position or unflatten(self.offset, shape)

    def reshaped(self, old: Shape, new: Shape) -> Place:
        """An unchanged last axis keeps its coordinate, which may be out of range under a guard."""
        if self.guard is TRUE or not self.position or old[-1:] != new[-1:]:
            return Place(self.offset, self.guard)
        leading = unflatten(flatten(self.position[:-1], old[:-1]), new[:-1])
        return self._replace(position=(*leading, self.position[-1]))


def interleaved(axes: Sequence[int], reduced: Sequence[Index | int], kept: Position) -> Position:
    """The position that has `reduced` along `axes`, and `kept` along the others."""
    along, across = iter(reduced), iter(kept)
    count = len(reduced) + len(kept)
    return tuple(as_index(next(along if axis in axes else across)) for axis in range(count))


def _is_zero(value: Expression) -> bool:
    return value.kind == "constant" and not any(value.detail)


def _is_zero_unless(condition: Expression, value: Expression) -> bool:
    if value.kind == "load":
        return set(ir.conjuncts(condition)) <= set(ir.conjuncts(both(*value.operands)))
    if value.detail == select:
        return all(_is_zero_unless(condition, x) for x in value.operands[1:])
    return _is_zero(value)


def _filled(found: Expression, value: Expression, filler: Expression, dtype: DType) -> Expression:
    """The value where it is found. A load whose guard fails gives 0 already."""
    if _is_zero(filler) and _is_zero_unless(found, value):
        return value
    return apply(select, dtype, found, value, filler)


def combined(reduction: type[Reduction], terms: Sequence[Expression]) -> Expression:
    """The reduction of a few terms, which is rounded once to the dtype of the last."""
    combiner, dtype = _COMBINERS[reduction], terms[-1].dtype
    is_sum = _is_zero(terms[0])

    def with_term(total: Expression, term: Expression) -> Expression:
        is_square = term.detail == mul and term.operands[0] is term.operands[1]
        if combiner is add and is_square and dtype == dtypes.float32:
            return apply(AddSquare(), dtype, total, term.operands[0])
        wide = dtypes.widened(dtype)
        if combiner is add and term.detail == select and _is_zero(term.operands[2]) and is_sum:
            # A sum that starts from 0 is never -0, so a term of 0 can be skipped by a predicate.
            more = with_term(total, term.operands[1])
            return apply(select, wide, term.operands[0], more, total)
        return apply(combiner, wide, total, term)

    return converted(reduce(with_term, terms), dtype)


def _load(variable: Variable, at: Place) -> Expression:
    """A guard that seldom fails saves nothing, so it is dropped if the load is safe anyway."""
    tested = at.guard.index if at.guard.kind == "inside" else None
    seldom_fails = tested and tested.high - tested.low < at.guard.detail + _FEW_OUT_OF_BOUNDS
    safe = inside(at.offset, variable.type.size) is TRUE
    guard = TRUE if seldom_fails and safe else at.guard
    return ir.load(variable, variable.type.dtype, at.offset, guard)


class Lowering:
    def __init__(self, graph: Graph, materialized: set[Variable]) -> None:
        self.graph, self.materialized = graph, materialized
        self.known: dict[tuple[Variable, Index, Expression], Expression] = {}

    def element(self, atom: Atom, at: Place) -> Expression:
        if isinstance(atom, Literal):
            return constant(atom._data, atom.dtype)
        if atom.type.size == 1:
            at = Place(ZERO)
        if atom in self.materialized:
            return _load(atom, at)
        key = atom, at.offset, at.guard
        if key not in self.known:
            self.known[key] = self.computed(atom, at)
        return self.known[key]

    def computed(self, value: Variable, at: Place) -> Expression:
        """The element as computed from the value's operands, even if the value is materialised."""
        primitive, inputs, _, source = self.graph.producers[value]
        dtype, shape = value.type.dtype, value.type.shape
        if isinstance(primitive, Copied):
            return self.element(inputs[0], at)
        if isinstance(primitive, Elementwise):
            operands = [self.element(x, at) for x in inputs]
            compute_dtype = dtype if isinstance(primitive, _EXACT) else dtypes.widened(dtype)
            return converted(apply(primitive, compute_dtype, *operands), dtype)
        if isinstance(primitive, Reshape):
            return self.element(inputs[0], at.reshaped(shape, inputs[0].type.shape))
        if isinstance(primitive, Iota):
            counting = dtypes.int32 if primitive.size <= 2**31 else dtypes.int64
            return converted(Expression("number", counting, index=at.offset), dtype)
        for kind, lower in _BY_POSITION.items():
            if isinstance(primitive, kind):
                return lower(self, primitive, inputs, at.coordinates(shape), at.guard)
        raise NotImplementedError(located(f"{primitive.name} (from {source}) has no GPU kernel."))

    def view(
        self, view: View, inputs: Sequence[Atom], at: Position, guard: Expression
    ) -> Expression:
        x, shape = inputs[0], inputs[0].type.shape
        position = tuple(map(as_index, view.index(at, shape)))
        if isinstance(view, PLAIN_VIEWS):
            return self.element(x, Place.of(position, shape, guard))
        off_gaps = [inside(as_index(gap), 1) for gap in view.gaps(at)]
        found = both(*map(inside, position, shape), *off_gaps)
        filler = self.element(inputs[1], Place(ZERO)) if inputs[1:] else constant(0, x.type.dtype)
        inner = self.element(x, Place.of(position, shape, both(guard, found)))
        return _filled(found, inner, filler, x.type.dtype)

    def concatenation(
        self, join: Concatenate, pieces: Sequence[Atom], at: Position, guard: Expression
    ) -> Expression:
        choices, along = [], at[join.axis]
        for piece in pieces:
            size = piece.type.shape[join.axis]
            if (here := inside(along, size)) is not ir.FALSE:
                position = replaced(at, join.axis, along)
                place = Place.of(position, piece.type.shape, both(guard, here))
                choices.append((here, self.element(piece, place)))
            along -= size
        result = choices.pop()[1] if choices else constant(0, pieces[0].type.dtype)
        for here, value in choices:
            result = apply(select, result.dtype, here, value, result)
        return result

    def unrolled(
        self, reduction: Reduction, inputs: Sequence[Atom], at: Position, guard: Expression
    ) -> Expression:
        (x,), axes = inputs, reduction.axes
        terms = (
            self.element(x, Place.of(interleaved(axes, along, at), x.type.shape, guard))
            for along in itertools.product(*[range(x.type.shape[axis]) for axis in axes])
        )
        zero = constant(0, dtypes.widened(x.type.dtype))
        first = [zero] if isinstance(reduction, Sum) else []  # A sum of -0.0 is 0.0.
        return combined(type(reduction), [*first, *terms])

    def addressed(
        self, batch: int, shape: Shape, indices: Sequence[Atom], at: Position, guard: Expression
    ) -> tuple[Position, Expression]:
        """The position that element `at` of a gather or scatter addresses, and its bounds check."""
        index_shape = indices[0].type.shape
        index_place = Place.of(at[: len(index_shape)], index_shape, guard)
        position, found = list(at[:batch]), TRUE
        for index, size in zip(indices, shape[batch:], strict=False):
            value = self.element(index, index_place)
            least, most = ir.bounds(value)
            if least < 0 or most >= size:
                zero, last = constant(0, value.dtype), constant(min(size - 1, most), value.dtype)
                limits = (zero, value), (value, last)
                fits = both(*[apply(less_equal, dtypes.bool_, *pair) for pair in limits])
                value, found = apply(select, value.dtype, fits, value, zero), both(found, fits)
            position.append(ir.as_position(value, size))
        return (*position, *at[len(index_shape) :]), found

    def gathered(
        self, gather: Gather, inputs: Sequence[Atom], at: Position, guard: Expression
    ) -> Expression:
        x, *indices = inputs
        position, found = self.addressed(gather.batch_axes, x.type.shape, indices, at, guard)
        value = self.element(x, Place.of(position, x.type.shape, both(guard, found)))
        return _filled(found, value, constant(0, value.dtype), value.dtype)

    def shifted(self, at: Position, starts: Sequence[Atom], block: Shape, whole: Shape) -> Position:
        """Where element `at` of a dynamic slice lies, with the slice's start clamped to fit."""
        position = []
        for i, start, size, extent in zip(at, starts, block, whole, strict=True):
            value, room = self.element(start, Place(ZERO)), extent - size
            if value.kind == "constant":
                position.append(i + min(max(int(ir.value_of(value)), 0), room))
                continue
            most = constant(min(room, dtypes.extremes(value.dtype)[1]), value.dtype)
            value = apply(maximum, value.dtype, value, constant(0, value.dtype))
            position.append(i + ir.as_position(apply(minimum, value.dtype, value, most), room + 1))
        return tuple(position)

    def dynamic_slice(
        self, cut: DynamicSlice, inputs: Sequence[Atom], at: Position, guard: Expression
    ) -> Expression:
        x, *starts = inputs
        position = self.shifted(at, starts, cut.sizes, x.type.shape)
        return self.element(x, Place.of(position, x.type.shape, guard))

    def overlaid(
        self, update: DynamicUpdateSlice, inputs: Sequence[Atom], at: Position, guard: Expression
    ) -> Expression:
        x, block, *starts = inputs
        shape = block.type.shape
        corner = self.shifted((ZERO,) * len(at), starts, shape, x.type.shape)
        within = [i - start for i, start in zip(at, corner, strict=True)]
        found = both(*map(inside, within, shape))
        new = self.element(block, Place.of(within, shape, both(guard, found)))
        elsewhere = apply(select, dtypes.bool_, found, ir.FALSE, guard)
        old = self.element(x, Place.of(at, x.type.shape, elsewhere))
        return apply(select, x.type.dtype, found, new, old)


_BY_POSITION: dict[type, Callable[..., Expression]] = {
    View: Lowering.view,
    Concatenate: Lowering.concatenation,
    Reduction: Lowering.unrolled,
    Gather: Lowering.gathered,
    DynamicSlice: Lowering.dynamic_slice,
    DynamicUpdateSlice: Lowering.overlaid,
}
