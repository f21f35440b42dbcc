"""Resampling, in which each new pixel is a weighted sum of a few old ones, axis by axis.

Its transpose goes through the same weights from the other side, so both are gathers. The weights
are computed on the device, from distances that are exact integers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from fuselet._composite.base import CompositeOperation
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling
from fuselet._core.primitive import Tangents
from fuselet._core.sharding_rule import ShardingRule, axis_by_axis
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import absolute, add, clamp, div, mul, sub
from fuselet._primitives.bits import bit_and
from fuselet._primitives.elementwise import convert, equal, less, less_equal, select
from fuselet._primitives.functions import sin
from fuselet._primitives.indexing import Gather, take_along
from fuselet._primitives.movement import broadcast_in_dim, iota, reduce_sum, reshape


def _triangle(distance: Array) -> Array:
    return sub(1, distance)


def _cubic(slope: float, distance: Array) -> Array:
    """Keys' cubic, which has this slope at a distance of 1."""
    near = sub(mul(sub(mul(distance, slope + 2), 1), distance), 1)
    far = mul(mul(sub(distance, 2), sub(distance, 2)), slope)
    return mul(sub(distance, 1), select(less(distance, 1), near, far))


def _lanczos(radius: int, distance: Array) -> Array:
    angle = mul(select(equal(distance, 0), 1, distance), math.pi)
    both = div(mul(sin(angle), sin(div(angle, radius))), div(mul(angle, angle), radius))
    return select(equal(distance, 0), 1, both)


# Each curve gives the weights at distances that are below its radius.
CURVES: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "linear": (1, _triangle),
    "cubic": (2, partial(_cubic, -0.5)),
    "cubic_pytorch": (2, partial(_cubic, -0.75)),
    "lanczos3": (3, partial(_lanczos, 3)),
    "lanczos5": (5, partial(_lanczos, 5)),
}


class Scaling(NamedTuple):
    """How one axis is resampled. The method is "nearest", "area" or the name of a curve.

    An offset runs from an old pixel's centre to a new one's. Its unit makes it an integer: an old
    pixel is `2 * new` wide, and a new pixel `2 * old`.
    """

    old: int
    new: int
    method: str
    antialias: bool
    transposed: bool = False  # Then it makes the old pixels from the new ones.

    @property
    def sizes(self) -> tuple[int, int]:
        """Those of the operand and of the result."""
        return (self.new, self.old) if self.transposed else (self.old, self.new)

    @property
    def unit(self) -> int:
        """The offset at which a curve's distance is 1."""
        return 2 * (max(self.old, self.new) if self.antialias else self.new)

    @property
    def reach(self) -> int:
        """Only the offsets from `-reach` up to `reach` have weight."""
        boxes = {"nearest": self.new, "area": self.old + self.new}
        return boxes.get(self.method) or CURVES[self.method][0] * self.unit

    @property
    def taps(self) -> int:
        return ceiling(self.reach, self.sizes[1])

    def sources(self) -> tuple[Array, Array, Array]:
        """`[taps, results]`: the old pixel, the new pixel and the offset of each term."""
        given, made = self.sizes
        is_large = 2 * given * made + 4 * (self.reach + given + made) >= 1 << 30
        dtype, shape = dtypes.int64 if is_large else dtypes.int32, (self.taps, made)
        tap, own = iota(dtype, shape, 0), iota(dtype, shape, 1)
        # Division rounds towards zero, so `taps` pixels are added to keep the dividend positive.
        start = given - self.reach + (2 * self.taps + 1) * made - self.transposed
        other = add(sub(div(add(mul(own, 2 * given), start), 2 * made), self.taps), tap)
        old, new = (own, other) if self.transposed else (other, own)
        offsets = add(sub(mul(new, 2 * self.old), mul(old, 2 * self.new)), self.old - self.new)
        return old, new, offsets

    def curve(self, offsets: Array, dtype: DType) -> Array:
        size = absolute(offsets)
        if self.method == "nearest":
            inside = bit_and(less_equal(-self.reach, offsets), less(offsets, self.reach))
            return convert(inside, dtype)
        if self.method == "area":
            return convert(clamp(0, sub(self.reach, size), 2 * min(self.sizes)), dtype)
        weights = CURVES[self.method][1](div(convert(size, dtype), self.unit))
        return select(less(size, self.reach), weights, 0)

    def terms(self, dtype: DType) -> tuple[Array, Array]:
        """`[taps, results]`: the element that each term takes, and its weight before scaling."""
        old, new, offsets = self.sources()
        weights = self.curve(offsets, dtype)
        if self.method == "cubic_pytorch":  # The edge pixels repeat outwards.
            for edge, beyond in (0, 1), (0, 2), (self.old - 1, -1), (self.old - 1, -2):
                more = self.curve(add(offsets, 2 * self.new * beyond), dtype)
                weights = add(weights, select(equal(old, edge), more, 0))
        return new if self.transposed else old, weights

    def scales(self, dtype: DType) -> Array:
        """The factors that make each new pixel's weights add up to 1 within the image."""
        old, weights = self.terms(dtype)
        exists = bit_and(less_equal(0, old), less(old, self.old))
        return div(1, reduce_sum(select(exists, weights, 0), [0]))

    def resampled(self, x: Array, axis: int) -> Array:
        if self.method == "nearest" and not self.transposed:
            return take_along(x, axis, reshape(self.sources()[0], (self.new,)))
        dtype = dtypes.widened(x.dtype)
        sources, weights = self.terms(dtype)
        if self.method != "nearest":
            scales = self._replace(transposed=False).scales(dtype)
            weights = mul(weights, Gather(0)(scales, sources) if self.transposed else scales)
        # A term without weight reads outside the array, and so gets zero even beside a NaN.
        seen = take_along(x, axis, select(equal(weights, 0), -1, sources))
        weights = broadcast_in_dim(weights, seen.shape, [axis, axis + 1])
        return reduce_sum(mul(convert(seen, dtype), weights), [axis])


class Resample(CompositeOperation):
    """It takes floats, unless the method is "nearest". Neither it nor its operand is empty."""

    scalings: tuple[Scaling | None, ...]  # One for each axis, or None if the axis stays.

    def type(self, x: Type) -> Type:
        axes = zip(self.scalings, x.shape, strict=True)
        return x.with_shape(tuple(scaling.sizes[1] if scaling else n for scaling, n in axes))

    def decompose(self, *operands: Array) -> Sequence[Array]:
        (x,), steps = operands, [(axis, s) for axis, s in enumerate(self.scalings) if s]
        # A pass along an inner axis loads no vectors, so it runs where the array is smallest.
        shrinking = [(axis, s) for axis, s in steps if s.sizes[1] < s.sizes[0]]
        growing = [step for step in reversed(steps) if step not in shrinking]
        y = reduce(lambda y, step: step[1].resampled(y, step[0]), shrinking + growing, x)
        return [convert(y, x.dtype, x.weak_type)]

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        turned = (s and s._replace(transposed=not s.transposed) for s in self.scalings)
        return [Resample(tuple(turned))(cotangent)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return Resample((None, *self.scalings))(*operands)

    def sharding_rule(self, x: Type) -> ShardingRule:
        return axis_by_axis([x], [axis for axis, scaling in enumerate(self.scalings) if scaling])
