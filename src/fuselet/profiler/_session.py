"""Starting and stopping a profile, timing regions, and the functions that read the latest one."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from fuselet._api.devices import local_devices
from fuselet._core.source import located, users_line
from fuselet._cpu.device import CpuDevice, host
from fuselet._cuda.device import CudaDevice
from fuselet.profiler._events import Event, now, record_events
from fuselet.profiler._gpu import optional_module
from fuselet.profiler._monitor import records
from fuselet.profiler._profile import Profile

_latest = Profile()
_running = threading.Lock()


def is_running() -> bool:
    return _running.locked()


def _watched() -> set[CpuDevice | CudaDevice]:
    return {host, *(each for each in local_devices() if isinstance(each, CpuDevice | CudaDevice))}


def _graph_stats(watched: set[CpuDevice | CudaDevice]) -> Counter[str]:
    started = (each for each in watched if isinstance(each, CudaDevice) and each.started)
    return sum((Counter(gpu.graph_stats()) for gpu in started), Counter())


@contextmanager
def profile(*, kernels: bool = True) -> Iterator[Profile]:
    """Time each kernel and copy that any thread runs in the block; on the CPU, each primitive.

    That slows the block, since steps then run one at a time. With `kernels=False` it runs at full
    speed, and only `timer`s and the hits and misses of CUDA graphs are recorded.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import profiler
    >>> with profiler.profile() as timed, profiler.timer("sum"):
    ...     total = jnp.arange(8.0).sum()
    >>> timed.to_dict()["sum"]["calls"]
    1
    """
    global _latest
    if not _running.acquire(blocking=False):
        raise RuntimeError(located("a profile is already running. Use `timer` for a part of it."))
    with ExitStack() as undo:
        undo.callback(_running.release)
        watched = _watched()
        before = _graph_stats(watched)
        _latest = current = Profile()
        for device in watched if kernels else ():
            device.observe(partial(record_events, current.events, device))
            undo.callback(device.observe, None)
        try:
            yield current
        finally:
            counted = _graph_stats(watched) - before
            current.graph_hits, current.graph_misses = counted["hits"], counted["misses"]
            current._end = now()


@contextmanager
def nvtx_range(label: str) -> Iterator[None]:
    """Mark a block for Nsight Systems, without waiting for the GPU. It needs the `nvtx` package."""
    if not isinstance(label, str):
        raise TypeError(located(f"a label is a string, not {type(label).__name__}."))
    nvtx = optional_module("nvtx")
    with ExitStack() as undo:
        if nvtx is not None:
            nvtx.push_range(label, domain="fuselet")
            undo.callback(nvtx.pop_range, domain="fuselet")
        yield


def _wait() -> float:
    for device in local_devices():
        device._synchronize()
    return now()


@contextmanager
def timer(label: str) -> Iterator[None]:
    """Time a block for the latest profile, waiting for the device at both ends.

    The block is also an `nvtx_range`.
    """
    into, source, start = _latest, str(users_line() or ""), _wait()
    with nvtx_range(label):
        yield
        duration = _wait() - start
    thread = threading.current_thread().name
    into.events.append(Event("region", label, thread, source, start, duration))


def report(limit: int | None = 30) -> str:
    """The table of the latest profile."""
    return _latest.report(limit)


def to_dict() -> dict[str, dict[str, Any]]:
    """The calls and times of the latest profile, by name."""
    return _latest.to_dict()


def save_trace(path: str | os.PathLike[str]) -> None:
    """Write the latest profile as a trace that Perfetto opens."""
    _latest.save_trace(path)


def reset() -> None:
    """Empty the latest profile, and forget the step records."""
    _latest.reset()
    records.clear()
