"""Why a task is not part of the one that feeds it, in words, for `profiler.explain`.

Fusion's own test is put again to the finished tasks, so ordinary planning pays nothing for this.
"""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._compiler.anchor import Anchored
from fuselet._compiler.fuse import Fusion
from fuselet._compiler.group import Group
from fuselet._compiler.tasks import Call, Task
from fuselet._compiler.thin import ThinProduct
from fuselet._compiler.tiled import Tiled


def _reason(fusion: Fusion, producer: Task, consumer: Task) -> str:
    if isinstance(consumer, Call | Anchored):
        call = consumer.call if isinstance(consumer, Anchored) else consumer
        return f"`{call.primitive.name}` is a routine that reads its operands from memory"
    if isinstance(producer, Call):
        return f"`{producer.primitive.name}` is a routine that cannot take this as an epilogue"
    if isinstance(producer, Anchored):
        return "that product already has an epilogue"
    if isinstance(producer, ThinProduct) or isinstance(consumer, ThinProduct):
        return "a thin product takes in only one small reduction before it, and maps after it"
    if isinstance(producer, Tiled) or isinstance(consumer, Tiled):
        return "a kernel by tiles takes only maxima of blocks within its tiles"
    if not (isinstance(producer, Group) and isinstance(consumer, Group)):
        return "one of them shares its launch with other maps of the same form"
    verdict = fusion.joint_domain(producer, consumer)
    return verdict if isinstance(verdict, str) else "they came to fit only after later merges"


def note_refusals(fusion: Fusion, tasks: Sequence[Task]) -> None:
    """Give each task a note about the last of its producers to run."""
    places = {task: place for place, task in enumerate(tasks)}
    for task in tasks:
        if fusion.producers[task]:
            producer = max(fusion.producers[task], key=places.__getitem__)
            which = "the step before" if places[producer] == places[task] - 1 else "its producer"
            where = f" ({producer.source})" if producer.source else ""
            task.note = f"not fused with {which}{where}: {_reason(fusion, producer, task)}"
