"""The units of work: calls of routines, and the members that generated kernels are made of."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from fuselet._compiler.backend import ExternKernel
from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import TRUE, Expression
from fuselet._compiler.kernel_ir.index import Index, axis_counters, counter, flatten, unflatten
from fuselet._compiler.lowering.blocks import BlockLayout, find_block_diagonal, find_block_layout
from fuselet._compiler.lowering.elements import Lowering, Place, interleaved
from fuselet._compiler.lowering.graph import GemvSum, Graph, StridedView, is_unrolled
from fuselet._compiler.plan import Buffer, Step, Target
from fuselet._core import dtypes
from fuselet._core.program import Atom, Equation, Variable
from fuselet._core.source import Source
from fuselet._primitives.indexing import DynamicUpdateSlice, Scatter
from fuselet._primitives.movement import Concatenate, Reduction, Slice, Sum, Transpose, replaced
from fuselet._primitives.reduction import Maximum, Minimum, Product

KEPT, REDUCED = "kept", "reduced"
TILE = 8  # The side of the squares of bytes that a thread transposes.
_BYTES = dtypes.BYTE_FLOATS | {dtypes.uint8}
_SCATTERS = {"set": None, "add": Sum, "mul": Product, "min": Minimum, "max": Maximum}


class Task:
    """What the scheduler orders and the memory planner serves: one kernel, or one routine."""

    position: int  # In the program.
    source: Source | None
    reads: Sequence[Variable]
    writes: Sequence[Variable]
    bases: Mapping[Variable, Variable]  # What each result that is an update starts out as.
    has_effects = False
    note = ""  # For its first step, when a plan is being explained.

    def overwritable(self, result: Variable) -> Sequence[Variable]:
        """What it reads that this result could be written over."""
        return ()

    def keep_only(self, needed: Container[Variable]) -> None:
        """Stop writing what nothing reads, if it can."""


class ExternCall(Task):
    def __init__(
        self, graph: Graph, position: int, equation: Equation, extern: ExternKernel
    ) -> None:
        self.position, self.source = position, equation.source
        self.primitive, self.extern = equation.primitive, extern
        self.has_effects = equation.primitive.has_effects
        self.operands = [graph.window(equation, k) for k in range(len(equation.inputs))]
        self.results = [StridedView.dense(variable, variable.type) for variable in equation.outputs]
        updated = extern.updates.values()
        self.reads = [x.variable for k, x in enumerate(self.operands) if k not in updated]
        self.writes = list(equation.outputs)
        self.bases = {self.writes[r]: self.operands[k].variable for r, k in extern.updates.items()}

    def steps(self, buffers: Mapping[Variable, Buffer], target: Target) -> Sequence[Step]:
        if not (self.has_effects or any(result.type.size for result in self.results)):
            return ()
        sides = self.operands, self.results
        operands, results = ([view.over(buffers[view.variable]) for view in x] for x in sides)
        steps, stream = (
            self.extern.steps(self.primitive, operands, results, target),
            self.extern.stream,
        )
        return [replace(step, stream=stream) for step in steps] if stream else steps


@dataclass(eq=False)
class FusionNode:
    """The work for one stored value, or a part of one, over the counters `KEPT` and `REDUCED`."""

    variable: Variable
    position: int
    source: Source | None
    size: int
    value: Expression
    reduction: type[Reduction] | None = None
    length: int = 1  # Of the reduction.
    is_column_reduction: bool = False  # Whether neighbouring threads take different results.
    is_gemv: bool = False
    index: Index | None = None  # Where it writes, if that is not simply the whole variable.
    guard: Expression = TRUE
    combiner: type[Reduction] | None = None
    base: Variable | None = None
    stores_transposed: bool = (
        False  # Whether it stores across its own order, which only tiles do well.
    )
    block_layout: BlockLayout | None = None  # Of a maximum or minimum, or of a map that mixes runs.
    steps: int = field(init=False)
    loads: list[Expression] = field(init=False)

    def __post_init__(self) -> None:
        roots = [self.value, self.guard, *(ir.loaded_by(self.index) if self.index else ())]
        expressions = list(ir.ordered(roots))
        self.steps = len(expressions)
        self.loads = [expression for expression in expressions if expression.kind == "load"]

    @cached_property
    def reads(self) -> list[Variable]:
        return list(dict.fromkeys(load.detail for load in self.loads))


def _bytes_contiguous(loads: Sequence[Expression], name: str) -> int:
    """How much is loaded, anew for every element, at offsets that go up by one with a counter."""
    whole = (x for x in loads if x.index and x.index.counters == {KEPT, REDUCED})
    return sum(x.detail.type.nbytes for x in whole if x.index and x.index.is_contiguous_in(name))


def _bytes_in_order(node: FusionNode) -> int:
    return sum(
        x.detail.type.nbytes for x in node.loads if x.index and x.index.is_contiguous_in(KEPT)
    )


class _Builder:
    def __init__(
        self, graph: Graph, materialized: set[Variable], placed: Mapping[Variable, StridedView]
    ) -> None:
        self.graph, self.materialized, self.placed = graph, materialized, placed
        self.lowering, self.tuning = Lowering(graph, materialized), graph.tuning
        self.calls: dict[Variable, ExternCall] = {}
        self.across: set[Variable] = set()  # Values for each block that lies across a tile's lines.

    def work(self, position: int, equation: Equation) -> Iterator[FusionNode | ExternCall]:
        primitive, inputs, outputs, _ = equation
        if extern := self.graph.extern(equation):
            call = ExternCall(self.graph, position, equation, extern)
            call.results = [self.placed.get(x.variable, x) for x in call.results]
            self.calls.update(dict.fromkeys(outputs, call))
            yield call
        elif (result := outputs[0]) not in self.materialized or not result.type.size:
            return
        elif isinstance(primitive, Scatter | DynamicUpdateSlice):
            yield self.update(position, equation)
        elif isinstance(primitive, Reduction) and not is_unrolled(
            primitive, inputs[0].type, self.tuning
        ):
            yield self.reduction(position, equation)
        elif isinstance(primitive, Concatenate):
            yield from self.pieces(position, result, equation, lambda offset: offset)
        elif result.type.dtype in _BYTES and result.type.ndim > 1:
            yield self.bytes(position, equation)
        else:
            yield self.map(position, equation)

    def map(self, position: int, equation: Equation, index: Index | None = None) -> FusionNode:
        (result,), size = equation.outputs, equation.outputs[0].type.size
        value = self.lowering.computed(result, Place(index or counter(KEPT, size)))
        node = FusionNode(result, position, equation.source, size, value, index=index)
        if any(x in self.across and x.type.size == size for x in node.reads):
            self.across.add(result)
        if index is None and size >= self.tuning.transpose_min_elements:
            node.block_layout = find_block_diagonal(self.graph, self.materialized, result)
        return node

    def bytes(self, position: int, equation: Equation) -> FusionNode:
        """Bytes are made in the order of what they are made from, and stored where they belong.

        Then a transposed or tiled copy joins the kernel that has the values at hand.
        """
        primitive, inputs, (result,), _ = equation
        shape, kept = result.type.shape, counter(KEPT, result.type.size)
        if isinstance(primitive, Transpose):
            at, stores_transposed = (
                unflatten(kept, inputs[0].type.shape),
                primitive.order[-1] != len(shape) - 1,
            )
            if stores_transposed and (shape[-1] % TILE or inputs[0].type.shape[-1] % TILE):
                return self.map(position, equation)
            node = self.map(position, equation, flatten([at[k] for k in primitive.order], shape))
            node.stores_transposed = stores_transposed
            return node
        if isinstance(primitive, Slice) and (whole := self.uncropped(position, equation)):
            return whole
        straight, lines = self.map(position, equation), result.type.size // shape[0]
        if result.type.size < self.tuning.transpose_min_elements or shape[0] % TILE or lines % TILE:
            return straight
        if self.across.intersection(straight.reads):  # It joins them, and is turned with them.
            return straight
        turned = self.map(position, equation, kept % shape[0] * lines + kept // shape[0])
        turned.stores_transposed = True
        return max(straight, turned, key=_bytes_in_order)

    def uncropped(self, position: int, equation: Equation) -> FusionNode | None:
        """A crop of padded rows runs over all of them, so that it can join their reduction."""
        crop, (x,), (result,), source = equation
        assert isinstance(crop, Slice)
        if any(start or step != 1 for start, _, step in crop.spans):
            return None
        size, shape = x.type.size, result.type.shape
        at = Place(counter(KEPT, size))
        to = at.coordinates(x.type.shape)
        node = FusionNode(
            result,
            position,
            source,
            size,
            self.lowering.element(x, at),
            index=flatten(to, shape),
            guard=ir.both(*map(ir.inside, to, shape)),
        )
        totals = (y for y in node.loads if self.graph.producer(y.detail, Reduction))
        rows = ((y.index, y.detail.type.size) for y in totals if 1 < y.detail.type.size < size)
        return node if any(row is at.offset // (size // n) for row, n in rows) else None

    def reduction(self, position: int, equation: Equation) -> FusionNode:
        primitive, (x,), (result,), source = equation
        assert isinstance(primitive, Reduction)
        along = tuple(x.type.shape[axis] for axis in primitive.axes)
        size, length = result.type.size, math.prod(along)
        kept = unflatten(counter(KEPT, size), result.type.shape)
        at = interleaved(primitive.axes, unflatten(counter(REDUCED, length), along), kept)
        value = self.lowering.element(x, Place.of(at, x.type.shape, TRUE))
        node = FusionNode(result, position, source, size, value, type(primitive), length)
        if isinstance(primitive, GemvSum):
            node.reduction, node.is_gemv = Sum, True
        across, down = (_bytes_contiguous(node.loads, name) for name in (KEPT, REDUCED))
        last_kept = size > 1 and x.type.ndim - 1 not in primitive.axes
        node.is_column_reduction = across > down if across or down else last_kept
        in_order = primitive.axes == (x.type.ndim - 1,) and not node.is_column_reduction
        if (
            in_order
            and isinstance(primitive, Maximum | Minimum)
            and x.type.size >= self.tuning.transpose_min_elements
        ):
            node.block_layout = find_block_layout(self.graph, self.materialized, x, size, length)
            if (
                node.block_layout
                and node.block_layout.stores_transposed
                and node.block_layout.matrix
            ):
                self.across.add(result)
        return node

    def update(self, position: int, equation: Equation) -> FusionNode:
        primitive, (x, updates, *indices), (result,), source = equation
        at = Place(counter(KEPT, updates.type.size))
        coordinates, shape = at.coordinates(updates.type.shape), x.type.shape
        guard, combiner = TRUE, None
        if isinstance(primitive, Scatter):
            combiner = _SCATTERS[primitive.combiner]
            to, guard = self.lowering.addressed(
                primitive.batch_axes, shape, indices, coordinates, TRUE
            )
        else:
            to = self.lowering.shifted(coordinates, indices, updates.type.shape, shape)
        return FusionNode(
            result,
            position,
            source,
            updates.type.size,
            self.lowering.element(updates, at),
            index=flatten(to, shape),
            guard=guard,
            combiner=combiner,
            base=self.graph.unshaped(x),
        )

    def pieces(
        self, position: int, whole: Variable, join: Equation, place: Callable[[Index], Index]
    ) -> Iterator[FusionNode]:
        """Store each piece of a concatenation at `place(its offset in the concatenation)`."""
        assert isinstance(join.primitive, Concatenate)
        axis, start, shape = join.primitive.axis, 0, join.outputs[0].type.shape
        for piece in join.inputs:

            def within(offset: Index, piece: Atom = piece, start: int = start) -> Index:
                at = unflatten(offset, piece.type.shape)
                return place(flatten(replaced(at, axis, at[axis] + start), shape))

            start += piece.type.shape[axis]
            sole = self.graph.sole_source(piece)
            nested = (
                sole and sole not in self.materialized and self.graph.producer(sole, Concatenate)
            )
            if nested:
                yield from self.pieces(position, whole, nested, within)
            elif not (sole and self.redirect(sole, whole, within)):
                kept = counter(KEPT, piece.type.size)
                value = self.lowering.element(piece, Place(kept))
                yield FusionNode(
                    whole, position, join.source, piece.type.size, value, index=within(kept)
                )

    def redirect(self, result: Variable, whole: Variable, place: Callable[[Index], Index]) -> bool:
        """Have a routine write a result straight into a concatenation, if it can."""
        call, shape = self.calls.get(result), result.type.shape
        if call is None or result in call.bases or result in self.placed:
            return False
        window = StridedView.at(whole, result.type, place(flatten(axis_counters(shape), shape)))
        k = call.writes.index(result)
        if not window or not call.extern.can_write(
            call.primitive, k, window.over(), self.graph.target
        ):
            return False
        call.results[k] = window
        call.writes = [result.variable for result in call.results]
        return True


def find_work(
    graph: Graph, materialized: set[Variable], placed: Mapping[Variable, StridedView]
) -> list[FusionNode | ExternCall]:
    """All the work of a program, in its order. Routines write `placed` results in those windows."""
    builder = _Builder(graph, materialized, placed)
    return [unit for pair in enumerate(graph.program.equations) for unit in builder.work(*pair)]
