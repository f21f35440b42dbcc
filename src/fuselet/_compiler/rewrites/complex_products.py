"""Lowers matmuls and convolutions of complex numbers to real ones.

    (a + bi) @ (c + di)      =>      [a, b] @ [c; -d]  +  ([a, b] @ [d; c]) i

A large stored matrix that meets a few vectors is read where it lies, as twice as many floats.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuselet._compiler.rewrites.complex_pairs import conjugated, is_real, on_complex
from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._composite.convolution import Convolution, FilterGradient
from fuselet._composite.ragged import Ragged
from fuselet._control.barrier import Alias
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import add, neg, sub
from fuselet._primitives.complex import MakeComplex, make_complex, parts, side_by_side
from fuselet._primitives.matmul import Matmul, swap_last
from fuselet._primitives.movement import SHORT_AXIS, Transpose, concatenate, split
from fuselet._primitives.packing import evens_and_odds

_DOMINANT = 4  # A matrix this many times the size of the other and of the result is not copied,
_LEAST_UNCOPIED = 1 << 18  # unless it is so small that the copy costs no more than a launch.


class AsFloats(Alias):
    """The memory of a complex array, as floats along a last axis of twice the length."""

    def types(self, *operands: Type) -> Sequence[Type]:
        (z,) = operands
        return [Type((*z.shape[:-1], 2 * z.shape[-1]), dtypes.real_of(z.dtype))]


def _stored(rewriter: Rewriter, z: Array) -> tuple[Array, bool, bool] | None:
    """The stored matrices behind `z`, and whether `z` transposes and conjugates them."""
    transposes = conjugates = False
    while True:
        turn = rewriter.producer(z, Transpose)
        if turn and turn.primitive.order == (*range(z.ndim - 2), z.ndim - 1, z.ndim - 2):
            z, transposes = turn.operands[0], not transposes
        elif (source := conjugated(rewriter, z)) is not None:
            z, conjugates = source, not conjugates
        else:
            return None if rewriter.producer(z, MakeComplex) else (z, transposes, conjugates)


def _rows_by_stored(times: Matmul, z: Array, w: Array, transposes: bool, conjugates: bool) -> Array:
    """A few rows times stored matrices, in one real product."""
    (a, b), (floats,), rows = parts(z), AsFloats().bind(w), z.ndim - 2
    halves = [z.shape[rows]] * 2
    if transposes:
        pairs = [(a, b), (b, neg(a))] if conjugates else [(a, neg(b)), (b, a)]
        both = concatenate([side_by_side(*pair) for pair in pairs], rows)
        return make_complex(*split(times(both, swap_last(floats)), halves, rows))
    products = split(times(concatenate([a, b], rows), floats), halves, rows)
    (ac, ad), (bc, bd) = map(evens_and_odds, products)
    if conjugates:
        return make_complex(add(ac, bd), sub(bc, ad))
    return make_complex(sub(ac, bd), add(bc, ad))


def _uncopied(rewriter: Rewriter, matmul: Matmul, z: Array, w: Array) -> Array | None:
    (m, k), n, large = z.shape[-2:], w.shape[-1], max(z, w, key=lambda x: x.size)
    if _DOMINANT * min(m, n) > min(k, max(m, n)) or large.size < _LEAST_UNCOPIED:
        return None
    if (stored := _stored(rewriter, large)) is None:
        return None
    source, transposes, conjugates = stored
    # A real matrix times one vector is never rounded to TF32 either.
    times = Matmul(dtypes.real_of(matmul.dtype), matmul.exact or min(m, n) == 1)
    if large is w:
        return _rows_by_stored(times, z, source, transposes, conjugates)
    return swap_last(_rows_by_stored(times, swap_last(w), source, not transposes, conjugates))


def _bilinear(rewriter: Rewriter, primitive: Any, z: Array, w: Array, *rest: Array) -> Array:
    """Four real products, or two if an operand is real. Those of an unused part are dropped."""
    times = primitive.replace(dtype=dtypes.real_of(primitive.dtype))
    (a, b), (c, d) = parts(z), parts(w)
    z_is_real, w_is_real = is_real(rewriter, z), is_real(rewriter, w)
    if z_is_real or w_is_real:
        return make_complex(times(a, c, *rest), times(*((a, d) if z_is_real else (b, c)), *rest))
    if z.size >= w.size:
        sums = [((a, b), (c, neg(d))), ((a, b), (d, c))]
    else:
        sums = [((a, neg(b)), (c, d)), ((b, a), (c, d))]
    is_gemm = isinstance(times, Matmul) and min(z.shape[-2], w.shape[-1]) > 1
    if is_gemm and z.shape[-1] > SHORT_AXIS:
        # Joining along K makes each part one GEMM. Both share the copy of the larger operand.
        last = z.ndim - 1
        results = [times(concatenate(x, last), concatenate(y, last - 1)) for x, y in sums]
    else:
        results = [add(times(x[0], y[0], *rest), times(x[1], y[1], *rest)) for x, y in sums]
    return make_complex(*results)


COMPLEX_PRODUCTS: Rules = (
    (Matmul, on_complex(_uncopied)),
    ((Matmul, Convolution, FilterGradient, Ragged), on_complex(_bilinear)),
)
