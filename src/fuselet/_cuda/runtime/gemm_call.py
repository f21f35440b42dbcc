"""How a `GemmStep` step is put to cuBLASLt, and what is left for a kernel of our own.

Row-major `out = a @ b` is column-major `out.T = b.T @ a.T` on the same memory, so the operands
change places and nothing is copied.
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
_NOTICEABLE_MULTIPLICATIONS = 2**31


class LibraryCall(NamedTuple):
    step: GemmStep
    product: Gemm
    algorithm: Algorithm


def _alignment(pointer: Pointer, batch_bytes: int = 0) -> int:
    """Buffers are aligned wherever they come to lie, so the offset alone decides this."""
    alignment = math.gcd(pointer.offset, batch_bytes, _VECTOR_BYTES)
    whole = alignment == _VECTOR_BYTES and pointer.offset % ALIGNMENT == 0
    return ALIGNMENT if whole else alignment


def _matrix(array: Strided, inner_axes: tuple[int, ...]) -> Matrix | None:
    """The array as stored, with the first of `inner_axes` that will do as its contiguous one."""
    batch_stride = array.strides[0] if array.shape[0] > 1 else 0
    itemsize = array.dtype.itemsize
    for inner in inner_axes:
        rows, columns = array.shape[inner], array.shape[3 - inner]
        leading = array.strides[3 - inner]
        if columns == 1:  # It is never used, but it is still checked.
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
    """The product that a step asks for, or None if its strides cannot be put to cuBLASLt."""
    a, b = _operand(step.b, contracted=1), _operand(step.a, contracted=2)
    d = _matrix(step.out, (2,))
    c = _matrix(step.addend, (2,)) if step.addend else d
    if a is None or b is None or c is None or d is None or step.a.shape[2] == 0:
        return None
    if step.out.dtype.itemsize < step.a.dtype.itemsize:
        return None  # The library offers an algorithm for this, which writes the wider type.
    tf32 = step.tf32 and step.a.dtype == dtypes.float32
    bias_alignment = _alignment(step.bias) if step.bias else 0
    scalings = step.scalings[::-1]
    return Gemm(a, b, c, d, step.out.shape[0], tf32, bias_alignment, scalings, step.fast)


def _divisions(step: GemmStep) -> Iterator[tuple[GemmStep, GemmStep | None]]:
    """Ways to share the work, best first: the library's part, and what is left to finish."""
    yield step, None
    bare = replace(step, bias=None)
    if bare != step:
        yield bare, replace(step, addend=None)
    if step.addend and step.addend.pointer.buffer is not step.out.pointer.buffer:
        yield replace(bare, addend=None), step


def lower(step: GemmStep, choose: Callable[[Gemm], Algorithm | None]) -> list[LibraryCall | Launch]:
    """The work that carries out a step, given a way to find an algorithm for a product."""
    if 0 in step.out.shape:
        return []
    for part, rest in _divisions(step):
        product = describe(part)
        if product and (algorithm := choose(product)):
            call = LibraryCall(part, product, algorithm)
            return [call, builtin.product(rest, finishing=True)] if rest else [call]
    if step.scales:
        kinds = " by ".join(f"{x.dtype}{list(x.shape)}" for x in (step.a, step.b))
        raise CudaError(
            f"{step.source or 'fuselet'}: cuBLASLt cannot multiply {kinds} with the scales "
            f"{step.scalings}. Block scales need cuBLAS 12.9 or later. Otherwise, multiply what "
            "`dequantize()` gives."
        )
    if math.prod(step.out.shape) * step.a.shape[2] >= _NOTICEABLE_MULTIPLICATIONS:
        operands = (f"{x.dtype}{list(x.shape)} with strides {x.strides}" for x in (step.a, step.b))
        warnings.warn(
            f"{step.source or 'fuselet'}: cuBLASLt has no algorithm for {' times '.join(operands)} "
            f"giving {step.out.dtype}, so a much slower kernel is used.",
            RuntimeWarning,
            stacklevel=2,
        )
    return [builtin.product(step)]
