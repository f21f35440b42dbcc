"""Which digits of a score's number are the batch, the heads and the queries."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise

from fuselet._composite.attention.handwritten.values import (
    Digit,
    Layout,
    NearMiss,
    Value,
    joined,
    size_of,
)
from fuselet._core.array import Array
from fuselet._primitives.movement import broadcast_in_dim, reshape, take_slice, transpose


class Axes:
    """Any choice is right. This one keeps the operands' axes together, so that none is copied."""

    def __init__(
        self,
        count: int,
        keys: Digit,
        qkv: Sequence[Value],
        masks: Layout,
        biases: Layout,
        others: Layout,
    ) -> None:
        """It takes the digits that masks and biases change with, and `others` that tables have."""
        q, k, v = (x.layout for x in qkv)
        given = (*q, *k, *v, *masks, *others, keys)
        cuts = sorted({1, count}.union(*((x.stride, x.end) for x in given if x.stride < count)))
        if any(high % low for low, high in pairwise(cuts)):
            raise NearMiss("two operands split an axis of the scores in ways that do not agree")
        self.count = count
        self._digits = [Digit(low, high // low) for low, high in pairwise(cuts)][::-1]
        self.keys = self.refined([keys])
        ordered = dict.fromkeys([*self.refined(q), *self._digits])
        rest = [x for x in ordered if x not in self.keys and x.stride < count]
        shared = tuple(x for x in rest if x.overlaps((*k, *v)))
        self.batch = shared[:-1] or shared
        # Copying the operands costs less than repeating a bias, such as one for each window.
        self.batch = tuple(x for x in self.batch if not x.overlaps(biases)) or self.batch
        self.key_heads = tuple(x for x in shared if x not in self.batch)
        kinds = groupby(rest, lambda x: (x not in shared, x.overlaps(masks)))
        runs = [(is_masked, tuple(run)) for (is_row, is_masked), run in kinds if is_row]
        self.queries: Layout = max(runs, key=lambda x: (x[0], size_of(x[1])), default=(0, ()))[1]
        group = (x for x in rest if x not in (*shared, *self.queries))
        self.heads = (*self.key_heads, *group)

    def refined(self, layout: Iterable[Digit]) -> Layout:
        """The same layout, cut wherever any operand's is. Channels stay as they are."""
        parts = ([x for x in self._digits if x.overlaps([digit])] or [digit] for digit in layout)
        return joined(map(tuple, parts))

    def like_queries(self, value: Value, channels: Layout) -> Array:
        return self._arranged(value, self.batch, self.queries, self.heads, channels)

    def like_keys(self, value: Value, channels: Layout) -> Array:
        return self._arranged(value, self.batch, self.keys, self.key_heads, channels)

    def table(self, value: Value) -> Array:
        """`[batch, heads, queries, keys]`, with a size of 1 where the value does not change."""
        digits, groups = value.digits(), (self.batch, self.heads, self.queries, self.keys)
        changing = (x if any(digit.overlaps(digits) for digit in x) else () for x in groups)
        return self._arranged(value, *changing)

    def restored(self, out: Array, layout: Layout, channels: Layout) -> Array:
        """`out[batch, queries, heads, channels]` with an axis for each digit of a layout."""
        digits = (*self.batch, *self.queries, *self.heads, *channels)
        split = reshape(out, [digit.size for digit in digits])
        return transpose(split, [digits.index(digit) for digit in self.refined(layout)])

    def _arranged(self, value: Value, *groups: Layout) -> Array:
        """With an axis for each group. It must not change with any digit that they leave out."""
        wanted, own = joined(groups), self.refined(value.layout)
        if any(x.stride >= self.count for x in own):  # Channels may come in parts too.
            parts = sorted((x for x in own if x.stride >= self.count), reverse=True)
            if size_of(parts) != size_of(groups[-1]):
                raise NearMiss("an operand repeats along its channels")
            wanted = (*joined(groups[:-1]), *parts)
        if size_of(own) != value.array.size:
            raise NearMiss("a mask or a bias splits an axis of the scores in a way of its own")
        array = reshape(value.array, [digit.size for digit in own])
        array = take_slice(array, [(0, x.size if x in wanted else 1, 1) for x in own])
        kept = [digit for digit in own if digit in wanted]
        places = sorted(map(wanted.index, kept))
        array = reshape(array, [digit.size for digit in kept])
        array = transpose(array, [kept.index(wanted[place]) for place in places])
        array = broadcast_in_dim(array, [digit.size for digit in wanted], places)
        return reshape(array, list(map(size_of, groups)))
