"""A GPU's memory use and utilisation, and the import of NVIDIA's optional packages."""

from __future__ import annotations

import importlib
from contextlib import suppress
from functools import cache
from typing import Any

from fuselet import cuda
from fuselet._core.device import Device


@cache
def optional_module(name: str) -> Any:
    """The module, or None if it is not installed."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def _utilization(bus_id: str) -> dict[str, int]:
    nvml = optional_module("pynvml")
    if nvml is not None:
        with suppress(nvml.NVMLError):  # Not every GPU reports it: a MIG instance does not.
            nvml.nvmlInit()
            try:
                handle = nvml.nvmlDeviceGetHandleByPciBusId(bus_id)
                rates = nvml.nvmlDeviceGetUtilizationRates(handle)
            finally:
                nvml.nvmlShutdown()
            return {"utilization": rates.gpu, "memory_utilization": rates.memory}
    return {}


def gpu_stats(device: Device | int | None = None) -> dict[str, int]:
    """`cuda.memory_stats`, with `bytes_free` on the card, `graph_hits` and `graph_misses`.

    If `nvidia-ml-py` is installed and the driver reports them, there are also `utilization` and
    `memory_utilization`: the percentages of recent time in which kernels ran and memory was busy.
    """
    gpu = cuda._gpu(device)
    with gpu.runtime.gpu.locked():
        free, _ = gpu.driver.memory()
    graphs = {f"graph_{name}": count for name, count in gpu.graph_stats().items()}
    return {**gpu.memory_stats(), "bytes_free": free, **graphs, **_utilization(gpu.driver.bus_id())}
