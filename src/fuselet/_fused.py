"""The order of the rows in a fused weight, such as a QKV projection.

A plain layer has one part after another. A layer that is split over ranks has them interleaved in
groups, so that any block of whole groups has its share of each part, however many ranks there are.
The shapes are the same. So wherever arrays go by name, an interleaved one comes with a mark: an
empty array whose name gives the order, as in `qkv.weight:interleaved=64,64,64`.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from fuselet import numpy as jnp
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.types import Shape

Parts = tuple[int, ...]  # The rows that one group has of each part. Empty for the plain order.

_MARK = re.compile(r"(.*):interleaved=([1-9]\d*(?:,[1-9]\d*)+)", re.DOTALL)
_ROW_AXES = {"weight": -2, "bias": -1}  # Layers may be stacked along leading axes.


def interleaved(x: Any, parts: Parts) -> Any:
    """A weight or a bias, from one part after another to one group after another."""
    if x is None or len(parts) < 2:
        return x
    groups = len(x) // sum(parts)
    pieces = jnp.split(x, [groups * end for end in itertools.accumulate(parts[:-1])])
    by_group = [piece.reshape(groups, -1, *x.shape[1:]) for piece in pieces]
    return jnp.concatenate(by_group, 1).reshape(x.shape)


def by_part(x: Any, parts: Parts) -> Any:
    """The inverse of `interleaved`, for all of a weight or for one rank's block."""
    if x is None or len(parts) < 2:
        return x
    if len(x) % sum(parts):
        problem = f"a rank's {len(x)} rows of a fused weight do not divide into groups of {parts}."
        raise ValueError(located(f"{problem} The key heads must divide over the ranks."))
    groups = x.reshape(-1, sum(parts), *x.shape[1:])
    pieces = jnp.split(groups, list(itertools.accumulate(parts[:-1])), 1)
    return jnp.concatenate([piece.reshape(-1, *x.shape[1:]) for piece in pieces])


def marks(orders: Mapping[str, Parts]) -> dict[str, Array]:
    """The marks of the arrays with these names and orders."""
    names = (f"{name}:interleaved={','.join(map(str, parts))}" for name, parts in orders.items())
    return {name: jnp.zeros(0, jnp.float32) for name in names}


def unmarked(names: Iterable[str]) -> list[str]:
    """The names that are not marks."""
    return [name for name in names if not _MARK.fullmatch(str(name))]


def marked_orders(names: Iterable[str]) -> dict[str, Parts]:
    """The inverse of `marks`. Other names are passed over."""
    found = filter(None, (_MARK.fullmatch(str(name)) for name in names))
    return {mark[1]: tuple(map(int, mark[2].split(","))) for mark in found}


def reordering(name: str, shape: Shape, old: Parts, new: Parts) -> tuple[Array, int]:
    """The indices and the axis with which `take` puts an array's rows into a new order."""
    axis = _ROW_AXES.get(name.rpartition(".")[2])
    if axis is None or len(shape) < -axis or any(shape[axis] % (sum(x) or 1) for x in (old, new)):
        problem = (
            f"the rows of `{name}` lie in another order, and only a weight's or a bias's move."
        )
        raise ValueError(located(f"{problem} Load it into a model that is split as its own was."))
    return interleaved(by_part(jnp.arange(shape[axis]), old), new), axis
