"""Where the time and the memory go: measured with `profile`, or predicted with `explain`."""

from fuselet.profiler._events import Event
from fuselet.profiler._explain import Explanation, PlannedStep, explain
from fuselet.profiler._gpu import gpu_stats
from fuselet.profiler._monitor import record_step, step_records
from fuselet.profiler._profile import Profile
from fuselet.profiler._session import nvtx_range, profile, report, reset, save_trace, timer, to_dict
from fuselet.profiler._traces import (
    StepTraceAnnotation,
    TraceAnnotation,
    annotate_function,
    start_trace,
    stop_trace,
    trace,
)

__all__ = [
    "Event", "Explanation", "PlannedStep", "Profile", "StepTraceAnnotation", "TraceAnnotation",
    "annotate_function", "explain", "gpu_stats", "nvtx_range", "profile", "record_step", "report",
    "reset", "save_trace", "start_trace", "step_records", "stop_trace", "timer", "to_dict", "trace",
]  # fmt: skip
