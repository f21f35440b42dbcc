"""Anchoring: a group that maps over a product becomes that product's epilogue.

The group's work then overlaps the tensor cores', and the product need not be stored at all.
"""

from __future__ import annotations

from collections.abc import Container

from fuselet._compiler.fusion.fuser import Fuser
from fuselet._compiler.fusion.group import Domain, FusionGroup
from fuselet._compiler.kernel_ir.expression import COLUMN, ROW
from fuselet._compiler.kernel_ir.index import counter
from fuselet._compiler.lowering.nodes import ExternCall, Task
from fuselet._core.dtypes import float32, widened
from fuselet._core.program import Variable
from fuselet._primitives.movement import Sum


class GemmWithEpilogue(Task):
    """If `paired`, an element of the group takes two of the product, half a row apart."""

    def __init__(
        self, call: ExternCall, group: FusionGroup, paired: bool, keeps_product: bool
    ) -> None:
        self.call, self.group, self.paired = call, group, paired
        self.position, self.source, self.bases = group.position, call.source, {}
        (self.product,) = call.writes
        self.reads = [*call.reads, *(x for x in group.reads if x is not self.product)]
        self.writes = [*group.writes, *call.writes] if keeps_product else group.writes


def _as_epilogue(call: ExternCall, group: FusionGroup, paired: bool) -> FusionGroup | None:
    """The group over the product's rows and columns, if it reads the product only in place."""
    (product,) = call.writes
    rows, length = product.type.shape
    domain = Domain(rows, length // 2 if paired else length)
    if group.domain not in (domain, Domain(1, rows * domain.columns)) or group.bases:
        return None
    if any(node.stores_transposed for node in group.nodes):
        return None
    totals = [(m.reduction, widened(m.variable.type.dtype)) for m in group.nodes if m.reduction]
    if any(total != (Sum, float32) for total in totals):
        return None
    loads = (x for node in group.nodes for x in node.loads if x.detail is product)
    if any(load.operands for load in loads):
        return None
    here = counter(ROW, rows) * length + counter(COLUMN, domain.columns)
    allowed = (here, here + domain.columns) if paired else (here,)
    accesses = (pair for node in group.nodes for pair in domain.accesses(node, {product}))
    if group.reduces_rows or {index for _, index in accesses} != set(allowed):
        return None
    epilogue = FusionGroup(group.nodes, domain)
    epilogue.writes = group.writes
    return epilogue


def fuse_gemm_epilogues(fuser: Fuser, outputs: Container[Variable]) -> None:
    for call in fuser.tasks():
        if (
            not isinstance(call, ExternCall)
            or len(call.results) != 1
            or not call.results[0].is_dense
        ):
            continue
        readers = sorted(fuser.consumers[call], key=fuser.rank)
        group = readers[0] if readers else None
        if not isinstance(group, FusionGroup) or fuser.would_form_cycle(call, group):
            continue
        operands = [window.over() for window in call.operands]
        for paired in (False, True):
            if call.extern.fuses_epilogue(call.primitive, operands, paired, fuser.target) and (
                epilogue := _as_epilogue(call, group, paired)
            ):
                needed = len(readers) > 1 or call.writes[0] in outputs
                fuser.replace([call, group], GemmWithEpilogue(call, epilogue, paired, needed))
                break
