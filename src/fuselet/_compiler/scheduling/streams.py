"""Overlaps tasks on side streams, such as collectives, with those of the main stream.

    g = f(x);  y = h(x)                 main:  g = f(x)    y = h(x)             join    z = s + y
    s = all_reduce(g)         =>        side:              s = all_reduce(g)
    z = s + y

A `Join` is a task without steps, at which the main stream waits. It reads all that the side task
touches, so those buffers are not reused while they may still be in use.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from fuselet._compiler.lowering.nodes import Task
from fuselet._compiler.plan import Step

_Edges = Mapping[Task, Collection[Task]]


class Join(Task):
    """The point at which the main stream waits for a side task."""

    def __init__(self, side: Task) -> None:
        self.side, self.position, self.source = side, side.position, side.source
        self.reads, self.writes, self.bases = [*side.reads, *side.writes], [], {}


def _stream(task: Task) -> int:
    return task.overlap.stream


def _started_ahead(tasks: Sequence[Task], producers: _Edges, consumers: _Edges) -> list[Task]:
    """Start each side task once its operands are ready, or `lead` tasks before its first reader."""
    main = [task for task in tasks if not _stream(task)]
    times = {task: time for time, task in enumerate(main)}
    sides = [task for task in tasks if _stream(task)]
    deadlines = dict(times)
    for side in reversed(sides):
        needed = min((deadlines[task] for task in consumers[side]), default=len(main))
        deadlines[side] = needed - (side.overlap.lead or 0)
    starting: dict[int, list[Task]] = defaultdict(list)
    ready = {task: time + 1 for task, time in times.items()}
    places = dict(zip(tasks, accumulate(not _stream(task) for task in tasks), strict=True))
    for side in sides:
        earliest = max((ready[task] for task in producers[side]), default=0)
        earliest = earliest if side.overlap.starts_early else max(earliest, places[side])
        ready[side] = earliest if side.overlap.lead is None else max(earliest, deadlines[side])
        starting[ready[side]].append(side)
    ordered = [task for time, last in enumerate(main) for task in (*starting[time], last)]
    return ordered + starting[len(main)]


def _with_joins(tasks: Sequence[Task]) -> list[Task]:
    ordered: list[Task] = []
    running: dict[Task, int] = {}  # Each maps to the number of main tasks before it.
    time = 0
    for task in tasks:
        used = {*task.reads, *task.bases.values()}
        due: dict[int, Task] = {}
        for side, start in running.items():
            stream, lag = side.overlap.stream, side.overlap.lag
            # The copy that an update may need is made on the main stream.
            needed = used if stream != _stream(task) else set(task.bases.values())
            if not needed.isdisjoint(side.writes) or (lag is not None and time - start >= lag):
                due[stream] = side
        for side in list(running):  # A stream runs in order, so its earlier tasks end too.
            if (stream := side.overlap.stream) in due:
                ordered.append(Join(side))
                del running[side]
                if due[stream] is side:
                    del due[stream]
        ordered.append(task)
        if _stream(task):
            running[task] = time
        else:
            time += 1
    return [*ordered, *map(Join, running)]


def overlapped(tasks: list[Task], producers: _Edges, consumers: _Edges) -> list[Task]:
    """The tasks with those of side streams moved, and a join for each."""
    if not any(map(_stream, tasks)):
        return tasks
    return _with_joins(_started_ahead(tasks, producers, consumers))


def busy(tasks: Sequence[Task], stages: Sequence[Sequence[Step]]) -> list[Sequence[Step]]:
    """For each task, the steps whose buffers are in use when it runs."""
    own = dict(zip(tasks, stages, strict=True))
    return [own[task.side if isinstance(task, Join) else task] for task in tasks]


def synchronized(tasks: Sequence[Task], stages: Sequence[Sequence[Step]]) -> tuple[Step, ...]:
    """The steps of all tasks in one sequence, each with the steps that it waits for."""
    steps: list[Step] = []
    ends: dict[Task, int] = {}
    frontier: dict[int, int] = {}  # For each stream, this is the last step that others wait for.
    awaited: set[tuple[int, int]] = set()
    for task, stage in zip(tasks, stages, strict=True):
        if isinstance(task, Join) and task.side in ends:
            frontier[task.side.overlap.stream] = ends[task.side]
        for step in stage:
            stream = step.stream
            waits = [n for s, n in frontier.items() if s != stream and (stream, n) not in awaited]
            if waits:
                awaited.update((stream, number) for number in waits)
                step = replace(step, after=tuple(waits))
            if stream:
                ends[task] = len(steps)
            else:
                frontier[0] = len(steps)
            steps.append(step)
    return tuple(steps)
