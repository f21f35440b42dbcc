"""Gives each slot a home: registers, shared memory, or scratch memory if that is full.

In a block, a slot can stay in registers only if each element is read by the thread that wrote it.
A scalar is computed by every thread. Slots whose lives do not overlap share their memory.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fuselet._compiler.kernel_ir.index import Index, counter
from fuselet._compiler.loop_kernels.statements import (
    ITEM,
    TERM,
    UNROLLED_ITEMS,
    Fill,
    Forever,
    Multiply,
    PoolTeams,
    Reduce,
    Repeat,
    Send,
    Slot,
    Statement,
    walk,
)
from fuselet._core.integers import ceiling

_MOST_TURNS = 8  # A thread of a block keeps up to this many elements of a slot in registers.
_ALIGNMENT = 16


class Storage(NamedTuple):
    slots: list[Slot]
    shared_bytes: int  # For one team, as is the next.
    scratch_bytes: int


def accesses(statement: Statement) -> Iterator[tuple[Slot, Index]]:
    """Each slot that a statement reads or writes, and where."""
    yield from ((load.detail, load.index) for load in statement.loads if load.index)
    if isinstance(statement, Fill):
        yield statement.slot, statement.offset


def _is_own(statement: Statement, slot: Slot, offset: Index) -> bool:
    """Whether each thread of a block touches only elements that it could keep in registers."""
    if slot.size == 1:
        writes = isinstance(statement, Fill) and statement.slot is slot
        return not writes or (isinstance(statement, Fill) and statement.items == 1)
    if not isinstance(statement, Fill) or isinstance(statement, Multiply | PoolTeams | Send):
        return False
    if statement.is_serial or (isinstance(statement, Reduce) and statement.lanes > 1):
        return False
    row = offset - counter(ITEM, slot.size)
    is_row = row.counters.isdisjoint([ITEM, TERM]) and row.is_multiple_of(slot.size)
    return statement.items == slot.size and is_row


def _padding(slot: Slot, readers: Sequence[Statement]) -> int:
    """Fragments read 4 elements of 8 lines at once, and a reduction may read one of each line."""
    if slot.line < 8 or slot.line == slot.rows * slot.size:
        return 0
    if any(isinstance(statement, Multiply) for statement in readers):
        words = max(1, 4 // slot.dtype.itemsize)
        return (4 * words - slot.line) % (8 * words)
    return int(slot.line % 2 == 0 and any(isinstance(x, Reduce) for x in readers))


def _depths(statements: Sequence[Statement]) -> Counter[Slot]:
    """Within how many loops each slot is used. The deepest get shared memory first."""
    found = Counter[Slot]()
    for statement in statements:
        found |= Counter(slot for slot in dict(accesses(statement)))
        is_loop = isinstance(statement, Forever) or (
            isinstance(statement, Repeat) and bool(statement.step)
        )
        for body in statement.bodies():
            found |= Counter({slot: n + is_loop for slot, n in _depths(body).items()})
    return found


def _lives(statements: Sequence[Statement]) -> dict[Slot, range]:
    """A slot that is also used outside a loop lives through all of that loop."""
    everything, lives = list(walk(statements)), dict[Slot, range]()
    for position, statement in enumerate(everything):
        for slot, _ in accesses(statement):
            lives[slot] = range(lives[slot].start if slot in lives else position, position + 1)
    for start, loop in enumerate(everything):
        if isinstance(loop, Repeat | Forever):
            stop = start + len(list(walk([loop])))
            for slot, life in lives.items():
                if (
                    start < life.stop
                    and life.start < stop
                    and (life.start < start or stop < life.stop)
                ):
                    lives[slot] = range(min(start, life.start), max(stop, life.stop))
    return lives | {slot: range(len(everything)) for slot in lives if slot.is_sent}


def assign_homes(statements: Sequence[Statement], threads: int, shared_bytes: int) -> Storage:
    """`shared_bytes` is the most that one team may have."""
    users: dict[Slot, list[Statement]] = defaultdict(list)
    crowded: dict[Slot, None] = {}
    for statement in walk(statements):
        for slot, offset in accesses(statement):
            if slot.is_global:
                continue
            users[slot].append(statement)
            most = UNROLLED_ITEMS if threads == 1 else _MOST_TURNS
            fits = slot.is_raw or slot.rows * ceiling(slot.size, threads) <= most
            if not fits or (threads > 1 and not _is_own(statement, slot, offset)):
                crowded[slot] = None
    for number, slot in enumerate(users):
        slot.number = number
    lives, placed = _lives(statements) if crowded else {}, list[Slot]()

    depths = _depths(statements if crowded else ())

    def first_gap(slot: Slot, home: str) -> int:
        # The threads of a block interleave their elements, so those must be of one size to share.
        start, life = 0, lives[slot]
        for other in sorted((x for x in placed if x.home == home), key=lambda x: x.start):
            meets = life.start < lives[other].stop and lives[other].start < life.stop
            if meets or (threads == 1 and other.dtype.itemsize != slot.dtype.itemsize):
                if start + slot.nbytes <= other.start:
                    break
                start = max(start, ceiling(other.start + other.nbytes, _ALIGNMENT) * _ALIGNMENT)
        return start

    for slot in sorted(crowded, key=lambda slot: (not slot.is_sent, -depths[slot], -slot.nbytes)):
        slot.padding = (
            _padding(slot, [x for x in users[slot] if any(y.detail is slot for y in x.loads)])
            if threads > 1
            else 0
        )
        slot.home = (
            "shared" if first_gap(slot, "shared") + slot.nbytes <= shared_bytes else "scratch"
        )
        slot.start = first_gap(slot, slot.home)
        placed.append(slot)
    ends = (
        max((x.start + x.nbytes for x in placed if x.home == home), default=0)
        for home in ("shared", "scratch")
    )
    return Storage(list(users), *(ceiling(end, _ALIGNMENT) * _ALIGNMENT for end in ends))
