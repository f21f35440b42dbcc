"""Stands in for `fuselet._cuda.libraries.driver`, method for method."""

import ctypes
import threading
from collections import Counter
from importlib import import_module

import numpy as np

from simulator import nvrtc, tensor_maps
from simulator.errors import require
from simulator.function import Function, Order
from simulator.memory import PAGE_BYTES, Memory
from simulator.streams import Streams


class _Contexts(threading.local):
    def __init__(self):
        self.stack = []


contexts = _Contexts()  # A driver stands for its context. The last of the stack is current.


class Driver(Streams):
    """`ran` counts the work that was carried out, by kind, whether in a graph or not."""

    name = "Simulated GPU"
    page_bytes = PAGE_BYTES

    polls = False

    def __init__(self, target, memory_bytes=2**33, order=None, ordinal=0):
        super().__init__()
        self.target, self.ordinal, self.order = target, ordinal, order or Order()
        self.heap, self._pinned = Memory(memory_bytes), Memory(2**40)
        self.ran = Counter()
        self._modules, self._functions = {}, {}

    def version(self):
        return 13, 0

    def total_bytes(self):
        return self.heap.capacity

    def bus_id(self):
        return "simulated"

    def library(self, name):
        return import_module(f"simulator.{name}").Library(self)

    def is_current(self):
        return contexts.stack[-1:] == [self]

    def adopt(self):
        if not contexts.stack:
            self.push()

    def push(self):
        contexts.stack.append(self)

    def pop(self):
        contexts.stack.pop()

    def submit(self, stream, kind, work, *ranges):
        """Queue work on ranges of device memory, which must exist when it runs."""

        def checked():
            for address, nbytes in ranges:
                memory = self._pinned if self._pinned.holds(address) else self.heap
                memory.check_range(address, nbytes)
            self.ran[kind] += 1
            work()

        self.enqueue(stream, kind, checked)

    def memory(self):
        return self.heap.capacity - self.heap.used, self.heap.capacity

    def allocate(self, nbytes):
        self.forbid_in_capture("allocate")
        return self.heap.allocate(nbytes)

    def free(self, address):
        self.forbid_in_capture("free")
        self.heap.free(address)

    def allocate_pinned(self, nbytes):
        self.forbid_in_capture("allocate")
        return self._pinned.allocate(nbytes)

    def free_pinned(self, address):
        self.forbid_in_capture("free")
        self._pinned.free(address)

    def reserve(self, nbytes):
        return self.heap.reserve(nbytes)

    def map(self, address, nbytes):
        self.heap.map(address, nbytes)

    def unmap(self, address, nbytes):
        self.heap.unmap(address, nbytes)

    def _move(self, kind, destination, origin, nbytes, stream, *on_device):
        ranges = [(address, nbytes) for address in on_device]
        self.submit(stream, kind, lambda: ctypes.memmove(destination, origin, nbytes), *ranges)

    def upload(self, destination, host, nbytes, stream):
        self._move("upload", destination, host, nbytes, stream, destination)

    def download(self, host, origin, nbytes, stream):
        self._move("download", host, origin, nbytes, stream, origin)

    def copy(self, destination, origin, nbytes, stream):
        apart = abs(destination - origin)
        require(apart == 0 or apart >= nbytes, "the two sides of a copy overlap")
        self._move("copy", destination, origin, nbytes, stream, destination, origin)

    def swap(self, destination, origin, nbytes, stream):
        kind = "offload" if self._pinned.holds(destination) else "reload"
        self._move(kind, destination, origin, nbytes, stream, destination, origin)

    def fill(self, address, bits, width, count, stream):
        require(address % width == 0, "a fill is misaligned")

        def work():
            memory = (ctypes.c_char * (width * count)).from_address(address)
            np.frombuffer(memory, f"u{width}")[:] = bits

        self.submit(stream, "fill", work, (address, width * count))

    def load(self, cubin):
        return self._register(self._modules, nvrtc.libraries_in(cubin))

    def function(self, module, name):
        require(name in self._modules[module], f"the module has no kernel {name}")
        return self._register(self._functions, Function(self._modules[module][name], name))

    def allow_shared(self, function, nbytes):
        require(nbytes <= self.target.shared_bytes, f"no block can have {nbytes} shared bytes")
        self._functions[function].shared_limit = nbytes

    def parameter_sizes(self, function):
        return self._functions[function].sizes

    def launcher(self, function, step, early):
        kernel = self._functions[function]
        needs_hopper = early or step.cluster > 1
        require(self.target.capability >= (9, 0) or not needs_hopper, "this launch needs sm_90")

        def launch(parameters, stream):
            kernel.check(step)
            arguments = kernel.freeze(parameters)

            def work():
                kernel.run(step, arguments, self.order)
                self.heap.check_guards(arguments.words, kernel.name)

            self.submit(stream, "kernel", work)

        return launch

    def tensor_map(self, layout, address):
        return tensor_maps.encode(layout, address)
