"""Gives each materialised value a buffer, and packs the temporary buffers into one arena.

    a = x @ w;  b = tanh(a)      =>      a and b share the buffer at offset 0
    c = b @ w;  d = tanh(c)              c and d share the buffer at offset 4 MiB
    y = d @ w                            y is an output, so it lies outside the arena

A result may overwrite an operand that dies with its task. Buffers whose lifetimes do not overlap
may share a part of the arena.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fuselet._compiler.lowering.nodes import ExternCall, Task
from fuselet._compiler.plan import Buffer, Copy, Pointer, Step, pointers
from fuselet._compiler.tuning import Tuning
from fuselet._control.barrier import Alias
from fuselet._core.integers import ceiling
from fuselet._core.program import Variable

ALIGNMENT = 256
_FOREVER = 1 << 60


class Buffers(dict[Variable, Buffer]):
    """No task writes an empty array, so such an array gets its buffer on the first look-up."""

    def __missing__(self, variable: Variable) -> Buffer:
        return self.setdefault(variable, Buffer(variable.type))


class Assignment:
    """The buffer of each variable, and for each task the copies that must be made before it."""

    def __init__(
        self,
        tasks: Sequence[Task],
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        donated: Mapping[Variable, Variable],
        tuning: Tuning,
    ) -> None:
        self.tuning = tuning
        self.buffers = Buffers({variable: Buffer(variable.type) for variable in inputs})
        self.copies: list[list[Step]] = [[] for _ in tasks]
        self.roots: dict[Variable, Variable] = {}  # The operand behind each result of an `Alias`.
        self.last_use: dict[Variable, int] = {}
        bases: dict[Variable, Variable] = {}
        for time, task in enumerate(tasks):
            if isinstance(call := task.model, ExternCall) and isinstance(call.primitive, Alias):
                self.roots.update(zip(task.writes, map(self.root, task.reads), strict=True))
            bases.update(task.bases)
            used = (*task.reads, *task.bases.values())
            self.last_use.update(dict.fromkeys(map(self.root, used), time))
        self.last_use.update(dict.fromkeys(map(self.root, outputs), _FOREVER))
        self.inputs = set(self.buffers.values())
        self.donors = {self.buffers[variable] for variable in donated.values()}
        self.occupants = {buffer: variable for variable, buffer in self.buffers.items()}
        # A donated buffer is reserved for its output, and for the earlier versions of that output.
        self.donated_buffers: dict[Variable, Buffer] = {}
        for output, donated_input in donated.items():
            self.donated_buffers[output], aliased = self.buffers[donated_input], bases.get(output)
            while aliased is not None and self.last_use[self.root(aliased)] != _FOREVER:
                self.donated_buffers[aliased] = self.buffers[donated_input]
                aliased = bases.get(aliased)
        for time, task in enumerate(tasks):
            self._assign(time, task)

    def is_overwritten(self, variable: Variable) -> bool:
        return self.occupants[self.buffers[variable]] is not variable

    def root(self, variable: Variable) -> Variable:
        return self.roots.get(variable, variable)

    def _assign(self, time: int, task: Task) -> None:
        bases = (base for y, base in task.bases.items() if base not in task.overwritable(y))
        read_counts = Counter(map(self.root, (*task.reads, *bases)))
        before = {base: self.buffers[base] for base in task.bases.values()}
        for result in task.writes:
            if result in self.roots:
                self.buffers[result] = self.buffers[self.roots[result]]
            elif result not in self.buffers:
                if isinstance(call := task.model, ExternCall) and call.extern.pins_results:
                    buffer = Buffer(result.type, pinned=True)
                else:
                    buffer = self._reusable(time, task, result, read_counts) or Buffer(result.type)
                self.buffers[result], self.occupants[buffer] = buffer, result
                self.last_use[result] = max(self.last_use.get(result, 0), time + 1)
                old = before[task.bases[result]] if result in task.bases else buffer
                if buffer is not old and result not in task.uncopied:
                    copy = Copy(Pointer(buffer), Pointer(old), old.type.nbytes, source=task.source)
                    self.copies[time] += [copy] * bool(copy.nbytes)

    def _reusable(
        self, time: int, task: Task, result: Variable, read_counts: Counter[Variable]
    ) -> Buffer | None:
        donated_buffer = self.donated_buffers.get(result)
        is_free = donated_buffer and self.last_use.get(self.occupants[donated_buffer], -1) < time
        is_large = result.type.nbytes >= self.tuning.overwrite_min_bytes
        if is_free and not (is_large and result in task.bases):  # Moving there would take a copy.
            return donated_buffer
        if result in task.bases:
            candidates: Sequence[Variable] = [task.bases[result]]
        elif donated_buffer or is_large:
            candidates = task.overwritable(result)
        else:
            return None
        dying = [
            self.buffers[root]
            for root in map(self.root, candidates)
            if self.last_use[root] == time and read_counts[root] == 1
            if self.occupants.get(self.buffers[root]) is root and not self.buffers[root].pinned
        ]
        if donated_buffer in dying:
            return donated_buffer
        # An update may borrow a donated buffer, but no output may end up in another one's.
        lent = self.donors if result in task.bases and self.last_use.get(result) != _FOREVER else ()
        usable = (buffer for buffer in dying if buffer not in self.inputs or buffer in lent)
        return next(usable, donated_buffer if is_free else None)


def lay_out(
    stages: Sequence[Sequence[Step]], elsewhere: Collection[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """The offset of each temporary buffer, and the arena's size.

    A buffer lives from the first stage that uses it to the last. The largest are placed first, each
    in the lowest gap that is free for its lifetime.
    """
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    for time, steps in enumerate(stages):
        for buffer in (pointer.buffer for pointer in pointers(tuple(steps))):
            if buffer not in elsewhere and not buffer.pinned:
                lifetimes[buffer] = lifetimes.get(buffer, (time,))[0], time
    buffers = sorted(lifetimes, key=lambda buffer: -buffer.type.nbytes)
    births, deaths = np.array([lifetimes[x] for x in buffers], np.int64).reshape(-1, 2).T
    starts, ends = np.zeros((2, len(buffers)), np.int64)
    for k, buffer in enumerate(buffers):
        size = ceiling(buffer.type.nbytes, ALIGNMENT) * ALIGNMENT
        alive = np.flatnonzero((births[:k] <= deaths[k]) & (deaths[:k] >= births[k]))
        alive = alive[np.argsort(starts[alive])]
        floors = np.maximum.accumulate(np.append(0, ends[alive]))
        fits = np.append(starts[alive], _FOREVER) - floors >= size
        starts[k] = floors[fits.argmax()]
        ends[k] = starts[k] + size
    return dict(zip(buffers, starts.tolist(), strict=True)), int(ends.max(initial=0))
