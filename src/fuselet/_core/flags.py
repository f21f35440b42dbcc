"""Bookkeeping for the flat lists that transformations take apart and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import TypeVar

from fuselet._core.array import Array
from fuselet._core.primitive import Linear

_Item = TypeVar("_Item")


def where_true(items: Iterable[_Item], flags: Iterable[bool]) -> list[_Item]:
    return list(compress(items, flags))


def where_false(items: Iterable[_Item], flags: Iterable[bool]) -> list[_Item]:
    return where_true(items, negated(flags))


def negated(flags: Iterable[bool]) -> list[bool]:
    return [not flag for flag in flags]


def either(*lists: Sequence[bool]) -> list[bool]:
    return [any(flags) for flags in zip(*lists, strict=True)]


def merged(flags: Iterable[bool], flagged: Iterable[_Item], rest: Iterable[_Item]) -> list[_Item]:
    """The list that `where_true` and `where_false` took apart."""
    sources = iter(rest), iter(flagged)
    return [next(sources[flag]) for flag in flags]


def fill_nones(flags: Iterable[bool], items: Iterable[_Item]) -> list[_Item | None]:
    """The items at the flagged positions, and None elsewhere."""
    source = iter(items)
    return [next(source) if flag else None for flag in flags]


def present(items: Iterable[_Item | None]) -> list[_Item]:
    return [item for item in items if item is not None]


def presence(items: Iterable[object]) -> list[bool]:
    return [item is not None for item in items]


def split_list(items: Sequence[_Item], *counts: int) -> list[list[_Item]]:
    """Consecutive runs of the given lengths, and then the rest."""
    runs, start = [], 0
    for count in counts:
        runs.append(list(items[start : start + count]))
        start += count
    return [*runs, list(items[start:])]


def paired(items: Sequence[_Item], counts: Sequence[int]) -> list[_Item]:
    """Reorder the sections `a, b, da, db` to `a, da, b, db`. The last count is implied."""
    runs = split_list(items, *counts)
    half = len(runs) // 2
    return [item for a, da in zip(runs[:half], runs[half:], strict=True) for item in a + da]


def known_arrays(operands: Linear) -> list[Array]:
    return [operand for operand in operands if isinstance(operand, Array)]


def linearity(operands: Linear) -> list[bool]:
    return [not isinstance(operand, Array) for operand in operands]


def fixed_point(flags: Sequence[bool], step: Callable[[list[bool]], Sequence[bool]]) -> list[bool]:
    """Raise the flags of a loop's carries until one more step raises no other."""
    current = list(flags)
    while (raised := either(current, step(current))) != current:
        current = raised
    return current
