"""Rewrites of matrix products, into the forms that the tensor cores or our own reductions run."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from fuselet._compiler.plan import Target
from fuselet._compiler.rewrite import Rewriter, Rules
from fuselet._compiler.scaled import THIN, LibraryProduct
from fuselet._control.barrier import Barrier
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._primitives.arithmetic import mul
from fuselet._primitives.elementwise import Convert, convert
from fuselet._primitives.matmul import Matmul, swap_last
from fuselet._primitives.movement import (
    Slice,
    Transpose,
    broadcast_in_dim,
    pad,
    reduce_sum,
    take_slice,
)

_TINY = 1 << 12  # Multiplications that are cheaper to fuse than to give a launch of their own.
_WORTH_PADDING = 1 << 28  # Multiplications from which unaligned kernels cost more than a copy.
_ALIGNED_BYTES = 16
_PADDED_TO = 8  # Elements, so that a 16-bit product and its float32 gradient have equal rows.


def _sizes(a: Array, b: Array) -> tuple[int, int, int]:
    return a.shape[-2], a.shape[-1], b.shape[-1]


def _as_reduction(rewriter: Rewriter, product: Matmul, a: Array, b: Array) -> Array | None:
    """Thin products fuse with their neighbours this way, and integers have no library."""
    rows, depth, columns = _sizes(a, b)
    thin = min(rows, columns) <= THIN or depth == 1 or a.size * columns <= _TINY
    if not thin and {a.dtype, product.dtype} <= dtypes.FLOATS:
        return None
    wide = dtypes.widened(max(product.dtype, a.dtype, key=lambda dtype: dtype.itemsize))
    if wide == dtypes.bool_:
        wide = dtypes.int32
    shape, stack = (*a.shape, columns), a.ndim - 2
    left = broadcast_in_dim(convert(a, wide), shape, range(stack + 2))
    right = broadcast_in_dim(convert(b, wide), shape, (*range(stack), stack + 1, stack + 2))
    return convert(reduce_sum(mul(left, right), [stack + 1]), product.dtype)


def _fit_dtypes(
    target: Target, rewriter: Rewriter, product: Matmul, a: Array, b: Array
) -> Array | None:
    if a.dtype in dtypes.BYTE_FLOATS:
        pair = {a.dtype, b.dtype}
        native = dtypes.float8_e4m3fn in pair and pair <= {dtypes.float8_e4m3fn, dtypes.float8_e5m2}
        # The 8-bit tensor cores accumulate with fewer bits, which only a narrow result hides.
        native &= target.capability >= (8, 9) and product.dtype in dtypes.NARROW_FLOATS
        if not native or any(size % _ALIGNED_BYTES for size in _sizes(a, b)):
            return product(convert(a, dtypes.bfloat16), convert(b, dtypes.bfloat16))
        if rewriter.made_by(a, Transpose):  # They also need the contracted axis contiguous.
            return product(*Barrier().bind(a), b)
        if not rewriter.made_by(b, Transpose):
            return product(a, swap_last(*Barrier().bind(swap_last(b))))
        results = [dtypes.bfloat16, dtypes.float16]
    elif product.dtype == dtypes.float64 != a.dtype:
        return product(convert(a, product.dtype), convert(b, product.dtype))
    else:
        results = [a.dtype]
    wide = dtypes.widened(a.dtype)
    if product.dtype in (*results, wide):
        return None
    return convert(product.replace(dtype=wide)(a, b), product.dtype)


def _pad_odd_sizes(rewriter: Rewriter, product: Matmul, a: Array, b: Array) -> Array | None:
    """The fast kernels need rows of whole 16-byte vectors."""
    rows, _, columns = _sizes(a, b)
    vector = _ALIGNED_BYTES // a.dtype.itemsize
    more_rows, deeper, wider = (
        -size % max(vector, _PADDED_TO) if size % vector else 0 for size in _sizes(a, b)
    )
    if not rewriter.made_by(a, Transpose):  # Only an axis that is contiguous somewhere matters.
        more_rows = 0
    elif not rewriter.made_by(b, Transpose):
        deeper = 0
    if a.size * columns < _WORTH_PADDING or not (more_rows or deeper or wider):
        return None

    def grown(x: Array, *extra: int) -> Array:
        if made := rewriter.made_by(x, Transpose):  # Pad it as it lies in memory.
            more = (*[0] * (x.ndim - len(extra)), *extra)
            return made[0](grown(made[1][0], *[more[axis] for axis in made[0].inverse]))
        return pad(x, 0, [(0, 0, 0)] * (x.ndim - len(extra)) + [(0, n, 0) for n in extra])

    padded = product(grown(a, more_rows, deeper), grown(b, deeper, wider))
    return take_slice(padded, [(0, size, 1) for size in (*a.shape[:-2], rows, columns)])


def _transposed(rewriter: Rewriter, x: Array) -> Callable[[], Array] | None:
    """A way to make the transpose of a product that nothing else uses: `b.T @ a.T`."""
    if rewriter.is_shared(x):
        return None
    if conversion := rewriter.made_by(x, Convert):
        inner = _transposed(rewriter, conversion[1][0])
        return inner and (lambda: conversion[0](inner()))
    if cut := rewriter.made_by(x, Slice):
        whole, (*stack, rows, columns) = _transposed(rewriter, cut[1][0]), cut[0].spans
        return whole and (lambda: take_slice(whole(), (*stack, columns, rows)))
    if made := rewriter.made_by(x, Matmul):
        return lambda: made[0](*map(swap_last, reversed(made[1])))
    if scaled := rewriter.made_by(x, LibraryProduct):
        return lambda: scaled[0].transposed(*scaled[1])
    return None


def _swap_operands(rewriter: Rewriter, view: Transpose, x: Array) -> Array | None:
    if view.order not in ((1, 0), (0, 2, 1)):
        return None
    make = _transposed(rewriter, x)
    return make() if make else None


def product_rules(target: Target) -> Rules:
    return (
        (Matmul, _as_reduction),
        (Matmul, partial(_fit_dtypes, target)),
        (Matmul, _pad_odd_sizes),
        (Transpose, _swap_operands),
    )
