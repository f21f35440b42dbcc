# Generated from the source by `make stubs`. Do not edit.
import os
from collections.abc import Callable
from typing import Any

from fuselet._core.device import Device
from fuselet._core.typing import ArrayLike
from fuselet.profiler._events import Event
from fuselet.profiler._explain import Explanation, PlannedStep
from fuselet.profiler._profile import Profile
from fuselet.profiler._session import nvtx_range, profile, timer
from fuselet.profiler._traces import StepTraceAnnotation, TraceAnnotation, trace

def annotate_function(
    func: Callable[..., Any], name: str | None = None, **decorator_kwargs: Any
) -> Callable[..., Any]:
    """Make each call of a function a `TraceAnnotation`, by default under the function's name."""

def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Print the kernels of `jit(f)(*args, **kwargs)` without running them, and return the same."""

def gpu_stats(device: Device | int | None = None) -> dict[str, int]:
    """`cuda.memory_stats`, with `bytes_free` on the card, `graph_hits` and `graph_misses`."""

def record_step(
    loss: ArrayLike, lr: ArrayLike | None = None, throughput: ArrayLike | None = None
) -> None:
    """Record the numbers of one training step. Reading an array waits for it to be computed."""

def report(limit: int | None = 30) -> str:
    """The table of the latest profile."""

def reset() -> None:
    """Empty the latest profile, and forget the step records."""

def save_trace(path: str | os.PathLike[str]) -> None:
    """Write the latest profile as a trace that Perfetto opens."""

def start_trace(
    log_dir: os.PathLike[str] | str,
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: Any = None,
) -> None:
    """Begin a `trace` that `stop_trace` ends."""

def step_records() -> list[dict[str, Any]]:
    """A dict for each step: `step`, `time` in seconds since step 0, `loss`, `lr`, `throughput`."""

def stop_trace() -> None:
    """End the trace that `start_trace` began, and write its file."""

def to_dict() -> dict[str, dict[str, Any]]:
    """The calls and times of the latest profile, by name."""

__all__ = [
    "Event",
    "Explanation",
    "PlannedStep",
    "Profile",
    "StepTraceAnnotation",
    "TraceAnnotation",
    "annotate_function",
    "explain",
    "gpu_stats",
    "nvtx_range",
    "profile",
    "record_step",
    "report",
    "reset",
    "save_trace",
    "start_trace",
    "step_records",
    "stop_trace",
    "timer",
    "to_dict",
    "trace",
]
