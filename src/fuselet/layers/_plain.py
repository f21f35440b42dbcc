"""Layers without parameters: dropout, reshapes and constants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeVar

from fuselet import nn
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_axis, integers
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._module import Module
from fuselet.nn._linear import check_probability
from fuselet.quant._operands import rounded

_Value = TypeVar("_Value")


class Dropout(Module):
    """Zeroes each element with probability `p` and divides the others by `1 - p`, until `eval`."""

    p: float = 0.5
    inference: bool = False

    def __post_init__(self) -> None:
        check_probability(self.p)

    def __call__(self, x: ArrayLike, *, key: Array | None = None) -> Array:
        return nn.dropout(x, self.p, key=key, training=not self.inference)


class Flatten(Module):
    """Merges the axes from `start_axis` to `end_axis`, both included."""

    start_axis: int = 1
    end_axis: int = -1

    def __call__(self, x: ArrayLike) -> Array:
        x = as_array(x)
        start, stop = as_axis(self.start_axis, x.ndim), as_axis(self.end_axis, x.ndim) + 1
        if start >= stop:
            raise ValueError(located(f"{self} has its axes in the wrong order for {x.type}."))
        return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])


class Reshape(Module):
    """Gives its input a new shape, in which one size may be -1."""

    shape: tuple[int, ...]

    def __init__(self, shape: int | Sequence[int]) -> None:
        self.shape = integers(shape)

    def __call__(self, x: ArrayLike) -> Array:
        return as_array(x).reshape(self.shape)


class Identity(Module):
    """Returns its input."""

    def __call__(self, x: _Value) -> _Value:
        return x


class ConstantScale(Module):
    """Multiplies by a number that is not trained."""

    scale: float

    def __init__(self, scale: float) -> None:
        self.scale = float(scale)

    def __call__(self, x: ArrayLike) -> Array:
        return as_array(x) * self.scale


class Quantize(Module):
    """Rounds its input, its gradient or both by `quant.autocast`'s recipe, if there is one."""

    forward: bool = True
    backward: bool = False

    def __call__(self, x: ArrayLike, *, key: Array | None = None) -> Array:
        return rounded(x, self.forward, self.backward, key)
