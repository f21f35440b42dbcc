"""From a matmul that may end an attention to the call of the fused primitive."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from fuselet._composite.attention.handwritten.axes import Axes
from fuselet._composite.attention.handwritten.chain import (
    Added,
    Hidden,
    Scores,
    Weights,
    channels,
    factor_of,
    weights_of,
)
from fuselet._composite.attention.handwritten.masks import Mask, factors_of
from fuselet._composite.attention.handwritten.offsets import (
    HUGE,
    offsets_of,
    summed,
    with_masks_apart,
)
from fuselet._composite.attention.handwritten.values import (
    Digit,
    Layout,
    NearMiss,
    Value,
    by_axis,
    joined,
    size_of,
)
from fuselet._composite.attention.options import FUSED_DTYPES, LARGEST_HEAD, Operands, Options
from fuselet._composite.attention.primitives import Attention, pad_heads
from fuselet._composite.attention.score_map import ScoreMap
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.config import context
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling
from fuselet._core.interpreter import state
from fuselet._core.program import Program
from fuselet._core.source import users_line
from fuselet._primitives.arithmetic import div, mul
from fuselet._primitives.elementwise import convert, select
from fuselet._primitives.matmul import Matmul, users_matmul
from fuselet._primitives.movement import reshape, slice_axis, transpose
from fuselet._primitives.reduction import reduce_max

T = TypeVar("T")

_FEWEST_KEYS = 32
# Microseconds on an H200: a block's step over 128 x 128 pairs, and a pair whose score is stored.
_TILE_TIME, _PAIR_TIME, _BLOCKS = 1.5, 6e-6, 132


def users_product(dtype: DType, exact: bool) -> Callable[[Array, Array], Array]:
    """The matmul for a product that a user wrote, which gives way to attention if it ends one."""
    return partial(_product, users_matmul()(dtype, exact))


def _product(matmul: Matmul, a: Array, b: Array) -> Array:
    now, source = context(), state.source
    is_off = now.disable_attention_fusion or now.checks_values or state.interpreter.is_eager
    if is_off or a.dtype not in dtypes.FLOATS or not (a.size and b.size) or a.shape[-1] == 1:
        return matmul(a, b)
    try:
        found = _attention(matmul, a, b, 0)
        found = _attention(matmul, b, a, 1) if found is None else found
    except NearMiss as miss:
        found, line = None, source or users_line()
        state.source = line and line._replace(near_miss=str(miss))
    try:
        return matmul(a, b) if found is None else found
    finally:
        state.source = source


def near_misses(program: Program) -> Iterator[tuple[str, str]]:
    """The line of each matmul that takes a softmax and was not fused with it, and the reason."""
    for equation in program.equations:
        if equation.source and equation.source.near_miss:
            yield str(equation.source), equation.source.near_miss
        for body in equation.primitive.programs:
            yield from near_misses(body)


def _attention(matmul: Matmul, probabilities: Array, values: Array, side: int) -> Array | None:
    """`side` says which operand of the matmul may hold the probabilities."""
    count, whole = probabilities.size, (Digit(1, probabilities.size),)
    *stack, rows, (keys,) = _swapped(by_axis(whole, probabilities.shape) or [], side)
    if not (weights := weights_of(Value(probabilities, whole), keys)):
        return None
    scores = Scores(weights.scores, count)
    assert scores.product.step is not None
    first = scores.product.primitive
    assert isinstance(first, Matmul)
    *first_stack, left, right = scores.product.axes
    depth = channels(count, scores.product.step.operands[0].shape[-1])
    width = channels(count, values.shape[-2 if side else -1])
    sides = [*first_stack, left, depth], [*first_stack, depth, right]
    q, k = map(Value, scores.product.step.operands, map(joined, sides))
    q, k = (k, q) if keys.overlaps(left) else (q, k)
    if keys.overlaps(q.layout):
        raise NearMiss("the softmax is along an axis that both operands of the first matmul have")
    v = Value(values, joined(_swapped([*stack, (keys,), width], side)))
    call = _Call(weights, scores, (q, k, v), count, keys)
    out = call.output(depth, width, first.exact or matmul.exact)
    out = call.axes.restored(out, joined(_swapped([*stack, rows, width], side)), width)
    result = matmul.type(*_swapped([probabilities.type, values.type], side))
    return convert(reshape(out, result.shape), result.dtype, result.weak_type)


def _swapped(items: list[T], side: int) -> list[T]:
    return [*items[:-2], items[-1], items[-2]] if side else items


class _Call:
    def __init__(
        self, weights: Weights, scores: Scores, qkv: tuple[Value, ...], count: int, keys: Digit
    ) -> None:
        if weights.refusal:
            raise NearMiss(weights.refusal)
        self.weights, self.scores = weights, scores
        self.qkv, self.factors = zip(*map(factor_of, qkv), strict=True)
        self.steps = [term for step in scores.later for term in with_masks_apart(step)]
        masks = [step for step in self.steps if isinstance(step, Hidden)]
        if not weights.is_shifted:  # The exponential of a huge fill is 0.
            self.steps = [
                x._replace(fill=-math.inf)
                if isinstance(x, Hidden) and isinstance(x.fill, float) and x.fill <= -HUGE
                else x
                for x in self.steps
            ]
        hiding = [y.value for x in masks for y in factors_of(x.visible)]
        kept = [y.value for x in (*weights.selected, *weights.multiplied) for y in factors_of(x)]
        terms = (*self.steps, *scores.inner, *(x.fill for x in masks))
        biases = [x.value for x in terms if isinstance(x, Added)]
        others = [*kept, *biases, *(factor for factor, _ in scores.factors)]
        if any(map(scores.follows, (*hiding, *others, self.qkv[2]))):
            raise NearMiss("a mask, a bias or the values are computed from the scores")
        cuts = joined((*x.layout, *x.digits()) for x in (*hiding, *others))
        digits = (joined(x.digits() for x in each) for each in (hiding, biases))
        self.axes = Axes(count, keys, self.qkv, next(digits), next(digits), cuts)

    def output(self, depth: Layout, width: Layout, exact: bool) -> Array:
        """`[batch, queries, heads, channels]`."""
        axes, scores, weights = self.axes, self.scores, self.weights
        dtype = self._dtype()
        self._check_sizes(size_of(depth), size_of(width))
        q, k = self._scaled(
            axes.like_queries(self.qkv[0], depth), axes.like_keys(self.qkv[1], depth)
        )
        q, k, v = (pad_heads(convert(x, dtype)) for x in (q, k, axes.like_keys(self.qkv[2], width)))
        bias, mask, fill, slopes = offsets_of(self.steps, axes)
        if scores.inner and (bias is not None or slopes is not None or (fill and fill.keeps_bias)):
            raise NearMiss("the scores get biases both before and after a map")
        bias = summed(scores.inner, axes) if scores.inner else bias
        selected, dropout = Mask(weights.selected, axes), Mask(weights.multiplied, axes)
        kept = list(dict.fromkeys([*selected.factors, *dropout.factors]))
        if fill is None:  # What is hidden has no weight to drop.
            kept = [factor for factor in kept if factor not in mask.factors]
        operands = Operands(q, k, v, bias, *mask.operands(), dropout.array(kept), slopes)
        is_covered = fill is None and bias is None and set(mask.factors) <= set(selected.factors)
        may_be_empty = bias is not None or not (fill or mask.leaves_keys or is_covered)
        scale = weights.scale * self.factors[2]
        options = Options(
            scores.scale * self.factors[0] * self.factors[1],
            mask.left,
            mask.right,
            extras=operands.extras,
            exact=exact and dtype == dtypes.float32,
            deterministic=context().deterministic,
            score_map=ScoreMap(tuple(scores.map)) if scores.map else None,
            maps_bias=bool(scores.inner),
            fill=fill,
            handwritten=True,
            empty_is_nan=weights.empty_is_nan and may_be_empty,
        )
        if operands.keep is not None:
            options, scale = replace(options, keep_scale=scale), 1.0
        out = slice_axis(Attention(options).bind(*operands.present)[0], 3, 0, size_of(width))
        if options.empty_is_nan and (chosen := selected.whole()) is not None:
            out = select(
                _like_operand(reshape(reduce_max(chosen, (3,)), (*chosen.shape[:3], 1))), out, 0
            )
        return out if scale == 1 else mul(convert(out, dtypes.float32), scale)

    def _dtype(self) -> DType:
        """The kernels round the probabilities to this, so the source must have rounded as much."""
        given = {x.array.dtype for x in self.qkv}
        between = self.scores.dtypes | self.weights.dtypes
        if others := (given | between) - {*FUSED_DTYPES}:
            raise NearMiss(f"the kernels take bfloat16, float16 and float32, not {others.pop()}")
        return given.pop() if len(given) == 1 and given <= between else dtypes.float32

    def _check_sizes(self, depth: int, width: int) -> None:
        axes = self.axes
        if max(depth, width) > LARGEST_HEAD:
            raise NearMiss(f"the kernels take heads of up to {LARGEST_HEAD} channels")
        keys, slots = size_of(axes.keys), size_of((*axes.batch, *axes.key_heads))
        group = size_of(axes.heads) // size_of(axes.key_heads)
        steps = group * ceiling(size_of(axes.queries), 128) + 1
        # In the backward pass a block takes 128 keys, and goes through all of their queries.
        fused = ceiling(slots * ceiling(keys, 128), _BLOCKS) * steps * _TILE_TIME
        is_decoding = size_of(axes.queries) <= 16 and keys >= 128
        if keys < _FEWEST_KEYS or (fused > 3 * axes.count * _PAIR_TIME + 60 and not is_decoding):
            raise NearMiss("with so few keys, it is faster to store the scores")

    def _scaled(self, q: Array, k: Array) -> tuple[Array, Array]:
        """With the arrays that multiply the scores, such as a temperature for each head."""
        for value, divides in self.scores.factors:
            table, apply = _like_operand(self.axes.table(value)), div if divides else mul
            if table.shape[3] == 1:
                q = apply(convert(q, dtypes.float32), convert(table, dtypes.float32))
            elif table.shape[1] == 1 and table.shape[2] in (1, k.shape[2]):
                table = transpose(table, (0, 3, 2, 1))
                k = apply(convert(k, dtypes.float32), convert(table, dtypes.float32))
            else:
                raise NearMiss("the scores are multiplied by an array of both queries and keys")
        return q, k


def _like_operand(table: Array) -> Array:
    return transpose(table, (0, 2, 1, 3))
