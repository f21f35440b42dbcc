"""Attention and its two derivatives from ordinary primitives, with all the scores in memory.

This defines what the kernels compute. The NumPy backend runs it, and derivatives beyond the first
go through it. Scores and probabilities are [B, H, T, S], in float32 or wider.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, reduce

from fuselet._composite.attention.options import FAINT, FP8_HEADROOM, SMALL_PEAK, Operands, Options
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.dtypes import DType
from fuselet._core.types import Shape, Type
from fuselet._primitives.arithmetic import absolute, add, ceil, clamp, div, maximum, mul, sub
from fuselet._primitives.bits import bit_and, bit_not, bit_xor, shift_right_logical
from fuselet._primitives.elementwise import (
    convert,
    equal,
    less,
    less_equal,
    not_equal,
    select,
    stop_gradient,
)
from fuselet._primitives.functions import exp, log
from fuselet._primitives.matmul import dot_general
from fuselet._primitives.movement import (
    concatenate,
    iota,
    reduce_sum,
    reshape,
    slice_axis,
    transpose,
    zeros,
)
from fuselet._primitives.packing import saturate
from fuselet._primitives.reduction import reduce_max

SWAP_ROWS_AND_HEADS = (0, 2, 1, 3)


def expanded(x: Array) -> Array:
    """Append axes of size 1 until there are four."""
    return reshape(x, (*x.shape, 1, 1, 1)[:4])


def summed_to(x: Array, shape: Shape) -> Array:
    """Sum over the axes along which `shape` would be broadcast to give that of `x`."""
    return reshape(reduce_sum(x, [a for a, size in enumerate(shape) if size != x.shape[a]]), shape)


def _scramble(x: Array) -> Array:
    """The hash of the same name in `attention/policy.cuh`."""
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        x = mul(bit_xor(x, shift_right_logical(x, shift)), factor)
    return bit_xor(x, shift_right_logical(x, 16))


class Decomposition:
    """One call of attention. It caches traced values, so it is valid within one trace only."""

    def __init__(self, options: Options, operands: Operands[Array]) -> None:
        self.options, self.operands = options, operands
        self.batches, self.queries, self.heads, _ = operands.q.shape
        _, self.keys, self.key_heads, _ = operands.k.shape
        self.dtype, self.wide = operands.q.dtype, dtypes.widened(operands.q.dtype)

    def forward(self) -> list[Array]:
        """The output and the log-sum-exp, which with a peak comes in two terms."""
        probabilities, terms = self._softmax
        if self.operands.scales is None:
            out = self._over_keys(self._dropped(probabilities), self.operands.v, self.dtype)
        else:
            out = self._output_in_fp8()
        if self.options.empty_is_nan:
            out = select(transpose(self._weights[3], SWAP_ROWS_AND_HEADS), math.nan, out)
        return [out, *(reshape(term, term.shape[:3]) for term in terms)]

    def tangents(self, dq: Array, dk: Array, dv: Array, dbias: Array | None = None) -> list[Array]:
        """The tangents of the output and the log-sum-exp."""
        q, k, v = self.operands.q, self.operands.k, self.operands.v
        probabilities, _ = self._softmax
        dscores = mul(add(self._pairs(dq, k), self._pairs(q, dk)), self.options.scale)
        dscores = self._along_products(dscores)
        dscores = self._masked(dscores if dbias is None else add(dscores, self._along_bias(dbias)))
        dlse = reduce_sum(mul(probabilities, dscores), (3,))
        dprobabilities = self._masked(mul(probabilities, sub(dscores, expanded(dlse))))
        dout = add(
            self._over_keys(self._dropped(dprobabilities), v, self.wide),
            self._over_keys(self._dropped(probabilities), dv, self.wide),
        )
        return [convert(dout, self.dtype), dlse]

    def gradients(
        self, out: Array, dout: Array, dlse: Array | None, bias_shape: Shape | None
    ) -> list[Array]:
        """The cotangents of q, k and v, and of a bias of some shape."""
        q, k, v = self.operands.q, self.operands.k, self.operands.v
        probabilities, _ = self._softmax
        dprobabilities = self._dropped(self._masked(self._pairs(dout, v)))
        if self.operands.scales is None:
            delta = reduce_sum(mul(probabilities, dprobabilities), (3,))
        else:  # As in the kernels, use the output, which includes the weights' FP8 rounding.
            terms = mul(convert(out, self.wide), convert(dout, self.wide))
            delta = reduce_sum(transpose(terms, SWAP_ROWS_AND_HEADS), (3,))
        delta = delta if dlse is None else sub(delta, dlse)
        dscores = self._masked(mul(probabilities, sub(dprobabilities, expanded(delta))))
        dqk = mul(self._along_products(dscores), self.options.scale)
        return [
            self._over_keys(dqk, k, self.dtype),
            self._over_queries(dqk, q),
            self._over_queries(self._dropped(probabilities), dout),
            *([] if bias_shape is None else [summed_to(self._along_bias(dscores), bias_shape)]),
        ]

    def alibi(self, slopes: Array) -> Array:
        """What ALiBi adds to the scores. It is linear in the slopes."""
        distance = convert(absolute(sub(self._position, self._key)), self.wide)
        return mul(expanded(slopes), mul(distance, -1))

    def needed(self) -> Array:
        """The pairs that may have any weight. Axes along which nothing changes have size 1."""
        options = self.options
        if not options.has_faint_pairs:
            assert self._visible is not None
            return self._visible
        nothing = zeros(Type((1, 1, 1, 1), self.wide))
        offsets = self._shifted(nothing, None if options.maps_bias else self._bias)
        floor = sub(expanded(reduce_max(offsets, (3,))), FAINT)
        return bit_and(bit_not(less(offsets, floor)), not_equal(offsets, -math.inf))

    def _output_in_fp8(self) -> Array:
        weights, peak, row_sum, _ = self._weights
        top = mul(peak, math.log2(math.e))
        lift = exp(mul(add(sub(top, ceil(top)), FP8_HEADROOM), math.log(2)))
        rounded = convert(saturate(mul(weights, lift), dtypes.float8_e4m3fn), self.wide)
        total = self._over_keys(self._dropped(rounded), self.operands.v, self.wide)
        return convert(div(total, transpose(mul(row_sum, lift), SWAP_ROWS_AND_HEADS)), self.dtype)

    @cached_property
    def _softmax(self) -> tuple[Array, list[Array]]:
        """The probabilities before dropout, and the terms of their log-sum-exp, [B, H, T, 1]."""
        weights, peak, row_sum, empty = self._weights
        rest = select(empty, -math.inf, log(row_sum))
        apart = select(less(absolute(peak), SMALL_PEAK), 0, peak)
        terms = [add(sub(peak, apart), rest), apart] if self.options.has_peak else [add(peak, rest)]
        return self._masked(div(weights, row_sum)), terms

    @cached_property
    def _weights(self) -> tuple[Array, Array, Array, Array]:
        """`exp(scores - peak)`, and each row's peak, sum (1 if empty) and whether it is empty."""
        function, sinks = self.options.score_map, self.operands.sinks
        mapped = function(self._products) if function else self._products
        scores = self._shifted(mapped, None if self.options.maps_bias else self._bias)

        rows = Type((*scores.shape[:3], 1), self.wide)
        peak = expanded(reduce_max(stop_gradient(scores), (3,))) if self.keys else zeros(rows)
        peak = peak if sinks is None else maximum(peak, stop_gradient(expanded(sinks)))
        peak = select(equal(peak, -math.inf), 0, peak)
        weights = exp(sub(scores, peak))
        row_sum = expanded(reduce_sum(weights, (3,)))
        row_sum = row_sum if sinks is None else add(row_sum, exp(sub(expanded(sinks), peak)))
        empty = equal(row_sum, 0)
        return weights, peak, select(empty, 1, row_sum), empty

    @cached_property
    def _bias(self) -> Array | None:
        return None if self.operands.bias is None else convert(self.operands.bias, self.wide)

    @cached_property
    def _products(self) -> Array:
        """What the map of the scores takes."""
        products = mul(self._pairs(self.operands.q, self.operands.k), self.options.scale)
        return add(products, self._bias) if self.options.maps_bias else products

    def _shifted(self, scores: Array, bias: Array | None) -> Array:
        """Apply all that follows the map: biases, and then masks."""
        fill, slopes = self.options.fill, self.operands.slopes
        scores = scores if bias is None else add(scores, bias)
        scores = scores if slopes is None else add(scores, self.alibi(slopes))
        if fill is None or self._visible is None:
            return self._if_visible(scores, -math.inf)
        kept = scores if fill.keeps_product else bias if fill.keeps_bias else None
        return select(self._visible, scores, fill.value if kept is None else add(kept, fill.value))

    def _along_products(self, changes: Array) -> Array:
        """Multiply by the derivative of the scores with respect to the scaled products."""
        function, fill = self.options.score_map, self.options.fill
        if function:
            changes = self._masked(mul(changes, function.with_slope(self._products)[1]))
        return changes if not fill or fill.keeps_product else self._if_visible(changes)

    def _along_bias(self, changes: Array) -> Array:
        fill = self.options.fill
        if self.options.maps_bias:
            return self._along_products(changes)
        return changes if not fill or fill.keeps_bias else self._if_visible(changes)

    def _if_visible(self, pairs: Array, hidden: float = 0) -> Array:
        return pairs if self._visible is None else select(self._visible, pairs, hidden)

    def _masked(self, pairs: Array) -> Array:
        """Zero the values of hidden pairs, even NaN."""
        return self._if_visible(pairs) if self.options.isolates else pairs

    @cached_property
    def _visible(self) -> Array | None:
        """The mask of the keys that each query attends to, or None if nothing is masked."""
        options, operands, key = self.options, self.operands, self._key
        reach = self.queries + self.keys
        conditions = [x for x in (operands.mask, operands.row_mask) if x is not None]
        if operands.bias is not None and options.isolates:
            conditions.append(not_equal(operands.bias, -math.inf))
        if operands.spans is not None:
            conditions += [less_equal(self._span(0), key), less(key, self._span(1))]
        if operands.q_lengths is not None:
            conditions.append(less(self._query, expanded(operands.q_lengths)))
        if operands.kv_lengths is not None:
            conditions.append(less(key, expanded(operands.kv_lengths)))
        if options.left is not None:
            conditions.append(less_equal(sub(self._position, min(options.left, reach)), key))
        if options.right is not None:
            conditions.append(less_equal(key, add(self._position, min(options.right, reach))))
        return reduce(bit_and, conditions) if conditions else None

    @cached_property
    def _query(self) -> Array:
        return iota(dtypes.int32, (1, 1, self.queries, 1), 2)

    @cached_property
    def _key(self) -> Array:
        return iota(dtypes.int32, (1, 1, 1, self.keys), 3)

    @cached_property
    def _position(self) -> Array:
        def count(lengths: Array | None, size: int) -> Array:
            whole = Literal(size, dtypes.int32)
            return whole if lengths is None else clamp(0, expanded(lengths), whole)

        if self.operands.spans is not None:
            return self._span(2)
        if not self.options.bottom_right:
            return self._query
        ahead = add(self._query, count(self.operands.kv_lengths, self.keys))
        return sub(ahead, count(self.operands.q_lengths, self.queries))

    def _span(self, field: int) -> Array:
        assert self.operands.spans is not None
        column = slice_axis(self.operands.spans, 2, field, field + 1)
        return reshape(column, (self.batches, 1, self.queries, 1))

    @cached_property
    def _kept(self) -> Array:
        if self.operands.keep is not None:
            return self.operands.keep
        assert self.operands.seeds is not None
        query, key = (convert(index, dtypes.uint32) for index in (self._query, self._key))
        row = _scramble(add(expanded(self.operands.seeds), query))
        return less_equal(self.options.drop_below, _scramble(bit_xor(row, mul(key, 0x9E3779B9))))

    def _dropped(self, weights: Array) -> Array:
        if not self.options.dropout and self.operands.keep is None:
            return weights
        return select(self._kept, mul(weights, self.options.kept_scale), 0)

    def _grouped(self, x: Array) -> Array:
        """[B, H, T, X] as [B, K, H / K * T, X], in the operands' dtype."""
        rows = self.heads // self.key_heads * self.queries
        return reshape(convert(x, self.dtype), (self.batches, self.key_heads, rows, x.shape[3]))

    def _with_keys(self, x: Array, like_keys: Array, axis: int, dtype: DType) -> Array:
        """Contract the last axis of x[B, H, T, X] with an axis of like_keys[B, S, K, D]."""
        axes = ((3,), (axis,)), ((0, 1), (0, 2))
        result = dot_general(self._grouped(x), like_keys, *axes, dtype, self.options.exact)
        return reshape(result, (*x.shape[:3], result.shape[3]))

    def _pairs(self, like_queries: Array, like_keys: Array) -> Array:
        return self._with_keys(
            transpose(like_queries, SWAP_ROWS_AND_HEADS), like_keys, 3, self.wide
        )

    def _over_keys(self, weights: Array, like_keys: Array, dtype: DType) -> Array:
        total = self._weighted(lambda x, out: self._with_keys(weights, x, 1, out), like_keys, dtype)
        return transpose(total, SWAP_ROWS_AND_HEADS)

    def _over_queries(self, weights: Array, like_queries: Array) -> Array:
        def matmul(rows: Array, dtype: DType) -> Array:
            axes = ((2,), (2,)), ((0, 1), (0, 1))
            return dot_general(self._grouped(weights), rows, *axes, dtype, self.options.exact)

        rows = self._grouped(transpose(like_queries, SWAP_ROWS_AND_HEADS))
        return transpose(self._weighted(matmul, rows, self.dtype), SWAP_ROWS_AND_HEADS)

    def _weighted(self, matmul: Callable[[Array, DType], Array], x: Array, dtype: DType) -> Array:
        """A weighted sum of the rows of `x`, in which a weight of 0 hides NaN and infinity too.

        One matmul sums the finite values, the weights of +inf, and those of -inf. NaN is both.
        """
        if not self.options.isolates:
            return matmul(x, dtype)
        below, above = less(x, math.inf), less(-math.inf, x)
        marks = (convert(bit_not(side), x.dtype) for side in (below, above))
        sums = matmul(concatenate([select(bit_and(below, above), x, 0), *marks], 3), self.wide)
        total, *met = (slice_axis(sums, 3, n * x.shape[3], (n + 1) * x.shape[3]) for n in range(3))
        for weight, infinity in zip(map(stop_gradient, met), (math.inf, -math.inf), strict=True):
            total = add(total, select(equal(weight, 0), 0, mul(weight, infinity)))
        return convert(total, dtype)
