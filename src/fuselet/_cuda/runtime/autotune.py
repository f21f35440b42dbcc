"""Recognising the products of a plan that has come again at another size, such as a new length.

Choosing the algorithm of each product.

cuBLASLt's first suggestion is up to 12% slower than its best, so the first few are timed, once per
machine: the winner goes into the disk cache. They run on scratch memory in the arena and need none
of our kernels, so the GPU times them while the host is still compiling.

Timing takes about 15 ms a product, which one that is short and keeps changing size never wins back.
So a short product is timed at the first size that a plan has, and not at later ones.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from fuselet._compiler.plan import GemmStep
from fuselet._core.config import context
from fuselet._core.integers import rounded_up
from fuselet._cuda.cache.disk import DiskCache, digest
from fuselet._cuda.libraries.errors import CudaError
from fuselet._cuda.libraries.gemm import Algorithm, Gemm, Matrix, Multiply
from fuselet._cuda.libraries.gpu import Gpu
from fuselet._cuda.memory.allocator import ALIGNMENT, MIB
from fuselet._cuda.memory.arena import Arena
from fuselet._cuda.runtime import graphs


def _kind(step: GemmStep) -> tuple[object, ...]:
    extras = step.bias is None, step.addend is None, step.scalings
    transposed = (operand.strides[2] != 1 for operand in (step.a, step.b))
    return step.a.dtype, step.out.dtype, step.tf32, *transposed, *extras


class SeenGemms:
    def __init__(self) -> None:
        self._seen: set[int] = set()  # Hashes will do: a mistake only leaves a product untimed.

    def note(self, products: Sequence[GemmStep]) -> list[bool]:
        """For each of a plan's products, whether an earlier plan with products of the same kinds
        had one in its place that differs in at most one size."""
        if context().deterministic:  # Nothing is timed, so this is not the first size.
            return [False] * len(products)
        family, resized = hash(tuple(map(_kind, products))), []
        for place, step in enumerate(products):
            sizes = (*step.out.shape, step.a.shape[2])
            keys = {hash((family, place, sizes[:k], sizes[k + 1 :])) for k in range(len(sizes))}
            resized.append(not keys.isdisjoint(self._seen))
            self._seen |= keys
        return resized


if TYPE_CHECKING:
    from fuselet._cuda.libraries.cublaslt import Blas

WORKSPACE_BYTES = 32 * MIB  # What NVIDIA recommends for Hopper and Blackwell.
LEAST_TUNED_OPERATIONS = 2**25
_CANDIDATES = 8
_ROUNDS = 2
_BUDGET_MICROSECONDS = 60_000  # Of GPU time, for one product.
_SAMPLE_MICROSECONDS = 100  # Shorter products are repeated, so that events can time them.
_SHORT_MICROSECONDS = 200  # Such a product takes over 600 calls to win back its timing.
_MARGIN = 0.985  # A later suggestion must win by more than noise.
# Rough speeds by the width of the operands, which only serve to keep within the budget.
_OPERATIONS_PER_MICROSECOND = {1: 1e9, 2: 6e8, 4: 5e7, 8: 3e7}
_STORED = struct.Struct("<Q")


def _operations(product: Gemm) -> int:
    a, d = product.a, product.d
    return 2 * product.batch * d.rows * d.columns * (a.rows if a.transposed else a.columns)


def _estimated_microseconds(product: Gemm) -> float:
    width = 2 if product.tf32 else np.dtype(product.a.dtype).itemsize
    return 3 + _operations(product) / _OPERATIONS_PER_MICROSECOND[width]


def _extent(matrix: Matrix, batch: int) -> int:
    last = (batch - 1) * matrix.batch_stride + (matrix.columns - 1) * matrix.leading
    return (last + matrix.rows) * np.dtype(matrix.dtype).itemsize


@cache
def _noise(dtype: str) -> np.ndarray:
    """Zeros draw less power than real data, and a throttled GPU ranks algorithms differently."""
    count = 2**16 // np.dtype(dtype).itemsize
    return np.sin(np.arange(count, dtype=np.float64) ** 2).astype(dtype)


class Autotuner:
    def __init__(self, gpu: Gpu, blas: Blas, arena: Arena, disk: DiskCache) -> None:
        self._gpu, self._blas, self._arena, self._disk = gpu, blas, arena, disk
        self._chosen: dict[tuple[Gemm, bool], Algorithm | None] = {}
        self.seen = SeenGemms()
        self.multiplier = cache(blas.multiplier)

    def warm_up(self) -> None:
        """Have the library do its slow first-time work. This may run in any thread."""
        square = Matrix("bfloat16", 256, 256, 256, 0, ALIGNMENT)
        with self._gpu.current():
            self._blas.algorithms(Gemm(square, square, square, square, 1, False, 0), 0, 1)

    def choose(self, product: Gemm, resized: bool = False) -> Algorithm | None:
        """The algorithm to use, or None if the library has none.

        `resized` says that the same plan has had this product at another size.
        """
        tuned = not context().deterministic and _operations(product) >= LEAST_TUNED_OPERATIONS
        if (product, tuned) not in self._chosen:
            found = self._tuned(product, resized) if tuned else self._suggestions(product, 1)
            self._chosen[product, tuned] = found[0] if found else None
        return self._chosen[product, tuned]

    def _suggestions(self, product: Gemm, count: int) -> list[Algorithm]:
        return self._blas.algorithms(product, WORKSPACE_BYTES, count)

    def _tuned(self, product: Gemm, resized: bool) -> list[Algorithm]:
        key = digest(product, self._blas.version, self._gpu.driver.name, self._gpu.target)
        if stored := self._disk.read(key):
            return [Algorithm(stored[_STORED.size :], *_STORED.unpack_from(stored))]
        if resized and _estimated_microseconds(product) < _SHORT_MICROSECONDS:
            return self._suggestions(product, 1)
        affordable = int(_BUDGET_MICROSECONDS / (1 + _ROUNDS) / _estimated_microseconds(product))
        candidates = self._suggestions(product, min(max(affordable, 1), _CANDIDATES))
        if len(candidates) < 2:
            return candidates
        top = self._arena.top
        try:
            best = self._fastest(product, candidates)
        except MemoryError:
            return candidates
        finally:
            self._arena.shrink(keep=top)
        self._disk.write(key, _STORED.pack(best.workspace_bytes) + best.data)
        return [best]

    def _scratch(self, product: Gemm, workspace_bytes: int) -> list[int]:
        """Addresses for `Multiply`, as poorly aligned as the real ones may be."""
        gpu, matrices = self._gpu, (product.a, product.b, product.d)
        sizes = [_extent(matrix, product.batch) for matrix in matrices]
        sizes += [8 * product.d.rows, workspace_bytes]
        starts = [0, *accumulate(rounded_up(size, ALIGNMENT) + ALIGNMENT for size in sizes)]
        floor = self._arena.ensure(starts.pop())
        alignments = [*(matrix.alignment for matrix in matrices), product.bias_alignment, 0]
        a, b, d, bias, workspace = (
            floor + sum(pair) for pair in zip(starts, alignments, strict=True)
        )
        for matrix, address, size in zip(matrices[:2], (a, b), sizes, strict=False):
            noise = _noise(matrix.dtype)
            filled = min(noise.nbytes, size)
            gpu.driver.upload(address, noise.ctypes.data, filled, gpu.stream)
            while filled < size:
                gpu.driver.copy(address + filled, address, min(filled, size - filled), gpu.stream)
                filled *= 2
        return [a, b, d, d, bias, workspace]

    def _fastest(self, product: Gemm, candidates: Sequence[Algorithm]) -> Algorithm:
        gpu = self._gpu
        addresses = self._scratch(product, max(each.workspace_bytes for each in candidates))
        repeats = min(1 + int(_SAMPLE_MICROSECONDS / _estimated_microseconds(product)), 10)

        def run(general: Multiply, stream: int) -> None:
            # The operands serve as their own scales: any bytes will do, and they have enough.
            general(*addresses, stream, *addresses[: len(product.scalings)])

        def repeat(multiply: Callable[[int], None], stream: int) -> None:
            for _ in range(repeats):
                multiply(stream)

        # Through graphs, since the host takes longer to launch a small product than it runs.
        recorded = {}
        for algorithm in candidates:
            general = self._blas.multiplier(product, algorithm, 0.0)
            multiply = partial(run, general)
            with suppress(CudaError):
                multiply(gpu.stream)
                recorded[algorithm] = graphs.record(gpu, partial(repeat, multiply))
        times = self._times(list(recorded.values()))
        for executable in recorded.values():
            gpu.driver.destroy_executable(executable)
        if times:
            times[0] *= _MARGIN
        return list(recorded)[times.index(min(times))] if times else candidates[0]

    def _times(self, executables: list[int]) -> list[float]:
        """The best time of each graph. Rounds run both ways, so that drift favours none."""
        gpu, driver = self._gpu, self._gpu.driver
        order = (executables + executables[::-1]) * (_ROUNDS // 2)
        events = [gpu.timer(number) for number in range(len(order) + 1)]
        driver.record(events[0], gpu.stream)
        for executable, event in zip(order, events[1:], strict=True):
            driver.launch_graph(executable, gpu.stream)
            driver.record(event, gpu.stream)
        driver.synchronize(gpu.stream)
        times = list(zip(order, map(driver.microseconds, events, events[1:]), strict=True))
        return [min(time for timed, time in times if timed == each) for each in executables]
