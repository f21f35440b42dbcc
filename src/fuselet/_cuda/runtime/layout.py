"""Where the buffers of a plan lie.

A call is described by one list of addresses: the inputs, the outputs that need memory of their own,
the constants, the arena, and the handle of a conditional node. Any pointer is then a position in
that list and an offset.
"""

from __future__ import annotations

from fuselet._compiler.plan import Buffer, Plan, Pointer, Swap, walk
from fuselet._core import dtypes
from fuselet._core.integers import rounded_up
from fuselet._core.types import Type
from fuselet._cuda.memory.allocator import ALIGNMENT


class Layout:
    """If `separate`, each temporary has an address of its own at the end of the list."""

    def __init__(self, plan: Plan, separate: bool) -> None:
        given = {*plan.inputs, *plan.constants}
        outputs = (buffer for buffer in plan.outputs if buffer not in given)
        # Pinned temporaries are allocated and freed at each call, like outputs that are dropped.
        written = (step.destination.buffer for step in walk(plan.steps) if isinstance(step, Swap))
        self.fresh = list(dict.fromkeys([*outputs, *(b for b in written if b.pinned)]))
        self.arena = Buffer(Type((0,), dtypes.uint8))
        self.handle = Buffer(Type((0,), dtypes.uint8))
        self.buffers = [*plan.inputs, *self.fresh, *plan.constants, self.arena, self.handle]
        self.slots = {buffer: slot for slot, buffer in enumerate(self.buffers)}
        self.temporaries: list[Buffer] = []  # Only those with an address of their own.
        self.arena_bytes = 0 if separate else rounded_up(plan.arena_bytes, ALIGNMENT)
        self._separate = separate
        self._offsets = dict(plan.offsets)

    def scratch(self, nbytes: int) -> Pointer:
        """Add a temporary that shares memory with no other."""
        buffer = Buffer(Type((nbytes,), dtypes.uint8))
        if not self._separate:
            self._offsets[buffer] = self.arena_bytes
            self.arena_bytes += rounded_up(nbytes, ALIGNMENT)
        return Pointer(buffer)

    def find(self, pointer: Pointer) -> tuple[int, int]:
        """A pointer's position in the list of addresses, and its offset from that address."""
        buffer = pointer.buffer
        if buffer not in self.slots:
            if not self._separate:
                offset = self._offsets[buffer] if buffer.type.nbytes else 0
                return self.slots[self.arena], offset + pointer.offset
            self.slots[buffer] = len(self.buffers) + len(self.temporaries)
            self.temporaries.append(buffer)
        return self.slots[buffer], pointer.offset
