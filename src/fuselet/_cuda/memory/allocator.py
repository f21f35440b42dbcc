"""A caching allocator, which takes memory from the driver only as it is needed.

Sizes are rounded up to a class, and each class has a bin of free addresses. A block goes back to
its bin when Python drops it. That calls no driver function, so it is safe in any thread and during
a capture; and since all work is ordered on the main stream, the block can be reused at once.
"""

from __future__ import annotations

import gc
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

from fuselet._core.array import Concrete
from fuselet._core.integers import rounded_up
from fuselet._core.source import located
from fuselet._cuda.libraries.errors import OutOfMemoryError
from fuselet._cuda.libraries.gpu import Gpu

ALIGNMENT = 256
MIB = 2**20
# The driver hands out whole 2 MiB pages, so blocks up to each size are cut from a larger slab.
_SLABS = ((MIB // 4, 2 * MIB), (8 * MIB, 32 * MIB))
_RECLAIM_BYTES = 64 * MIB  # Reclaiming waits for the GPU, so it is done for this much at once.
_CACHE_FLOOR = 1024 * MIB

_Result = TypeVar("_Result")
_new = object.__new__


@lru_cache(1024)
def _size_class(nbytes: int) -> int:
    """Eight classes to each doubling, so at most an eighth is wasted; whole pages when large."""
    step = min(max(ALIGNMENT, 2 ** nbytes.bit_length() // 16), 2 * MIB)
    return rounded_up(max(nbytes, 1), step if nbytes <= _SLABS[-1][0] else 2 * MIB)


def readable(nbytes: int) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", MIB), ("KiB", 2**10)):
        if nbytes >= size:
            return f"{nbytes / size:.1f} {unit}"
    return f"{nbytes} bytes"


class Block:
    """The memory of an array: what the GPU keeps in `Concrete._data`."""

    __slots__ = ("address", "bin")

    def __init__(self, address: int, bin: Bin) -> None:
        self.address = address
        self.bin = bin

    def __del__(self) -> None:
        bin = self.bin
        bin.free[self.address] = None
        bin.allocator.in_use -= bin.size


class Borrowed(Block):
    """Memory imported from another library, which lives as long as `owner` does."""

    __slots__ = ("owner",)
    owner: object

    def __del__(self) -> None:
        self.bin.allocator.dropped_imports.append((self.bin.size, self.owner))


class Bin:
    """The free blocks of one size, as the keys of a dict so that any one can be claimed."""

    __slots__ = ("allocator", "free", "shared", "size")

    def __init__(self, allocator: Allocator, size: int, shared: bool = False) -> None:
        self.allocator, self.size = allocator, size
        self.shared = shared  # Whether another library can see its blocks.
        self.free: dict[int, None] = {}

    def take(self) -> Block:
        allocator = self.allocator
        if not self.free:
            return allocator.fresh(self)
        # `Allocator.count` and `Block.__init__` are inlined, since this runs for every result.
        allocator.taken += 1
        allocator.in_use = in_use = allocator.in_use + self.size
        if in_use > allocator.peak:
            allocator.peak = in_use
        block = _new(Block)
        block.address, block.bin = self.free.popitem()[0], self
        return block

    def claim(self, address: int) -> Block:
        """Take one particular block, which must be free."""
        del self.free[address]
        allocator = self.allocator
        allocator.taken += 1
        allocator.in_use = in_use = allocator.in_use + self.size
        if in_use > allocator.peak:
            allocator.peak = in_use
        block = _new(Block)
        block.address, block.bin = address, self
        return block


@dataclass
class _Slab:
    """One allocation of the driver's, and the blocks that have been cut from its start."""

    address: int
    size: int
    used: int = 0
    blocks: list[tuple[int, Bin]] = field(default_factory=list)


class Allocator:
    """If `separate`, each block is a driver allocation of its exact size, and none is reused."""

    def __init__(self, gpu: Gpu, separate: bool) -> None:
        self._gpu, self.separate = gpu, separate
        with gpu.current():
            self.limit = gpu.driver.memory()[1]
        self.in_use = self.peak = self.reserved = self.taken = 0
        self.shrinkers: list[Callable[[], None]] = []  # Each frees what it does not need.
        self.dropped_imports: list[tuple[int, object]] = []  # Queued work may still read these.
        self._bins: dict[int, Bin] = {}
        # Blocks in these bins are not reused until every stream has been waited for.
        self._quarantine: dict[tuple[int, bool], Bin] = {}
        self._slabs: list[_Slab] = []
        self._open: dict[int, _Slab] = {}  # For each slab size, the slab that new blocks come from.

    def bin(self, nbytes: int) -> Bin:
        size = max(nbytes, 1) if self.separate else _size_class(nbytes)
        return self._bins.get(size) or self._bins.setdefault(size, Bin(self, size))

    def allocate(self, nbytes: int) -> Block:
        return self.bin(nbytes).take()

    def count(self, nbytes: int) -> None:
        self.in_use += nbytes
        self.peak = max(self.peak, self.in_use)

    def fresh(self, bin: Bin) -> Block:
        """A block for a bin that has none free."""
        with self._gpu.current():
            self.reclaim(_RECLAIM_BYTES)
            if self.reserved - self.in_use > max(self.peak, _CACHE_FLOOR):
                self._free_slabs()  # Sizes keep changing; leave the rest of the card to others.
            if not bin.free:
                self.with_retry(lambda: self._refill(bin), bin.size, "an array")
        block = bin.take()
        if self.separate:
            block.bin = self._quarantine_bin(bin.size, shared=False)
        return block

    def _refill(self, bin: Bin) -> None:
        sizes = (size for largest, size in _SLABS if bin.size <= largest and not self.separate)
        size = next(sizes, bin.size)
        slab = self._open.get(size)
        if slab is None or slab.used + bin.size > size:
            slab = _Slab(self._driver_allocate(size), size)
            self.reserved += size
            if not self.separate:
                self._slabs.append(slab)
                self._open[size] = slab
        address, slab.used = slab.address + slab.used, slab.used + bin.size
        bin.free[address] = None
        slab.blocks.append((address, bin))

    def _driver_allocate(self, nbytes: int) -> int:
        return self._gpu.driver.allocate(nbytes)

    def _driver_free(self, address: int) -> None:
        self._gpu.driver.free(address)

    def with_retry(self, attempt: Callable[[], _Result], nbytes: int, purpose: str) -> _Result:
        """Try to get memory, and again after emptying the cache. A failure lists its holders."""
        try:
            return attempt()
        except MemoryError:
            gc.collect()
            self.empty_cache()
        try:
            return attempt()
        except MemoryError:
            raise OutOfMemoryError(self._out_of_memory_message(nbytes, purpose)) from None

    def _out_of_memory_message(self, nbytes: int, purpose: str) -> str:
        arrays = (each for each in gc.get_objects() if type(each) is Concrete)
        blocks = ((getattr(array, "_data", None), array) for array in arrays)
        held = {
            block.address: array.type
            for block, array in blocks
            if type(block) is Block and block.bin.allocator is self
        }
        largest = sorted(held.values(), key=lambda type: -type.nbytes)[:5]
        return located(
            f"the GPU is out of memory: {readable(nbytes)} was asked for {purpose}, with "
            f"{readable(self.in_use)} in use by fuselet and "
            f"{readable(self._gpu.driver.memory()[0])} of {readable(self.limit)} free. "
            "Use a smaller batch, donate arguments, or checkpoint part of the model."
            + ("\nThe largest live arrays:" if largest else "")
            + "".join(f"\n  {readable(type.nbytes):>10}  {type}" for type in largest)
        )

    def _quarantine_bin(self, size: int, shared: bool) -> Bin:
        return self._quarantine.setdefault((size, shared), Bin(self, size, shared))

    def mark_shared(self, block: Block) -> None:
        """Note that another library sees this block, and may use it on streams of its own."""
        if not block.bin.shared:
            block.bin = block.bin.allocator._quarantine_bin(block.bin.size, shared=True)

    def borrow(self, address: int, nbytes: int, owner: object) -> Block:
        self.reclaim(_RECLAIM_BYTES)
        block = Borrowed(address, Bin(self, nbytes, shared=True))
        block.owner = owner
        return block

    def reclaim(self, threshold: int = 0) -> None:
        """Wait for the GPU and release the quarantined blocks, if they total `threshold` bytes."""
        bins, imports = self._quarantine.values(), self.dropped_imports[:]
        dropped = [(bin, address) for bin in bins for address in list(bin.free)]
        nbytes = sum(bin.size for bin, _ in dropped) + sum(size for size, _ in imports)
        if not (dropped or imports) or (nbytes < threshold and not self.separate):
            return
        self._gpu.driver.synchronize_all()
        del self.dropped_imports[: len(imports)]
        for bin, address in dropped:
            del bin.free[address]
            if self.separate:
                self._gpu.driver.free(address)
                self.reserved -= bin.size
            else:
                self._bins[bin.size].free[address] = None

    def empty_cache(self) -> None:
        """Give the driver back all the memory that no array or running program holds."""
        for shrink in self.shrinkers:
            shrink()
        self.reclaim()
        self.reclaim()  # An import that was just released may have held one of our own blocks.
        self._free_slabs()

    def _free_slabs(self) -> None:
        idle = [slab for slab in self._slabs if all(at in bin.free for at, bin in slab.blocks)]
        if idle:
            self._gpu.driver.synchronize(self._gpu.stream)
        gone = {slab.address for slab in idle}
        self._slabs = [slab for slab in self._slabs if slab.address not in gone]
        self._open = {size: slab for size, slab in self._open.items() if slab.address not in gone}
        for slab in idle:  # They leave the lists first, in case Ctrl-C interrupts this loop.
            for address, bin in slab.blocks:
                del bin.free[address]
            self._driver_free(slab.address)
            self.reserved -= slab.size

    def stats(self) -> dict[str, int]:
        return {
            "bytes_in_use": self.in_use,
            "peak_bytes_in_use": self.peak,
            "bytes_reserved": self.reserved,
            "bytes_limit": self.limit,
            "num_allocs": self.taken,
        }


class PinnedAllocator(Allocator):
    """A caching allocator for pinned host memory, which is slow to allocate."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu, separate=False)

    def _driver_allocate(self, nbytes: int) -> int:
        return self._gpu.driver.allocate_pinned(nbytes)

    def _driver_free(self, address: int) -> None:
        self._gpu.driver.free_pinned(address)

    def _out_of_memory_message(self, nbytes: int, purpose: str) -> str:
        return located(
            f"the host cannot pin {readable(nbytes)} more, with {readable(self.in_use)} offloaded "
            "already. Offload fewer layers, or checkpoint them."
        )
