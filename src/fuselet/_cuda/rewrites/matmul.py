"""Puts each matmul into a form that the tensor cores or a generated reduction can run.

    x @ w    for x: [1, K]        =>  (x[:, :, None] * w).sum(1), which runs as a GEMV
    x @ w    for w: [K, 50257]    =>  (x @ pad(w, 50264))[:, :50257]
    x @ w    for a quantised w    =>  skinny_matmul(x, w.T).sum(0), over the parts of K
    x @ x.T                       =>  where(row <= column, upper_gram(x), upper_gram(x).T)
    (a @ b).T                     =>  b.T @ a.T

Reductions over a padded result also run at the padded length, so that they load whole vectors.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from fuselet._compiler.lowering.graph import SkinnyMatmul
from fuselet._compiler.plan import Target
from fuselet._compiler.rewrites.rewriter import Op, Rewriter, Rules
from fuselet._compiler.tuning import Tuning
from fuselet._control.barrier import Barrier
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Operation
from fuselet._core.program import Atom
from fuselet._cuda.kernels.gemm.gram import UpperGram
from fuselet._cuda.kernels.gemm.mainloop import HALF_FLOATS
from fuselet._cuda.kernels.gemm.select import (
    ALIGNED_BYTES,
    BYTE_INTEGERS,
    UNWRAPPED_K,
    CublasScaledMatmul,
    as_sum,
    is_fp8_gemv,
    is_large_gram,
    is_skinny,
    is_tall_float32,
    is_wide_float32,
)
from fuselet._cuda.kernels.gemm.skinny_tiles import splits_for
from fuselet._cuda.rewrites.integer_matmul import narrowest, on_tensor_cores
from fuselet._primitives.arithmetic import Add, mul
from fuselet._primitives.elementwise import Convert, Elementwise, convert, less_equal, select
from fuselet._primitives.indexing import Gather
from fuselet._primitives.matmul import Matmul, swap_last
from fuselet._primitives.movement import (
    Broadcast,
    Reduction,
    Reshape,
    Slice,
    Transpose,
    View,
    broadcast_in_dim,
    iota,
    reduce_sum,
    reshape,
    take_slice,
)
from fuselet._primitives.packing import cropped, padded

_PADDED_TO = 8  # With this many elements, a 16-bit matmul and its float32 gradient pad alike.
_MAX_LOOKBACK = 12  # This many operations lie between logits and their cross entropy's gradient.


def _sizes(a: Array, b: Array) -> tuple[int, int, int]:
    return a.shape[-2], a.shape[-1], b.shape[-1]


def _is_decoded(rewriter: Rewriter, x: Array, lookback: int = _MAX_LOOKBACK) -> bool:
    """Whether `x` is a pointwise function of an array of bytes."""
    op = rewriter.producer(x, Operation) if lookback else None
    if x.dtype.itemsize == 1 or not (op and isinstance(op.primitive, Elementwise | View | Gather)):
        return x.dtype.itemsize == 1 and x.dtype != dtypes.bool_
    whole = (y for y in op.operands if 2 * y.size >= x.size)
    return any(_is_decoded(rewriter, y, lookback - 1) for y in whole)


def _is_plain_fp8(rewriter: Rewriter, x: Array) -> bool:
    """Whether `x` is only a conversion of FP8, which is cheap enough for a GEMV."""
    op = rewriter.producer(x, Operation)
    if op and isinstance(op.primitive, Convert | Transpose) and x.dtype.itemsize > 1:
        return _is_plain_fp8(rewriter, *op.operands)
    return x.dtype in (dtypes.float8_e4m3fn, dtypes.float8_e5m2)


def _has_byte_kernel(target: Target, matmul: Matmul, a: Array, b: Array) -> bool:
    """Whether cuBLASLt takes these bytes as they are, provided that they are K-major."""
    pair = {a.dtype, b.dtype}
    is_fp8 = dtypes.float8_e4m3fn in pair and pair <= {dtypes.float8_e4m3fn, dtypes.float8_e5m2}
    # The 8-bit tensor cores accumulate with fewer bits, which only a narrow result hides.
    is_fp8 &= target.capability >= (8, 9) and matmul.dtype in dtypes.NARROW_FLOATS
    is_aligned = not any(size % ALIGNED_BYTES for size in _sizes(a, b))
    return is_aligned and (is_fp8 or pair == {dtypes.int8})


def _as_skinny(
    target: Target, rewriter: Rewriter, matmul: Matmul, a: Array, b: Array
) -> Array | None:
    if a.dtype not in dtypes.FLOATS:
        a, b = narrowest(rewriter, a), narrowest(rewriter, b)
    m, k, n = _sizes(a, b)
    if min(m, n) > target.tuning.skinny_decoded_max_rows:  # No other limit on rows is higher.
        return None
    needs_copy = _is_decoded(rewriter, large := a if m > n else b)
    if a.ndim == 2 and is_fp8_gemv(m, k, n, target) and _is_plain_fp8(rewriter, large):
        return None
    if large.dtype.itemsize == 1 and _has_byte_kernel(target, matmul, a, b) and a.ndim == 2:
        needs_copy = (rewriter.producer(large, Transpose) is None) == (large is b)
    if not is_skinny(matmul, a.type, b.type, needs_copy, target.tuning):
        return None
    batch, operands = a.size // (m * k), [a, swap_last(b)]
    if a.dtype in dtypes.BYTE_FLOATS:
        operands = [convert(x, dtypes.bfloat16) for x in operands]
    rows, matrix = (reshape(x, (batch, *x.shape[-2:])) for x in operands[:: -1 if m > n else 1])
    splits = splits_for((batch, min(m, n), max(m, n), k), rows.dtype, target)
    sums = dtypes.int32 if a.dtype in BYTE_INTEGERS else dtypes.float32
    is_rounded = splits == 1 and sums == dtypes.float32 and matmul.dtype in HALF_FLOATS
    parts = SkinnyMatmul(matmul.dtype if is_rounded else sums, splits, m > n)(rows, matrix)
    total = reduce_sum(parts, [0]) if splits > 1 else parts
    return convert(reshape(total, (*a.shape[:-1], n)), matmul.dtype)


def _integers(rewriter: Rewriter, matmul: Matmul, a: Array, b: Array) -> Array | None:
    if a.dtype in dtypes.FLOATS:
        return None
    a, b = narrowest(rewriter, a), narrowest(rewriter, b)
    if matmul.dtype in dtypes.FLOATS:
        if not {a.dtype, b.dtype} <= BYTE_INTEGERS:
            wide = dtypes.widened(matmul.dtype)
            return matmul.replace(exact=True)(convert(a, wide), convert(b, wide))
        size = 4 if a.shape[-1] <= UNWRAPPED_K else 8  # No sum overflows this.
    else:
        size = 4 if matmul.dtype == dtypes.bool_ else matmul.dtype.itemsize
    wide = dtypes.int64 if size == 8 else dtypes.int32
    return convert(on_tensor_cores(a, b, wide, size), matmul.dtype)


def _as_reduction(
    tuning: Tuning, rewriter: Rewriter, matmul: Matmul, a: Array, b: Array
) -> Array | None:
    if (sum_class := as_sum(matmul, a.type, b.type, tuning)) is None:
        return None
    wide = dtypes.widened(max(matmul.dtype, a.dtype, key=lambda dtype: dtype.itemsize))
    if wide == dtypes.bool_:
        wide = dtypes.int32
    shape, stack = (*a.shape, b.shape[-1]), a.ndim - 2
    left = broadcast_in_dim(convert(a, wide), shape, range(stack + 2))
    right = broadcast_in_dim(convert(b, wide), shape, (*range(stack), stack + 1, stack + 2))
    return convert(sum_class((stack + 1,))(mul(left, right)), matmul.dtype)


def k_major(b: Array) -> Array:
    """The same matrices [..., K, N], read from a copy in which K is contiguous."""
    return swap_last(*Barrier().bind(swap_last(b)))


def _fit_dtypes(
    target: Target, rewriter: Rewriter, matmul: Matmul, a: Array, b: Array
) -> Array | None:
    if a.dtype in dtypes.BYTE_FLOATS:
        if not _has_byte_kernel(target, matmul, a, b):
            return matmul(convert(a, dtypes.bfloat16), convert(b, dtypes.bfloat16))
        if rewriter.producer(a, Transpose):  # They also need both operands to be K-major.
            return matmul(*Barrier().bind(a), b)
        if not rewriter.producer(b, Transpose):
            return matmul(a, k_major(b))
        results = [dtypes.bfloat16, dtypes.float16]
    elif matmul.dtype == dtypes.float64 != a.dtype:
        return matmul(convert(a, matmul.dtype), convert(b, matmul.dtype))
    else:
        results = [a.dtype]
    wide = dtypes.widened(a.dtype)
    if matmul.dtype in (*results, wide):
        return None
    return convert(matmul.replace(dtype=wide)(a, b), matmul.dtype)


def _pad_odd_sizes(
    tuning: Tuning, rewriter: Rewriter, matmul: Matmul, a: Array, b: Array
) -> Array | None:
    """The fast kernels need rows of whole 16-byte vectors."""
    m, _, n = _sizes(a, b)
    vector = ALIGNED_BYTES // a.dtype.itemsize
    pad_m, pad_k, pad_n = (
        -size % max(vector, _PADDED_TO) if size % vector else 0 for size in _sizes(a, b)
    )
    if not rewriter.producer(a, Transpose):  # Only an axis that is contiguous in memory matters.
        pad_m = 0
    elif not rewriter.producer(b, Transpose):
        pad_k = 0
    if a.size * n < tuning.pad_gemm_min_multiplies or not (pad_m or pad_k or pad_n):
        return None

    def grown(x: Array, *extra: int) -> Array:
        if transposed := rewriter.producer(x, Transpose):  # Pad the array that is in memory.
            (view, (source,)), more = transposed, (*[0] * (x.ndim - len(extra)), *extra)
            return view(grown(source, *[more[axis] for axis in view.inverse]))
        return padded(x, list(map(operator.add, x.shape[-len(extra) :], extra)))

    return cropped(matmul(grown(a, pad_m, pad_k), grown(b, pad_k, pad_n)), (m, n))


def _as_gram(
    target: Target, rewriter: Rewriter, matmul: Matmul, a: Array, b: Array
) -> Array | None:
    for axis, x, other in (1, a, b), (0, b, a):
        turned = rewriter.producer(other, Transpose)
        is_same = turned and rewriter.atom(*turned.operands) is rewriter.atom(x)
        if is_same and is_large_gram(matmul, a.type, target):
            upper = UpperGram(axis)(x)
            row, column = (iota(dtypes.int32, upper.shape, k) for k in (0, 1))
            return select(less_equal(row, column), upper, swap_last(upper))
    return None


def _k_major_float32(
    target: Target, rewriter: Rewriter, matmul: Matmul, a: Array, b: Array
) -> Array | None:
    """`wgmma` cannot transpose float32, so some matmuls get a copy of their smaller operand.

    Our GEMM needs both operands K-major. cuBLASLt takes half as long again if neither is, as for a
    weight's gradient.
    """
    if a.ndim != 2 or a.dtype != dtypes.float32 or rewriter.producer(b, Transpose):
        return None
    if not rewriter.producer(a, Transpose):
        return matmul(a, k_major(b)) if is_tall_float32(matmul, *_sizes(a, b), target) else None
    if not is_wide_float32(matmul, *_sizes(a, b), target):
        return None
    return matmul(a, k_major(b)) if b.size < a.size else matmul(*Barrier().bind(a), b)


def _transposed(rewriter: Rewriter, x: Array) -> Callable[[], Array] | None:
    """A function that computes `x.T` as `b.T @ a.T`, if `x` is a matmul with no other use."""
    match None if rewriter.is_shared(x) else rewriter.producer(x, Operation):
        case Op(Convert() as conversion, [source]):
            inner = _transposed(rewriter, source)
            return inner and (lambda: conversion(inner()))
        case Op(Slice(spans=[*stack, rows, columns]), [source]):
            whole = _transposed(rewriter, source)
            return whole and (lambda: take_slice(whole(), (*stack, columns, rows)))
        case Op(Matmul() as matmul, [a, b]):
            return lambda: matmul(swap_last(b), swap_last(a))
        case Op(CublasScaledMatmul() as scaled, operands):
            return lambda: scaled.transposed(*operands)
    return None


def _swap_operands(rewriter: Rewriter, view: Transpose, x: Array) -> Array | None:
    make = view.order in ((1, 0), (0, 2, 1)) and _transposed(rewriter, x)
    return make() if make else None


def rules(target: Target) -> Rules:
    return (
        (Matmul, partial(_as_skinny, target)),
        (Matmul, partial(_as_reduction, target.tuning)),
        (Matmul, _integers),
        (Matmul, partial(_fit_dtypes, target)),
        (Matmul, partial(_pad_odd_sizes, target.tuning)),
        (Matmul, partial(_as_gram, target)),
        (Matmul, partial(_k_major_float32, target)),
        (Transpose, _swap_operands),
    )


def _padding(rewriter: Rewriter, x: Array) -> int:
    """How many columns of padding were sliced off the rows that `x` is computed from, or 0."""
    level = [x] if x.ndim and x.shape[-1] % 4 else []
    for _ in range(_MAX_LOOKBACK):
        earlier: dict[Atom, Array] = {}
        for primitive, operands in filter(None, (rewriter.producer(y, Operation) for y in level)):
            if isinstance(primitive, Slice):
                length = operands[0].shape[-1]
                if length % 4 == 0 and 0 < length - x.shape[-1] < 16:
                    return length - x.shape[-1]
            elif isinstance(primitive, Elementwise | Reshape):
                earlier |= {rewriter.atom(y): y for y in operands if y.shape[-1:] == x.shape[-1:]}
        if not (level := list(earlier.values())):
            break
    return 0


def _reduce_padded_rows(rewriter: Rewriter, reduce: Reduction, x: Array) -> Array | None:
    by_rows, by_columns = reduce.axes == (x.ndim - 1,), reduce.axes == tuple(range(x.ndim - 1))
    if not (by_rows or by_columns) or not (padding := _padding(rewriter, x)):
        return None
    reduced = reduce(padded(x, [x.shape[-1] + padding], reduce.identity(x.dtype)))
    return reduced if by_rows else cropped(reduced, x.shape[-1:])


def _add_padded_bias(rewriter: Rewriter, add: Add, *terms: Array) -> Array | None:
    """Give the bias a padded copy. Otherwise, each element would need a guarded scalar load."""
    for rows, other in (terms, terms[::-1]):
        match rewriter.producer(other, Broadcast):
            case Op(broadcast, [bias]) if broadcast.axes == (rows.ndim - 1,):
                if not rewriter.producer(bias, Slice) and (padding := _padding(rewriter, rows)):
                    (copy,) = Barrier().bind(padded(bias, [bias.size + padding]))
                    return add(rows, broadcast(cropped(copy, bias.shape)))
    return None


PADDED_ROWS: Rules = ((Reduction, _reduce_padded_rows), (Add, _add_padded_bias))
