"""From members and calls to the tasks that run, in the order in which they run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import chain

from fuselet._compiler import thin
from fuselet._compiler.anchor import anchor_groups
from fuselet._compiler.fuse import Fusion
from fuselet._compiler.group import Argument, Group, at_any_length
from fuselet._compiler.loops import Body
from fuselet._compiler.overlap import overlapped
from fuselet._compiler.plan import Target
from fuselet._compiler.refusals import note_refusals
from fuselet._compiler.tasks import Call, Member, Task
from fuselet._core.program import Variable


class Batch(Task):
    """Independent maps with one body and any lengths, run by one kernel: an optimiser, say."""

    def __init__(self, body: Body, parts: Mapping[Group, Sequence[Argument]]) -> None:
        self.body, self.parts = body, parts
        last = max(parts, key=lambda group: group.position)
        self.position, self.source = last.position, last.source
        self.readings = Counter(variable for group in parts for variable in group.reads)
        self.writers = {variable: group for group in parts for variable in group.writes}
        self.reads, self.writes, self.bases = list(self.readings), list(self.writers), {}

    def overwritable(self, result: Variable) -> Sequence[Variable]:
        return [x for x in self.writers[result].overwritable(result) if self.readings[x] == 1]


def _drop_unread(tasks: Sequence[Task], outputs: Collection[Variable]) -> None:
    """A value that only its own kernel reads stays on chip."""
    needed = {*outputs, *chain.from_iterable((*t.reads, *t.bases.values()) for t in tasks)}
    for task in tasks:
        task.keep_only(needed)


def _batch_alike(fusion: Fusion) -> None:
    """Maps that nothing follows, or that nothing precedes, can be batched without a cycle."""
    for neighbours in (fusion.consumers, fusion.producers):
        alike: dict[Body, dict[Group, Sequence[Argument]]] = defaultdict(dict)
        for task in fusion.tasks():
            if not isinstance(task, Group) or not task.writes:
                continue
            if not (task.reduces or task.bases or neighbours[task]):
                body, arguments = task.body()
                if general := at_any_length(body):
                    alike[general][task] = arguments
        for body, parts in alike.items():
            if len(parts) > 1:
                fusion.replace(list(parts), Batch(body, parts))


def _in_order(fusion: Fusion, donated: Mapping[Variable, Variable]) -> list[Task]:
    """The program's own order, which frees memory well, with two exceptions.

    What needs only the inputs waits until it is needed. What overwrites a value waits, if it can,
    for the value's other readers.
    """
    readers: dict[Variable, list[Task]] = defaultdict(list)
    for task in fusion.tasks():
        for variable in task.reads:
            readers[variable].append(task)
    done: dict[Task, None] = {}

    def run(task: Task) -> None:
        pending = [task]
        while pending:
            missing = [other for other in fusion.producers[pending[-1]] if other not in done]
            if missing:
                pending.extend(sorted(missing, key=fusion.rank, reverse=True))
            else:
                done.setdefault(pending.pop())

    postponed = []
    for task in fusion.tasks():
        replaced = [*task.bases.values(), *(donated[x] for x in task.writes if x in donated)]
        if any(r is not task and r not in done for x in replaced for r in readers[x]):
            postponed.append(task)
        elif fusion.producers[task] or not fusion.consumers[task] or isinstance(task, Call):
            run(task)
    for task in postponed:
        run(task)
    return list(done)


def schedule(
    work: Sequence[Member | Call],
    inputs: Sequence[Variable],
    outputs: Collection[Variable],
    donated: Mapping[Variable, Variable],
    target: Target,
    explained: bool = False,
) -> list[Task]:
    """`donated` maps an output to the input whose memory it should take."""
    fusion = Fusion()
    fusion.add_all(work)
    _drop_unread(fusion.tasks(), outputs)
    _batch_alike(fusion)
    anchor_groups(fusion, outputs, target)
    fusion.merge_neighbours()
    _drop_unread(fusion.tasks(), outputs)  # A prologue stages only what is still read.
    thin.find_thin_products(fusion, inputs)
    tasks = _in_order(fusion, donated)
    _drop_unread(tasks, outputs)
    if explained:
        note_refusals(fusion, tasks)
    return overlapped(tasks, fusion.producers, fusion.consumers)
