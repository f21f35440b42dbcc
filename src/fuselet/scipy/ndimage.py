"""Reading images between their pixels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from fuselet import lax
from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.choices import Border
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import converted, promote_inexact, widen

__all__ = ["map_coordinates"]


def _inside(index: Array, size: int, mode: Border) -> Array:
    """The pixel that stands for a position, which may lie beyond an edge."""
    if mode == "wrap":
        return index % size
    if mode in ("constant", "nearest") or size == 1:
        return xp.clip(index, 0, size - 1)
    period = 2 * size - (2 if mode == "mirror" else 0)
    index = index % period
    return xp.minimum(index, period - (mode == "reflect") - index)


def _neighbours(coordinate: Array, order: int) -> list[tuple[Array, Array | int]]:
    """Along one axis, the positions that are read, with their weights."""
    at = widen(*promote_inexact(coordinate))
    if order == 0:
        return [(lax.round(at).astype(dtypes.int32), 1)]
    low = xp.floor(at)
    return [(low.astype(dtypes.int32), 1 - (at - low)), (low.astype(dtypes.int32) + 1, at - low)]


@eager_jit
def map_coordinates(
    input: ArrayLike,
    coordinates: Array | Sequence[ArrayLike],
    order: int,
    mode: Border = "constant",
    cval: ArrayLike = 0.0,
) -> Array:
    """The values at fractional positions, of which there is an array for each axis.

    `order` 0 takes the nearest pixel, and 1 interpolates linearly. `mode` continues the image.
    """
    one_of("map_coordinates", "order", order, (0, 1))
    one_of("map_coordinates", "mode", mode, Border)
    x = as_array(input)
    if len(coordinates) != x.ndim:
        raise ValueError(located(f"{x.type} needs {x.ndim} coordinates, not {len(coordinates)}."))
    terms = []
    for corner in itertools.product(*(_neighbours(as_array(c), order) for c in coordinates)):
        places, weights = zip(*corner, strict=True)
        read = [_inside(place, size, mode) for place, size in zip(places, x.shape, strict=True)]
        value = x.at[tuple(read)].get(wrap_negative_indices=False)
        for place, inside in zip(places, read, strict=True) if mode == "constant" else ():
            value = xp.where(place == inside, value, converted(cval, x.dtype))
        terms.append(math.prod(weights) * value if order else value)
    total = sum(terms[1:], terms[0])
    return (lax.round(total) if order and x.dtype in dtypes.INTEGERS else total).astype(x.dtype)


def __dir__() -> list[str]:
    return __all__
