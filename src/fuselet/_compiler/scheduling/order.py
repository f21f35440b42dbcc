"""Orders the tasks. They keep the program's order, which frees memory well, with two exceptions.

    w2 = 0.9 * w    (w is donated)      =>      y = x @ w
    y = x @ w                                   w2 = 0.9 * w    (in place)

A task that overwrites a donated value waits, if it can, for its other readers. A generated kernel
that reads only inputs waits until its result is needed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from fuselet._compiler.fusion.fuser import Fuser
from fuselet._compiler.lowering.nodes import ExternCall, Task
from fuselet._core.program import Variable


def in_order(fuser: Fuser, donated: Mapping[Variable, Variable]) -> list[Task]:
    readers: dict[Variable, list[Task]] = defaultdict(list)
    for task in fuser.tasks():
        for variable in task.reads:
            readers[variable].append(task)
    done: dict[Task, None] = {}

    def run(task: Task) -> None:
        pending = [task]
        while pending:
            missing = [other for other in fuser.producers[pending[-1]] if other not in done]
            if missing:
                pending.extend(sorted(missing, key=fuser.rank, reverse=True))
            else:
                done.setdefault(pending.pop())

    postponed = []
    for task in fuser.tasks():
        replaced = [donated[x] for x in task.writes if x in donated]
        if any(r is not task and r not in done for x in replaced for r in readers[x]):
            postponed.append(task)
        elif (
            fuser.producers[task] or not fuser.consumers[task] or isinstance(task.model, ExternCall)
        ):
            run(task)
    for task in postponed:
        run(task)
    return list(done)
