"""The GPU as a `Device`: uploads, downloads, compiled programs and eager operations."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fuselet._compiler.plan import Collective, Plan, Step, walk
from fuselet._control.macro import expanded
from fuselet._control.speculation import speculative, with_fallback
from fuselet._core import dlpack, job
from fuselet._core.array import Concrete
from fuselet._core.config import context, override
from fuselet._core.device import Device, Executable
from fuselet._core.dtypes import DType
from fuselet._core.types import Type
from fuselet._cuda.memory.allocator import Block
from fuselet._cuda.memory.parts import Part, Parts
from fuselet._cuda.memory.transfer import Prefetcher
from fuselet._cuda.runtime import fast_path
from fuselet._cuda.runtime.dlpack import Interop
from fuselet._cuda.runtime.executable import LoadedPlan
from fuselet._cuda.runtime.profile import Observer, Transfer, timing
from fuselet._cuda.runtime.runtime import Runtime

if TYPE_CHECKING:
    from fuselet._core.primitive import Primitive
    from fuselet._core.program import Program
    from fuselet._cuda.libraries.cublaslt import Blas
    from fuselet._cuda.libraries.driver import Driver
    from fuselet._cuda.libraries.nvrtc import Compiler

_MAX_CACHED_SCALARS = 256
_MAX_EAGER_PLANS = 8192


def _evict_oldest(cache: dict[Any, Any], limit: int) -> None:
    if len(cache) >= limit:
        del cache[next(iter(cache))]


class CudaDevice(Device):
    """A GPU, reached through wrappers of the driver, NVRTC and cuBLASLt, real or simulated."""

    platform = "gpu"
    _dlpack_kind = dlpack.CUDA
    started = True  # Whether it has a context.

    def __init__(self, driver: Driver, compiler: Compiler, blas: Blas) -> None:
        self.id, self.device_kind, self.target = driver.ordinal, driver.name, driver.target
        self._ordinal = driver.ordinal
        self.driver, self.compiler, self.blas = driver, compiler, blas
        self._set_up()

    def _set_up(self) -> None:
        self.runtime = Runtime(self.driver, self.compiler, self.blas)
        self._gpu = self.runtime.gpu
        self._prefetcher = Prefetcher(self._gpu, self.runtime.allocator)
        self._scalars: dict[bytes, Block] = {}
        self._parts = Parts(self._gpu, self.runtime.allocator)
        self._eager_plans: dict[tuple[Any, ...], Executable] = {}
        self.runtime.allocator.shrinkers.append(self._scalars.clear)
        interop = Interop(self, self.runtime, self.load)
        self._export_dlpack, self._import_dlpack = interop.export_dlpack, interop.import_dlpack
        self._array_interface = interop.array_interface
        self._import_interface = interop.import_interface

    def _upload(self, values: np.ndarray) -> Block:
        if self.runtime.observer is None:
            return self.runtime.upload(values)
        with timing(self._gpu, Transfer("upload", values.nbytes), self.runtime.observer):
            return self.runtime.upload(values)

    def _upload_ahead(self, arrays: Sequence[np.ndarray]) -> Callable[[], list[Block]]:
        return self._prefetcher.send(arrays)

    def _download(self, data: Block, type: Type) -> np.ndarray:
        gpu, observer = self._gpu, self.runtime.observer
        download = self.runtime.transfers.download
        block, offset = data.place if isinstance(data, Part) else (data, 0)
        if observer is None:
            with gpu.current():
                return download(block.address + offset, type, gpu.stream)
        with timing(gpu, Transfer("download", type.nbytes), observer):
            return download(block.address + offset, type, gpu.stream)

    def _scalar(self, bits: bytes, dtype: DType) -> Block:
        block = self._scalars.get(bits)
        if block is None:
            with self._gpu.locked():
                block, width = self.runtime.allocator.allocate(len(bits)), min(len(bits), 4)
                for at in range(0, len(bits), 4):
                    word = int.from_bytes(bits[at : at + width], "little")
                    self._gpu.driver.fill(block.address + at, word, width, 1, self._gpu.stream)
                _evict_oldest(self._scalars, _MAX_CACHED_SCALARS)
                self._scalars[bits] = block
        return block

    def _part(self, data: Block, offset: int, nbytes: int) -> Block | None:
        return self._parts.cut(data, offset, nbytes)

    def load(self, plan: Plan) -> Executable:
        """Compile a plan's kernels, choose its GEMMs' algorithms, and prepare its steps."""
        self._gpu.check_process()
        return fast_path.specialize(LoadedPlan(self, self.runtime, plan))

    def _compile(self, program: Program, donated: Mapping[int, int]) -> Executable:
        program = expanded(program)
        if (hopeful := speculative(program, donated)) is None:
            return self._planned(program, donated)
        settings = vars(context().settings)

        def exact() -> Executable:
            with override(**settings):
                return self._planned(program, donated)

        return with_fallback(self._planned(hopeful, donated), exact)

    def _planned(self, program: Program, donated: Mapping[int, int]) -> Executable:
        from fuselet._cuda.cache.plans import plan_for  # This imports the whole compiler.

        self._gpu.check_process()
        runtime = self.runtime
        hooks = runtime.kernels.prefetch, runtime.kernels.start, runtime.preload
        plan = plan_for(program, donated, self.target, runtime.disk, *hooks)
        has_collectives = any(isinstance(step, Collective) for step in walk(plan.steps))
        return self._watched(self.load(plan)) if has_collectives else self.load(plan)

    def _apply(self, primitive: Primitive, operands: Sequence[Concrete]) -> Sequence[Concrete]:
        key: tuple[Any, ...] = (primitive, context(), *[operand.type for operand in operands])
        executable = self._eager_plans.get(key)
        if executable is None:
            from fuselet._transforms.stage import single_equation

            executable = self._compile(single_equation(primitive, key[2:]), {})
            with self._gpu.locked():
                _evict_oldest(self._eager_plans, _MAX_EAGER_PLANS)
                self._eager_plans[key] = executable
        return executable(operands)

    def _watched(self, executable: Executable) -> Executable:
        """Wrap an executable with collectives, so that the job can tell when it is waiting."""
        driver, done = self._gpu.driver, self._gpu.event("collectives")

        def pending() -> bool:
            with self._gpu.current():
                return not driver.has_happened(done)

        def run(arrays: Sequence[Concrete]) -> Sequence[Concrete]:
            with job.current.waiting():
                results = executable(arrays)
                with self._gpu.current():
                    driver.record(done, self._gpu.stream)
            job.current.queued(pending)
            return results

        return run

    def _synchronize(self) -> None:
        with self._gpu.current():
            self._gpu.driver.synchronize(self._gpu.stream)
        if self.runtime.allocator.dropped_imports:
            with self._gpu.locked():
                self.runtime.allocator.reclaim()

    def memory_stats(self) -> dict[str, int]:
        return self.runtime.allocator.stats()

    def empty_cache(self) -> None:
        """Give the driver back the memory that no array holds, the arena's included."""
        with self._gpu.locked():
            self.runtime.allocator.empty_cache()
            self.runtime.pinned.empty_cache()

    def graph_stats(self) -> dict[str, int]:
        """How many calls replayed a CUDA graph, and how many looked for one and found none."""
        return {"hits": self.runtime.graph_hits, "misses": self.runtime.graph_misses}

    def observe(self, observer: Observer | None) -> None:
        """From now on, run steps one at a time and report their times; with None, stop that."""
        with self._gpu.locked():
            self.runtime.observer = observer

    def profile(self, function: Callable[[], object]) -> list[tuple[Step, float]]:
        """Call a function, and return each step that it ran with its microseconds on the GPU.

        Steps run one at a time, without graphs. A loop or a branch counts as one step.
        """
        timings: list[tuple[Step, float]] = []
        before = self.runtime.observer
        try:
            self.observe(timings.extend)
            function()
        finally:
            self.observe(before)
        return [timed for timed in timings if not isinstance(timed[0], Transfer)]


class LazyDevice(CudaDevice):
    """A GPU that can be listed without creating a context, which costs time and device memory.

    It holds only the attributes that describe it. The first use of any other one starts it.
    """

    def _set_up(self) -> None:
        self.started = False
        self._starting = threading.Lock()
        self._observer: Observer | None = None

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__"):  # A probe for a protocol must not start the GPU.
            with self._starting:
                if not self.started:
                    super()._set_up()
                    super().observe(self._observer)
                    self.started = True
        return object.__getattribute__(self, name)

    def observe(self, observer: Observer | None) -> None:
        with self._starting:
            self._observer = observer
        if self.started:
            super().observe(observer)

    def _synchronize(self) -> None:
        if self.started:
            super()._synchronize()

    def empty_cache(self) -> None:
        if self.started:
            super().empty_cache()
