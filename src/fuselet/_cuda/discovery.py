"""Finding the GPUs. No other module loads the driver, NVRTC or cuBLASLt.

A machine without a GPU is not an error. A GPU that cannot be used is an error, because silently
running on the CPU would look like a very slow GPU.
"""

from __future__ import annotations

import ctypes
import glob
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from fuselet._cuda.libraries.errors import UnusableGpuError

if TYPE_CHECKING:
    from fuselet._cuda.device import CudaDevice
    from fuselet._cuda.libraries.driver import Driver

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_STUB_LIBRARY, _NO_DEVICE = 34, 100  # Values of `CUresult`.
_MIN_DRIVER = 13000
_MIN_CAPABILITY = (8, 0)
_lock = threading.Lock()


def _unusable(problem: str) -> UnusableGpuError:
    return UnusableGpuError(
        f"There is an NVIDIA GPU, but {problem}\nTo run on the CPU instead, set FUSELET_DEVICE=cpu."
    )


@contextmanager
def _loading(piece: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, OSError, RuntimeError) as error:
        advice = "In a clone of fuselet, run: pip install '.[cuda]'"
        raise _unusable(f"{piece} could not be loaded ({error}).\n{advice}") from error


def _driver_library() -> Any:
    """The driver's library, through ctypes since the bindings may be what is missing."""
    try:
        return ctypes.CDLL(_LIBRARY)
    except OSError:
        if glob.glob("/dev/nvidia[0-9]*") and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
            raise _unusable(
                f"its driver's library, {_LIBRARY}, was not found.\nInstall NVIDIA's driver, 580 "
                "or later; in a container, start it with --gpus all."
            ) from None
        return None


def _count_gpus() -> int:
    library = _driver_library()
    if library is None or (status := library.cuInit(0)) in (_STUB_LIBRARY, _NO_DEVICE):
        return 0
    if sys.platform == "win32":
        raise _unusable("fuselet uses GPUs only under Linux.\nOn Windows, run it in WSL 2.")
    if status:
        raise _unusable(
            f"its driver would not start (CUDA error {status}).\nSee whether nvidia-smi works. A "
            "process that was forked after CUDA had started cannot use it either."
        )
    version = ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    if version.value < _MIN_DRIVER:
        major, minor = divmod(version.value // 10, 100)
        raise _unusable(
            f"its driver only supports CUDA {major}.{minor}, and fuselet needs 13.0.\n"
            "Install NVIDIA's driver, 580 or later."
        )
    count = ctypes.c_int()
    library.cuDeviceGetCount(ctypes.byref(count))
    return count.value


def _why_unusable(driver: Driver) -> str | None:
    if driver.target.capability < _MIN_CAPABILITY:
        major, minor = driver.target.capability
        return f"has compute capability {major}.{minor}, and fuselet needs 8.0."
    if not driver.maps_memory:
        return (
            "has no virtual memory management, which fuselet needs.\nIf it is a vGPU, have its "
            "administrator enable unified memory, or pass the whole card through."
        )
    return None


@cache
def _open() -> list[CudaDevice]:
    if not (count := _count_gpus()):
        return []
    with _loading("cuda-bindings"):
        from fuselet._cuda.libraries.driver import Driver
    drivers = [Driver(ordinal) for ordinal in range(count)]
    usable = [driver for driver in drivers if _why_unusable(driver) is None]
    if not usable:
        raise _unusable(f"the {drivers[0].name} {_why_unusable(drivers[0])}")
    with _loading("NVRTC"):
        from fuselet._cuda.libraries.nvrtc import Compiler

        compilers = [
            Compiler() if each.target == each.hardware else Compiler(each.hardware.architecture)
            for each in usable
        ]
    with _loading("cuBLAS"):
        from fuselet._cuda.libraries.cublaslt import Blas

        libraries = [(*pair, Blas()) for pair in zip(usable, compilers, strict=True)]
    from fuselet._cuda.device import LazyDevice

    return [LazyDevice(*each) for each in libraries]


def find_devices() -> list[CudaDevice]:
    """The visible GPUs that can be used, always as the same objects. Listing starts none."""
    with _lock:
        return list(_open())
