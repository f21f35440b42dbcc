"""Shapes and axes as users write them: one integer or several, and counted from either end."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from fuselet._core.source import located
from fuselet._core.types import Shape

Axes = int | Sequence[int] | None


def is_sequence(value: Any) -> bool:
    """Whether a value is a collection. Strings and scalar arrays are not."""
    return type(value) is tuple or (
        isinstance(value, Iterable)
        and not isinstance(value, str)
        and getattr(value, "ndim", None) != 0
    )


def integers(values: Any) -> tuple[int, ...]:
    """One integer or a sequence of them, as a tuple."""
    return tuple(map(operator.index, values if is_sequence(values) else (values,)))


def as_shape(shape: Any) -> Shape:
    sizes = integers(shape)
    if sizes and min(sizes) < 0:
        raise TypeError(located(f"the sizes of a shape cannot be negative, as in {sizes}."))
    return sizes


def as_axis(axis: int, ndim: int) -> int:
    """An axis counted from zero."""
    axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        raise ValueError(located(f"axis {axis} is out of bounds for an array of {ndim} axes."))
    return axis % ndim


def as_axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    """Distinct axes counted from zero, in the order given. None means all of them."""
    if axis is None:
        return tuple(range(ndim))
    axes = tuple(as_axis(one, ndim) for one in integers(axis))
    if len(set(axes)) < len(axes):
        raise ValueError(located(f"an axis is repeated in {axis}."))
    return axes
