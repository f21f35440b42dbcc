"""Uploads that run beside the main stream's work, for a thread that loads data ahead of its use.

A fresh block may still be read by work that is queued on the main stream, so the feed's stream
first waits for that work. The main stream in turn waits for the copies when they are received,
which must happen before their blocks are dropped and become free for others.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

import numpy as np

from fuselet._cuda.allocator import Allocator, Block
from fuselet._cuda.gpu import Gpu
from fuselet._cuda.transfer import Transfers


class Feed:
    def __init__(self, gpu: Gpu, allocator: Allocator) -> None:
        self._gpu, self._allocator = gpu, allocator
        self._transfers = Transfers(gpu)
        self._sending = threading.Lock()  # Not the GPU's, so that launches go on during a copy.
        self._spare_events: list[int] = []

    def send(self, arrays: Sequence[np.ndarray]) -> Callable[[], list[Block]]:
        """Start the copies, and return the function that receives them."""
        gpu = self._gpu
        with gpu.turn():
            stream = gpu.side_stream("feed")
            copied = self._spare_events.pop() if self._spare_events else gpu.driver.create_event()
            blocks = [self._allocator.allocate(values.nbytes) for values in arrays]
            gpu.order(gpu.stream, stream)

        def receive() -> list[Block]:
            with gpu.turn():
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
            with gpu.turn():
                gpu.order(stream, gpu.stream)
            raise
        return receive
