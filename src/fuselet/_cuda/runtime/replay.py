"""Replaying a plan as a CUDA graph, although its arrays move from call to call.

A graph has its addresses baked in, so the aim is to make addresses repeat. A plan keeps a few
recordings. A call replays one that has the same input addresses, if it can claim the same output
addresses from the allocator. An array whose address keeps changing, like a fresh batch or a loss
that the user keeps, is *staged*: it gets a fixed slot in the arena, and is copied into that slot
before the graph or out of it afterwards.
"""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress

from fuselet._compiler.plan import Copy, Plan, Pointer
from fuselet._cuda.libraries.errors import CudaError
from fuselet._cuda.memory.allocator import MIB, Block
from fuselet._cuda.runtime import builtin, graphs
from fuselet._cuda.runtime.layout import Layout
from fuselet._cuda.runtime.linker import Linker
from fuselet._cuda.runtime.runtime import Runtime
from fuselet._cuda.runtime.segments import Segments, launches
from fuselet._cuda.runtime.streams import Run

_RECORDINGS = 4
_MOVES_TO_STAGE = 3  # An array that moves on this many misses in a row is staged.
_RESET_HITS = 16  # After this many hits in a row, the count of misses starts again.
_THRASHING_MISSES, _MAX_MISSES = 2 * _RECORDINGS, 8 * _RECORDINGS
_BYTES_PER_LAUNCH = 4 * MIB  # Copying this much takes about as long as one direct launch.


@dataclass(slots=True)
class _Recording:
    key: list[int]  # The addresses of the inputs that are not staged, and of the arena.
    outputs: list[int]  # 0 where the output is staged.
    addresses: list[int]
    graphs: list[int]  # One for each segment; 0 for those that are launched directly.
    run: Run


class Replay:
    def __init__(
        self, runtime: Runtime, plan: Plan, layout: Layout, linker: Linker, segments: Segments
    ) -> None:
        self._recordings: list[_Recording] = []  # The most recently used comes first.
        self._runtime, self._layout, self._linker = runtime, layout, linker
        self._plan, self._segments = plan, segments
        self._bins = list(map(runtime.bin_for, layout.fresh))
        moving = len(plan.inputs) + len(layout.fresh)
        self._history: deque[list[int]] = deque(maxlen=_RECORDINGS)  # The calls that missed.
        self._moves = [0] * moving
        self._unstaged = [True] * moving
        self._staged: dict[int, int] = {}  # The arena offset of each staged array, by its slot.
        self._copy_in: Run | None = None
        self._copy_out: Run | None = None
        self._hits = self._misses = 0
        self._gave_up = False

    def __del__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        recordings, self._recordings = self._recordings, []
        for recording in recordings:
            self._runtime.dead_graphs.extend(filter(None, recording.graphs))

    def __call__(self, inputs: list[int], constants: list[int]) -> list[Block]:
        """Run the plan on these addresses, and return its fresh outputs."""
        runtime = self._runtime
        key = self._key(inputs)
        for rank, recording in enumerate(self._recordings):
            if recording.key == key and (outputs := self._claim(recording.outputs)) is not None:
                if rank:
                    self._recordings.insert(0, self._recordings.pop(rank))
                self._hits += 1
                runtime.graph_hits += 1
                self._launch(recording, inputs, outputs, constants)
                return outputs
        runtime.graph_misses += 1
        return self._miss(inputs, constants)

    def _key(self, inputs: list[int]) -> list[int]:
        unstaged = compress(inputs, self._unstaged) if self._staged else inputs
        return [*unstaged, self._runtime.arena.place(self._layout.arena_bytes)]

    def _claim(self, addresses: list[int]) -> list[Block] | None:
        """The blocks at these addresses, with any block for a 0. None if one is not free."""
        pairs = list(zip(self._bins, addresses, strict=True))
        for bin, address in pairs:
            if address and address not in bin.free:
                return None
        return self._complete([bin.claim(address) if address else None for bin, address in pairs])

    def _complete(self, blocks: list[Block | None]) -> list[Block]:
        return [block or bin.take() for block, bin in zip(blocks, self._bins, strict=True)]

    def _addresses(
        self, inputs: list[int], outputs: list[Block], constants: list[int]
    ) -> list[int]:
        floor = self._runtime.arena.ensure(self._layout.arena_bytes)
        return [*inputs, *[block.address for block in outputs], *constants, floor, 0]

    def _launch(
        self, recording: _Recording, inputs: list[int], outputs: list[Block], constants: list[int]
    ) -> None:
        gpu = self._runtime.gpu
        if self._staged:
            actual = self._addresses(inputs, outputs, constants)
        else:
            self._runtime.arena.ensure(self._layout.arena_bytes)
        if self._copy_in:
            self._copy_in(actual, gpu.stream)
        recording.run(recording.addresses, gpu.stream)
        if self._copy_out:
            self._copy_out(actual, gpu.stream)

    def _miss(self, inputs: list[int], constants: list[int]) -> list[Block]:
        outputs = self._reused_outputs(len(inputs))
        moving = [*inputs, *[block.address for block in outputs]]
        # The first call is never recorded: many plans run once, and it loads cuBLASLt's kernels.
        first = not self._history
        if not (first or self._gave_up):
            self._count_miss(moving)
        self._history.append(moving)
        addresses = self._addresses(inputs, outputs, constants)
        if not (first or self._gave_up) and (recording := self._record(addresses)):
            self._launch(recording, inputs, outputs, constants)
        else:
            self._segments.direct(addresses, self._runtime.gpu.stream)
        return outputs

    def _reused_outputs(self, start: int) -> list[Block]:
        """Allocate outputs where earlier calls had them, so that a loop's addresses repeat."""
        blocks: list[Block | None] = []
        for slot, bin in enumerate(self._bins, start):
            known = (call[slot] for call in self._history if self._unstaged[slot])
            address = next((address for address in known if address in bin.free), 0)
            blocks.append(bin.claim(address) if address else None)
        return self._complete(blocks)

    def _count_miss(self, moving: list[int]) -> None:
        """Note which arrays are at a new address, and stage those that keep moving."""
        self._misses = 1 if self._hits >= _RESET_HITS else self._misses + 1
        self._hits = 0
        # Each array may keep to a few addresses, while together they make too many combinations.
        # Then an array is staged unless it only alternates between two addresses.
        thrashing = self._misses > _THRASHING_MISSES
        calls = list(self._history)[-2:] if thrashing else self._history
        for slot, (address, *known) in enumerate(zip(moving, *calls, strict=True)):
            self._moves[slot] = 0 if address in known else self._moves[slot] + 1
        moved = (slot for slot, count in enumerate(self._moves) if count >= _MOVES_TO_STAGE)
        unstable = [slot for slot in moved if self._unstaged[slot]]
        buffers = self._layout.buffers
        copied = sum(buffers[slot].type.nbytes for slot in (*self._staged, *unstable))
        affordable = not unstable or copied <= launches(self._plan.steps) * _BYTES_PER_LAUNCH
        self._gave_up = not affordable or self._misses > _MAX_MISSES
        if unstable and not self._gave_up:
            self._stage(unstable)

    def _stage(self, unstable: Sequence[int]) -> None:
        layout, inputs = self._layout, len(self._plan.inputs)
        unstaged, staged = self._unstaged.copy(), self._staged.copy()
        for slot in unstable:
            unstaged[slot] = False
            staged[slot] = layout.find(layout.scratch(layout.buffers[slot].type.nbytes))[1]
        inward, outward = [], []
        for slot, offset in staged.items():
            buffer, fixed = layout.buffers[slot], Pointer(layout.arena, offset)
            if slot < inputs:
                inward.append(Copy(fixed, Pointer(buffer), buffer.type.nbytes))
            if slot >= inputs or buffer in self._plan.overwritten:
                outward.append(Copy(Pointer(buffer), fixed, buffer.type.nbytes))
        link = self._linker.sequence
        into, out = (link(builtin.moves(each)) if each else None for each in (inward, outward))
        self._forget()
        # This is one statement, so that Ctrl-C cannot leave a staged array without its copies.
        self._unstaged, self._staged, self._copy_in, self._copy_out = unstaged, staged, into, out

    def _record(self, actual: list[int]) -> _Recording | None:
        runtime, segments, inputs = self._runtime, self._segments, len(self._plan.inputs)
        runtime.finish_warming()
        runtime.destroy_dead_graphs()
        addresses = actual.copy()
        for slot, offset in self._staged.items():
            addresses[slot] = runtime.arena.place(self._layout.arena_bytes) + offset
        slots = range(inputs, len(self._unstaged))
        outputs = [actual[slot] if self._unstaged[slot] else 0 for slot in slots]
        full = len(self._recordings) == _RECORDINGS
        spares = self._recordings.pop().graphs if full else [0] * len(segments.runs)
        made: list[int] = []
        counters = self._linker.counters(addresses)
        try:
            for run, wanted, spare in zip(segments.runs, segments.recordable, spares, strict=True):
                queue = partial(run, addresses)
                made.append(graphs.record(runtime.gpu, queue, spare, counters) if wanted else 0)
        except CudaError as error:
            message = f"a program could not be recorded as a graph, and will run slower: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            runtime.dead_graphs.extend(filter(None, made))
            self._gave_up = True
            return None
        pairs = zip(made, segments.runs, strict=True)
        runs = [graphs.launcher(runtime.gpu, graph) if graph else run for graph, run in pairs]
        key = self._key(actual[:inputs])
        recording = _Recording(key, outputs, addresses, made, segments.joined(runs))
        self._recordings.insert(0, recording)
        return recording
