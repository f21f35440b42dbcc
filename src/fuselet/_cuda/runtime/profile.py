"""Timing each step of a plan with events."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from fuselet._compiler.plan import Step
from fuselet._cuda.libraries.gpu import Gpu
from fuselet._cuda.memory.allocator import MIB, Block
from fuselet._cuda.runtime.streams import Run

# Events would also time the GPU's wait for the host. So before each group of steps, the GPU clears
# this many bytes for every two steps, about 45 us of work, which lets the host get ahead.
FILLER_BYTES = 128 * MIB
_GROUP = 64

# An observer receives the steps of each call, with their microseconds, as soon as they have run.
Observer = Callable[[list[tuple[Step, float]]], object]


@dataclass(frozen=True)
class Transfer(Step):
    """A copy between the host and the GPU. No plan has one, but observers receive them too."""

    direction: str
    nbytes: int


@contextmanager
def timing(gpu: Gpu, transfer: Transfer, observer: Observer) -> Iterator[None]:
    """Time a transfer by the host's clock, since the host does part of the work."""
    with gpu.locked():
        gpu.driver.synchronize(gpu.stream)
        start = time.perf_counter()
        yield
        gpu.driver.synchronize(gpu.stream)
        observer([(transfer, 1e6 * (time.perf_counter() - start))])


def time_steps(gpu: Gpu, runs: Sequence[Run], addresses: list[int], filler: Block) -> list[float]:
    """Run the steps one at a time on the main stream, and return the microseconds of each."""
    times: list[float] = []
    for start in range(0, len(runs), _GROUP):
        group = runs[start : start + _GROUP]
        for _ in group[::2]:
            gpu.driver.fill(filler.address, 0, 4, FILLER_BYTES // 4, gpu.stream)
        times += gpu.time([partial(run, addresses, gpu.stream) for run in group])
    return times
