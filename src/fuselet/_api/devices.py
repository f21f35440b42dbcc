"""Which devices there are, and which is the default.

`FUSELET_DEVICE` names the default, or if it is unset, one of JAX's variables. Otherwise it is a GPU
if the machine has one. A GPU that cannot be used is an error, never a reason to fall back to the
CPU. Nothing here touches CUDA until a device is first needed.
"""

from __future__ import annotations

import os
from functools import cache

from fuselet._api import debugging
from fuselet._core import environment, job
from fuselet._core.config import context
from fuselet._core.device import Device, Registry, default_device, device_of_rank
from fuselet._cpu.device import host


@cache
def _gpus() -> tuple[Device, ...]:
    from fuselet._cuda import discovery

    return tuple(discovery.find_devices())


def gpus() -> list[Device]:
    """The machine's GPUs. If the default is a GPU that discovery did not find, only that one."""
    chosen = context().default_device
    by_hand = chosen is not None and chosen.platform == "gpu" and chosen not in _gpus()
    return [chosen] if by_hand else list(_gpus())


def _is_of_job(backend: str | None) -> bool:
    own = job.current.device
    return own is not None and (backend or default_backend()).replace("cuda", "gpu") == own.platform


def devices(backend: str | None = None) -> list[Device]:
    """The devices of a backend, "cpu" or "gpu"; by default, those of the default backend.

    In a job of several ranks, these are all the ranks' devices, in order.
    """
    if _is_of_job(backend):
        return list(map(device_of_rank, range(job.current.size)))
    return machine_devices(backend)


def machine_devices(backend: str | None = None) -> list[Device]:
    if backend is None:
        return gpus() if default_backend() == "gpu" else [default_device()]
    if backend == "cpu":
        return [host]
    if backend not in ("gpu", "cuda"):
        raise RuntimeError(f"Unknown backend {backend!r}: fuselet has 'cpu' and 'gpu'.")
    if not gpus():
        raise RuntimeError("No NVIDIA GPU was found. Set FUSELET_DEVICE=cpu to use the CPU.")
    return gpus()


@cache
def _default() -> Device:
    variable, text = "FUSELET_DEVICE", os.environ.get("FUSELET_DEVICE")
    if text is None and environment.PLATFORMS:
        variable, text = environment.PLATFORMS
    names = (text or "gpu,cpu").lower().replace("cuda", "gpu").split(",")
    wanted = [name for name in map(str.strip, names) if name in ("cpu", "gpu")]
    if not wanted:
        raise RuntimeError(f"{variable} is {text!r}; set it to 'cpu' or 'gpu', or unset it.")
    return machine_devices(next((name for name in wanted if name == "cpu" or _gpus()), "gpu"))[0]


def default_backend() -> str:
    """The platform of the default device: "cpu" or "gpu"."""
    return default_device().platform


def local_devices(
    process_index: int | None = None, backend: str | None = None, host_id: int | None = None
) -> list[Device]:
    """The devices of a process, by default this one. In a job of several ranks, each has one."""
    asked = host_id if process_index is None else process_index
    if asked not in (None, *process_indices()):
        raise ValueError(f"Unknown process_index {asked}: there are {job.current.size} processes.")
    if _is_of_job(backend):
        return [device_of_rank(job.current.rank if asked is None else asked)]
    return machine_devices(backend)


def device_count(backend: str | None = None) -> int:
    """How many devices a backend has. In a job of several processes, each has one."""
    return job.current.size if job.current.size > 1 else len(devices(backend))


def local_device_count(backend: str | None = None) -> int:
    """How many devices a backend has in this process."""
    return len(local_devices(backend=backend))


def process_index(backend: str | None = None) -> int:
    """The rank of this process among those that share the devices."""
    return job.current.rank


def process_indices(backend: str | None = None) -> list[int]:
    """The ranks of all the processes that share the devices."""
    return list(range(job.current.size))


def process_count(backend: str | None = None) -> int:
    """How many processes share the devices."""
    return job.current.size


Registry.host = lambda: host
Registry.default = _default
Registry.compile_checked = debugging.compile_checked
Registry.apply_checked = debugging.apply_checked
