"""Groups that share one kernel because their blocks all lie within the tiles of one matrix.

So a quantiser reads its input once, for blocks along the lines, across them, or both.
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

_Places = Mapping[FusionNode, Mapping[str, Index]]


class BlockReduce(Fused):
    """`places` has each member's own counters, as indices over those of the matrix."""

    def __init__(self, matrix: Matrix, places: _Places) -> None:
        self.matrix, self.places = matrix, places
        super().__init__(list(places))

    @property
    def stores_transposed(self) -> bool:
        """Whether it works across the lines, which no other schedule does well."""
        return any(
            m.stores_transposed or (m.block_layout and m.block_layout.stores_transposed)
            for m in self.nodes
        )

    def offset(self, node: FusionNode) -> Index:
        counters = self.places[node]
        return Substitution(counters).index(node.index) if node.index else counters[KEPT]

    def reads_in_place(self) -> bool:
        """Whether a member needs only what was made for the same element, or for its block."""
        return all(
            Substitution(self.places[node]).index(x.index) is self.offset(self.made[x.detail])
            for node in self.nodes
            for x in node.loads
            if x.index and x.detail in self.made
        )

    def body(self) -> tuple[KernelBody, list[Argument]]:
        """The kernel that makes `writes`, over the matrix's counters, and what its slots are."""
        slots, stores = Parameters(whole_arrays=True), []
        for node in self.nodes:
            value = Substitution(self.places[node], slots.load)(node.value)
            if node.reduction:
                value = ir.reduced(node.reduction, value, self.places[node][KEPT])
            slots.on_chip[node.variable] = value
            if node.variable in self.writes:
                address = slots.address(node.variable, self.offset(node), TRUE)
                stores.append(Store("element", *address, value))
        return KernelBody(*self.matrix, tuple(slots.values()), tuple(stores)), list(slots)


def block_of(value: Expression, offset: Index = ZERO) -> Index | None:
    """The row whose totals a value is made from, if it is the same all over that row."""
    rows = {x.index for x in ir.ordered([value], stop="reduce") if x.kind == "reduce"}
    if len(rows) != 1 or (row := rows.pop()) is None or ir.loaded_by(offset):
        return None
    return (
        row if value.counters | offset.counters <= row.counters | {TILE_ROW, TILE_COLUMN} else None
    )


def per_block_values(stores: Sequence[Store]) -> dict[Expression, Index]:
    """The largest parts of some stores that are the same all over a row, and those rows."""
    found, seen = {}, set()
    pending = [root for s in stores for root in (s.value, *ir.loaded_by(s.offset))]
    while pending:
        if (value := pending.pop()).phase and value not in seen:
            seen.add(value)
            if row := block_of(value):
                found[value] = row
            else:
                pending.extend(value.parts())
    return found


def _fits_on_chip(body: KernelBody, tuning: Tuning) -> bool:
    """Shared memory has each warp's share of every total, and what elements need of their rows."""
    matrix, expressions = Matrix(body.rows, body.columns), body.expressions()
    costs = (x.detail.cost for x in expressions if x.kind == "apply")
    if max(costs, default=0) > tuning.block_reduce_max_cost or any(
        x.phase > 1 for x in expressions
    ):
        return False
    by_elements = [store for store in body.stores if not block_of(store.value, store.offset)]
    arrays = [(x, row.counters) for x, row in per_block_values(by_elements).items()]
    arrays += [(x, x.counters | matrix.warp_bits) for x in expressions if x.kind == "reduce"]
    sizes = (widened(x.dtype).itemsize << len(bits - {TILE_ROW, TILE_COLUMN}) for x, bits in arrays)
    return sum(sizes) <= _SHARED_BYTES


def block_layout_of(group: FusionGroup) -> BlockLayout | None:
    """That of its first member that has any. The others follow, since they read it in place."""
    if any(node.reduction and not node.block_layout for node in group.nodes):
        return None
    size = group.domain.rows * group.domain.columns
    whole = (m.block_layout for m in group.nodes if m.size * m.length == size)
    block_layout = next(filter(None, whole), None)
    return (
        block_layout.in_rows_of(group.domain.columns)
        if block_layout and group.reduces
        else block_layout
    )


def _places(group: FusionGroup, matrix: Matrix) -> _Places | None:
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


def joined(tiled: BlockReduce | Matrix, group: FusionGroup, tuning: Tuning) -> BlockReduce | None:
    """A task with one more group, or with its first, if one kernel can do it all by tiles."""
    matrix, before = (tiled.matrix, tiled.places) if isinstance(tiled, BlockReduce) else (tiled, {})
    if (places := _places(group, matrix)) is None:
        return None
    whole = BlockReduce(matrix, {**before, **places})
    if (
        sum(node.steps for node in whole.nodes) > tuning.block_reduce_max_expressions
        or not whole.reads_in_place()
    ):
        return None
    return whole if _fits_on_chip(whole.body()[0], tuning) else None
