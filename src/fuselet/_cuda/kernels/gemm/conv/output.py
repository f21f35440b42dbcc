"""What a convolution does with its result: store it, or hand it to a generated epilogue."""

from __future__ import annotations

import math
from dataclasses import replace

from fuselet._compiler.plan import Strided
from fuselet._core.types import dense_strides
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.kernels.gemm.dense import Epilogue
from fuselet._cuda.launch import integers


def has_whole_vectors(out: Strided, lanes: int, groups: int = 1) -> bool:
    starts = out.pointer.offset // out.dtype.itemsize, out.shape[-1] // groups, *out.strides[:-1]
    return out.strides[-1] == 1 and math.gcd(*starts) % lanes == 0


def storing(out: Strided, lanes: int, groups: int = 1) -> Epilogue:
    """The epilogue of `store.cuh`, for vectors of so many lanes."""
    type = f"StoreChannels<{c_type(out.dtype)}, {int(has_whole_vectors(out, lanes, groups))}>"
    sizes = *integers(out.strides[-1], of="i64"), *integers(out.shape[-1])
    return Epilogue(f"using Epilogue = {type};", (out.pointer, *sizes))


def in_rows(out: Strided) -> Strided:
    """A view whose strides count pixels, which are the rows of a generated epilogue."""
    return replace(out, strides=(*dense_strides(out.shape[:-1]), 0))
