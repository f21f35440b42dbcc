"""Running sums, products, maxima and minima along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Operation, Tangents
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._primitives import movement
from fuselet._primitives.arithmetic import Smooth, maximum, minimum, mul
from fuselet._primitives.movement import concatenate, replaced, reshape, slice_axis
from fuselet._primitives.promotion import like, widen

Kind = Literal["sum", "product", "max", "min"]
_UFUNCS = {"sum": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}
_COMBINERS: dict[str, Smooth] = {"product": mul, "max": maximum, "min": minimum}

Dual = tuple[Array, Array]  # Values and their tangents.


class Cumulative(Operation):
    """Each element combined with all before it, or after it. Narrow floats run in float32."""

    kind: Kind
    axis: int
    reverse: bool = False

    def type(self, x: Type) -> Type:
        if x.dtype not in (dtypes.ALL if self.kind in ("max", "min") else dtypes.NUMBERS):
            advice = "Convert it with astype."
            raise TypeError(located(f"a cumulative {self.kind} does not accept {x}. {advice}"))
        return x

    def numpy(self, x: np.ndarray) -> np.ndarray:
        # NumPy adds one by one; float64 makes that as exact as the tree that a GPU sums in.
        summing_floats = self.kind == "sum" and x.dtype in dtypes.FLOATS
        wide = dtypes.float64 if summing_floats else dtypes.widened(x.dtype)
        flipped = (self.axis,) if self.reverse else ()
        running = _UFUNCS[self.kind].accumulate(np.flip(x, flipped).astype(wide), self.axis, wide)
        return np.flip(running, flipped).astype(x.dtype, copy=False)

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        x, dx = primals[0], tangents[0]
        assert dx is not None
        if self.kind == "sum":
            return self(dx)
        flipped = (self.axis,) if self.reverse else ()
        x, dx = (movement.reverse(widen(value), flipped) for value in (x, dx))
        _, running = _scan_duals(_COMBINERS[self.kind], (x, dx), self.axis)
        return like(movement.reverse(running, flipped), result)

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        if self.kind != "sum":
            return super().cotangents(cotangent, x)
        return [self.replace(reverse=not self.reverse)(cotangent)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return self.replace(axis=self.axis + 1)(*operands)


def _interleave(even: Array, odd: Array, axis: int) -> Array:
    pairs, shape = odd.shape[axis], odd.shape
    columns = (*shape[: axis + 1], 1, *shape[axis + 1 :])
    both = [reshape(x, columns) for x in (slice_axis(even, axis, 0, pairs), odd)]
    woven = reshape(concatenate(both, axis + 1), replaced(shape, axis, 2 * pairs))
    if even.shape[axis] == pairs:
        return woven
    return concatenate([woven, slice_axis(even, axis, pairs, pairs + 1)], axis)


def _scan_duals(combiner: Smooth, dual: Dual, axis: int) -> Dual:
    """A parallel prefix scan of values and tangents: combine pairs, recurse, then fill in."""
    size = dual[0].shape[axis]
    if size < 2:
        return dual

    def part(whole: Dual, *span: int) -> Dual:
        return slice_axis(whole[0], axis, *span), slice_axis(whole[1], axis, *span)

    def combine(a: Dual, b: Dual) -> Dual:
        result = combiner(a[0], b[0])
        return result, combiner.tangent((a[0], b[0]), (a[1], b[1]), result)

    odd = _scan_duals(combiner, combine(part(dual, 0, size - 1, 2), part(dual, 1, size, 2)), axis)
    later = combine(part(odd, 0, (size - 1) // 2), part(dual, 2, size, 2))
    value, tangent = (
        _interleave(concatenate([first, evens], axis), odds, axis)
        for first, evens, odds in zip(part(dual, 0, 1), later, odd, strict=True)
    )
    return value, tangent


def cumulative(kind: Kind, x: Array, axis: int, reverse: bool = False) -> Array:
    """The running sum, product, max or min along an axis, which is counted from zero."""
    return Cumulative(kind, axis, reverse)(x)
