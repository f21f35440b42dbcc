"""Running prepared steps one after another, or side by side on several streams."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fuselet._compiler.plan import Step
from fuselet._cuda.libraries.gpu import Gpu

# Queues work on a stream, given the list of addresses that `layout` describes.
Run = Callable[[list[int], int], None]


def chain(runs: Sequence[Run]) -> Run:
    if len(runs) == 1:
        return runs[0]

    def run_in_order(addresses: list[int], stream: int) -> None:
        for run in runs:
            run(addresses, stream)

    return run_in_order


def concurrent(gpu: Gpu, steps: Sequence[Step], runs: Sequence[Run], first: int, depth: int) -> Run:
    """Fork the steps' other streams from the given one, run the steps, and join them again.

    The steps are numbered from `first`. Earlier ones were joined before these began.
    """
    driver = gpu.driver
    sides = {s.stream: gpu.side_stream((s.stream, depth)) for s in steps if s.stream}
    if not sides:
        return chain(runs)
    awaited = sorted({number for step in steps for number in step.after if number >= first})
    events = {number: gpu.event((place, depth)) for place, number in enumerate(awaited)}
    schedule = [
        (run, step.stream, [events[n] for n in step.after if n >= first], events.get(number))
        for number, (step, run) in enumerate(zip(steps, runs, strict=True), first)
    ]

    def run_side_by_side(addresses: list[int], stream: int) -> None:
        streams = {0: stream, **sides}
        for side in sides.values():
            gpu.order(stream, side)
        try:
            for run, index, waits, done in schedule:
                for event in waits:
                    driver.wait(streams[index], event)
                run(addresses, streams[index])
                if done is not None:
                    driver.record(done, streams[index])
        finally:
            for side in sides.values():
                gpu.order(side, stream)

    return run_side_by_side
