"""What the GPUs are, how much of their memory is in use, offloading, and waiting for them.

A `device` is one of `fuselet.devices("gpu")`, its position in that list, or None for the current
one. Describing a GPU does not start it.
"""

from __future__ import annotations

import warnings
from typing import NamedTuple

from fuselet._api.devices import gpus, machine_devices
from fuselet._api.graphed import make_graphed_callables
from fuselet._api.offload import (
    mark_not_offload,
    offload,
    offload_layers,
    start_offload,
    start_reload,
)
from fuselet._core import job
from fuselet._core.config import context
from fuselet._core.device import Device
from fuselet._core.source import located
from fuselet._cuda.device import CudaDevice
from fuselet._cuda.libraries.errors import UnusableGpuError

__all__ = [
    "DeviceProperties", "compute_capability", "current_device", "device_count",
    "device_properties", "empty_cache", "is_available", "make_graphed_callables",
    "mark_not_offload", "memory_stats", "offload", "offload_layers", "reset_peak_memory_stats",
    "start_offload", "start_reload", "synchronize", "versions",
]  # fmt: skip


class DeviceProperties(NamedTuple):
    """What a GPU is. `total_memory` is in bytes."""

    name: str
    compute_capability: tuple[int, int]
    total_memory: int
    multiprocessor_count: int


def _usable() -> list[Device]:
    try:
        return gpus()
    except UnusableGpuError as error:
        warnings.warn(str(error), RuntimeWarning, stacklevel=3)
        return []


def _gpu(device: Device | int | None) -> CudaDevice:
    if device is None:
        device = current_device()
    elif type(device) is int:
        found = machine_devices("gpu")
        if not 0 <= device < len(found):
            raise ValueError(located(f"there is no GPU {device}: the last is {len(found) - 1}."))
        device = found[device]
    if not isinstance(device, CudaDevice):
        raise ValueError(located(f'expected a GPU, such as devices("gpu")[0], not {device!r}.'))
    return device


def is_available() -> bool:
    """Whether there is a GPU to run on. If there is one that cannot be used, a warning says why."""
    return bool(_usable())


def device_count() -> int:
    """How many GPUs can be used, which may be 0."""
    return len(_usable())


def current_device() -> Device:
    """The default device if that is a GPU, and otherwise the first GPU."""
    found, chosen = machine_devices("gpu"), context().default_device
    return chosen if chosen in found else found[0]


def synchronize(device: Device | int | None = None) -> None:
    """Wait for the work that is queued on a GPU."""
    _gpu(device)._synchronize()


def empty_cache() -> None:
    """Give the driver back the memory that no array holds, on every GPU that there is."""
    for device in _usable():
        _gpu(device).empty_cache()


def device_properties(device: Device | int | None = None) -> DeviceProperties:
    """A GPU's name, compute capability, total memory and number of SMs."""
    gpu = _gpu(device)
    return DeviceProperties(
        gpu.device_kind, gpu.target.capability, gpu.driver.total_bytes(), gpu.target.sm_count
    )


def compute_capability(device: Device | int | None = None) -> tuple[int, int]:
    """The major and the minor number: (9, 0) for an H100."""
    return _gpu(device).target.capability


def versions() -> dict[str, str | None]:
    """The versions of "driver" (the CUDA that it supports), "nvrtc", "cublaslt" and "nccl".

    A library that is not loaded has None.
    """
    gpu = _gpu(None)
    blas = gpu.blas.version
    parts = {
        "driver": gpu.driver.version(),
        "nvrtc": gpu.compiler.version,
        "cublaslt": (blas // 10_000, blas // 100 % 100, blas % 100),
    }
    parts |= {"nccl": job.current.nccl.version} if job.current.nccl else {}
    found = {name: ".".join(map(str, numbers)) for name, numbers in parts.items()}
    return {**found, "nccl": found.get("nccl")}


def memory_stats(device: Device | int | None = None) -> dict[str, int]:
    """`bytes_in_use`, `peak_bytes_in_use`, `bytes_reserved`, `bytes_limit` and `num_allocs`."""
    return _gpu(device).memory_stats()


def reset_peak_memory_stats(device: Device | int | None = None) -> None:
    """Lower `peak_bytes_in_use` to what is in use now."""
    runtime = _gpu(device).runtime
    with runtime.gpu.locked():
        runtime.allocator.peak = runtime.allocator.in_use


def __dir__() -> list[str]:
    return __all__
