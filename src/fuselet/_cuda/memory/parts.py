"""Contiguous slices that share the memory of the array that they were cut from, as `x[i]` does.

A part keeps its whole alive, and makes a donation of the whole copy it. So the wholes of all live
parts may only total a fixed number of bytes, and any further slice is copied.
"""

from __future__ import annotations

from fuselet._cuda.libraries.gpu import Gpu
from fuselet._cuda.memory.allocator import ALIGNMENT, MIB, Allocator, Bin, Block

_BUDGET = 64 * MIB
_new = object.__new__


class Part(Block):
    """Some bytes of a block. Its bin is marked as shared, so nothing overwrites it."""

    __slots__ = ("held", "nbytes", "parts", "place")

    held: int  # What it has taken of the budget.
    nbytes: int
    parts: Parts
    place: tuple[Block, int]  # The whole, and an offset in it.

    @property
    def address(self) -> int:  # type: ignore[override]
        """Kernels need aligned memory, so a part that is not aligned moves when one asks for it."""
        whole, offset = self.place
        if offset % ALIGNMENT:
            with self.parts.gpu.locked():
                if self.held:  # Another thread may have been first.
                    self.place = self.copy(), 0
                    self.__del__()
            whole, offset = self.place
        return whole.address + offset

    def copy(self) -> Block:
        gpu, (whole, offset) = self.parts.gpu, self.place
        with gpu.locked():
            block = self.parts.allocator.allocate(self.nbytes)
            gpu.driver.copy(block.address, whole.address + offset, self.nbytes, gpu.stream)
        return block

    def __del__(self) -> None:
        self.parts.held -= self.held
        self.held = 0


class Parts:
    """The parts on one GPU."""

    def __init__(self, gpu: Gpu, allocator: Allocator) -> None:
        self.gpu, self.allocator, self.held = gpu, allocator, 0
        self._bin = Bin(allocator, 0, shared=True)
        self._budget = 0 if allocator.separate else _BUDGET

    def cut(self, block: Block, offset: int, nbytes: int) -> Part | None:
        if type(block) is Part:
            block, start = block.place
            offset += start
        size = block.bin.size
        if block.bin.shared or self.held + size > self._budget:
            return None
        part = _new(Part)
        part.held, part.parts = size, self
        self.held += size
        part.bin, part.nbytes, part.place = self._bin, nbytes, (block, offset)
        return part
