"""Turns each materialised value into a fusion node, or into a call of an extern kernel.

    s = x.sum(1)              =>      s[kept] = sum over reduced of x[1024 * kept + reduced]
    y = x / s[:, None]                y[kept] = x[kept] / s[kept // 1024]

A node is a loop over one value's elements. The next stage merges nodes into kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fuselet._compiler.backend import ExternKernel, Overlap
from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import TRUE, Expression
from fuselet._compiler.kernel_ir.index import Index, axis_counters, counter, flatten, unflatten
from fuselet._compiler.lowering.blocks import BlockLayout, find_block_diagonal, find_block_layout
from fuselet._compiler.lowering.elements import Lowering, Place, combined, interleaved
from fuselet._compiler.lowering.graph import GemvSum, Graph, SkinnyMatmul, StridedView
from fuselet._compiler.lowering.in_place import is_most_of
from fuselet._compiler.plan import Buffer, Step, Target
from fuselet._core import dtypes
from fuselet._core.program import Atom, Equation, Variable
from fuselet._core.source import Source
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.indexing import DynamicUpdateSlice, Scatter
from fuselet._primitives.movement import Concatenate, Reduction, Slice, Sum, Transpose, replaced
from fuselet._primitives.reduction import Maximum, Minimum, Product

KEPT, REDUCED = "kept", "reduced"
BATCH, LINE, DEPTH = "batch", "line", "depth"
TILE = 8  # One thread transposes a square of bytes with this side.
_BYTES = dtypes.BYTE_FLOATS | {dtypes.int8, dtypes.uint8}
SCATTERS = {"set": None, "add": Sum, "mul": Product, "min": Minimum, "max": Maximum}


class Task:
    """The unit of scheduling: one generated kernel, or one call of an extern kernel."""

    position: int  # The number of its last equation in the program.
    source: Source | None
    reads: Sequence[Variable]
    writes: Sequence[Variable]
    bases: Mapping[Variable, Variable]  # Maps each in-place update to the value that it updates.
    uncopied: Container[Variable] = ()  # These updates need no copy, if they get a new buffer.
    has_effects = False
    overlap = Overlap()
    note = ""  # `explain` shows this beside the task's first step.

    @property
    def model(self) -> Task:
        """The task whose kernel it runs. That is itself, except in a repeated layer."""
        return self

    def own(self, variable: Variable) -> Variable:
        """What it has in the place of one of its model's operands or results."""
        return variable

    def overwritable(self, result: Variable) -> Sequence[Variable]:
        """The operands whose buffers this result could safely overwrite."""
        return ()

    def keep_only(self, needed: Container[Variable]) -> None:
        """Stop storing the results that are not needed, if the kernel allows it."""


class ExternCall(Task):
    def __init__(
        self, graph: Graph, position: int, equation: Equation, extern: ExternKernel
    ) -> None:
        self.position, self.source = position, equation.source
        self.primitive, self.extern = equation.primitive, extern
        self.has_effects, self.overlap = equation.primitive.has_effects, extern.overlap
        self.operands = [graph.operand_view(equation, k) for k in range(len(equation.inputs))]
        self.results = [StridedView.dense(variable, variable.type) for variable in equation.outputs]
        updated = extern.updates.values()
        self.reads = [x.variable for k, x in enumerate(self.operands) if k not in updated]
        self.writes = list(equation.outputs)
        self.bases = {self.writes[r]: self.operands[k].variable for r, k in extern.updates.items()}
        self.uncopied = [self.writes[r] for r in extern.uncopied]

    def steps(self, buffers: Mapping[Variable, Buffer], target: Target) -> Sequence[Step]:
        if not (self.has_effects or any(result.type.size for result in self.results)):
            return ()
        sides = self.operands, self.results
        operands, results = ([view.over(buffers[view.variable]) for view in x] for x in sides)
        return self.extern.steps(self.primitive, operands, results, target)


class SkinnyProduct(Task):
    """A `SkinnyMatmul`, with each operand as an expression of `BATCH`, `LINE` and `DEPTH`."""

    def __init__(self, lowering: Lowering, position: int, equation: Equation) -> None:
        def element(x: Atom) -> Expression:
            at = list(map(counter, (BATCH, LINE, DEPTH), x.type.shape))
            return lowering.element(x, Place.of(at, x.type.shape, TRUE))

        matmul, (rows, matrix), self.writes, self.source = equation
        assert isinstance(matmul, SkinnyMatmul)
        self.matmul, self.position, self.bases = matmul, position, {}
        (batch, m, k), n = rows.type.shape, matrix.type.shape[1]
        self.sizes = batch, m, n, k
        self.operands = element(rows), element(matrix)
        self.loads = [x for x in ir.ordered(self.operands) if x.kind == "load"]
        self.reads = list(dict.fromkeys(load.detail for load in self.loads))
        # These are inputs of the program, which no step writes.
        self.weights = {x for x in self.reads if x not in lowering.graph.producers}


@dataclass(eq=False)
class FusionNode:
    """The loop that computes a value, or a piece of one, over the counters `KEPT` and `REDUCED`."""

    variable: Variable
    position: int
    source: Source | None
    size: int
    value: Expression
    reduction: type[Reduction] | None = None
    length: int = 1  # This many terms are reduced to each result.
    # True for x.sum(0): adjacent threads own adjacent results, which keeps loads coalesced.
    is_column_reduction: bool = False
    is_gemv: bool = False
    index: Index | None = None  # The offset at which it stores, if that is not simply `KEPT`.
    guard: Expression = TRUE
    combiner: type[Reduction] | None = None  # A scatter combines its updates with `base` by this.
    base: Variable | None = None
    repeats: bool = False  # True if a scatter may store to one element several times.
    contends: bool = False  # True if its atomics could queue up, unless its kernel combines them.
    # True for a quantiser's column-wise copy. A row kernel would scatter single bytes.
    stores_transposed: bool = False
    block_layout: BlockLayout | None = None  # Block maxima and block-diagonal matmuls have one.
    expression_count: int = field(init=False)
    loads: list[Expression] = field(init=False)

    def __post_init__(self) -> None:
        roots = [self.value, self.guard, *(ir.loaded_by(self.index) if self.index else ())]
        expressions = list(ir.ordered(roots))
        self.expression_count = len(expressions)
        self.loads = [expression for expression in expressions if expression.kind == "load"]

    @cached_property
    def reads(self) -> list[Variable]:
        return list(dict.fromkeys(load.detail for load in self.loads))


def _bytes_contiguous(loads: Sequence[Expression], name: str) -> int:
    """The bytes of the full-size operands that a reduction reads contiguously along a counter."""
    whole = ((x.detail, x.index) for x in loads if x.index and x.index.counters == {KEPT, REDUCED})
    along = (x for x, index in whole if index.is_contiguous_in(name) or index.is_packed_in(name))
    return sum(x.type.nbytes for x in along)


def _bytes_in_order(node: FusionNode) -> int:
    contiguous = (x for x in node.loads if x.index and x.index.is_contiguous_in(KEPT))
    return sum(x.detail.type.nbytes for x in contiguous)


class _Builder:
    def __init__(
        self,
        graph: Graph,
        materialized: set[Variable],
        placed: Mapping[Variable, StridedView],
        updated: Container[Variable],
    ) -> None:
        self.graph, self.materialized, self.placed = graph, materialized, placed
        self.updated = updated
        self.lowering, self.tuning = Lowering(graph, materialized), graph.tuning
        self.calls: dict[Variable, ExternCall] = {}
        # These hold one value, such as a scale, for each block that runs down a matrix's columns.
        self.column_scales: set[Variable] = set()

    def work(self, position: int, equation: Equation) -> Iterator[FusionNode | Task]:
        primitive, outputs = equation.primitive, equation.outputs
        if extern := self.graph.extern(equation):
            call = ExternCall(self.graph, position, equation, extern)
            call.results = [self.placed.get(x.variable, x) for x in call.results]
            self.calls.update(dict.fromkeys(outputs, call))
            yield call
        elif (result := outputs[0]) not in self.materialized or not result.type.size:
            return
        elif isinstance(primitive, DynamicUpdateSlice) and self.is_rewritten_whole(equation):
            yield self.pointwise(position, equation)
        elif isinstance(primitive, SkinnyMatmul):
            yield SkinnyProduct(self.lowering, position, equation)
        elif isinstance(primitive, Scatter | DynamicUpdateSlice):
            yield self.update(position, equation)
        elif self.graph.is_long_reduction(equation):
            yield self.reduction(position, equation)
        elif isinstance(primitive, Concatenate) and not self.is_interleaved(equation):
            yield from self.pieces(position, result, equation, lambda offset: offset)
        elif result.type.dtype in _BYTES and result.type.ndim > 1:
            yield self.byte_copy(position, equation)
        else:
            yield self.pointwise(position, equation)

    def pointwise(self, position: int, equation: Equation, at: Index | None = None) -> FusionNode:
        (result,), size = equation.outputs, equation.outputs[0].type.size
        value = self.lowering.computed(result, Place(at or counter(KEPT, size)))
        node = FusionNode(result, position, equation.source, size, value, index=at)
        if any(x in self.column_scales and x.type.size == size for x in node.reads):
            self.column_scales.add(result)
        if at is None and size >= self.tuning.transpose_min_elements:
            node.block_layout = find_block_diagonal(self.graph, self.materialized, result)
        return node

    def byte_copy(self, position: int, equation: Equation) -> FusionNode:
        """Compute an array of bytes in the order of its source, and store each where it belongs.

        A quantiser's transposed or swizzled copy can then fuse with the kernel that has its source.
        """
        primitive, inputs, (result,), _ = equation
        shape, kept = result.type.shape, counter(KEPT, result.type.size)
        if isinstance(primitive, Transpose):
            moves_last_axis = primitive.order[-1] != len(shape) - 1
            if moves_last_axis and (shape[-1] % TILE or inputs[0].type.shape[-1] % TILE):
                return self.pointwise(position, equation)
            at = unflatten(kept, inputs[0].type.shape)
            offset = flatten([at[axis] for axis in primitive.order], shape)
            node = self.pointwise(position, equation, offset)
            node.stores_transposed = moves_last_axis
            return node
        if isinstance(primitive, Slice) and (whole := self.uncropped(position, equation)):
            return whole
        plain, rows, columns = self.pointwise(position, equation), shape[0], math.prod(shape[1:])
        if result.type.size < self.tuning.transpose_min_elements or rows % TILE or columns % TILE:
            return plain
        if self.column_scales.intersection(plain.reads):  # Their block reduction will transpose it.
            return plain
        transposed = self.pointwise(position, equation, kept % rows * columns + kept // rows)
        transposed.stores_transposed = True
        return max(plain, transposed, key=_bytes_in_order)

    def uncropped(self, position: int, equation: Equation) -> FusionNode | None:
        """Loop a crop over the padded rows, with a guard, so that it fuses with their reduction."""
        crop, (x,), (result,), source = equation
        assert isinstance(crop, Slice)
        if any(start or step != 1 for start, _, step in crop.spans):
            return None
        size, shape = x.type.size, result.type.shape
        at = Place(counter(KEPT, size))
        to, value = at.coordinates(x.type.shape), self.lowering.element(x, at)
        index, guard = flatten(to, shape), ir.both(*map(ir.inside, to, shape))
        node = FusionNode(result, position, source, size, value, index=index, guard=guard)
        reduced = (y for y in node.loads if self.graph.producer(y.detail, Reduction))
        rows = ((y.index, y.detail.type.size) for y in reduced if 1 < y.detail.type.size < size)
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
        by_kept, by_reduced = (_bytes_contiguous(node.loads, name) for name in (KEPT, REDUCED))
        last_kept = size > 1 and x.type.ndim - 1 not in primitive.axes
        node.is_column_reduction = by_kept > by_reduced if by_kept or by_reduced else last_kept
        by_rows = primitive.axes == (x.type.ndim - 1,) and not node.is_column_reduction
        is_large = x.type.size >= self.tuning.transpose_min_elements
        if by_rows and is_large and isinstance(primitive, Maximum | Minimum):
            layout = find_block_layout(self.graph, self.materialized, x, size, length)
            node.block_layout = layout
            if layout and layout.stores_transposed and layout.matrix:
                self.column_scales.add(result)
        return node

    def is_rewritten_whole(self, equation: Equation) -> bool:
        """Whether a block covers most of an array that would first be copied or computed."""
        x, block = equation.inputs[:2]
        source = self.graph.sole_source(x)
        is_computed = source is not None and self.graph.producer(source, Elementwise) is not None
        is_copied = self.graph.unshaped(x) not in self.updated
        return is_most_of(block, x) and (is_computed or is_copied)

    def update(self, position: int, equation: Equation) -> FusionNode:
        primitive, (x, updates, *indices), (result,), source = equation
        at = Place(counter(KEPT, updates.type.size))
        coordinates, shape = at.coordinates(updates.type.shape), x.type.shape
        guard, combiner, repeats = TRUE, None, False
        if isinstance(primitive, Scatter):
            combiner, repeats = SCATTERS[primitive.combiner], not primitive.unique
            batch = primitive.batch_axes
            to, guard = self.lowering.addressed(batch, shape, indices, coordinates, TRUE)
        else:
            to = self.lowering.shifted(coordinates, indices, updates.type.shape, shape)
        size, value = updates.type.size, self.lowering.element(updates, at)
        index = flatten(to, shape)
        if combiner and not repeats:  # Each element has one writer, so it needs no atomics.
            old = self.lowering.element(x, Place(index, guard))
            value, combiner = combined(combiner, [old, value]), None
        node = FusionNode(result, position, source, size, value, index=index, guard=guard)
        node.combiner, node.base, node.repeats = combiner, self.graph.unshaped(x), repeats
        if combiner and indices[0].type.size >= self.tuning.scatter_bins_min_rows:
            is_narrow = size // indices[0].type.size <= self.tuning.scatter_narrow_columns
            node.contends = is_narrow or x.type.size <= self.tuning.scatter_small_table_elements
        node.contends |= bool(combiner) and isinstance(primitive, Scatter) and primitive.is_sorted
        return node

    def is_interleaved(self, equation: Equation) -> bool:
        """Whether a large concatenation of a few pieces alternates between them within sectors."""
        join, pieces, (result,), _ = equation
        assert isinstance(join, Concatenate)
        tuning, rows = self.tuning, math.prod(result.type.shape[: join.axis])
        if len(pieces) > tuning.inline_max_pieces or result.type.size < tuning.large_elements:
            return False
        is_short = min(x.type.nbytes for x in pieces) < rows * tuning.piece_min_run_bytes
        return is_short and result.type.nbytes <= rows * tuning.interleaved_max_row_bytes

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
            nested = self.graph.producer(sole, Concatenate) if sole else None
            if nested and sole not in self.materialized:
                yield from self.pieces(position, whole, nested, within)
            elif not (sole and self.redirect(sole, whole, within)):
                kept = counter(KEPT, size := piece.type.size)
                value = self.lowering.element(piece, Place(kept))
                yield FusionNode(whole, position, join.source, size, value, index=within(kept))

    def redirect(self, result: Variable, whole: Variable, place: Callable[[Index], Index]) -> bool:
        """Have an extern kernel write a result straight into a concatenation, if it can."""
        call, shape = self.calls.get(result), result.type.shape
        if call is None or result in call.bases or result in self.placed:
            return False
        view = StridedView.at(whole, result.type, place(flatten(axis_counters(shape), shape)))
        k, target = call.writes.index(result), self.graph.target
        if not view or not call.extern.can_write(call.primitive, k, view.over(), target):
            return False
        call.results[k] = view
        call.writes = [result.variable for result in call.results]
        return True


def find_work(
    graph: Graph,
    placed: Mapping[Variable, StridedView],
    updated: Container[Variable],
    materialized: set[Variable],
    positions: Iterable[int],
) -> list[FusionNode | Task]:
    """The nodes and calls of a program's equations at some positions.

    `placed` comes from `place_results`, and `updated` from `plan_overwrites`.
    """
    builder = _Builder(graph, materialized, placed, updated)
    return [unit for n in positions for unit in builder.work(n, graph.program.equations[n])]
