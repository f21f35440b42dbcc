"""Fuses the pointwise group that follows a GEMM into that GEMM's epilogue.

    t = x @ w                   =>      one GEMM, which applies gelu(. + b) to each tile of t
    y = gelu(t + b)                     before it stores the tile

The group's work then overlaps the mainloop, and `t` is stored only if something else reads it. The
group may also sum columns, as the gradient of a bias does. A convolution is such a GEMM, whose
rows are pixels. An FP8 GEMM's may take an amax, and store the two quantised copies for the next.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from copy import copy
from itertools import starmap

from fuselet._compiler.fusion.fuser import Fuser, drop_unread
from fuselet._compiler.fusion.group import Domain, FusionGroup
from fuselet._compiler.fusion.profit import Profit, Unit
from fuselet._compiler.kernel_ir.expression import COLUMN, ROW, TRUE, Substitution, ordered
from fuselet._compiler.kernel_ir.index import counter
from fuselet._compiler.lowering.nodes import TILE, ExternCall, FusionNode, Task
from fuselet._compiler.plan import Target
from fuselet._core.dtypes import float32, widened
from fuselet._core.program import Variable
from fuselet._primitives.arithmetic import Abs
from fuselet._primitives.movement import Sum
from fuselet._primitives.reduction import Maximum

_LOOKAHEAD = 6


class GemmWithEpilogue(Task):
    """If `paired`, each output takes two GEMM results that lie half a row apart, as in SwiGLU."""

    def __init__(self, call: ExternCall, group: FusionGroup, paired: bool, shared: bool) -> None:
        self.call, self.group, self.paired = call, group, paired
        self.position, self.source, self.bases = group.position, call.source, {}
        (self.result,) = call.writes
        self.reads = [*call.reads, *(x for x in group.reads if x is not self.result)]
        self.writes = [*group.writes, *call.writes] if shared else group.writes


def _is_transpose(node: FusionNode, domain: Domain) -> bool:
    """Whether a node stores all of the matrix, with its columns as rows."""
    offset = node.index and Substitution(domain.counters(node)).index(node.index)
    return node.guard is TRUE and offset is domain.transposed and domain.rows % TILE == 0


def _as_epilogue(call: ExternCall, group: FusionGroup, paired: bool) -> FusionGroup | None:
    """The group over the GEMM's rows and columns, if it reads the result only in place."""
    (result,) = call.writes
    length = result.type.shape[-1]
    rows = result.type.size // length
    domain = Domain(rows, length // 2 if paired else length)
    if group.domain not in (domain, Domain(1, rows * domain.columns)) or group.bases:
        return None
    transposed = [_is_transpose(node, domain) for node in group.nodes if node.stores_transposed]
    if transposed and not (transposed == [True] and call.extern.epilogue_quantises):
        return None
    kinds = {(x.reduction, widened(x.variable.type.dtype)) for x in group.nodes if x.reduction}
    is_amax = all(isinstance(x.value.detail, Abs) for x in group.nodes if x.reduction)
    kind = Maximum if is_amax and call.extern.epilogue_quantises else Sum
    if kinds - {(kind, float32)} or (kinds and not call.extern.epilogue_sums):
        return None
    loads = (x for node in group.nodes for x in node.loads if x.detail is result)
    if any(load.operands for load in loads):
        return None
    here = counter(ROW, rows) * length + counter(COLUMN, domain.columns)
    allowed = (here, here + domain.columns) if paired else (here,)
    accesses = (pair for node in group.nodes for pair in domain.accesses(node, {result}))
    if group.reduces_rows or {index for _, index in accesses} != set(allowed):
        return None
    applied = (x for x in ordered([node.value for node in group.nodes]) if x.kind == "apply")
    if sum(x.detail.cost for x in applied) > call.extern.epilogue_max_cost:
        return None
    epilogue = FusionGroup(group.nodes, domain)
    epilogue.writes = group.writes
    return epilogue


def _with_amax(
    fuser: Fuser, call: ExternCall, group: FusionGroup, paired: bool, other: Task
) -> FusionGroup | None:
    """One epilogue for a cast and its amax, which no other kind of kernel could share."""
    if not (call.extern.epilogue_quantises and isinstance(other, FusionGroup)):
        return None
    if any(starmap(fuser.would_form_cycle, [(call, other), (group, other), (other, group)])):
        return None
    is_chained = other in fuser.consumers[group] or other in fuser.producers[group]
    if is_chained or not _as_epilogue(call, other, paired):
        return None
    both = FusionGroup([*group.nodes, *other.nodes], other.domain)
    both.keep_only({*group.writes, *other.writes})
    return _as_epilogue(call, both, paired)


def fuse_gemm_epilogues(fuser: Fuser, outputs: Container[Variable]) -> None:
    for call in fuser.tasks():
        if not (isinstance(call, ExternCall) and len(call.results) == 1):
            continue
        readers = sorted(fuser.consumers[call], key=fuser.rank)
        group = readers[0] if readers else None
        if not isinstance(group, FusionGroup) or not call.results[0].is_dense:
            continue
        if fuser.would_form_cycle(call, group):
            continue
        operands = [view.over() for view in call.operands]
        for paired in (False, True):
            is_faster = call.extern.fuses_epilogue(call.primitive, operands, paired, fuser.target)
            if is_faster and (epilogue := _as_epilogue(call, group, paired)):
                hosted: list[Task] = [group]
                for other in readers[1:2]:
                    if both := _with_amax(fuser, call, group, paired, other):
                        hosted, epilogue = [group, other], both
                shared = len(readers) > len(hosted) or call.writes[0] in outputs
                fuser.replace([call, *hosted], GemmWithEpilogue(call, epilogue, paired, shared))
                break


def likely_epilogues(
    work: Sequence[Unit], starts: Sequence[int], outputs: Container[Variable], target: Target
) -> Iterator[Task]:
    """What the GEMMs at some places in the work become, given only the next few nodes to fuse.

    A wrong guess costs only a kernel that is compiled in vain.
    """
    last_reads = {x: n for n, unit in enumerate(work if starts else ()) for x in unit.reads}
    for start in starts:
        following = work[start + 1 : (end := start + 1 + _LOOKAHEAD)]
        nodes = [copy(x) for x in following if isinstance(x, FusionNode)]
        sample = [work[start], *nodes]
        read_by_calls = {x for unit in following if isinstance(unit, Task) for x in unit.reads}
        made = (
            x
            for unit in sample
            for x in (unit.writes if isinstance(unit, Task) else [unit.variable])
        )
        needed = {
            x for x in made if x in outputs or x in read_by_calls or last_reads.get(x, 0) >= end
        }
        fuser = Fuser(target, (), Profit(sample, needed, target))
        fuser.add_all(sample)
        drop_unread(fuser.tasks(), needed)
        fuse_gemm_epilogues(fuser, needed)
        yield from (x for x in fuser.tasks() if isinstance(x, GemmWithEpilogue | ExternCall))
