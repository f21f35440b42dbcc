"""Turning queued work into a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from fuselet._cuda.libraries.errors import CudaError
from fuselet._cuda.libraries.gpu import Gpu
from fuselet._cuda.runtime.streams import Run


def capture(gpu: Gpu, stream: int, queue: Callable[[int], None], body: int = 0) -> int:
    """Capture the work of `queue(stream)` into a new graph, or into a conditional node's `body`."""
    before, gpu.capturing = gpu.capturing, True
    try:
        gpu.driver.begin_capture(stream, body)
        queue(stream)
        return gpu.driver.end_capture(stream)
    except BaseException:  # Even after Ctrl-C, the stream must not stay in capture mode.
        with suppress(CudaError):
            gpu.driver.end_capture(stream)
        raise
    finally:
        gpu.capturing = before


def record(
    gpu: Gpu, queue: Callable[[int], None], spare: int = 0, counters: range = range(0)
) -> int:
    """An executable graph. If possible it updates the unused graph `spare`, which is cheaper.

    No two GEMMs may share a counter among the addresses `counters`, since all are cleared at once.
    """
    driver = gpu.driver
    # The stream is a private one, so that other threads' work stays out of the graph.
    graph = capture(gpu, gpu.side_stream("capture"), queue)
    try:
        if counters:
            driver.clear_first(graph, counters.start, len(counters))
        if spare and driver.update(spare, graph):
            return spare
        if spare:
            driver.destroy_executable(spare)
        return driver.instantiate(graph)
    finally:
        driver.destroy_graph(graph)


def launcher(gpu: Gpu, executable: int) -> Run:
    """A `Run` that launches a graph in place of the steps that it recorded."""
    launch = gpu.driver.launch_graph
    return lambda addresses, stream: launch(executable, stream)
