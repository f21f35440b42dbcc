"""The fused (flash) attention primitives. `options.py` describes their operands.

Differentiating `Attention` gives the linear `AttentionJvp`, which transposes to
`AttentionBackward`. So `grad` runs two fused kernels and keeps only the output and its log-sum-exp.
Forward mode and higher derivatives go through the decomposition.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import cast

from fuselet._composite.attention.decomposition import (
    SWAP_ROWS_AND_HEADS,
    Decomposition,
    expanded,
    summed_to,
)
from fuselet._composite.attention.options import HEAD_MULTIPLE, TABLES, Options
from fuselet._composite.base import Composite
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Axis, Batched, Linear, Primitive, Tangents
from fuselet._core.sharding_rule import Blocks, ShardingRule
from fuselet._core.types import Shape, Type
from fuselet._primitives.arithmetic import add, mul, sub
from fuselet._primitives.elementwise import convert, equal, select
from fuselet._primitives.functions import exp
from fuselet._primitives.movement import (
    all_mapped,
    broadcast_to,
    merge_into,
    move_axis,
    or_zeros,
    pad,
    reshape,
    split_axis,
    stacked,
    transpose,
    zeros,
)
from fuselet._transforms.edit import stage_whole

# Where the heads lie in each operand and result. The batch always comes first.
_HEAD_AXES = {
    **dict.fromkeys(("q", "k", "v", "out"), 2),
    **dict.fromkeys((*TABLES, "slopes", "sinks", "seeds", "lse", "peak"), 1),
}
_BATCH, _HEADS = range(2)  # The labels of the sharding rules.


def pad_heads(x: Array) -> Array:
    """Pad the heads with zeros to a size that the kernels take."""
    return pad(x, 0, [(0, 0, 0)] * 3 + [(0, -x.shape[3] % HEAD_MULTIPLE, 0)])


class FusedAttention(Composite):
    options: Options

    def plain(self, operands: Sequence[Array]) -> Decomposition:
        return Decomposition(self.options, self.options.named(operands))

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        """The mapped axis joins the batch axis."""
        rows = operands[0].shape[mapped[0]]
        names = ("q", "k", "v", *self.options.extras, *[""] * len(operands))

        def merged(name: str, x: Array, is_mapped: bool) -> Array:
            if name in TABLES and not is_mapped and x.shape[0] == 1:
                return x
            x = x if is_mapped else stacked(x, axis.size)
            rest = x.shape[2:]
            return reshape(broadcast_to(x, (axis.size, rows, *rest)), (axis.size * rows, *rest))

        results = self.with_batch_size(axis.size * rows).bind(*map(merged, names, operands, mapped))
        types = self.types(
            *(x.type.with_shape(x.shape[flag:]) for x, flag in zip(operands, mapped, strict=True))
        )
        unmerged = [
            summed_to(reshape(y, (axis.size, rows, *y.shape[1:])), (axis.size, *type.shape))
            for y, type in zip(results, types, strict=True)
        ]
        return unmerged, [True] * len(unmerged)

    def with_batch_size(self, rows: int) -> Primitive:
        """The same primitive for a batch axis of size `rows`."""
        return self

    def by_rows_and_heads(
        self, operands: Sequence[Type], later: Sequence[str], results: Sequence[str]
    ) -> ShardingRule:
        """The sharding rule, given what the operands after the extras and the results are like."""

        def labels(name: str, x: Type) -> tuple[int | None, ...]:
            known = {0: _BATCH, _HEAD_AXES.get(name): _HEADS}
            return tuple(known.get(axis) if size > 1 else None for axis, size in enumerate(x.shape))

        given = list(map(labels, ("q", "k", "v", *self.options.extras, *later), operands))
        made = list(map(labels, results, self.types(*operands)))
        return ShardingRule(given, made, [_BATCH, _HEADS], is_product=True)


def _forward_types(q: Type, v: Type) -> list[Type]:
    batches, queries, heads, _ = q.shape
    out = Type((batches, queries, heads, v.shape[3]), q.dtype)
    return [out, Type((batches, heads, queries), dtypes.widened(q.dtype))]


class Attention(FusedAttention):
    """From (q, k, v, *extras) to (out, lse, [peak])."""

    def types(self, *operands: Type) -> Sequence[Type]:
        out, lse = _forward_types(operands[0], operands[2])
        return [out if name == "out" else lse for name in self.options.results]

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return self.plain(operands).forward()

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        """The mapped axis takes the place of a single head, which needs no copy in any layout."""
        is_single = operands[0].shape[-2] == 1 and mapped[1] == mapped[2]
        if not (is_single and axis.size and set(self.options.extras) <= set(TABLES)):
            return super().batch(operands, mapped, axis)
        given = [*all_mapped(operands[:1], mapped[:1], axis.size), *operands[1:]]
        for n, place in enumerate([2, 2, 2, *[1] * len(self.options.extras)]):
            given[n] = merge_into(given[n], 0, place) if mapped[n] or not n else given[n]
        out, *terms = self.bind(*given)
        places = [(out, 2), *((y, 1) for y in terms)]
        unmerged = [move_axis(split_axis(y, place, axis.size), place, 0) for y, place in places]
        return unmerged, [True] * len(unmerged)

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        out, lse, *peak = results = self.bind(*primals)
        given, dgiven = self.options.named(primals), self.options.named(tangents)
        dqkv = [or_zeros(dx, x.type) for x, dx in zip(primals[:3], tangents, strict=False)]
        dbias = [] if dgiven.bias is None else [convert(dgiven.bias, lse.dtype)]
        if dgiven.slopes is not None:
            dbias = [reduce(add, dbias, self.plain(primals).alibi(dgiven.slopes))]
        dout, dlse = AttentionJvp(self.options).bind(*primals, *results, *dqkv, *dbias)
        if given.sinks is not None and dgiven.sinks is not None:
            dsink = mul(_sink_probability(given.sinks, lse, *peak), expanded(dgiven.sinks))
            lost = mul(convert(out, lse.dtype), transpose(dsink, SWAP_ROWS_AND_HEADS))
            lost = select(equal(out, 0), 0, lost)  # The cotangent of padding may be NaN.
            dout, dlse = sub(dout, convert(lost, out.dtype)), add(dlse, reshape(dsink, lse.shape))
        return results, (dout, dlse, *[None] * len(peak))

    def sharding_rule(self, *operands: Type) -> ShardingRule:
        return self.by_rows_and_heads(operands, (), self.options.results)

    def partial_eval(
        self, operands: Sequence[Array], unknown: Sequence[bool]
    ) -> Sequence[Array] | None:
        """The output is linear in the values, and the log-sum-exp does not depend on them."""
        if sum(unknown) > unknown[2]:
            return None
        _, *terms = self.bind(*operands[:2], zeros(operands[2].type), *operands[3:])
        return [stage_whole(self, operands)[0], *terms]

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        if [n for n, x in enumerate(operands) if isinstance(x, Type)] != [2]:
            return super().transpose(cotangents, operands)
        given = [zeros(x) if isinstance(x, Type) else x for x in operands]
        results = self.bind(*given)
        dout = or_zeros(cotangents[0], results[0].type)
        dv = AttentionBackward(self.options).bind(*given, *results, dout)[2]
        return [None, None, dv, *[None] * len(self.options.extras)]


def _sink_probability(sinks: Array, lse: Array, *peak: Array) -> Array:
    """The probability that each query gives to its sink, [B, H, T, 1]."""
    terms = (*peak, select(equal(lse, -math.inf), 0, lse))
    return exp(reduce(sub, map(expanded, terms), expanded(sinks)))


class AttentionJvp(FusedAttention):
    """From (q, k, v, *extras, out, lse, [peak], dq, dk, dv, [dbias]) to (dout, dlse)."""

    def types(self, *operands: Type) -> Sequence[Type]:
        return _forward_types(operands[0], operands[2])

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return self.plain(operands).tangents(*operands[self.options.saved :])

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        count = self.options.saved
        saved, linear = cast(Sequence[Array], operands[:count]), operands[count:]
        dout, dlse = cotangents
        bias_shape = linear[3].shape if len(linear) > 3 else None
        if bias_shape and self.options.deterministic:  # The kernels would sum with atomics.
            bias_shape = (*saved[-1].shape, saved[1].shape[1])
        incoming = [
            or_zeros(dout, saved[self.options.arity].type),
            *([] if dlse is None else [dlse]),
        ]
        gradients = AttentionBackward(self.options, bias_shape).bind(*saved, *incoming)
        pairs = zip(gradients, linear, strict=True)
        wanted = [summed_to(g, x.shape) if isinstance(x, Type) else None for g, x in pairs]
        return [*[None] * count, *wanted]

    def sharding_rule(self, *operands: Type) -> ShardingRule:
        later = *self.options.results, "q", "k", "v", "bias"
        return self.by_rows_and_heads(operands, later, ("out", "lse"))


class AttentionBackward(FusedAttention):
    """From (q, k, v, *extras, out, lse, [peak], dout, [dlse]) to (dq, dk, dv, [dbias])."""

    bias_shape: Shape | None = None  # The shape of dbias, if it is wanted.

    def types(self, *operands: Type) -> Sequence[Type]:
        wide = dtypes.widened(operands[0].dtype)
        dbias = [Type(self.bias_shape, wide)] if self.bias_shape else []
        return [*(x.strong for x in operands[:3]), *dbias]

    def decompose(self, *operands: Array) -> Sequence[Array]:
        dout, *dlse = operands[self.options.saved :]
        out = operands[self.options.arity]
        return self.plain(operands).gradients(out, dout, dlse[0] if dlse else None, self.bias_shape)

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        count = self.options.saved
        saved, linear = cast(Sequence[Array], operands[:count]), operands[count:]
        incoming = map(or_zeros, cotangents, self.types(*(x.type for x in saved)))
        pairs = zip(AttentionJvp(self.options).bind(*saved, *incoming), linear, strict=False)
        return [*[None] * count, *(dx if isinstance(x, Type) else None for dx, x in pairs)]

    def with_batch_size(self, rows: int) -> Primitive:
        return self.replace(bias_shape=(rows, *self.bias_shape[1:])) if self.bias_shape else self

    def sharding_rule(self, *operands: Type) -> ShardingRule:
        later = *self.options.results, "out", "lse"
        return self.by_rows_and_heads(operands, later, ("q", "k", "v", "bias"))

    def on_blocks(self, blocks: Blocks, *operands: Array) -> Sequence[Array]:
        return self.replace(bias_shape=self.bias_shape and blocks.shapes[3]).bind(*operands)
