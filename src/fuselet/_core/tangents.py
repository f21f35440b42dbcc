"""Lists of tangents. A None in one is a symbolic zero, which is never passed to a program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

from fuselet._core.array import Array
from fuselet._core.flags import split_list
from fuselet._core.primitive import Linear

_Item = TypeVar("_Item")


def fill_nones(flags: Iterable[bool], items: Iterable[_Item]) -> list[_Item | None]:
    """The items at the flagged positions, and None elsewhere."""
    source = iter(items)
    return [next(source) if flag else None for flag in flags]


def present(items: Iterable[_Item | None]) -> list[_Item]:
    return [item for item in items if item is not None]


def presence(items: Iterable[object]) -> list[bool]:
    return [item is not None for item in items]


def paired(items: Sequence[_Item], counts: Sequence[int]) -> list[_Item]:
    """Reorder the runs `a, b, da, db` to `a, da, b, db`. The last run's length is implied."""
    runs = split_list(items, *counts)
    half = len(runs) // 2
    return [item for a, da in zip(runs[:half], runs[half:], strict=True) for item in a + da]


def known_arrays(operands: Linear) -> list[Array]:
    return [operand for operand in operands if isinstance(operand, Array)]


def linearity(operands: Linear) -> list[bool]:
    return [not isinstance(operand, Array) for operand in operands]
