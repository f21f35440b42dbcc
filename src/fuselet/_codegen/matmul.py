"""Who runs a product: cuBLASLt or a kernel of our own. None copies a strided matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fuselet._codegen import product, small_product
from fuselet._codegen.routine import Routine
from fuselet._compiler import plan
from fuselet._compiler.epilogues import MatmulPlus
from fuselet._compiler.plan import Step, Strided, Target
from fuselet._compiler.scaled import LibraryProduct
from fuselet._core import dtypes
from fuselet._core.types import dense_strides
from fuselet._primitives.matmul import Matmul

_ALIGNED_BYTES = 16
_HOSTED_ELEMENTS = 1 << 16  # For each multiprocessor: a few tiles, so that epilogues are hidden.
_DEEPEST_HOSTED = 4096  # The deeper a product, the less a pass over its result matters beside it.
_WORTH_ALIGNING = 1 << 18  # Elements. A smaller product is over before a copy would be.


@dataclass(frozen=True)
class TargetWithExceptions(Target):
    """For it, some products count as filling the GPU although they do not, or the reverse."""

    exceptions: tuple[tuple[int, int, int], ...] = ()  # Rows, depth and columns.


def fullness(rows: int, columns: int, target: Target) -> float:
    """The size of a result, in units of the least that is worth an epilogue."""
    return rows * columns / (_HOSTED_ELEMENTS * target.multiprocessors)


def _stacked(matrix: Strided) -> Strided:
    if len(matrix.shape) == 3:
        return matrix
    return replace(matrix, shape=(1, *matrix.shape), strides=(0, *matrix.strides))


def _is_matrix(view: Strided, inner: int) -> bool:
    """Whether axis `inner`, -1 or -2, is contiguous, and as aligned as a copy would be."""
    leading = view.strides[-3 - inner]
    if view.strides[inner] != 1 or leading < view.shape[inner] or min(view.strides) < 0:
        return False
    steps = (leading, *view.strides[:-2])
    sizes = [view.pointer.offset, *(step * view.dtype.itemsize for step in steps)]
    copy_aligned = view.shape[-1] * view.dtype.itemsize % _ALIGNED_BYTES == 0
    worth_copying = copy_aligned and math.prod(view.shape) >= _WORTH_ALIGNING
    return not worth_copying or all(size % _ALIGNED_BYTES == 0 for size in sizes)


def _reads(matmul: Matmul, position: int, view: Strided, target: Target) -> bool:
    return position < 2 and (_is_matrix(view, -1) or _is_matrix(view, -2))


def _writes(matmul: Matmul, position: int, view: Strided, target: Target) -> bool:
    return _is_matrix(view, -1)


def _steps(
    matmul: Matmul, operands: Sequence[Strided], results: Sequence[Strided], target: Target
) -> list[Step]:
    (a, b, *extras), out = operands, _stacked(results[0])
    fast = a.dtype in dtypes.BYTE_FLOATS and not matmul.exact  # As in JAX.
    step = plan.Matmul(_stacked(a), _stacked(b), out, tf32=not matmul.exact, fast=fast)
    if isinstance(matmul, MatmulPlus) and matmul.has_bias:
        step = replace(step, bias=extras[0].pointer)
    if isinstance(matmul, MatmulPlus) and matmul.has_addend:
        addend = Strided(extras[-1].pointer, out.dtype, out.shape, dense_strides(out.shape))
        step = replace(step, addend=addend)
    return [small_product.launch(step, target) if small_product.suits(step) else step]


def _hosts(matmul: Matmul, operands: Sequence[Strided], paired: bool, target: Target) -> bool:
    a, b = operands[:2]
    if type(matmul) is not Matmul or len(a.shape) != 2 or matmul.dtype != a.dtype:
        return False
    fills = fullness(a.shape[0], b.shape[1], target) >= 1
    if isinstance(target, TargetWithExceptions) and (*a.shape, b.shape[1]) in target.exceptions:
        fills = not fills
    return fills and a.shape[1] <= _DEEPEST_HOSTED and product.supports(a, b, target, paired)


def _scaled_steps(
    scaled: LibraryProduct, operands: Sequence[Strided], results: Sequence[Strided], target: Target
) -> list[Step]:
    def matrix(view: Strided) -> Strided:
        if view.dtype == dtypes.uint8:  # Two FP4 values a byte.
            shape = (*view.shape[:-1], 2 * view.shape[-1])
            view = Strided(view.pointer, dtypes.float4_e2m1fn, shape, dense_strides(shape))
        return _stacked(view)

    a, b = map(matrix, operands[:2])
    (batch, columns, depth), (apart, across, along) = b.shape, b.strides
    b = replace(b, shape=(batch, depth, columns), strides=(apart, along, across))
    scales, out = tuple(view.pointer for view in operands[2:]), _stacked(results[0])
    return [plan.Matmul(a, b, out, scales=scales, scalings=scaled.scalings, fast=scaled.fast)]


MATMUL = Routine(_steps, _reads, _writes, _hosts)
SCALED_MATMUL = Routine(_scaled_steps)
