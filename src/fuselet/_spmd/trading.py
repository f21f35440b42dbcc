"""Moving chunks of a sharded axis between ranks, for a split or a concatenation along that axis.

    rank 0: q0 q1 k0    rank 1: k1 v0 v1    ->    rank 0: q0 k0 v0    rank 1: q1 k1 v1

A rank sends no more than its own block, where an all-gather would send one for each other rank.
"""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import concatenate, move_axis, reshape, split_axis
from fuselet._spmd.collectives import NamedAxis, Permute

Chunks = Sequence[Sequence[int]]  # For each rank along a mesh axis, the numbers of its chunks.


def _pick(stack: Array, row: int) -> Array:
    """A row whose number depends on the rank. As a gather, it keeps all ranks' programs alike."""
    return Gather(0)(stack, Literal(row, dtypes.int32))


def traded(block: Array, axis: int, along: NamedAxis, held: Chunks, wanted: Chunks) -> Array:
    """The block of the `wanted` chunks, from that of the `held` ones."""
    assert along.mesh is not None
    own = along.mesh._position(along.name)
    homes = {chunk: (rank, n) for rank, each in enumerate(held) for n, chunk in enumerate(each)}
    # In a round, a rank sends at most one chunk and receives at most one.
    rounds: list[dict[int, tuple[int, int]]] = []  # For each sender, its receiver and its row.
    receivers: list[set[int]] = []
    arrivals = []
    for to, chunks in enumerate(wanted):
        for sender, row in map(homes.__getitem__, chunks):
            free = (n for n, x in enumerate(rounds) if sender not in x and to not in receivers[n])
            if (number := next(free, len(rounds))) == len(rounds):
                rounds.append({})
                receivers.append(set())
            rounds[number][sender] = to, row
            receivers[number].add(to)
            arrivals += [number] * (to == own)
    rows = move_axis(split_axis(block, axis, len(held[own])), axis, 0)
    received = []
    for sends in rounds:
        pairs = tuple((sender, to) for sender, (to, _) in sends.items())
        chunk = Permute(along, pairs)(_pick(rows, sends.get(own, (0, 0))[1]))
        received.append(reshape(chunk, (1, *chunk.shape)))
    stack = concatenate(received, 0)
    return concatenate([_pick(stack, number) for number in arrivals], axis)
