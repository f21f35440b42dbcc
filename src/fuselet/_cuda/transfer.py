"""Copies between the host and the GPU."""

from __future__ import annotations

import ctypes
from collections import deque

import numpy as np

from fuselet._core import dtypes
from fuselet._core.types import Type
from fuselet._cuda.allocator import MIB
from fuselet._cuda.gpu import Gpu

_INLINE_BYTES = 64 * 1024  # The driver puts a copy this small into the stream itself.
_STAGE_BYTES = 4 * MIB
_MOST_STAGES = 32


class Transfers:
    """Larger uploads pass through pinned stages; from other memory they wait for queued work."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._stages: deque[tuple[int, int]] = deque()  # Addresses and events, oldest use first.

    def upload(self, address: int, values: np.ndarray) -> None:
        """The caller holds the GPU's lock, and may change `values` as soon as this returns."""
        gpu, nbytes = self._gpu, values.nbytes
        if nbytes > _INLINE_BYTES:
            self.stage(address, values, gpu.stream)
        elif nbytes:  # The values may lie in pinned memory, which their copy does not.
            gpu.driver.upload(address, values.tobytes(), nbytes, gpu.stream)

    def stage(self, address: int, values: np.ndarray, stream: int) -> None:
        """Upload through pinned memory, on any stream. Only one thread may do so at a time."""
        driver, values = self._gpu.driver, np.ascontiguousarray(values)
        origin, nbytes = values.ctypes.data, values.nbytes
        for start in range(0, nbytes, _STAGE_BYTES):
            count = min(_STAGE_BYTES, nbytes - start)
            stage, event = self._free_stage()
            ctypes.memmove(stage, origin + start, count)
            driver.upload(address + start, stage, count, stream)
            driver.record(event, stream)

    def _free_stage(self) -> tuple[int, int]:
        driver, stages = self._gpu.driver, self._stages
        if stages and (len(stages) == _MOST_STAGES or driver.has_happened(stages[0][1])):
            driver.synchronize_event(stages[0][1])
            stages.rotate(-1)
        else:
            # Pinning may wait for the whole GPU, which would break a capture.
            with self._gpu.turn():
                stages.append((driver.allocate_pinned(_STAGE_BYTES), driver.create_event()))
        return stages[-1]

    def download(self, address: int, type: Type, stream: int) -> np.ndarray:
        """Wait for a stream, and return a copy of the array at an address."""
        values = np.empty(type.shape, dtypes.storage(type.dtype))
        if values.nbytes:
            self._gpu.driver.download(values.ctypes.data, address, values.nbytes, stream)
            self._gpu.driver.synchronize(stream)
        return values
