"""JAX's interface to profiling, on top of `profile` and `timer`."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from fuselet._api import arguments
from fuselet._core.source import located
from fuselet.profiler._session import is_running, nvtx_range, profile, timer

_started: list[ExitStack] = []


@contextmanager
def trace(
    log_dir: os.PathLike[str] | str,
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: Any = None,
) -> Iterator[None]:
    """Run a block under `profile`, and write its timeline to a new `*.trace.json` in a folder.

    The file is always for Perfetto, and TensorBoard cannot read it.
    """
    if create_perfetto_link or profiler_options is not None:
        option = "create_perfetto_link" if create_perfetto_link else "profiler_options"
        advice = "Leave it out, and open the file that is written in Perfetto."
        raise NotImplementedError(located(f"trace does not support `{option}`. {advice}"))
    Path(log_dir).mkdir(parents=True, exist_ok=True)
    with profile() as recorded:
        yield
    name = f"{time.strftime('%Y-%m-%d-%H-%M-%S')}-{time.monotonic_ns()}.trace.json"
    recorded.save_trace(Path(log_dir, name))


def start_trace(
    log_dir: os.PathLike[str] | str,
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: Any = None,
) -> None:
    """Begin a `trace` that `stop_trace` ends."""
    stack = ExitStack()
    stack.enter_context(
        trace(log_dir, create_perfetto_link, create_perfetto_trace, profiler_options)
    )
    _started.append(stack)


def stop_trace() -> None:
    """End the trace that `start_trace` began, and write its file."""
    if not _started:
        raise RuntimeError(located("no trace has been started. Call start_trace first."))
    _started.pop().close()


class TraceAnnotation:
    """A labelled block: a `timer` while a profile runs, and otherwise only an `nvtx_range`."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        self._label = " ".join([name, *(f"{key}={value}" for key, value in kwargs.items())])
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context((timer if is_running() else nvtx_range)(self._label))
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()


class StepTraceAnnotation(TraceAnnotation):
    """A `TraceAnnotation` for one step of training, which `step_num=` may number."""


def annotate_function(
    func: Callable[..., Any], name: str | None = None, **decorator_kwargs: Any
) -> Callable[..., Any]:
    """Make each call of a function a `TraceAnnotation`, by default under the function's name."""

    @arguments.named_after(func)
    def annotated(*args: Any, **kwargs: Any) -> Any:
        with TraceAnnotation(name or arguments.name_of(func), **decorator_kwargs):
            return func(*args, **kwargs)

    return annotated
