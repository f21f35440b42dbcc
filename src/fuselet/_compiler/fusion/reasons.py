"""Say why a task was not fused with its producer, for `profiler.explain`.

The fuser's tests are run again on the finished tasks, so ordinary planning pays nothing for this.
"""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._compiler.fusion.block_reduce import BlockReduce
from fuselet._compiler.fusion.fuser import Fuser, Junction
from fuselet._compiler.fusion.gemm_epilogue import GemmWithEpilogue
from fuselet._compiler.fusion.gemv import Gemv
from fuselet._compiler.fusion.group import FusionGroup
from fuselet._compiler.fusion.prologue import WithPrologue
from fuselet._compiler.lowering.nodes import ExternCall, SkinnyProduct, Task


def _reason(fuser: Fuser, producer: Task, consumer: Task) -> str:
    if isinstance(consumer, WithPrologue):
        return "a scan fuses only the pointwise work before it that nothing else reads"
    if isinstance(producer.model, FusionGroup) and producer.model is not producer:
        return "that step is part of a repeated layer, which was fused on its own"
    producer = producer.model
    producer = producer.call if isinstance(producer, WithPrologue) else producer
    if isinstance(consumer, ExternCall | GemmWithEpilogue):
        call = consumer.call if isinstance(consumer, GemmWithEpilogue) else consumer
        return f"`{call.primitive.name}` runs on its own and reads its operands from memory"
    if isinstance(producer, Junction):
        return "it reads a concatenation of many pieces"
    if isinstance(producer, ExternCall):
        return f"`{producer.primitive.name}` runs on its own and cannot take this as an epilogue"
    if isinstance(producer, GemmWithEpilogue):
        return "that GEMM already has an epilogue"
    if isinstance(producer, SkinnyProduct) or isinstance(consumer, SkinnyProduct):
        return "a matmul with few rows fuses only the pointwise work that makes its operands"
    if isinstance(producer, Gemv) or isinstance(consumer, Gemv):
        return "a GEMV fuses only one small reduction before it, and pointwise work after it"
    if isinstance(producer, BlockReduce) or isinstance(consumer, BlockReduce):
        return "a block reduction fuses only the maxima of blocks that lie within its tiles"
    if not (isinstance(producer, FusionGroup) and isinstance(consumer, FusionGroup)):
        return "one of them is a multi-tensor kernel, which does the same work on many arrays"
    verdict = fuser.joint_domain(producer, consumer)
    if not (isinstance(verdict, str) or fuser.profit.merge_pays(producer, consumer, verdict)):
        return "the cost model finds them faster apart"
    return verdict if isinstance(verdict, str) else "they became fusable only after later merges"


def note_reasons(fuser: Fuser, tasks: Sequence[Task]) -> None:
    """Give each task a note about whichever of its producers runs last."""
    places = {task: place for place, task in enumerate(tasks)}
    for task in tasks:
        if fuser.producers[task] and task.model is task:  # A copy has its model's note.
            producer = max(fuser.producers[task], key=places.__getitem__)
            which = "the step before" if places[producer] == places[task] - 1 else "its producer"
            where = f" ({producer.source})" if producer.source else ""
            task.note = f"not fused with {which}{where}: {_reason(fuser, producer, task)}"
