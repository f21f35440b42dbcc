"""The arena: where the temporaries of every program lie while it runs.

Its addresses are reserved once and memory is mapped behind them as needed, so it grows and shrinks
without moving, and recorded graphs stay valid. Programs run one after another on the main stream,
so all of them start at `floor`. Only a program that is inside a host callback keeps its range, and
other programs then take the lowest gap that fits.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from fuselet._core.integers import rounded_up
from fuselet._cuda.libraries.gpu import Gpu
from fuselet._cuda.memory.allocator import Allocator


class Arena:
    def __init__(self, gpu: Gpu, allocator: Allocator) -> None:
        self._gpu, self._allocator = gpu, allocator
        with gpu.current():
            reserved = rounded_up(allocator.limit, gpu.driver.page_bytes)
            self.floor = self.top = gpu.driver.reserve(reserved)
        self._end = self.floor + reserved
        self._pieces: list[int] = []  # Where each mapping starts.
        self._held: list[tuple[int, int]] = []  # The start and end of each range that is kept.
        allocator.shrinkers.append(self.shrink)

    def place(self, nbytes: int) -> int:
        """The address that `ensure` would return, without mapping any memory."""
        address = self.floor
        if self._held:
            for start, end in sorted(self._held):
                if address + nbytes > start:
                    address = max(address, end)
        return address

    def ensure(self, nbytes: int) -> int:
        """Map `nbytes` and return their address. It is valid until the next allocation."""
        address = self.place(nbytes) if self._held else self.floor
        if address + nbytes > self.top:
            self._grow(address, nbytes)
        return address

    def _grow(self, address: int, nbytes: int) -> None:
        driver, allocator = self._gpu.driver, self._allocator

        def map_the_rest() -> None:
            # A retry follows a shrink, so what is missing is worked out on each attempt.
            missing = rounded_up(address + nbytes - self.top, driver.page_bytes)
            if self.top + missing > self._end:
                raise MemoryError
            driver.map(self.top, missing)
            self._pieces.append(self.top)
            self.top += missing
            allocator.reserved += missing
            allocator.count(missing)

        with self._gpu.current():
            allocator.with_retry(map_the_rest, nbytes, "the temporaries of a program")

    def shrink(self, keep: int = 0) -> None:
        """Unmap what no running program uses and lies above the address `keep`."""
        keep = max(keep, self.floor, *(end for _, end in self._held))
        if self._pieces and self._pieces[-1] >= keep:
            self._gpu.driver.synchronize(self._gpu.stream)
        while self._pieces and self._pieces[-1] >= keep:
            start = self._pieces.pop()
            self._gpu.driver.unmap(start, self.top - start)
            self._allocator.reserved -= self.top - start
            self._allocator.count(start - self.top)
            self.top = start

    @contextmanager
    def holding(self, address: int, nbytes: int) -> Iterator[None]:
        """Protect a program's range from programs that any thread runs during its callback."""
        part = address, address + nbytes
        try:
            self._held.append(part)
            yield
        finally:
            self._held.remove(part)
