"""Turning queued work into a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from fuselet._cuda.libraries.errors import CudaError
from fuselet._cuda.libraries.gpu import Gpu
from fuselet._cuda.runtime.streams import Run


def capture(gpu: Gpu, stream: int, queue: Callable[[int], None], body: int = 0) -> int:
    """The graph of what `queue(stream)` queues; in `body`, if that is given."""
    before, gpu.capturing = gpu.capturing, True
    try:
        gpu.driver.begin_capture(stream, body)
        queue(stream)
        return gpu.driver.end_capture(stream)
    except BaseException:  # Wherever Ctrl-C strikes, the stream must not go on capturing.
        with suppress(CudaError):
            gpu.driver.end_capture(stream)
        raise
    finally:
        gpu.capturing = before


def record(gpu: Gpu, queue: Callable[[int], None], spare: int = 0) -> int:
    """An executable graph. `spare` is one that is no longer needed: updating it is cheaper."""
    driver = gpu.driver
    # The stream is a private one, so that other threads' work stays out of the graph.
    graph = capture(gpu, gpu.side_stream("capture"), queue)
    try:
        if spare and driver.update(spare, graph):
            return spare
        if spare:
            driver.destroy_executable(spare)
        return driver.instantiate(graph)
    finally:
        driver.destroy_graph(graph)


def launcher(gpu: Gpu, executable: int) -> Run:
    """What runs in place of the steps that were recorded."""
    launch = gpu.driver.launch_graph
    return lambda addresses, stream: launch(executable, stream)
