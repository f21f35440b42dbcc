"""Fuses reductions over blocks of one matrix, in either direction, into one tiled kernel.

    r = abs(x).reshape(n, -1, 128).max(2)        =>      one kernel, which loads each 128 x 128
    c = abs(x.T).reshape(n, -1, 128).max(2)              tile of x once

So a quantiser reads its input once, for its row-wise and its column-wise copy together.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fuselet._compiler.fusion.group import Argument, Fused, FusionGroup, Parameters
from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import (
    COLUMN,
    ROW,
    TRUE,
    Expression,
    KernelBody,
    Store,
    Substitution,
)
from fuselet._compiler.kernel_ir.index import ZERO, Index
from fuselet._compiler.lowering.blocks import TILE_COLUMN, TILE_ROW, BlockLayout, Matrix
from fuselet._compiler.lowering.nodes import KEPT, FusionNode
from fuselet._compiler.tuning import Tuning
from fuselet._core.dtypes import widened

_SHARED_BYTES = 40 << 10

_Counters = Mapping[FusionNode, Mapping[str, Index]]


class BlockReduce(Fused):
    """`places` gives each node's own counters as indices over the matrix's counters."""

    def __init__(self, matrix: Matrix, places: _Counters) -> None:
        self.matrix, self.places = matrix, places
        super().__init__(list(places))

    @property
    def stores_transposed(self) -> bool:
        """Whether it works down the matrix's columns, which no other kind of kernel does well."""
        layouts = (x.block_layout.stores_transposed for x in self.nodes if x.block_layout)
        return any(node.stores_transposed for node in self.nodes) or any(layouts)

    def offset(self, node: FusionNode) -> Index:
        counters = self.places[node]
        return Substitution(counters).index(node.index) if node.index else counters[KEPT]

    def reads_in_place(self) -> bool:
        """Whether each node needs only what was computed for the same element or its block."""
        return all(
            Substitution(self.places[node]).index(x.index) is self.offset(self.made[x.detail])
            for node in self.nodes
            for x in node.loads
            if x.index and x.detail in self.made
        )

    def body(self) -> tuple[KernelBody, list[Argument]]:
        """The kernel that computes `writes`, and what its parameters point to."""
        parameters, stores = Parameters(whole_arrays=True), []
        for node in self.nodes:
            value = Substitution(self.places[node], parameters.load)(node.value)
            if node.reduction:
                value = ir.reduced(node.reduction, value, self.places[node][KEPT])
            parameters.on_chip[node.variable] = value
            if node.variable in self.writes:
                address = parameters.address(node.variable, self.offset(node), TRUE)
                stores.append(Store("element", *address, value))
        return parameters.body(self.matrix, stores)


def block_of(value: Expression, offset: Index = ZERO) -> Index | None:
    """The index of the block whose reductions a value uses, if it is constant over that block."""
    blocks = {x.index for x in ir.ordered([value], stop="reduce") if x.kind == "reduce"}
    if len(blocks) != 1 or (block := blocks.pop()) is None or ir.loaded_by(offset):
        return None
    is_constant = value.counters | offset.counters <= block.counters | {TILE_ROW, TILE_COLUMN}
    return block if is_constant else None


def per_block_values(stores: Sequence[Store]) -> dict[Expression, Index]:
    """The largest expressions that are constant over a block, each with that block's index."""
    found, seen = {}, set()
    pending = [root for s in stores for root in (s.value, *ir.loaded_by(s.offset))]
    while pending:
        if (value := pending.pop()).phase and value not in seen:
            seen.add(value)
            if block := block_of(value):
                found[value] = block
            else:
                pending.extend(value.parts)
    return found


def _fits_on_chip(body: KernelBody, tuning: Tuning) -> bool:
    """Shared memory must hold each warp's partial results, and the per-block values."""
    matrix, expressions = Matrix(body.rows, body.columns), body.expressions()
    cost = max((x.detail.cost for x in expressions if x.kind == "apply"), default=0)
    if cost > tuning.block_reduce_max_cost or any(x.phase > 1 for x in expressions):
        return False
    by_elements = [store for store in body.stores if not block_of(store.value, store.offset)]
    arrays = [(x, block.counters) for x, block in per_block_values(by_elements).items()]
    arrays += [(x, x.counters | matrix.warp_bits) for x in expressions if x.kind == "reduce"]
    sizes = (widened(x.dtype).itemsize << len(bits - {TILE_ROW, TILE_COLUMN}) for x, bits in arrays)
    return sum(sizes) <= _SHARED_BYTES


def block_layout_of(group: FusionGroup) -> BlockLayout | None:
    """The layout of the first node that has one. The other nodes read that one in place."""
    if any(node.reduction and not node.block_layout for node in group.nodes):
        return None
    size = group.domain.rows * group.domain.columns
    whole = (node.block_layout for node in group.nodes if node.size * node.length == size)
    layout = next(filter(None, whole), None)
    return layout.in_rows_of(group.domain.columns) if layout and group.reduces else layout


def _counters_in(group: FusionGroup, matrix: Matrix) -> _Counters | None:
    if group.bases or any(node.guard is not TRUE for node in group.nodes):
        return None
    if block_layout := block_layout_of(group):
        counters = block_layout.within(matrix)
        if counters and not group.reduces:
            counters = {COLUMN: counters[ROW] * (block_layout.column.high + 1) + counters[COLUMN]}
    else:
        is_copy = group.domain == (1, matrix.rows * matrix.columns) and not group.reduces
        stores_transposed = any(node.stores_transposed for node in group.nodes)
        counters = {COLUMN: matrix.position} if is_copy and stores_transposed else None
    if counters is None:
        return None
    place = Substitution(counters).index
    return {
        node: {name: place(index) for name, index in group.domain.counters(node).items()}
        for node in group.nodes
    }


def joined(task: BlockReduce | Matrix, group: FusionGroup, tuning: Tuning) -> BlockReduce | None:
    """The task with one more group, if one kernel can run it all. A `Matrix` starts a task."""
    matrix, before = (task.matrix, task.places) if isinstance(task, BlockReduce) else (task, {})
    if (places := _counters_in(group, matrix)) is None:
        return None
    whole = BlockReduce(matrix, {**before, **places})
    expressions = sum(node.expression_count for node in whole.nodes)
    if expressions > tuning.block_reduce_max_expressions or not whole.reads_in_place():
        return None
    return whole if _fits_on_chip(whole.body()[0], tuning) else None
