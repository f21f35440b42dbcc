"""What a device reports of its work, turned into events that bear the user's line."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import NamedTuple

from fuselet._api.jit import Jitted
from fuselet._api.stages import Compiled
from fuselet._compiler.plan import Clear, Copy, Step, step_bytes, step_name
from fuselet._core.device import Device
from fuselet._core.interpreter import state
from fuselet._core.program import Equation
from fuselet._core.source import Source, is_users_file, users_line
from fuselet._cuda.runtime.profile import Transfer

_JIT_CALLS = Jitted.__call__.__code__, Compiled.__call__.__code__


class Event(NamedTuple):
    """Something that took time. Times are in microseconds."""

    kind: str  # "kernel", "copy" or "region".
    name: str
    track: str  # The device that ran it, or the thread that a region was timed in.
    source: Source | None
    start: float
    duration: float
    nbytes: int = 0


def now() -> float:
    return 1e6 * time.perf_counter()


def _is_called_by_jit() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users_file(frame.f_code.co_filename):
        if frame.f_code in _JIT_CALLS:
            return True
        frame = frame.f_back
    return False


def _described(work: Step | Equation) -> tuple[str, str, int]:
    """Its kind, its name and its bytes."""
    if isinstance(work, Equation):
        atoms = *work.inputs, *work.outputs
        return "kernel", work.primitive.name, sum(atom.type.nbytes for atom in atoms)
    if isinstance(work, Transfer):
        return "copy", work.direction, work.nbytes
    if isinstance(work, Copy | Clear):
        return "copy", step_name(work), work.nbytes
    return "kernel", step_name(work), step_bytes(work)


def events_of(device: Device, timings: Sequence[tuple[Step | Equation, float]]) -> Iterator[Event]:
    """The work of a call that has just ended, laid end to end up to this moment."""
    start = now() - sum(duration for _, duration in timings)
    caller = state.source or users_line()
    # An eager operation is traced once, so its program has the line of whoever used it first.
    eager = len({work.source for work, _ in timings} - {None}) < 2 and not _is_called_by_jit()
    for work, duration in timings:
        kind, name, nbytes = _described(work)
        source = caller if eager else work.source or caller
        yield Event(kind, name, str(device), source, start, duration, nbytes)
        start += duration
