"""Device memory, made of host pages and laid out so that mistakes show.

Fresh memory holds NaN bytes. An allocation lies between guard bytes, and those between pages that
fault; freed memory faults too. What goes wrong inside one allocation, such as an arena, is unseen.
"""

import bisect
import ctypes
import mmap
import threading
from typing import NamedTuple

from fuselet._cuda.libraries.errors import OutOfMemoryError
from simulator.errors import require

NAN_BYTE, GUARD_BYTE = 0xFF, 0xFD
ALIGNMENT = 256
PAGE_BYTES = 64 * 1024

_libc = ctypes.CDLL(None)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.mmap.restype = ctypes.c_ssize_t
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000


def _pages(address, nbytes, usable):
    """Map fresh pages at an address, or anywhere if it is 0."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE | (_MAP_FIXED if address else 0)
    protection = mmap.PROT_READ | mmap.PROT_WRITE if usable else 0
    mapped = _libc.mmap(address, nbytes, protection, flags, -1, 0)
    if mapped == -1:
        raise OutOfMemoryError(f"the host could not map {nbytes} bytes")
    return mapped


class _Region(NamedTuple):
    nbytes: int
    before: int = 0  # Guard bytes.
    after: int = 0


class Memory:
    def __init__(self, capacity):
        self.capacity, self.used = capacity, 0
        self._regions, self._starts = {}, []
        self._lock = threading.RLock()

    def _check_room(self, nbytes):
        require(nbytes > 0, "cannot allocate 0 bytes")
        if self.used + nbytes > self.capacity:
            raise OutOfMemoryError("CUDA_ERROR_OUT_OF_MEMORY: out of memory")

    def _add(self, address, region):
        _pages(address - region.before, sum(region), usable=True)
        ctypes.memset(address - region.before, GUARD_BYTE, region.before)
        ctypes.memset(address, NAN_BYTE, region.nbytes)
        ctypes.memset(address + region.nbytes, GUARD_BYTE, region.after)
        with self._lock:
            self._regions[address] = region
            bisect.insort(self._starts, address)
            self.used += region.nbytes

    def _remove(self, address):
        with self._lock:
            require(address in self._regions, f"nothing is allocated at {address:#x}")
            region = self._regions.pop(address)
            self._starts.remove(address)
            self.used -= region.nbytes
        return region

    def allocate(self, nbytes):
        self._check_room(nbytes)
        after = -nbytes % ALIGNMENT
        region = _Region(nbytes, -(nbytes + after) % mmap.PAGESIZE, after)
        address = _pages(0, sum(region) + 2 * PAGE_BYTES, usable=False) + PAGE_BYTES + region.before
        self._add(address, region)
        return address

    def free(self, address):
        region = self._remove(address)
        _libc.munmap(address - region.before - PAGE_BYTES, sum(region) + 2 * PAGE_BYTES)

    def reserve(self, nbytes):
        require(nbytes % PAGE_BYTES == 0, "a reserved range is made of whole pages")
        address = _pages(0, nbytes + 2 * PAGE_BYTES, usable=False)
        return address + -address % PAGE_BYTES

    def map(self, address, nbytes):
        require(address % PAGE_BYTES == nbytes % PAGE_BYTES == 0, "only whole pages can be mapped")
        require(self._holder(address) is None, f"{address:#x} is mapped already")
        self._check_room(nbytes)
        self._add(address, _Region(nbytes))

    def unmap(self, address, nbytes):
        require(self._remove(address).nbytes == nbytes, "`unmap` must undo exactly one `map`")
        _pages(address, nbytes, usable=False)

    def _holder(self, address):
        """Where the region that holds an address starts, if there is one."""
        with self._lock:
            place = bisect.bisect(self._starts, address) - 1
            start = self._starts[place] if place >= 0 else None
            return start if start and address < start + self._regions[start].nbytes else None

    def holds(self, address):
        return self._holder(address) is not None

    def check_range(self, address, nbytes):
        end = address + nbytes
        while address < end:
            start = self._holder(address)
            require(start, f"access out of bounds, at {address:#x}")
            address = start + self._regions[start].nbytes

    def check_guards(self, addresses, writer):
        """Look round each allocation that one of the addresses points into."""
        for start in set(map(self._holder, addresses)) - {None}:
            nbytes, before, after = self._regions[start]
            guards = ctypes.string_at(start - before, before)
            guards += ctypes.string_at(start + nbytes, after)
            intact = guards.count(GUARD_BYTE) == len(guards)
            require(intact, f"{writer} wrote out of bounds, beside a buffer of {nbytes} bytes")
