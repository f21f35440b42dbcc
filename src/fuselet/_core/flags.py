"""Splitting and merging flat lists by boolean masks, as transformations do with operands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import TypeVar

_Item = TypeVar("_Item")


def where_true(items: Iterable[_Item], flags: Iterable[bool]) -> list[_Item]:
    return list(compress(items, flags))


def where_false(items: Iterable[_Item], flags: Iterable[bool]) -> list[_Item]:
    return where_true(items, [not flag for flag in flags])


def either(*lists: Sequence[bool]) -> list[bool]:
    return [any(flags) for flags in zip(*lists, strict=True)]


def merged(flags: Iterable[bool], flagged: Iterable[_Item], rest: Iterable[_Item]) -> list[_Item]:
    """The list that `where_true` and `where_false` took apart."""
    sources = iter(rest), iter(flagged)
    return [next(sources[flag]) for flag in flags]


def split_list(items: Sequence[_Item], *counts: int) -> list[list[_Item]]:
    """Consecutive runs of the given lengths, and then the rest."""
    runs, start = [], 0
    for count in counts:
        runs.append(list(items[start : start + count]))
        start += count
    return [*runs, list(items[start:])]


def fixed_point(flags: Sequence[bool], step: Callable[[list[bool]], Sequence[bool]]) -> list[bool]:
    """Set more of a loop's carry flags until another `step` through the body sets no new one."""
    current = list(flags)
    while (raised := either(current, step(current))) != current:
        current = raised
    return current
