"""Running sums, products, maxima and minima along one axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Operation, Tangents
from fuselet._core.sharding_rule import ShardingRule, axis_by_axis
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._primitives import movement
from fuselet._primitives.arithmetic import Smooth, maximum, minimum, mul
from fuselet._primitives.movement import concatenate, replaced, reshape, slice_axis
from fuselet._primitives.promotion import like, widen

Kind = Literal["sum", "product", "max", "min"]
_UFUNCS = {"sum": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}
COMBINERS: dict[str, Smooth] = {"product": mul, "max": maximum, "min": minimum}

Pair = tuple[Array, ...]  # Such as values and their tangents, or the parts of complex numbers.


class Cumulative(Operation):
    """Each element combined with all before it, or after it. Narrow floats run in float32."""

    kind: Kind
    axis: int
    reverse: bool = False

    def type(self, x: Type) -> Type:
        if x.dtype not in (dtypes.COMPUTED if self.kind in ("max", "min") else dtypes.NUMBERS):
            advice = "Convert it with astype."
            raise TypeError(located(f"a cumulative {self.kind} does not accept {x}. {advice}"))
        return x

    def numpy(self, x: np.ndarray) -> np.ndarray:
        # NumPy adds one by one; float64 makes that as exact as the tree that a GPU sums in.
        wide = dtypes.widest(x.dtype) if self.kind == "sum" else dtypes.widened(x.dtype)
        flipped = (self.axis,) if self.reverse else ()
        running = _UFUNCS[self.kind].accumulate(np.flip(x, flipped).astype(wide), self.axis, wide)
        return np.flip(running, flipped).astype(x.dtype, copy=False)

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        x, dx = primals[0], tangents[0]
        assert dx is not None
        if self.kind == "sum":
            return self(dx)
        combiner = COMBINERS[self.kind]

        def combine(a: Pair, b: Pair) -> Pair:
            value = combiner(a[0], b[0])
            return value, combiner.tangent((a[0], b[0]), (a[1], b[1]), value)

        _, running = scan_pairs(combine, (widen(x), widen(dx)), self.axis, self.reverse)
        return like(running, result)

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        if self.kind != "sum":
            return super().cotangents(cotangent, x)
        return [self.replace(reverse=not self.reverse)(cotangent)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return self.replace(axis=self.axis + 1)(*operands)

    def sharding_rule(self, x: Type) -> ShardingRule:
        return axis_by_axis([x], [self.axis])


def _interleave(even: Array, odd: Array, axis: int) -> Array:
    pairs, shape = odd.shape[axis], odd.shape
    columns = (*shape[: axis + 1], 1, *shape[axis + 1 :])
    both = [reshape(x, columns) for x in (slice_axis(even, axis, 0, pairs), odd)]
    woven = reshape(concatenate(both, axis + 1), replaced(shape, axis, 2 * pairs))
    if even.shape[axis] == pairs:
        return woven
    return concatenate([woven, slice_axis(even, axis, pairs, pairs + 1)], axis)


def scan_pairs(
    combine: Callable[[Pair, Pair], Pair], pair: Pair, axis: int, reverse: bool = False
) -> Pair:
    """A parallel prefix scan of some arrays together: combine neighbours, recurse, then fill in."""
    size = pair[0].shape[axis]
    if size < 2:
        return pair
    if reverse:
        flipped = tuple(movement.reverse(x, [axis]) for x in pair)
        return tuple(movement.reverse(y, [axis]) for y in scan_pairs(combine, flipped, axis))

    def part(whole: Pair, *span: int) -> Pair:
        return tuple(slice_axis(x, axis, *span) for x in whole)

    odd = scan_pairs(combine, combine(part(pair, 0, size - 1, 2), part(pair, 1, size, 2)), axis)
    later = part(pair, 2, size, 2)
    later = combine(part(odd, 0, (size - 1) // 2), later) if size > 2 else later
    return tuple(
        _interleave(concatenate([first, evens], axis), odds, axis)
        for first, evens, odds in zip(part(pair, 0, 1), later, odd, strict=True)
    )


def cumulative(kind: Kind, x: Array, axis: int, reverse: bool = False) -> Array:
    """The running sum, product, max or min along an axis, which is counted from zero."""
    return Cumulative(kind, axis, reverse)(x)
