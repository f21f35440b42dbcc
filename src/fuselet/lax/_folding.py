"""Reducing with any associative function of scalars, given in Python."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from fuselet._api.vmap import vmap
from fuselet._core import dtypes, pytree
from fuselet._core.array import Array, as_array
from fuselet._core.pytree import PyTreeDef
from fuselet._core.source import located
from fuselet._primitives.movement import (
    broadcast_to,
    concatenate,
    reshape,
    slice_axis,
    transpose,
    without,
)
from fuselet.lax._arguments import agreeing


def _within(operand: Any, start: Any) -> Any:
    """For an operand of integers, a Python infinity means the extreme of their dtype."""
    dtype = as_array(operand).dtype
    is_infinite = type(start) is float and math.isinf(start) and dtype in dtypes.INTEGERS
    return dtypes.extremes(dtype)[start > 0] if is_infinite else start


def with_initial_values(
    name: str, operands: Any, initial: Any
) -> tuple[list[Array], list[Array], PyTreeDef]:
    """The arrays of a pytree, the scalars that their reductions start from, and its structure."""
    (leaves, structure), (starts, other) = pytree.flatten(operands), pytree.flatten(initial)
    if structure != other or not leaves:
        needs = "operands and initial values of one structure"
        raise ValueError(located(f"lax.{name} needs {needs}, not {structure} and {other}."))
    pairs = [agreeing(name, x, _within(x, y)) for x, y in zip(leaves, starts, strict=True)]
    arrays, scalars = zip(*pairs, strict=True)
    if len({x.shape for x in arrays}) > 1 or any(x.shape for x in scalars):
        needs = "operands of one shape, and scalars as initial values"
        raise TypeError(located(f"lax.{name} needs {needs}."))
    return list(arrays), list(scalars), structure


def fold(
    computation: Callable[[Any, Any], Any],
    arrays: Sequence[Array],
    initial: Sequence[Array],
    structure: PyTreeDef,
    axes: Sequence[int],
) -> Any:
    """Combine neighbours along `axes` until one is left, and then the initial value with that."""

    def combine(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        return structure.flatten_up_to(computation(*map(structure.unflatten, (left, right))))

    def rows(start: int, stop: int, step: int = 1) -> list[Array]:
        return [slice_axis(x, 0, start, stop, step) for x in arrays]

    whole = arrays[0].shape
    shape, count = without(whole, axes), math.prod(whole[axis] for axis in axes)
    order = (*sorted(axes), *without(range(len(whole)), axes))
    arrays = [reshape(transpose(x, order), (count, math.prod(shape))) for x in arrays]
    pairwise = vmap(vmap(combine))
    while (count := len(arrays[0])) > 1:
        merged = pairwise(rows(0, count - 1, 2), rows(1, count, 2))
        odd = zip(merged, rows(count - 1, count), strict=True)
        arrays = [concatenate(pair, 0) for pair in odd] if count % 2 else merged
    results = [broadcast_to(x, (1, math.prod(shape))) for x in initial]
    if count:
        results = pairwise(results, list(arrays))
    return structure.unflatten([reshape(x, shape) for x in results])
