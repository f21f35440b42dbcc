"""Cutting a plan into segments that can be CUDA graphs, and the steps that run between them.

A collective keeps its own stream, so it overlaps with the segments up to the one that waits for it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from fuselet._compiler.plan import Collective, Step, SwitchStep, WhileStep, walk
from fuselet._cuda.libraries.gpu import Gpu
from fuselet._cuda.runtime.linker import Linker, is_capturable
from fuselet._cuda.runtime.streams import Run, concurrent

MAX_DIRECT_LAUNCHES = 3  # Finding a recording and launching it costs about as much as these.
# Launching a loop or a branch directly means waiting for the GPU, which costs many launches.
_LAUNCHES_PER_CONTROL_STEP = 64


def launches(steps: Sequence[Step]) -> int:
    """The cost of running steps without a graph, in launches."""
    controls = (isinstance(step, WhileStep | SwitchStep) for step in walk(steps))
    return sum(_LAUNCHES_PER_CONTROL_STEP if control else 1 for control in controls)


def _segment_stream(step: Step) -> int:
    """The stream of a step's segment. Other side streams fork and join within one."""
    return step.stream if isinstance(step, Collective) else 0


def _cross_stream_waits(steps: Sequence[Step]) -> Iterator[set[int]]:
    """For each step, the earlier steps whose segments run on another stream and must end first."""
    by_stream: dict[int, int] = {}
    by_segment_stream: dict[int, int] = {}
    for number, step in enumerate(steps):
        if is_capturable(step):
            earlier = [*step.after, by_stream.get(step.stream, number)]
        else:
            earlier = list(by_segment_stream.values())
        yield {n for n in earlier if _segment_stream(steps[n]) != _segment_stream(step)}
        by_stream[step.stream] = by_segment_stream[_segment_stream(step)] = number


class Segments:
    """`runs` launch the segments directly. `recordable` says which are worth a graph."""

    def __init__(self, gpu: Gpu, linker: Linker, steps: Sequence[Step]) -> None:
        self._gpu = gpu
        self.runs: list[Run] = []
        self.recordable: list[bool] = []
        self._outline: list[Step] = []  # One step for each segment, with its stream and waits.
        waits, alone = list(_cross_stream_waits(steps)), [not is_capturable(step) for step in steps]
        starts = [n for n in range(len(steps)) if n == 0 or alone[n - 1] or alone[n] or waits[n]]
        worthwhile = launches(list(filter(is_capturable, steps))) > MAX_DIRECT_LAUNCHES
        segment_of: list[int] = []  # The segment of each step.
        for start, end in pairwise([*starts, len(steps)]):
            part, after = steps[start:end], tuple(segment_of[n] for n in waits[start])
            segment_of += [len(self.runs)] * len(part)
            self.runs.append(linker.step(part[0]) if alone[start] else linker.sequence(part, start))
            self.recordable.append(worthwhile and not alone[start])
            self._outline.append(Step(stream=_segment_stream(part[0]), after=after))
        self.direct = self.joined(self.runs)

    def joined(self, runs: Sequence[Run]) -> Run:
        """The whole plan, from one run for each segment."""
        return concurrent(self._gpu, self._outline, runs, first=0, depth=-1)
