# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from fuselet._api.offload import Offloaded, _Parameters, _Result
from fuselet._core.device import Device

class DeviceProperties(NamedTuple):
    name: str
    compute_capability: tuple[int, int]
    total_memory: int
    multiprocessor_count: int

def compute_capability(device: Device | int | None = None) -> tuple[int, int]:
    """The major and the minor number: (9, 0) for an H100."""

def current_device() -> Device:
    """The default device if that is a GPU, and otherwise the first GPU."""

def device_count() -> int:
    """How many GPUs can be used, which may be 0."""

def device_properties(device: Device | int | None = None) -> DeviceProperties:
    """A GPU's name, compute capability, total memory and number of SMs."""

def empty_cache() -> None:
    """Give the driver back the memory that no array holds, on every GPU that there is."""

def is_available() -> bool:
    """Whether there is a GPU to run on. If there is one that cannot be used, a warning says why."""

def make_graphed_callables(
    callables: Any, sample_args: Any, num_warmup_iters: int = 3, sample_kwargs: Any = None
) -> Any:
    """`jit` a function, or each of a tuple, and call it until its CUDA graph has been recorded."""

def mark_not_offload(x: _Result) -> _Result:
    """Keep the arrays of a pytree on the device, inside a function that is offloaded."""

def memory_stats(device: Device | int | None = None) -> dict[str, int]:
    """`bytes_in_use`, `peak_bytes_in_use`, `bytes_reserved`, `bytes_limit` and `num_allocs`."""

def offload(fun: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Make `fun` keep what it saves for the backward pass in the host's memory."""

def offload_layers(
    layers: Iterable[Callable[..., Any]], num_layers: int = 1
) -> list[Callable[..., Any]]:
    """The layers, with `offload` round the first `num_layers`."""

def reset_peak_memory_stats(device: Device | int | None = None) -> None:
    """Lower `peak_bytes_in_use` to what is in use now."""

def start_offload(pullback: _Result) -> Offloaded[_Result]:
    """Queue copies of a pullback's arrays, or any pytree's, to the host. Drop it to free them."""

def start_reload(handle: Offloaded[_Result]) -> _Result:
    """Queue the copies back to the device, and return what `start_offload` was given."""

def synchronize(device: Device | int | None = None) -> None:
    """Wait for the work that is queued on a GPU."""

def versions() -> dict[str, str | None]:
    """The versions of "driver" (the CUDA that it supports), "nvrtc", "cublaslt" and "nccl"."""

__all__ = [
    "DeviceProperties",
    "compute_capability",
    "current_device",
    "device_count",
    "device_properties",
    "empty_cache",
    "is_available",
    "make_graphed_callables",
    "mark_not_offload",
    "memory_stats",
    "offload",
    "offload_layers",
    "reset_peak_memory_stats",
    "start_offload",
    "start_reload",
    "synchronize",
    "versions",
]
