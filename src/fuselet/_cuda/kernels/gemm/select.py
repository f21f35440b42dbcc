"""Which kernel runs a matmul of [M, K] by [K, N]. The first row that applies decides.

"Rows" are the smaller of M and N.

| The matmul                                | Runs as                         | Test              |
| ----------------------------------------- | ------------------------------- | ----------------- |
| has up to 4 rows, and a small matrix      | a GEMV                          | `_is_small_gemv`  |
| has one row, and plain FP8 weights        | a GEMV                          | `is_fp8_gemv`     |
| has up to 128 rows, and quantised weights | our kernel for few rows         | `is_skinny`       |
| has 2 to 8 rows, and a mid-sized matrix   | the same                        | `is_skinny`       |
| is a stack, tall or deep, with few rows   | the same                        | `is_skinny`       |
| has one row, unless its matrix is huge    | a GEMV                          | `as_sum`          |
| is tiny, or has a K of up to 4            | a fused multiply and sum        | `as_sum`          |
| holds integers                            | cuBLASLt, in limbs of int8      |                   |
| is a large `x @ x.T` in 16 bits           | our GEMM, for one triangle      | `is_large_gram`   |
| is large, and a pointwise group follows   | our GEMM, with that as epilogue | `suits_epilogue`  |
| is tall in float32, and a group follows   | the same                        | `is_tall_float32` |
| is small, with or without such a group    | our `mma.sync` kernel           | `is_small`        |
| is any other                              | cuBLASLt                        |                   |

A scaled FP8 or FP4 matmul goes to cuBLASLt if `scaled_on_tensor_cores`, and is otherwise a plain
matmul of decoded operands. If it `suits_scaled_epilogue`, our GEMM takes the group that follows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.lowering.bias_folding import MatmulPlus
from fuselet._compiler.lowering.graph import GemvSum
from fuselet._compiler.plan import GemmStep, Scaling, Step, Strided, Target
from fuselet._compiler.tuning import Tuning
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.primitive import Operation
from fuselet._core.types import Type, dense_strides
from fuselet._cuda.kernels.gemm import dense, gram, small
from fuselet._cuda.kernels.gemm.fragments import BYTE_INTEGERS
from fuselet._cuda.kernels.gemm.mainloop import BLOCK, HALF_FLOATS
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.movement import Sum

ALIGNED_BYTES = 16  # The fast kernels need rows of whole vectors of this size.
UNWRAPPED_K = 1 << 15  # A sum of this many products of bytes fits in int32.


class CublasScaledMatmul(Operation):
    """A `ScaledMatmul` whose sizes, packing and scales are as cuBLASLt wants them.

    Operands of int8 have the same layout, and no scales.
    """

    dtype: DType
    scalings: tuple[Scaling, ...] = ()
    fast: bool = False

    def type(self, a: Type, b: Type, *scales: Type) -> Type:
        return Type((*a.shape[:-1], b.shape[-2]), self.dtype)

    def transposed(self, a: Array, b: Array, *scales: Array) -> Array:
        return self.replace(scalings=self.scalings[::-1])(b, a, *scales[::-1])


def _suits_mma(matmul: Matmul, a: Type, b: Type) -> bool:
    if {a.dtype, b.dtype} <= BYTE_INTEGERS:
        wraps = matmul.dtype in dtypes.INTEGERS and matmul.dtype.itemsize <= 4
        return wraps or a.shape[-1] <= UNWRAPPED_K
    is_tf32 = a.dtype == dtypes.float32 and not matmul.exact
    return (is_tf32 or a.dtype in dtypes.NARROW_FLOATS) and matmul.dtype != dtypes.float64


def _sizes(a: Type, b: Type) -> tuple[int, int, int, int]:
    """The batch, the rows, K and the columns."""
    rows, columns = sorted((a.shape[-2], b.shape[-1]))
    return math.prod(a.shape[:-2]), rows, a.shape[-1], columns


def _is_small_gemv(a: Type, b: Type, tuning: Tuning) -> bool:
    batch, rows, *_ = sizes = _sizes(a, b)
    return batch * rows <= tuning.gemv_max_rows and math.prod(sizes) < tuning.gemv_small_multiplies


def is_fp8_gemv(m: int, k: int, n: int, target: Target) -> bool:
    """One instruction converts a pair of FP8 weights, so a GEMV keeps up with the memory."""
    (rows, columns), tuning = sorted((m, n)), target.tuning
    fits = k * columns <= tuning.gemv_max_elements and max(k, columns) <= tuning.gemv_max_n
    is_aligned = k % ALIGNED_BYTES == columns % ALIGNED_BYTES == 0
    is_wide = tuning.gemv_is_one_pass(k, columns)
    return rows == 1 and fits and is_aligned and is_wide and target.capability >= (8, 9)


def is_skinny(matmul: Matmul, a: Type, b: Type, needs_copy: bool, tuning: Tuning) -> bool:
    """`needs_copy` says that cuBLASLt would need the larger operand decoded or transposed."""
    batch, rows, k, columns = _sizes(a, b)
    is_large = batch * k * columns * min(rows, 8) >= tuning.skinny_min_elements
    if not (is_large and _suits_mma(matmul, a, b)) or _is_small_gemv(a, b, tuning):
        return False
    if min(k, columns) <= tuning.gemv_max_rows:
        return False
    if needs_copy:
        return rows <= tuning.skinny_decoded_max_rows
    if rows == 1 or (rows <= tuning.gemv_max_rows and k * columns < tuning.skinny_min_matrix):
        return False
    if batch > 1:
        return rows <= tuning.skinny_stacked_max_rows * (1 if a.dtype in HALF_FLOATS else 2)
    is_mid_sized = tuning.skinny_min_elements <= k * columns <= tuning.skinny_plain_max_elements
    if rows <= tuning.skinny_plain_max_rows and is_mid_sized:
        return True
    (short, long), most = sorted((k, columns)), tuning.skinny_max_side_elements
    is_narrow = rows * short <= (most if long == columns else most // 4) and rows <= 64
    return a.dtype == dtypes.float32 and is_narrow and long >= tuning.skinny_min_length


def as_sum(matmul: Matmul, a: Type, b: Type, tuning: Tuning) -> type[Sum] | None:
    """The kind of sum that a matmul becomes, to fuse with its neighbours, or None for a GEMM."""
    batch, rows, k, columns = sizes = _sizes(a, b)
    is_float = a.dtype in dtypes.FLOATS
    if rows <= tuning.gemv_max_rows:
        if rows == 1:
            is_aligned = (
                batch == 1 and k % 8 == columns % 8 == 0 and columns <= 2 * tuning.gemv_max_n
            )
            is_large = is_aligned and k * columns > tuning.gemv_max_elements
        else:
            is_large = math.prod(sizes) >= tuning.gemv_small_multiplies
        if is_large and is_float and min(k, columns) >= tuning.gemv_library_min_side:
            return None
        return GemvSum if batch * rows <= 2 * tuning.gemv_max_rows else Sum
    most = tuning.fused_matmul_max_multiplies if is_float else tuning.integer_sum_max_multiplies
    if k <= tuning.fused_matmul_max_k or math.prod(sizes) <= most:
        return Sum
    is_tiny = batch > 1 and max(k, columns) <= tuning.stacked_sum_max_side * (1 if is_float else 2)
    is_narrow = not is_float and min(rows, k) < ALIGNED_BYTES
    return Sum if is_narrow or (is_tiny and not _suits_mma(matmul, a, b)) else None


def is_tall_float32(matmul: Matmul, m: int, k: int, n: int, target: Target) -> bool:
    """Whether it is a layer of a narrow network on many points, which is bound by memory."""
    if not target.is_hopper or matmul.exact or matmul.dtype != dtypes.float32:
        return False
    is_narrow = k % 8 == n % 8 == 0 and max(k, n) <= target.tuning.float32_gemm_max_side
    fills_tiles = n > BLOCK
    return (
        is_narrow
        and fills_tiles
        and m >= target.sm_count * target.tuning.float32_gemm_min_rows_per_sm
    )


def is_wide_float32(matmul: Matmul, m: int, k: int, n: int, target: Target) -> bool:
    """Whether a TF32 GEMM uses its smaller operand often enough to pay for transposing that."""
    tuning = target.tuning
    is_wide = m * n >= tuning.float32_transpose_min_results and min(m, n, k) >= BLOCK
    is_large = m * k * n >= tuning.float32_transpose_min_multiplies and k % 4 == 0
    return is_wide and is_large and target.is_hopper and not matmul.exact


def is_large_gram(matmul: Matmul, a: Type, target: Target) -> bool:
    """Whether `a @ a.T` saves more by computing one triangle than it spends on mirroring that."""
    if not (target.is_hopper and a.ndim == 2 and matmul.dtype == a.dtype in HALF_FLOATS):
        return False
    side, k = a.shape
    saved = k * (1 - gram.share_of_time(side, target))
    return side % 8 == k % 8 == 0 and k < 2**31 and saved >= target.tuning.gram_min_saved_k


def suits_epilogue(matmul: Matmul, m: int, k: int, n: int, target: Target) -> bool:
    if matmul.dtype == dtypes.float32:
        return is_tall_float32(matmul, m, k, n, target)
    # A tile's epilogue hides behind the next tile's mainloop, so each SM needs several tiles.
    enough_tiles = m * n >= target.sm_count * target.tuning.epilogue_min_elements_per_sm
    # With a long K, the pass over the result that fusion saves is too small to matter.
    return enough_tiles and k <= target.tuning.epilogue_max_k


def _fuses_epilogue(matmul: Matmul, operands: Views, paired: bool, target: Target) -> bool:
    a, b = operands
    return dense.supports(a, b, target, paired)


def _is_small(batch: int, m: int, k: int, n: int, tuning: Tuning) -> bool:
    multiplies = batch * max(m, 16) * k * max(n, 8)  # An MMA has 16 rows and 8 columns.
    return multiplies <= tuning.small_gemm_max_multiplies and k <= tuning.small_gemm_max_k


def is_small(step: GemmStep, tuning: Tuning) -> bool:
    batch, m, k = step.a.shape
    fits = _is_small(batch, m, k, step.b.shape[2], tuning)
    is_near = step.out.pointer.buffer.type.size < 2**31
    return fits and is_near and small.supports(step.a, step.b, step.tf32)


def _small_fuses_epilogue(matmul: Matmul, operands: Views, paired: bool, target: Target) -> bool:
    """That saves a launch. With a short K, a block has too few threads for the results."""
    a, b = map(_stacked, operands)
    is_deep = a.shape[2] >= target.tuning.small_epilogue_min_k
    return is_deep and not paired and small.supports(a, b, not matmul.exact)


def scaled_on_tensor_cores(m: int, n: int, dtype: DType, tuning: Tuning) -> bool:
    results = dtypes.bfloat16, dtypes.float16, dtypes.float32
    return min(m, n) > tuning.gemv_max_rows and dtype in results


def _stacked(matrix: Strided) -> Strided:
    if len(matrix.shape) == 3:
        return matrix
    return replace(matrix, shape=(1, *matrix.shape), strides=(0, *matrix.strides))


def _is_matrix(view: Strided, inner: int, tuning: Tuning) -> bool:
    """Whether axis `inner`, -1 or -2, is contiguous, and as aligned as a copy would be."""
    leading = view.strides[-3 - inner]
    if view.strides[inner] != 1 or leading < view.shape[inner] or min(view.strides) < 0:
        return False
    steps = (leading, *view.strides[:-2])
    sizes = [view.pointer.offset, *(step * view.dtype.itemsize for step in steps)]
    copy_aligned = view.shape[-1] * view.dtype.itemsize % ALIGNED_BYTES == 0
    worth_copying = copy_aligned and math.prod(view.shape) >= tuning.align_operand_min_elements
    return not worth_copying or all(size % ALIGNED_BYTES == 0 for size in sizes)


def _reads(matmul: Matmul, position: int, view: Strided, target: Target) -> bool:
    return position < 2 and any(_is_matrix(view, inner, target.tuning) for inner in (-1, -2))


def _writes(matmul: Matmul, position: int, view: Strided, target: Target) -> bool:
    return _is_matrix(view, -1, target.tuning)


def _steps(
    matmul: Matmul,
    operands: Views,
    results: Views,
    target: Target,
    fused: dense.Fused | None = None,
) -> Sequence[Step]:
    (a, b, *extras), out = operands, _stacked(results[0])
    if fused:
        return dense.steps(a, b, fused.make(dense.parts(a.shape[0], fused.paired)), target)
    fast = a.dtype in dtypes.BYTE_FLOATS and not matmul.exact  # As in JAX.
    step = GemmStep(_stacked(a), _stacked(b), out, tf32=not matmul.exact, fast=fast)
    if isinstance(matmul, MatmulPlus) and matmul.has_bias:
        step = replace(step, bias=extras[0].pointer)
    if isinstance(matmul, MatmulPlus) and matmul.has_addend:
        addend = Strided(extras[-1].pointer, out.dtype, out.shape, dense_strides(out.shape))
        step = replace(step, addend=addend)
    return [small.launch_small(step, target) if is_small(step, target.tuning) else step]


def _small_steps(
    matmul: Matmul,
    operands: Views,
    results: Views,
    target: Target,
    fused: dense.Fused | None = None,
) -> Sequence[Step]:
    if fused is None:
        return _steps(matmul, operands, results, target)
    a, b, out = map(_stacked, (*operands, *results))
    return [small.launch_small(GemmStep(a, b, out), target, fused.make(1, 1))]


def _transposed(x: Strided) -> Strided:
    shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (x.shape, x.strides))
    return replace(x, shape=shape, strides=strides)


def suits_scaled_epilogue(scaled: CublasScaledMatmul, a: Type, b: Type, target: Target) -> bool:
    """Our mainloop has no registers to promote its sums in, so it needs fast accumulation."""
    is_plain = scaled.fast and scaled.scalings == ("tensor", "tensor") and a.ndim == 2
    fits = a.dtype == b.dtype == dtypes.float8_e4m3fn and scaled.dtype in HALF_FLOATS
    if not (is_plain and fits and target.is_hopper):
        return False
    (m, k), n = a.shape, b.shape[0]
    return k >= target.tuning.scaled_epilogue_min_k and suits_epilogue(
        Matmul(scaled.dtype), m, k, n, target
    )


def _scaled_fuses_epilogue(
    scaled: CublasScaledMatmul, operands: Views, paired: bool, target: Target
) -> bool:
    a, b = operands[:2]
    suits = suits_scaled_epilogue(scaled, Type(a.shape, a.dtype), Type(b.shape, b.dtype), target)
    return suits and dense.supports(a, _transposed(b), target, paired)


def _scaled_steps(
    scaled: CublasScaledMatmul,
    operands: Views,
    results: Views,
    target: Target,
    fused: dense.Fused | None = None,
) -> Sequence[Step]:
    scales = tuple(view.pointer for view in operands[2:])
    if fused:
        a, b = operands[0], _transposed(operands[1])
        epilogue = fused.make(dense.parts(a.shape[0], fused.paired))
        return dense.steps(a, b, epilogue, target, scaled=dense.Scaled(scaled.dtype, scales))

    def matrix(view: Strided) -> Strided:
        if view.dtype == dtypes.uint8:  # A byte holds two FP4 values.
            shape = (*view.shape[:-1], 2 * view.shape[-1])
            view = Strided(view.pointer, dtypes.float4_e2m1fn, shape, dense_strides(shape))
        return _stacked(view)

    a, b = map(matrix, operands[:2])
    b, out = _transposed(b), _stacked(results[0])
    return [GemmStep(a, b, out, scales=scales, scalings=scaled.scalings, fast=scaled.fast)]


def matmul_kernel(matmul: Matmul, operands: Sequence[Type], target: Target) -> ExternKernel:
    (a, b, *_), tuning = operands, target.tuning
    if type(matmul) is Matmul and a.ndim == 2 and matmul.dtype == a.dtype:
        (m, k), n = a.shape, b.shape[1]
        if suits_epilogue(matmul, m, k, n, target):
            return ExternKernel(_steps, _reads, _writes, _fuses_epilogue)
        if _is_small(1, m, k, n, tuning):
            kernel = ExternKernel(_small_steps, _reads, _writes, _small_fuses_epilogue)
            most = tuning.small_epilogue_max_cost
            return replace(kernel, epilogue_max_cost=most, epilogue_sums=False)
    return ExternKernel(_steps, _reads, _writes)


SCALED_MATMUL = ExternKernel(
    _scaled_steps, fuses_epilogue=_scaled_fuses_epilogue, epilogue_quantises=True
)
