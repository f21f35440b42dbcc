"""Turn the timings that a device reports into events, each with the user's source line."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

from fuselet._api.jit import Jitted
from fuselet._api.stages import Compiled
from fuselet._compiler.plan import (
    Clear,
    Copy,
    Launch,
    Step,
    Swap,
    step_bytes,
    step_floor,
    step_name,
)
from fuselet._core.device import Device
from fuselet._core.interpreter import state
from fuselet._core.program import Equation
from fuselet._core.source import is_users_file, users_line
from fuselet._cuda.runtime.profile import Transfer

_JIT_CALLS = Jitted.__call__.__code__, Compiled.__call__.__code__


class Event(NamedTuple):
    """One timed run of a kernel, a copy or a region. Times are in microseconds."""

    kind: str  # "kernel", "copy" or "region".
    name: str
    track: str  # The device that ran it, or the thread that a region was timed in.
    source: str  # The user's file and line.
    start: float
    duration: float
    bytes: int = 0  # What it read and wrote, as `explain` counts it.
    kernel: str = ""  # Its name in the CUDA source and in Nsight, which ends in a hash.
    floor: float = (
        0  # The time that its bytes or its arithmetic would take at the GPU's peak rates.
    )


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
    return "copy" if isinstance(work, Copy | Clear) else "kernel", step_name(work), step_bytes(work)


def record_events(into: list[Event], device: Device, timings: Sequence[tuple[Any, float]]) -> None:
    """Add the steps or equations of a call that has just ended, placed back to back up to now."""
    start = now() - sum(duration for _, duration in timings)
    caller = state.source or users_line()
    # An eager operation is traced once, so its program has the line of its first use.
    eager = len({work.source for work, _ in timings} - {None}) < 2 and not _is_called_by_jit()
    for work, duration in timings:
        kind, name, nbytes = _described(work)
        source = str((caller if eager else work.source or caller) or "")
        kernel = work.kernel.name if isinstance(work, Launch) else ""
        is_on_gpu = isinstance(work, Step) and not isinstance(work, Transfer | Swap)
        floor = step_floor(work, device.target) if is_on_gpu else 0  # type: ignore[attr-defined]
        into.append(Event(kind, name, str(device), source, start, duration, nbytes, kernel, floor))
        start += duration
