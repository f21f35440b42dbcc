"""A fusion group: nodes that share one kernel, which loops over a *domain* of rows and columns.

A reduction fixes the domain. A group of pointwise nodes alone has one row, and takes on the domain
of a reduction that it fuses with. Each node then gives one value per element or one per row.
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from typing import Literal, NamedTuple

from fuselet._compiler.kernel_ir import expression as ir
from fuselet._compiler.kernel_ir.expression import (
    COLUMN,
    ROW,
    TRUE,
    Expression,
    KernelBody,
    KernelParameter,
    Store,
    Substitution,
)
from fuselet._compiler.kernel_ir.index import Index, counter
from fuselet._compiler.lowering.nodes import KEPT, REDUCED, FusionNode, Task
from fuselet._compiler.plan import Buffer, Pointer
from fuselet._core.dtypes import DType
from fuselet._core.program import Variable
from fuselet._primitives.elementwise import select

_WIDEST_VECTOR = 8
_LONGEST_REPEAT = 16


class Domain(NamedTuple):
    rows: int
    columns: int

    @classmethod
    def of(cls, node: FusionNode) -> Domain:
        if node.reduction is None:
            return cls(1, node.size)
        sizes = node.size, node.length
        return cls(*sizes[::-1]) if node.is_column_reduction else cls(*sizes)

    @property
    def element(self) -> Index:
        return counter(ROW, self.rows) * self.columns + counter(COLUMN, self.columns)

    @property
    def transposed(self) -> Index:
        return counter(COLUMN, self.columns) * self.rows + counter(ROW, self.rows)

    def level(self, node: FusionNode) -> Literal["element", "row", "column"]:
        if node.reduction:
            return "column" if node.is_column_reduction else "row"
        return "element" if node.size == self.rows * self.columns else "row"

    def counters(self, node: FusionNode) -> dict[str, Index]:
        """The node's own counters, as indices over the rows and columns."""
        row, column = counter(ROW, self.rows), counter(COLUMN, self.columns)
        level = self.level(node)
        if level == "element":
            return {KEPT: self.element}
        return {KEPT: row, REDUCED: column} if level == "row" else {KEPT: column, REDUCED: row}

    def accesses(
        self, node: FusionNode, among: Container[Variable]
    ) -> list[tuple[Variable, Index]]:
        """Where a node loads some variables, as indices over the rows and columns."""
        place = Substitution(self.counters(node)).index
        return [(x.detail, place(x.index)) for x in node.loads if x.index and x.detail in among]

    def can_overwrite(self, update: FusionNode, readers: Sequence[FusionNode]) -> bool:
        """Whether a node could update its base in place, in a kernel with some readers of that.

        They may read the elements that it leaves alone, and the one that their own thread stores.
        """
        if not (update.base and update.index):
            return True
        loaded = [index for x in readers for _, index in self.accesses(x, {update.base})]
        stored = Substitution(self.counters(update)).index(update.index)
        is_own = not update.repeats and self.level(update) == "element"
        return all((is_own and index is stored) or index.never_equals(stored) for index in loaded)

    def gathers_from_row(self, node: FusionNode, variable: Variable, index: Index) -> bool:
        """Whether a load takes one element of the current row, as `logits[row, label]` does."""
        once = not node.reduction and self.level(node) == "row"
        whole = variable.type.size == self.rows * self.columns
        return once and whole and index // self.columns is counter(ROW, self.rows)


class Argument(NamedTuple):
    """What a kernel parameter points to: element `start` of a variable."""

    variable: Variable
    start: int


class Parameters(dict[Argument, KernelParameter]):
    """Collects a kernel's parameters from its accesses. Values in `on_chip` need no load."""

    def __init__(
        self, first: int = 0, *, whole_arrays: bool = False, widest: int = _WIDEST_VECTOR
    ) -> None:
        self.first, self.whole_arrays, self.widest = first, whole_arrays, widest
        self.on_chip: dict[Variable, Expression] = {}
        self.windowed: Container[Variable] = ()  # Neighbours in these share a pointer.

    def address(
        self, variable: Variable, index: Index, guard: Expression
    ) -> tuple[KernelParameter, Index]:
        # A constant offset goes into the pointer, so that slices of one shape share a kernel.
        start = index.constant if index.constant == index.low >= 0 and guard is TRUE else 0
        if self.whole_arrays:
            start = 0
        elif variable in self.windowed:
            start -= start % self.widest
        elif index.terms:  # Offsets within a pair or a short repeat stay, to share vector loads.
            term, step = index.terms[-1]
            if step == 2 or (term.kind == "quotient" and term.size == step <= _LONGEST_REPEAT):
                start -= start % step
        alignment = math.gcd(variable.type.size, start, self.widest)
        size = (variable.type.size - start) * (guard is not TRUE or variable in self.windowed)
        parameter = KernelParameter(self.first + len(self), variable.type.dtype, alignment, size)
        return self.setdefault(Argument(variable, start), parameter), index - start

    def load(self, variable: Variable, dtype: DType, index: Index, guard: Expression) -> Expression:
        if variable in self.on_chip:
            return ir.apply(select, dtype, guard, self.on_chip[variable], ir.constant(0, dtype))
        parameter, index = self.address(variable, index, guard)
        return ir.load(parameter, dtype, index, guard)

    def body(self, size: tuple[int, int], stores: list[Store]) -> tuple[KernelBody, list[Argument]]:
        return KernelBody(*size, tuple(self.values()), tuple(stores)), list(self)


def pointers_to(arguments: Sequence[Argument], buffers: Mapping[Variable, Buffer]) -> list[Pointer]:
    return [Pointer(buffers[x], start * x.type.dtype.itemsize) for x, start in arguments]


class Fused(Task):
    """Nodes that share one generated kernel. It loads only what none of them computes."""

    def __init__(self, nodes: Sequence[FusionNode]) -> None:
        self.nodes = sorted(nodes, key=lambda node: node.position)
        self.position, self.source = self.nodes[-1].position, self.nodes[-1].source
        self.made = {node.variable: node for node in self.nodes}
        read = dict.fromkeys(variable for node in self.nodes for variable in node.reads)
        self.reads = [variable for variable in read if variable not in self.made]
        self.writes = list(self.made)
        self.bases = {node.variable: node.base for node in self.nodes if node.base}

    def keep_only(self, needed: Container[Variable]) -> None:
        self.writes = [variable for variable in self.made if variable in needed]


class FusionGroup(Fused):
    def __init__(self, nodes: Sequence[FusionNode], domain: Domain) -> None:
        super().__init__(nodes)
        self.domain = domain

    @property
    def reduces_rows(self) -> bool:
        return any(node.reduction and not node.is_column_reduction for node in self.nodes)

    @property
    def reduces(self) -> bool:
        return any(node.reduction for node in self.nodes)

    def overwritable(self, result: Variable) -> Sequence[Variable]:
        """An element must be loaded by the thread that stores it, or before its row is reduced."""
        node, domain = self.made[result], self.domain
        level, own = domain.level(node), domain.counters(node)[KEPT]
        if node.base and node.base in self.reads and domain.can_overwrite(node, self.nodes):
            return [node.base]
        if node.index or level == "column":
            return ()
        size, width = result.type.size, result.type.dtype.itemsize
        alike = {x for x in self.reads if (x.type.size, x.type.dtype.itemsize) == (size, width)}
        for reader in self.nodes:
            if level == "row":  # A guard might delay the load until after the row is reduced.
                alike -= {load.detail for load in reader.loads if load.operands}
            early = level == "element" and self.made.keys().isdisjoint(reader.reads)
            for x, index in domain.accesses(reader, alike):
                if index is not own and not (early and domain.gathers_from_row(reader, x, index)):
                    alike.discard(x)
        return [variable for variable in self.reads if variable in alike]

    def body(
        self, first_parameter: int = 0, widest: int = _WIDEST_VECTOR
    ) -> tuple[KernelBody, list[Argument]]:
        """The kernel that computes `writes`, and what its parameters point to."""
        parameters = Parameters(first_parameter, widest=widest)
        parameters.windowed = ir.windowed(x for node in self.nodes for x in node.loads)
        stores, written = [], set(self.writes)
        for node in self.nodes:
            counters, level = self.domain.counters(node), self.domain.level(node)
            place = Substitution(counters, parameters.load)
            value, guard = place(node.value), place(node.guard)
            if node.reduction and level == "row":
                value = ir.reduced(node.reduction, value)
            parameters.on_chip[node.variable] = value
            if node.variable in written:
                index = place.index(node.index) if node.index else counters[KEPT]
                combiner = node.reduction if level == "column" else node.combiner
                address = parameters.address(node.variable, index, guard)
                stores.append(Store(level, *address, value, guard, combiner))
        return parameters.body(self.domain, stores)
