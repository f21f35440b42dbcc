"""Rewrites of matrix products, into the forms that the tensor cores or our own reductions run.

Work on the rows of a padded product goes at their padded length, which whole vectors divide.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from fuselet._compiler.plan import Target
from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._compiler.tuning import Tuning
from fuselet._control.barrier import Barrier
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Operation
from fuselet._core.program import Atom
from fuselet._cuda.kernels.gemm.select import ALIGNED_BYTES, CublasScaledMatmul, as_sum
from fuselet._primitives.arithmetic import Add, mul
from fuselet._primitives.elementwise import Convert, Elementwise, convert
from fuselet._primitives.matmul import Matmul, swap_last
from fuselet._primitives.movement import (
    Broadcast,
    Reduction,
    Reshape,
    Slice,
    Transpose,
    broadcast_in_dim,
    take_slice,
)
from fuselet._primitives.packing import cropped, padded

_PADDED_TO = 8  # Elements, so that a 16-bit product and its float32 gradient have equal rows.


def _sizes(a: Array, b: Array) -> tuple[int, int, int]:
    return a.shape[-2], a.shape[-1], b.shape[-1]


def _as_reduction(
    tuning: Tuning, rewriter: Rewriter, product: Matmul, a: Array, b: Array
) -> Array | None:
    if (total := as_sum(product, a.type, b.type, tuning)) is None:
        return None
    wide = dtypes.widened(max(product.dtype, a.dtype, key=lambda dtype: dtype.itemsize))
    if wide == dtypes.bool_:
        wide = dtypes.int32
    shape, stack = (*a.shape, b.shape[-1]), a.ndim - 2
    left = broadcast_in_dim(convert(a, wide), shape, range(stack + 2))
    right = broadcast_in_dim(convert(b, wide), shape, (*range(stack), stack + 1, stack + 2))
    return convert(total((stack + 1,))(mul(left, right)), product.dtype)


def k_major(b: Array) -> Array:
    """The same matrices [..., K, N], read from a copy in which K is contiguous."""
    return swap_last(*Barrier().bind(swap_last(b)))


def _fit_dtypes(
    target: Target, rewriter: Rewriter, product: Matmul, a: Array, b: Array
) -> Array | None:
    if a.dtype in dtypes.BYTE_FLOATS:
        pair = {a.dtype, b.dtype}
        native = dtypes.float8_e4m3fn in pair and pair <= {dtypes.float8_e4m3fn, dtypes.float8_e5m2}
        # The 8-bit tensor cores accumulate with fewer bits, which only a narrow result hides.
        native &= target.capability >= (8, 9) and product.dtype in dtypes.NARROW_FLOATS
        if not native or any(size % ALIGNED_BYTES for size in _sizes(a, b)):
            return product(convert(a, dtypes.bfloat16), convert(b, dtypes.bfloat16))
        if rewriter.producer(a, Transpose):  # They also need the contracted axis contiguous.
            return product(*Barrier().bind(a), b)
        if not rewriter.producer(b, Transpose):
            return product(a, k_major(b))
        results = [dtypes.bfloat16, dtypes.float16]
    elif product.dtype == dtypes.float64 != a.dtype:
        return product(convert(a, product.dtype), convert(b, product.dtype))
    else:
        results = [a.dtype]
    wide = dtypes.widened(a.dtype)
    if product.dtype in (*results, wide):
        return None
    return convert(product.replace(dtype=wide)(a, b), product.dtype)


def _pad_odd_sizes(
    tuning: Tuning, rewriter: Rewriter, product: Matmul, a: Array, b: Array
) -> Array | None:
    """The fast kernels need rows of whole 16-byte vectors."""
    rows, _, columns = _sizes(a, b)
    vector = ALIGNED_BYTES // a.dtype.itemsize
    more_rows, deeper, wider = (
        -size % max(vector, _PADDED_TO) if size % vector else 0 for size in _sizes(a, b)
    )
    if not rewriter.producer(a, Transpose):  # Only an axis that is contiguous somewhere matters.
        more_rows = 0
    elif not rewriter.producer(b, Transpose):
        deeper = 0
    if a.size * columns < tuning.pad_gemm_min_multiplies or not (more_rows or deeper or wider):
        return None

    def grown(x: Array, *extra: int) -> Array:
        if made := rewriter.producer(x, Transpose):  # Pad it as it lies in memory.
            more = (*[0] * (x.ndim - len(extra)), *extra)
            return made[0](grown(made[1][0], *[more[axis] for axis in made[0].inverse]))
        return padded(x, list(map(operator.add, x.shape[-len(extra) :], extra)))

    whole = product(grown(a, more_rows, deeper), grown(b, deeper, wider))
    return cropped(whole, (rows, columns))


def _transposed(rewriter: Rewriter, x: Array) -> Callable[[], Array] | None:
    """A way to make the transpose of a product that nothing else uses: `b.T @ a.T`."""
    if rewriter.is_shared(x):
        return None
    if conversion := rewriter.producer(x, Convert):
        inner = _transposed(rewriter, conversion[1][0])
        return inner and (lambda: conversion[0](inner()))
    if cut := rewriter.producer(x, Slice):
        whole, (*stack, rows, columns) = _transposed(rewriter, cut[1][0]), cut[0].spans
        return whole and (lambda: take_slice(whole(), (*stack, columns, rows)))
    if made := rewriter.producer(x, Matmul):
        return lambda: made[0](*map(swap_last, reversed(made[1])))
    if scaled := rewriter.producer(x, CublasScaledMatmul):
        return lambda: scaled[0].transposed(*scaled[1])
    return None


def _swap_operands(rewriter: Rewriter, view: Transpose, x: Array) -> Array | None:
    if view.order not in ((1, 0), (0, 2, 1)):
        return None
    make = _transposed(rewriter, x)
    return make() if make else None


def rules(target: Target) -> Rules:
    return (
        (Matmul, partial(_as_reduction, target.tuning)),
        (Matmul, partial(_fit_dtypes, target)),
        (Matmul, partial(_pad_odd_sizes, target.tuning)),
        (Transpose, _swap_operands),
    )


_REACH = 12  # Operations between the product and the gradient of its cross entropy.


def _padding(rewriter: Rewriter, x: Array) -> int:
    """How much was cut off the ends of the rows that `x` is made from, if that is a little."""
    level = [x] if x.ndim and x.shape[-1] % 4 else []
    for _ in range(_REACH):
        earlier: dict[Atom, Array] = {}
        for made in filter(None, (rewriter.producer(y, Operation) for y in level)):
            if isinstance(made[0], Slice):
                length = made[1][0].shape[-1]
                if length % 4 == 0 and 0 < length - x.shape[-1] < 16:
                    return length - x.shape[-1]
            elif isinstance(made[0], Elementwise | Reshape):
                earlier |= {rewriter.atom(y): y for y in made[1] if y.shape[-1:] == x.shape[-1:]}
        if not (level := list(earlier.values())):
            break
    return 0


def _reduce(rewriter: Rewriter, total: Reduction, x: Array) -> Array | None:
    along, down = (total.axes == axes for axes in ((x.ndim - 1,), tuple(range(x.ndim - 1))))
    if not (along or down) or not (padding := _padding(rewriter, x)):
        return None
    totals = total(padded(x, [x.shape[-1] + padding], total.identity(x.dtype)))
    return totals if along else cropped(totals, x.shape[-1:])


def _add_bias(rewriter: Rewriter, add: Add, *terms: Array) -> Array | None:
    """The bias gets a padded copy, or each of its elements would be loaded alone, under a guard."""
    for rows, other in (terms, terms[::-1]):
        spread = rewriter.producer(other, Broadcast)
        if spread is None or spread[0].axes != (rows.ndim - 1,):
            continue
        (bias,) = spread[1]
        if not rewriter.producer(bias, Slice) and (padding := _padding(rewriter, rows)):
            (copy,) = Barrier().bind(padded(bias, [bias.size + padding]))
            return add(rows, spread[0](cropped(copy, bias.shape)))
    return None


PADDED_ROWS: Rules = ((Reduction, _reduce), (Add, _add_bias))
