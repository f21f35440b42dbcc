"""Choosing the cuBLASLt algorithm of each GEMM.

The heuristic's first suggestion is up to 12% slower than its best, so the first few are timed, once
per machine, and the winner goes into the disk cache. They run on scratch memory in the arena and
need none of our kernels, so the GPU times them while the host is still compiling.

Timing takes about 15 ms for each GEMM, which a short GEMM that keeps changing size never wins back.
So a short GEMM is timed at the first size that a plan has, and not at later sequence lengths.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from fuselet._compiler.plan import GemmStep
from fuselet._core import job
from fuselet._core.config import context
from fuselet._core.integers import rounded_up
from fuselet._cuda.cache.disk import DiskCache, digest
from fuselet._cuda.libraries.errors import CudaError
from fuselet._cuda.libraries.gemm import Algorithm, Gemm, GemmLauncher, Matrix
from fuselet._cuda.libraries.gpu import Gpu
from fuselet._cuda.memory.allocator import ALIGNMENT, MIB
from fuselet._cuda.memory.arena import Arena
from fuselet._cuda.runtime import graphs

if TYPE_CHECKING:
    from fuselet._cuda.libraries.cublaslt import Blas

_WORKSPACE_BYTES = 32 * MIB  # What NVIDIA recommends for Hopper and Blackwell.
_MIN_TUNED_FLOPS = 2**25
_CANDIDATES = 8
_RUNS = 3  # Each candidate runs once to warm up, and twice to be timed.
_BUDGET_MICROSECONDS = 60_000  # The GPU time that tuning one GEMM may take.
_SAMPLE_MICROSECONDS = 100  # Shorter GEMMs are repeated, so that events can time them.
_SHORT_MICROSECONDS = 200  # A shorter GEMM takes over 600 calls to win back its timing.
_MARGIN = 0.985  # A later suggestion must win by more than noise.
# Rough speeds by the width of the operands, which only serve to keep within the budget.
_FLOPS_PER_MICROSECOND = {1: 1e9, 2: 6e8, 4: 5e7, 8: 3e7}
_STORED = struct.Struct("<Q")


def _flops(gemm: Gemm) -> int:
    a, d = gemm.a, gemm.d
    return 2 * gemm.batch * d.rows * d.columns * (a.rows if a.transposed else a.columns)


def _estimated_microseconds(gemm: Gemm) -> float:
    width = 2 if gemm.tf32 else np.dtype(gemm.a.dtype).itemsize
    return 3 + _flops(gemm) / _FLOPS_PER_MICROSECOND[width]


def _pays(gemm: Gemm, resized: bool) -> bool:
    """Whether timing its candidates is likely to be won back."""
    return not resized or _estimated_microseconds(gemm) >= _SHORT_MICROSECONDS


def _extent(matrix: Matrix, batch: int) -> int:
    last = (batch - 1) * matrix.batch_stride + (matrix.columns - 1) * matrix.leading
    return (last + matrix.rows) * np.dtype(matrix.dtype).itemsize


@cache
def _noise(dtype: str) -> np.ndarray:
    """Zeros draw less power than real data, and a throttled GPU ranks algorithms differently."""
    count = 2**16 // np.dtype(dtype).itemsize
    values = np.sin(np.arange(count, dtype=np.float64) ** 2)
    return (127 * values if dtype == "int8" else values).astype(dtype)


def _kind(step: GemmStep) -> tuple[object, ...]:
    extras = step.bias is None, step.addend is None, step.scalings
    transposed = (operand.strides[2] != 1 for operand in (step.a, step.b))
    return step.a.dtype, step.out.dtype, step.tf32, *transposed, *extras


class SeenGemms:
    """Recognises a plan that comes again at another size, such as a new sequence length."""

    def __init__(self) -> None:
        self._seen: set[int] = set()  # Hashes are enough: a collision only leaves a GEMM untimed.

    def note(self, gemms: Sequence[GemmStep]) -> list[bool]:
        """For each GEMM, whether a plan of the same kinds had it, with at most one size changed."""
        if context().deterministic:  # Nothing is timed, so this is not the first size.
            return [False] * len(gemms)
        family, resized = hash(tuple(map(_kind, gemms))), []
        for index, step in enumerate(gemms):
            sizes = (*step.out.shape, step.a.shape[2])
            keys = {hash((family, index, sizes[:k], sizes[k + 1 :])) for k in range(len(sizes))}
            resized.append(not keys.isdisjoint(self._seen))
            self._seen |= keys
        return resized


class Autotuner:
    def __init__(self, gpu: Gpu, blas: Blas, arena: Arena, disk: DiskCache) -> None:
        self._gpu, self._blas, self._arena, self._disk = gpu, blas, arena, disk
        self._chosen: dict[tuple[Gemm, bool], Algorithm | None] = {}
        self.seen = SeenGemms()
        self.launcher = cache(blas.launcher)

    def warm_up(self) -> None:
        """Have the library do its slow first-time work. This may run in any thread."""
        square = Matrix("bfloat16", 256, 256, 256, 0, ALIGNMENT)
        with self._gpu.current():
            self._blas.algorithms(Gemm(square, square, square, square, 1, False, 0), 0, 1)

    def choose(self, gemm: Gemm, resized: bool = False) -> Algorithm | None:
        """The algorithm to use, or None if the library has none.

        `resized` says that the same plan has had this GEMM at another size.
        """
        tuned = not context().deterministic and _flops(gemm) >= _MIN_TUNED_FLOPS
        if (gemm, tuned) not in self._chosen:
            found = self._tuned(gemm, resized) if tuned else self._suggestions(gemm, 1)
            self._chosen[gemm, tuned] = found[0] if found else None
        return self._chosen[gemm, tuned]

    def _suggestions(self, gemm: Gemm, count: int) -> list[Algorithm]:
        """Given a workspace, most 16-bit algorithms deal out their tiles by a counter in it.

        Clearing that takes 3.5 us before each GEMM, which only pays while collectives take SMs.
        Without a workspace, float32 and int8 GEMMs get slower kernels, so they keep theirs.
        """
        found = self._blas.algorithms(gemm, _WORKSPACE_BYTES, count)
        counting = [x for x in found if x.counts_tiles]
        if not counting or job.current.size > 1 or gemm.a.dtype not in ("bfloat16", "float16"):
            return found
        plain = iter(self._blas.algorithms(gemm, 0, count))
        # The best one with a counter is still timed, in case its replacement is much slower.
        return [next(plain, x) if x in counting else x for x in found] + counting[: count > 1]

    def _key(self, gemm: Gemm) -> str:
        gpu, is_alone = self._gpu, job.current.size == 1
        return digest(gemm, self._blas.version, gpu.driver.name, gpu.target, is_alone)

    def _candidates(self, gemm: Gemm) -> list[Algorithm]:
        affordable = int(_BUDGET_MICROSECONDS / _RUNS / _estimated_microseconds(gemm))
        return self._suggestions(gemm, min(max(affordable, 1), _CANDIDATES))

    def preload(self, gemm: Gemm, resized: bool) -> None:
        """Run each candidate once, if they are to be timed. Any thread may call this.

        The library loads a kernel when it first runs, which takes longer than timing it.
        """
        with self._gpu.locked(), suppress(MemoryError):
            is_known = (gemm, True) in self._chosen or self._disk.read(self._key(gemm))
            if _flops(gemm) >= _MIN_TUNED_FLOPS and _pays(gemm, resized) and not is_known:
                with self._scratch(gemm, candidates := self._candidates(gemm)) as addresses:
                    self._working(gemm, candidates, addresses)

    def _tuned(self, gemm: Gemm, resized: bool) -> list[Algorithm]:
        if stored := self._disk.read(key := self._key(gemm)):
            return [Algorithm(stored[_STORED.size :], *_STORED.unpack_from(stored))]
        if not _pays(gemm, resized):
            return self._suggestions(gemm, 1)
        if len(candidates := self._candidates(gemm)) < 2:
            return candidates
        try:
            best = self._fastest(gemm, candidates)
        except MemoryError:
            return candidates
        self._disk.write(key, _STORED.pack(best.workspace_bytes) + best.data)
        return [best]

    @contextmanager
    def _scratch(self, gemm: Gemm, candidates: Sequence[Algorithm]) -> Iterator[list[int]]:
        """Addresses for a `GemmLauncher`, as poorly aligned as the real ones may be."""
        matrices, top = (gemm.a, gemm.b, gemm.d), self._arena.top
        sizes = [_extent(matrix, gemm.batch) for matrix in matrices]
        sizes += [8 * gemm.d.rows, max((x.workspace_bytes for x in candidates), default=0)]
        starts = [0, *accumulate(rounded_up(size, ALIGNMENT) + ALIGNMENT for size in sizes)]
        alignments = [*(matrix.alignment for matrix in matrices), gemm.bias_alignment, 0]
        try:
            floor = self._arena.ensure(starts.pop())
            a, b, d, bias, workspace = (
                floor + sum(pair) for pair in zip(starts, alignments, strict=True)
            )
            self._fill(a, gemm.a.dtype, sizes[0])
            self._fill(b, gemm.b.dtype, sizes[1])
            yield [a, b, d, d, bias, workspace]
        finally:
            self._arena.shrink(keep=top)

    def _fill(self, address: int, dtype: str, size: int) -> None:
        gpu, noise = self._gpu, _noise(dtype)
        filled = min(noise.nbytes, size)
        gpu.driver.upload(address, noise.ctypes.data, filled, gpu.stream)
        while filled < size:
            gpu.driver.copy(address + filled, address, min(filled, size - filled), gpu.stream)
            filled *= 2

    def _working(
        self, gemm: Gemm, candidates: Sequence[Algorithm], addresses: list[int]
    ) -> dict[Algorithm, Callable[[int], None]]:
        """Run each candidate. For those that work, give what queues it on a stream again."""

        def run(launch: GemmLauncher, stream: int) -> None:
            # The operands serve as their own scales: any bytes will do, and they have enough.
            launch(*addresses, stream, *addresses[: len(gemm.scalings)])

        found: dict[Algorithm, Callable[[int], None]] = {}
        for algorithm in candidates:
            queue = partial(run, self._blas.launcher(gemm, algorithm, 0))
            with suppress(CudaError):
                queue(self._gpu.stream)
                found[algorithm] = queue
        return found

    def _fastest(self, gemm: Gemm, candidates: Sequence[Algorithm]) -> Algorithm:
        gpu, recorded = self._gpu, {}
        repeats = min(1 + int(_SAMPLE_MICROSECONDS / _estimated_microseconds(gemm)), 10)

        def repeat(queue: Callable[[int], None], stream: int) -> None:
            for _ in range(repeats):
                queue(stream)

        # They are timed as graphs, since launching a small GEMM takes longer than running it.
        with self._scratch(gemm, candidates) as addresses:
            for algorithm, queue in self._working(gemm, candidates, addresses).items():
                with suppress(CudaError):
                    recorded[algorithm] = graphs.record(gpu, partial(repeat, queue))
            times = self._times(list(recorded.values()))
        for executable in recorded.values():
            gpu.driver.destroy_executable(executable)
        if times:
            times[0] *= _MARGIN
        return list(recorded)[times.index(min(times))] if times else candidates[0]

    def _times(self, executables: list[int]) -> list[float]:
        """The best time of each graph. They run in both orders, so that drift favours none."""
        gpu, order = self._gpu, executables + executables[::-1]
        launches = [partial(gpu.driver.launch_graph, graph, gpu.stream) for graph in order]
        times = list(zip(order, gpu.time(launches), strict=True))
        return [min(time for timed, time in times if timed == each) for each in executables]
