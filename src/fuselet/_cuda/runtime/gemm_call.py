"""Translating a `GemmStep` into a cuBLASLt call, with a fallback kernel for what that declines.

Row-major `out = a @ b` is column-major `out.T = b.T @ a.T` on the same memory, so the operands
are swapped and nothing is copied.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from fuselet._compiler.plan import GemmStep, Launch, Pointer, Strided
from fuselet._core import dtypes
from fuselet._core.integers import rounded_up
from fuselet._cuda.libraries.errors import CudaError
from fuselet._cuda.libraries.gemm import Algorithm, Gemm, Matrix
from fuselet._cuda.memory.allocator import ALIGNMENT
from fuselet._cuda.runtime import builtin

_VECTOR_BYTES = 16  # The widest access that any algorithm makes.
_WARN_MIN_MULTIPLIES = 2**31


class LibraryCall(NamedTuple):
    step: GemmStep
    gemm: Gemm
    algorithm: Algorithm


def _alignment(pointer: Pointer, batch_bytes: int = 0) -> int:
    """Every buffer is aligned, so the offset alone decides this."""
    alignment = math.gcd(pointer.offset, batch_bytes, _VECTOR_BYTES)
    whole = alignment == _VECTOR_BYTES and pointer.offset % ALIGNMENT == 0
    return ALIGNMENT if whole else alignment


def _matrix(array: Strided, inner_axes: tuple[int, ...]) -> Matrix | None:
    """Describe an array, using the first of `inner_axes` that can be its contiguous axis."""
    batch_stride = array.strides[0] if array.shape[0] > 1 else 0
    itemsize = array.dtype.itemsize
    for inner in inner_axes:
        rows, columns = array.shape[inner], array.shape[3 - inner]
        leading = array.strides[3 - inner]
        if columns == 1:  # cuBLASLt never uses the leading dimension then, but still checks it.
            leading = rounded_up(rows, _VECTOR_BYTES // itemsize)
        if (array.strides[inner] == 1 or rows == 1) and leading >= rows and batch_stride >= 0:
            alignment = _alignment(array.pointer, batch_stride * itemsize)
            name = array.dtype.name
            return Matrix(name, rows, columns, leading, batch_stride, alignment, inner == 1)
    return None


def _operand(array: Strided, contracted: int) -> Matrix | None:
    # A vector can be read either way. FP8 needs the contracted axis contiguous; otherwise it is
    # best to call the longer axis contiguous.
    first = contracted if array.dtype.itemsize == 1 else 2 if array.shape[2] > 1 else 1
    return _matrix(array, (first, 3 - first))


def describe(step: GemmStep) -> Gemm | None:
    """The step in cuBLASLt's terms, or None if cuBLASLt cannot take its strides."""
    a, b = _operand(step.b, contracted=1), _operand(step.a, contracted=2)
    d = _matrix(step.out, (2,))
    c = _matrix(step.addend, (2,)) if step.addend else d
    if a is None or b is None or c is None or d is None or step.a.shape[2] == 0:
        return None
    if step.out.dtype.itemsize < step.a.dtype.itemsize:
        return None  # cuBLASLt offers an algorithm for this, but it writes the wider type.
    tf32 = step.tf32 and step.a.dtype == dtypes.float32
    bias_alignment = _alignment(step.bias) if step.bias else 0
    scalings = step.scalings[::-1]
    return Gemm(a, b, c, d, step.out.shape[0], tf32, bias_alignment, scalings, step.fast)


def _splits(step: GemmStep) -> Iterator[tuple[GemmStep, GemmStep | None]]:
    """Ways to split a step, best first: cuBLASLt's part, and the epilogue that is left over."""
    yield step, None
    bare = replace(step, bias=None)
    if bare != step:
        yield bare, replace(step, addend=None)
    if step.addend and step.addend.pointer.buffer is not step.out.pointer.buffer:
        yield replace(bare, addend=None), step


def lower(step: GemmStep, choose: Callable[[Gemm], Algorithm | None]) -> list[LibraryCall | Launch]:
    """The calls and launches that carry out a step. `choose` finds a GEMM's algorithm."""
    if 0 in step.out.shape:
        return []
    for part, rest in _splits(step):
        gemm = describe(part)
        if gemm and (algorithm := choose(gemm)):
            call = LibraryCall(part, gemm, algorithm)
            return [call, builtin.fallback_gemm(rest, epilogue_only=True)] if rest else [call]
    if step.scales:
        kinds = " by ".join(f"{x.dtype}{list(x.shape)}" for x in (step.a, step.b))
        raise CudaError(
            f"{step.source or 'fuselet'}: cuBLASLt cannot multiply {kinds} with the scales "
            f"{step.scalings}. Block scales need cuBLAS 12.9 or later. Otherwise, multiply what "
            "`dequantize()` gives."
        )
    if math.prod(step.out.shape) * step.a.shape[2] >= _WARN_MIN_MULTIPLIES:
        operands = (f"{x.dtype}{list(x.shape)} with strides {x.strides}" for x in (step.a, step.b))
        warnings.warn(
            f"{step.source or 'fuselet'}: cuBLASLt has no algorithm for {' times '.join(operands)} "
            f"giving {step.out.dtype}, so a much slower kernel is used.",
            RuntimeWarning,
            stacklevel=2,
        )
    return [builtin.fallback_gemm(step)]
