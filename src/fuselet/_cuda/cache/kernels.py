"""Compiling kernels in the background, caching their cubins, and loading them on the GPU.

Kernels are compiled in batches, because NVRTC parses one program at a time, whatever the number of
threads, and that takes as long as all the rest of a small kernel. On disk, each kernel has an entry
that names the cubin of its batch, so another process finds it even if it would batch differently.
"""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import TYPE_CHECKING

from fuselet._compiler.plan import Kernel, Launch, TensorMap
from fuselet._cuda.cache.disk import DiskCache, digest
from fuselet._cuda.libraries import sources
from fuselet._cuda.libraries.errors import CompilationError
from fuselet._cuda.libraries.gpu import Gpu

if TYPE_CHECKING:
    from fuselet._cuda.libraries.nvrtc import Compiler

_WORKERS = min(os.cpu_count() or 1, 16)
# These are typical milliseconds. Only the first part of a program holds NVRTC's global lock.
_LOCKED_MS, _KERNEL_MS, _TEMPLATE_MS, _MS_PER_BYTE = 35, 40, 60, 0.024
_BATCH_MS = 300  # A batch of this size starts without waiting for more kernels.


def _milliseconds(kernels: Iterable[Kernel]) -> float:
    """An estimate of the time to compile. A kernel with a header of its own is mostly in that."""
    return sum(
        _KERNEL_MS
        + len(kernel.source) * _MS_PER_BYTE
        + _TEMPLATE_MS * any(not name.startswith("prelude/") for name in kernel.headers)
        for kernel in kernels
    )


def _balanced_batches(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """As many batches as finish soonest: more are shorter, but wait longer for the lock."""
    count = round(math.sqrt(_milliseconds(kernels) / _LOCKED_MS))
    batches: list[list[Kernel]] = [[] for _ in range(min(max(count, 1), _WORKERS, len(kernels)))]
    for kernel in sorted(kernels, key=lambda kernel: -_milliseconds([kernel])):
        min(batches, key=_milliseconds).append(kernel)
    return batches


class KernelCache:
    def __init__(self, gpu: Gpu, compiler: Compiler, disk: DiskCache) -> None:
        self._gpu, self._compiler, self._disk = gpu, compiler, disk
        self.workers = ThreadPoolExecutor(_WORKERS, thread_name_prefix="fuselet")
        self._lock = threading.Lock()
        self._cubins: dict[str, Future[bytes]] = {}  # This and the next three are keyed by name.
        self._functions: dict[str, int] = {}
        self._shared_limits: dict[str, int] = {}
        self._waiting: dict[str, Kernel] = {}
        self._last_batch: Future[None] | None = None
        self._cubins_on_disk: dict[str, bytes | None] = {}
        self._modules: dict[bytes, int] = {}
        self._launchers: dict[tuple[object, ...], Callable[[int, int], None]] = {}

    def prefetch(self, kernel: Kernel) -> None:
        """Say that a kernel will be needed. Compiling starts once there is enough for a batch."""
        with self._lock:
            self._request(kernel)
            if _milliseconds(self._waiting.values()) >= _BATCH_MS:
                waiting, self._waiting = list(self._waiting.values()), {}
                is_idle = self._last_batch is None or self._last_batch.done()
                for batch in _balanced_batches(waiting) if is_idle else [waiting]:
                    self._submit(batch)

    def start(self, kernels: Sequence[Kernel] = ()) -> None:
        """Begin to compile these kernels, and any that are waiting for a batch."""
        with self._lock:
            for kernel in kernels:
                self._request(kernel)
            waiting, self._waiting = list(self._waiting.values()), {}
            for batch in _balanced_batches(waiting):
                self._submit(batch)

    def wait(self, kernels: Sequence[Kernel]) -> None:
        self.start(kernels)
        for kernel in kernels:
            self._cubins[kernel.name].result()

    def _request(self, kernel: Kernel) -> None:
        if kernel.name in self._cubins or kernel.name in self._waiting:
            return
        cubin = self._from_disk(kernel)
        if cubin is not None:
            found: Future[bytes] = Future()
            found.set_result(cubin)
            self._cubins[kernel.name] = found
        elif kernel.slow_to_compile:
            self._submit([kernel])
        else:
            self._waiting[kernel.name] = kernel

    def _submit(self, batch: Sequence[Kernel]) -> None:
        """Register the futures last, so that Ctrl-C cannot leave one that no worker completes."""
        futures: dict[str, Future[bytes]] = {kernel.name: Future() for kernel in batch}
        self._last_batch = self.workers.submit(self._compile, batch, futures)
        self._cubins.update(futures)

    def _key(self, kernel: Kernel) -> str:
        compiler, architecture = self._compiler, self._gpu.target.architecture
        headers = kernel.headers, sources.header_digest(kernel.headers)
        return digest(kernel.source, headers, compiler.options, compiler.version, architecture)

    def _from_disk(self, kernel: Kernel) -> bytes | None:
        entry = self._disk.read(self._key(kernel))
        if entry is None:
            return None
        name, loaded = entry.decode(), self._cubins_on_disk
        loaded[name] = loaded.get(name) or self._disk.read(name)
        return loaded[name]

    def _compile(self, batch: Sequence[Kernel], futures: dict[str, Future[bytes]]) -> None:
        try:
            cubin = self._compiler.compile(batch, self._gpu.target.architecture)
        except Exception as error:  # It is raised again in whichever thread needs the kernel.
            for kernel in batch:
                if len(batch) > 1 and isinstance(error, CompilationError):
                    self._compile([kernel], futures)  # One bad kernel must not fail the others.
                else:
                    futures[kernel.name].set_exception(error)
            return
        keys = [self._key(kernel) for kernel in batch]
        name = digest(keys)
        self._disk.write(name, cubin)
        for kernel, key in zip(batch, keys, strict=True):
            self._disk.write(key, name.encode())
            futures[kernel.name].set_result(cubin)

    def _function(self, kernel: Kernel, shared_bytes: int) -> int:
        driver, name = self._gpu.driver, kernel.name
        if name not in self._functions:
            self.start([kernel])
            cubin = self._cubins[name].result()
            if cubin not in self._modules:
                self._modules[cubin] = driver.load(cubin)
            self._functions[name] = driver.function(self._modules[cubin], name)
        # Static shared memory counts towards the default limit too, and its size is not known here.
        if shared_bytes > self._shared_limits.get(name, 0):
            driver.allow_shared(self._functions[name], shared_bytes)
            self._shared_limits[name] = shared_bytes
        return self._functions[name]

    def launcher(self, step: Launch, follows_kernel: bool) -> Callable[[int, int], None]:
        """The driver's launcher for a step. The caller holds the GPU's lock."""
        early = follows_kernel and step.dependent_launch and self._gpu.target.capability >= (9, 0)
        shape = step.grid, step.threads, step.shared_bytes, step.cluster, step.carveout
        key = step.kernel.name, *shape, early
        if key not in self._launchers:
            function = self._function(step.kernel, step.shared_bytes)
            self._launchers[key] = self._gpu.driver.launcher(function, step, early)
        return self._launchers[key]

    def encoder(self, layout: TensorMap) -> Callable[[int], bytes]:
        """A function from an address to the TMA descriptor of a tensor at that address."""
        gpu = self._gpu

        @lru_cache(4)
        def encode(address: int) -> bytes:
            with gpu.current():
                return gpu.driver.tensor_map(layout, address)

        return encode
