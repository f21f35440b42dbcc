"""Which output reuses the buffer of each donated input.

A donated subtree is paired, leaf by leaf, with an output subtree of the same structure and types.
So parameters and their moments keep their own addresses from step to step, although all have the
same shapes, and the step's CUDA graph stays valid.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence

from fuselet._core.pytree import PyTreeDef
from fuselet._core.types import Type

Subtree = tuple[PyTreeDef, int]  # A structure and the index of its first leaf in the whole tree.


def children(structure: PyTreeDef, start: int) -> Iterator[Subtree]:
    for subtree in structure._subtrees:
        yield subtree, start
        start += subtree.num_leaves


def _descendants(structure: PyTreeDef, start: int) -> Iterator[Subtree]:
    yield structure, start
    for child in children(structure, start):
        yield from _descendants(*child)


def _signature(structure: PyTreeDef, start: int, types: Sequence[Type]) -> Hashable:
    return structure, *[type.strong for type in types[start : start + structure.num_leaves]]


def pair(
    donated: Sequence[Subtree], inputs: Sequence[Type], results: PyTreeDef, outputs: Sequence[Type]
) -> dict[int, int]:
    """Map donated input leaves to output leaves. A subtree without a match is taken apart."""
    offers: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for structure, start in _descendants(results, 0):
        offers[_signature(structure, start, outputs)].append(start)
    pairs: dict[int, int] = {}
    taken: set[int] = set()

    def claim(structure: PyTreeDef, start: int) -> bool:
        count, candidates = structure.num_leaves, offers[_signature(structure, start, inputs)]
        while candidates:
            first = candidates.popleft()
            if taken.isdisjoint(span := range(first, first + count)):
                taken.update(span)
                pairs.update(zip(range(start, start + count), span, strict=True))
                return True
        return False

    waiting, leaves = deque(donated), []
    while waiting:
        structure, start = waiting.popleft()
        if structure._kind is None:  # Match single leaves last, or they could break up a subtree.
            leaves.append((structure, start))
        elif not claim(structure, start):
            waiting.extend(children(structure, start))
    for leaf in sorted(leaves, key=lambda leaf: leaf[1]):
        claim(*leaf)
    return pairs
