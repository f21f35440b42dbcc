"""A kernel that has been loaded, and the launches of it that the scheduler runs."""

import ctypes
import itertools
import struct
from dataclasses import dataclass
from functools import cache

from simulator import build
from simulator.errors import SimulationError, require


@dataclass
class Order:
    """Which end the threads of a block, and the blocks of a grid, start from."""

    reverse_threads: bool = False
    reverse_blocks: bool = False


@cache
def _launch():
    launch = build.scheduler().simulator_launch
    launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 6 + [ctypes.c_bool] * 2
    launch.restype = ctypes.c_char_p
    return launch


class _Entry(ctypes.Structure):
    _fields_ = (("call", ctypes.c_void_p), ("sizes", ctypes.POINTER(ctypes.c_int)))


class Arguments:
    """The bytes of each argument, in memory that is aligned for any type."""

    def __init__(self, values):
        padded = [value + bytes(-len(value) % 64) for value in values]
        joined = b"".join(padded)
        self._space = ctypes.create_string_buffer(len(joined) + 64)
        start = ctypes.addressof(self._space) + -ctypes.addressof(self._space) % 64
        ctypes.memmove(start, joined, len(joined))
        starts = itertools.accumulate(map(len, padded), initial=start)
        self.addresses = (ctypes.c_void_p * (len(values) + 1))(*starts)
        # Any of these may be a pointer.
        self.words = set(struct.unpack(f"{len(joined) // 8}Q", joined))


class Function:
    def __init__(self, path, name):
        self._launch = _launch()  # The scheduler must be loaded before a library that needs it.
        self._entry = _Entry.in_dll(ctypes.PyDLL(str(path)), f"{name}_entry")
        self.name = name
        self.sizes = list(itertools.takewhile(bool, self._entry.sizes))
        self.shared_limit = 48 * 1024

    def freeze(self, parameters):
        """Copy the arguments from an array of their addresses, as a launch does."""
        addresses = (ctypes.c_void_p * len(self.sizes)).from_address(parameters)
        return Arguments(list(map(ctypes.string_at, addresses, self.sizes)))

    def check(self, step):
        x, y, z = step.grid
        limits = {
            f"the grid {step.grid}": 0 < x < 2**31 and 0 < y < 2**16 and 0 < z < 2**16,
            f"{step.threads} threads": 0 < step.threads <= 1024,
            f"clusters of {step.cluster}": 0 < step.cluster <= 8 and x % step.cluster == 0,
            f"{step.shared_bytes} bytes of shared memory": step.shared_bytes <= self.shared_limit,
            f"{sum(self.sizes)} bytes of arguments": sum(self.sizes) <= 32764,
        }
        for what, allowed in limits.items():
            require(allowed, f"{self.name} cannot be launched with {what}")
        require(
            len(step.arguments) == len(self.sizes),
            f"{self.name} takes {len(self.sizes)} arguments, not {len(step.arguments)}",
        )

    def run(self, step, arguments, order):
        together = step.grid[0] if step.cooperative else step.cluster
        shape = (*step.grid, step.threads, step.shared_bytes, together)
        entry, ends = ctypes.addressof(self._entry), (order.reverse_threads, order.reverse_blocks)
        if failure := self._launch(entry, arguments.addresses, *shape, *ends):
            raise SimulationError(f"{self.name}, {failure.decode()}")
