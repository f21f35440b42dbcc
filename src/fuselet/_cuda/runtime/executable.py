"""A loaded plan. Called with arrays, it allocates the results and queues the steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from sys import getrefcount
from typing import Any

import numpy as np

from fuselet._compiler.plan import Host, Plan, walk
from fuselet._core.array import Concrete
from fuselet._core.device import Device
from fuselet._cuda.memory.allocator import Block
from fuselet._cuda.runtime import profile
from fuselet._cuda.runtime.layout import Layout
from fuselet._cuda.runtime.linker import Linker
from fuselet._cuda.runtime.replay import Replay
from fuselet._cuda.runtime.runtime import Runtime
from fuselet._cuda.runtime.segments import Segments
from fuselet._cuda.runtime.streams import Run

SOLE_OWNER = 2  # The references to a block from its array, and from the call that counts them.


class LoadedPlan:
    def __init__(self, device: Device, runtime: Runtime, plan: Plan) -> None:
        self.device, self.runtime, self.plan = device, runtime, plan
        self.layout = layout = Layout(plan, runtime.allocator.separate)
        kernels = plan.kernels
        runtime.kernels.start(kernels)
        runtime.gpu.driver.polls |= plan.may_not_end
        self.constants = [self._resident(value) for value in plan.constants.values()]
        with runtime.gpu.locked():
            self._linker = Linker(runtime, layout, plan.steps)
        runtime.kernels.wait(kernels)  # The lock is free, so other threads can run meanwhile.
        with runtime.gpu.locked():
            segments = Segments(runtime.gpu, self._linker, plan.steps)
        self._direct = segments.direct
        calls_back = any(isinstance(step, Host) for step in walk(plan.steps))
        self._locked = runtime.gpu.releasable if calls_back else runtime.gpu.locked
        self._replay: Replay | None = None
        if runtime.replays and any(segments.recordable):
            self._replay = Replay(runtime, plan, layout, self._linker, segments)
        self._running = False
        self._distinct: list[int] = []  # The last inputs known not to alias a donated one.
        self.bins = list(map(runtime.bin_for, layout.fresh))
        self._constant_addresses = [block.address for block in self.constants]
        self.overwritten = sorted(layout.slots[buffer] for buffer in plan.overwritten)
        slots = (layout.slots[buffer] for buffer in plan.outputs)
        self.results = list(zip(plan.output_types, slots, strict=True))

    def _resident(self, value: Any) -> Block:
        if isinstance(value, Concrete):
            if value._device is self.device:
                block: Block = value._data
                return block
            value = value._device._download(value._data, value.type)
        return self.runtime.upload(np.asarray(value))

    def __call__(self, arrays: Sequence[Concrete]) -> list[Concrete]:
        runtime, device = self.runtime, self.device
        with self._locked():
            # References are counted before this call makes any of its own.
            shared = [
                slot
                for slot in self.overwritten
                if getrefcount(arrays[slot]._data) > SOLE_OWNER or arrays[slot]._data.bin.shared
            ]
            blocks = [array._data for array in arrays]
            inputs = [block.address for block in blocks]
            if self.overwritten and (shared or inputs != self._distinct):
                self._unshare(blocks, inputs, shared)
            # During a callback the plan may be called again, while its recordings are in use.
            if self._replay and runtime.observer is None and not self._running:
                self._running = True
                try:
                    blocks += self._replay(inputs, self._constant_addresses)
                finally:
                    self._running = False
            else:
                blocks += self._launch(inputs)
        blocks += self.constants
        results, new = [], object.__new__
        for type, slot in self.results:  # `Concrete.__init__` is inlined, which saves a third.
            array = new(Concrete)
            array.type, array._data, array._device = type, blocks[slot], device
            results.append(array)
        return results

    def _unshare(self, blocks: list[Block], inputs: list[int], shared: list[int]) -> None:
        """Copy each donated input that another array or library can also see."""
        if len(set(inputs)) < len(inputs):
            uses = Counter(inputs)
            shared += [slot for slot in self.overwritten if uses[inputs[slot]] > 1]
        for slot in set(shared):
            blocks[slot] = self.runtime.duplicate(blocks[slot], self.plan.inputs[slot].type.nbytes)
            inputs[slot] = blocks[slot].address
        self._distinct = inputs

    def _launch(self, inputs: list[int]) -> list[Block]:
        runtime, layout = self.runtime, self.layout
        allocate, observer = runtime.allocator.allocate, runtime.observer
        outputs = [bin.take() for bin in self.bins]
        addresses = [*inputs, *[block.address for block in outputs], *self._constant_addresses]
        if observer is not None:
            runs, filler = self._single_steps, allocate(profile.FILLER_BYTES)
        temporaries = [allocate(buffer.type.nbytes) for buffer in layout.temporaries]
        addresses += runtime.arena.ensure(layout.arena_bytes), 0
        addresses += [block.address for block in temporaries]
        if observer is None:
            self._direct(addresses, runtime.gpu.stream)
        else:
            times = profile.time_steps(runtime.gpu, runs, addresses, filler)
            observer(list(zip(self.plan.steps, times, strict=True)))
        return outputs

    @cached_property
    def _single_steps(self) -> list[Run]:
        return [self._linker.step(step) for step in self.plan.steps]
