"""The allocators, caches and autotuner that all plans on one GPU share."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any

import numpy as np

from fuselet._compiler.plan import Buffer, GemmStep
from fuselet._core.config import context
from fuselet._core.switching import quick_switches
from fuselet._cuda.cache.disk import DiskCache, default_folder
from fuselet._cuda.cache.kernels import KernelCache
from fuselet._cuda.libraries.gpu import Gpu
from fuselet._cuda.memory.allocator import Allocator, Bin, Block, PinnedAllocator
from fuselet._cuda.memory.arena import Arena
from fuselet._cuda.memory.transfer import Transfers
from fuselet._cuda.runtime import builtin, gemm_call
from fuselet._cuda.runtime.autotune import Autotuner
from fuselet._cuda.runtime.profile import Observer

if TYPE_CHECKING:
    from fuselet._cuda.libraries.cublaslt import Blas
    from fuselet._cuda.libraries.driver import Driver
    from fuselet._cuda.libraries.nvmath import Routine
    from fuselet._cuda.libraries.nvrtc import Compiler


class Runtime:
    def __init__(self, driver: Driver, compiler: Compiler, blas: Blas) -> None:
        self.disk = disk = DiskCache(default_folder())
        self.gpu = gpu = Gpu(driver)
        self.allocator = Allocator(gpu, os.environ.get("FUSELET_SEPARATE_BUFFERS") == "1")
        self.pinned = PinnedAllocator(gpu)
        self.arena = Arena(gpu, self.allocator)
        self.transfers = Transfers(gpu)
        self.kernels = KernelCache(gpu, compiler, disk)
        self.tuner = Autotuner(gpu, blas, self.arena, disk)
        self._libraries: dict[str, Any] = {}
        self._routines: dict[tuple[Any, ...], Routine] = {}
        self.replays = os.environ.get("FUSELET_GRAPHS") != "0" and not self.allocator.separate
        self.observer: Observer | None = None  # Not None while profiling.
        self.graph_hits = self.graph_misses = 0
        self.dead_graphs: list[int] = []  # Destroyed later: a finalizer may run mid-capture.
        self.allocator.shrinkers.append(self.destroy_dead_graphs)
        # It waits for the GPU's lock, whose holder may be waiting for the compiler's workers.
        self.preloader = ThreadPoolExecutor(1, thread_name_prefix="fuselet")
        # NVRTC's first program takes 0.18 s, so start one early. A cached one skips NVRTC.
        self.kernels.start([builtin.move_kernel()])
        self._warming = self.kernels.workers.submit(self.tuner.warm_up)

    def bin_for(self, buffer: Buffer) -> Bin:
        return (self.pinned if buffer.pinned else self.allocator).bin(buffer.type.nbytes)

    def finish_warming(self) -> None:
        """Starting cuBLASLt may wait for the whole GPU, which would break a capture."""
        wait([self._warming])

    def preload(self, steps: Sequence[GemmStep]) -> None:
        """Have another thread load the kernels for some GEMMs, while this one goes on planning."""
        gemms = dict(zip(map(gemm_call.describe, steps), self.tuner.seen.note(steps), strict=True))

        def load() -> None:
            self.finish_warming()
            with quick_switches():
                for gemm in filter(None, gemms):
                    self.tuner.preload(gemm, gemms[gemm])

        if not context().deterministic:  # Nothing is timed then.
            self.preloader.submit(load)

    def routine(self, library: str, name: str, options: tuple[Any, ...]) -> Routine:
        """The call that a `LibraryStep` describes. Hold the GPU's lock."""
        if library not in self._libraries:
            self._libraries[library] = self.gpu.driver.library(library)
        key = library, name, options
        if key not in self._routines:
            self._routines[key] = getattr(self._libraries[library], name)(*options)
        return self._routines[key]

    def destroy_dead_graphs(self) -> None:
        while self.dead_graphs:
            self.gpu.driver.destroy_executable(self.dead_graphs.pop())

    def upload(self, values: np.ndarray) -> Block:
        with self.gpu.locked():
            block = self.allocator.allocate(values.nbytes)
            self.transfers.upload(block.address, values)
            return block

    def duplicate(self, block: Block, nbytes: int) -> Block:
        with self.gpu.locked():
            copy = self.allocator.allocate(nbytes)
            if nbytes:
                self.gpu.driver.copy(copy.address, block.address, nbytes, self.gpu.stream)
            return copy
