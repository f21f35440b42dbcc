"""Copies between the host and the GPU, on the main stream or ahead of time on a side stream."""

from __future__ import annotations

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuselet._core import dtypes
from fuselet._core.types import Type
from fuselet._cuda.libraries.gpu import Gpu
from fuselet._cuda.memory.allocator import MIB, Allocator, Block

_INLINE_BYTES = 64 * 1024  # The driver embeds a copy this small in the stream's commands.
_STAGE_BYTES = 4 * MIB
_MAX_STAGES = 32


class Transfers:
    """Large uploads use pinned staging buffers, since a pageable copy waits for queued work."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._stages: deque[tuple[int, int]] = deque()  # Addresses and events, oldest use first.
        self._landings: list[tuple[int, Any]] = []  # Free pinned buffers for small downloads.

    def upload(self, address: int, values: np.ndarray) -> None:
        """The caller holds the GPU's lock, and may change `values` as soon as this returns."""
        gpu, nbytes = self._gpu, values.nbytes
        if nbytes > _INLINE_BYTES:
            self.stage(address, values, gpu.stream)
        elif nbytes:  # `values` may be pinned, and would then be read too late without a copy.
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
        if stages and (len(stages) == _MAX_STAGES or driver.has_happened(stages[0][1])):
            driver.synchronize_event(stages[0][1])
            stages.rotate(-1)
        else:
            # Pinning may wait for the whole GPU, which would break a capture.
            with self._gpu.locked():
                stages.append((driver.allocate_pinned(_STAGE_BYTES), driver.create_event()))
        return stages[-1]

    def download(self, address: int, type: Type, stream: int) -> np.ndarray:
        """Wait for a stream, and return a read-only copy of the array at an address."""
        driver, nbytes, dtype = self._gpu.driver, type.nbytes, dtypes.storage(type.dtype)
        if not 0 < nbytes <= _INLINE_BYTES:
            values = np.empty(type.shape, dtype)
            if nbytes:
                if driver.polls:  # A copy to pageable memory waits by itself.
                    driver.synchronize(stream)
                driver.download(values.ctypes.data, address, nbytes, stream)
                driver.synchronize(stream)
            values.flags.writeable = False
            return values
        try:  # A copy to pageable memory would wait twice.
            start, memory = landing = self._landings.pop()
        except IndexError:
            with self._gpu.locked():
                start = driver.allocate_pinned(_INLINE_BYTES)
            landing = start, (memory := (ctypes.c_char * _INLINE_BYTES).from_address(start))
        driver.download(start, address, nbytes, stream)
        driver.synchronize(stream)
        values = np.ndarray(type.shape, dtype, memory[:nbytes])
        self._landings.append(landing)
        return values


class Prefetcher:
    """Uploads that overlap with the main stream's work, for a thread that loads data ahead.

    Queued work may still read a newly allocated block, so the copies first wait for that work.
    The main stream waits for the copies when they are received, which must happen before their
    blocks are dropped and reused.
    """

    def __init__(self, gpu: Gpu, allocator: Allocator) -> None:
        self._gpu, self._allocator = gpu, allocator
        self._transfers = Transfers(gpu)
        self._sending = threading.Lock()  # Separate, so that launches continue during a copy.
        self._spare_events: list[int] = []

    def send(self, arrays: Sequence[np.ndarray]) -> Callable[[], list[Block]]:
        """Start the copies, and return the function that receives them."""
        gpu = self._gpu
        with gpu.locked():
            stream = gpu.side_stream("prefetch")
            copied = self._spare_events.pop() if self._spare_events else gpu.driver.create_event()
            blocks = [self._allocator.allocate(values.nbytes) for values in arrays]
            gpu.order(gpu.stream, stream)

        def receive() -> list[Block]:
            with gpu.locked():
                gpu.driver.wait(gpu.stream, copied)
                self._spare_events.append(copied)
            received = blocks.copy()
            blocks.clear()  # The caller becomes their sole owner, and so may donate them.
            return received

        try:
            with gpu.current(), self._sending:
                for block, values in zip(blocks, arrays, strict=True):
                    self._transfers.stage(block.address, values, stream)
                gpu.driver.record(copied, stream)
        except BaseException:
            with gpu.locked():
                gpu.order(stream, gpu.stream)
            raise
        return receive
