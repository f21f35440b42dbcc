"""Traced arrays, seen as functions of the index of a score.

The probabilities are numbered in the order in which the second matmul takes them. A *digit* is a
part of that number, and an array's *layout* lists the digits by which it is indexed, most
significant first. Going back through a reshape keeps a layout, a transpose permutes it, and a
broadcast drops digits. So no spelling of the axes matters, nor how many of them there are.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fuselet._control.checkpoint import Name
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.interpreter import Applied, applied_for
from fuselet._core.primitive import Primitive
from fuselet._core.types import Shape
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.movement import Broadcast, Reshape, Transpose

DEEPEST = 12  # Masks and biases are followed back through this many pointwise operations.


class NearMiss(Exception):
    """Why a softmax that is multiplied by a matrix stays as it is written."""


class Digit(NamedTuple):
    """`number // stride % size`. Its size is above 1."""

    stride: int
    size: int

    @property
    def end(self) -> int:
        return self.stride * self.size

    def overlaps(self, others: Iterable[Digit]) -> bool:
        return any(x.stride < self.end and self.stride < x.end for x in others)


Layout = tuple[Digit, ...]


def size_of(layout: Iterable[Digit]) -> int:
    return math.prod(digit.size for digit in layout)


def by_axis(layout: Layout, shape: Shape) -> list[Layout] | None:
    """The digits of each axis, or None if an axis ends at no whole part of a digit."""
    waiting, axes = list(layout), []
    for size in reversed(shape):
        own: Layout = ()
        while size > 1:
            stride, whole = waiting.pop()
            part = min(size, whole)
            if max(size, whole) % part:
                return None
            waiting += [Digit(stride * part, whole // part)] * (part < whole)
            own, size = (Digit(stride, part), *own), size // part
        axes.append(own)
    return axes[::-1]


def joined(axes: Iterable[Layout]) -> Layout:
    return tuple(digit for axis in axes for digit in axis)


def _merged(layout: Layout) -> Layout:
    merged: list[Digit] = []
    for digit in layout:
        is_next = bool(merged) and merged[-1].stride == digit.end
        merged.append(Digit(digit.stride, digit.size * merged.pop().size) if is_next else digit)
    return tuple(merged)


class Cases(NamedTuple):
    """The values of an array that depends on one `condition` alone. A constant has none."""

    condition: Value | None
    if_true: np.ndarray
    if_false: np.ndarray


class Value:
    """The array behind some views, and its layout."""

    def __init__(self, array: Array, layout: Layout) -> None:
        while True:
            step, axes = applied_for(array), by_axis(layout, array.shape)
            layout = layout if axes is None else joined(axes)
            match step and step.primitive:
                case Reshape() | Name():
                    pass
                case Transpose(inverse=order) | Broadcast(axes=order) if axes is not None:
                    layout = joined(axes[axis] for axis in order)
                case _:
                    break
            assert step is not None
            array = step.operands[0]
        self.array, self.layout, self.step = array, layout, step
        self.primitive: Primitive | None = step and step.primitive
        self._key = id(array), _merged(layout)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def axes(self) -> list[Layout]:
        if (axes := by_axis(self.layout, self.array.shape)) is None:
            raise NearMiss("a reshape mixes the axes of the scores")
        return axes

    @cached_property
    def operands(self) -> list[Value]:
        """Those of a pointwise operation. Any other has none."""
        if not (self.step and isinstance(self.primitive, Elementwise)):
            return []
        return [Value(x, self.layout if x.size > 1 else ()) for x in self.step.operands]

    def digits(self, depth: int = 6) -> Layout:
        """All that it changes with. Its array may have more, along which it repeats."""
        if not (depth and self.operands):
            return self.layout
        return tuple({digit: 0 for x in self.operands for digit in x.digits(depth - 1)})

    def cases(self, depth: int = DEEPEST) -> Cases | None:
        """Its two values, if it has no more. A boolean has them, perhaps as its own condition."""
        if isinstance(self.array, Literal):
            return Cases(None, self.array._data, self.array._data)
        parts: list[Cases] = []
        for operand in self.operands if depth else ():
            if not (part := operand.cases(depth - 1)):
                break
            parts.append(part)
        conditions = {part.condition for part in parts} - {None}
        if parts and len(parts) == len(self.operands) and len(conditions) < 2:
            assert self.primitive is not None
            with np.errstate(all="ignore"):
                sides = [x.if_true for x in parts], [x.if_false for x in parts]
                both = (self.primitive.run(*side)[0] for side in sides)
                return Cases(next(iter(conditions), None), *map(np.asarray, both))
        is_boolean = self.array.dtype == dtypes.bool_
        return Cases(self, np.array(True), np.array(False)) if is_boolean else None

    @cached_property
    def constant(self) -> float | None:
        found = self.cases()
        return float(found.if_true) if found and found.condition is None else None

    def is_a(self, *kinds: Any) -> bool:
        return isinstance(self.primitive, kinds)


def descends_from(arrays: Sequence[Array], ancestor: Applied) -> bool:
    """Whether any of the arrays was computed from the result of an operation."""
    waiting, seen = list(arrays), set()
    while waiting:
        step = applied_for(waiting.pop())
        if step is ancestor:
            return True
        if step and step.number > ancestor.number and step.number not in seen:
            seen.add(step.number)
            waiting += step.operands
    return False
