"""Turning each step of a plan into a function that queues it, given a call's addresses.

The same functions serve for launching directly and for recording a graph, so the two cannot
disagree. Only loops and branches check whether a capture is in progress.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fuselet._compiler import plan
from fuselet._compiler.plan import GemmStep, Launch, Pointer, Step, SwitchStep, WhileStep, walk
from fuselet._core import dtypes
from fuselet._core.types import Type
from fuselet._cuda.libraries import nccl
from fuselet._cuda.memory.allocator import ALIGNMENT
from fuselet._cuda.runtime import arguments, builtin, gemm_call, graphs
from fuselet._cuda.runtime.layout import Layout
from fuselet._cuda.runtime.runtime import Runtime
from fuselet._cuda.runtime.streams import Run, chain, concurrent

_BYTE, _INDEX = Type((), dtypes.uint8), Type((), dtypes.int32)


def is_capturable(step: Step) -> bool:
    """Whether a step can be part of a graph: it calls neither Python nor NCCL.

    NCCL needs all ranks to capture in the same call and replay the same graph, but each rank
    captures when its own arrays move. NCCL's nodes are also not allowed in a conditional node.
    """
    return not any(isinstance(inner, plan.Host | plan.Collective) for inner in walk([step]))


def is_kernel(step: Step) -> bool:
    """Whether a step is sure to end with a kernel."""
    if isinstance(step, Launch):
        return 0 not in step.grid
    return isinstance(step, GemmStep) and 0 not in step.out.shape


def _nothing(addresses: list[int], stream: int) -> None:
    pass


class Linker:
    """Prepares the steps of one plan. The constructor chooses the algorithms of its GEMMs."""

    def __init__(self, runtime: Runtime, layout: Layout, steps: Sequence[Step]) -> None:
        self._runtime, self._gpu, self._layout = runtime, runtime.gpu, layout
        gemms = [step for step in walk(steps) if isinstance(step, GemmStep)]
        if gemms:
            runtime.finish_warming()
        self._lowered = {
            id(step): gemm_call.lower(step, partial(runtime.tuner.choose, resized=resized))
            for step, resized in zip(gemms, runtime.tuner.seen.note(gemms), strict=True)
        }
        parts = [part for step in gemms for part in self._lowered[id(step)]]
        runtime.kernels.start([part.kernel for part in parts if isinstance(part, Launch)])
        algorithms = [x.algorithm for x in parts if isinstance(x, gemm_call.LibraryCall)]
        self._routines = {
            id(step): runtime.routine(step.library, step.routine, step.options)
            for step in walk(steps)
            if isinstance(step, plan.LibraryStep)
        }
        needs: tuple[Any, ...] = (*algorithms, *self._routines.values())
        self._workspace_bytes = max((need.workspace_bytes for need in needs), default=0)
        self._workspaces: dict[tuple[int, ...], Pointer] = {}
        # Clearing a counter holds up its GEMM for 4 us. With one each, a graph clears all at once.
        count = sum(algorithm.counts_tiles for algorithm in algorithms)
        self._counters = layout.scratch(count * ALIGNMENT) if count else None
        self._counter_offsets = iter(range(0, count * ALIGNMENT, ALIGNMENT))

    def counters(self, addresses: list[int]) -> range:
        """The addresses of the counters that serve one GEMM each."""
        if self._counters is None:
            return range(0)
        start = self._locator(self._counters)(addresses)
        return range(start, start + self._counters.buffer.type.nbytes)

    def sequence(self, steps: Sequence[Step], first: int = 0, path: tuple[int, ...] = ()) -> Run:
        """Link steps numbered from `first`. `path` has the streams of the enclosing steps."""
        follows_kernel: dict[int, bool] = {}
        runs = []
        for step in steps:
            # A graph can only let a kernel overlap with one other kernel.
            early = follows_kernel.get(step.stream, False) and not step.after
            runs.append(self.step(step, early, (*path, step.stream)))
            follows_kernel[step.stream] = is_kernel(step)
        return concurrent(self._gpu, steps, runs, first, depth=len(path))

    def step(self, step: Step, early: bool = False, path: tuple[int, ...] = (0,)) -> Run:
        match step:
            case Launch():
                return self._launch(step, early)
            case GemmStep():
                parts = self._lowered[id(step)]
                return chain([self._gemm_part(part, path) for part in parts])
            case plan.LibraryStep():
                return self._routine(step, path)
            case plan.Copy():
                return self._copy(step)
            case plan.Clear():
                return self._clear(step)
            case plan.Collective():
                return self._collective(step)
            case plan.Host():
                return self._host(step)
            case WhileStep():
                return self._while(step, path)
            case SwitchStep():
                return self._switch(step, path)
        raise TypeError(f"the runtime cannot run a {type(step).__name__}.")

    def _launch(self, step: Launch, early: bool = False) -> Run:
        if not is_kernel(step):
            return _nothing
        leaves: list[arguments.Leaf] = []
        args = arguments.parameters(id(self._gpu), arguments.flatten(step.arguments, leaves))
        launch, find = self._runtime.kernels.launcher(step, early), self._layout.find
        values: list[Any] = [x.value if isinstance(x, plan.Scalar) else None for x in leaves]
        pointers = [
            (at, *find(leaf)) for at, leaf in enumerate(leaves) if isinstance(leaf, Pointer)
        ]
        maps = [
            (at, *find(leaf.pointer), self._runtime.kernels.encoder(leaf))
            for at, leaf in enumerate(leaves)
            if isinstance(leaf, plan.TensorMap)
        ]

        def run(addresses: list[int], stream: int) -> None:
            for at, slot, offset in pointers:
                values[at] = addresses[slot] + offset
            for at, slot, offset, encode in maps:
                values[at] = encode(addresses[slot] + offset)
            args.pack(args.values, 0, *values)
            launch(args.address, stream)

        return run

    def _workspace(self, path: tuple[int, ...]) -> Pointer:
        """The scratch memory that the library calls of one stream share."""
        while path and path[-1] == 0:  # A body's stream 0 is the stream of its loop or branch.
            path = path[:-1]
        if path not in self._workspaces:
            self._workspaces[path] = self._layout.scratch(self._workspace_bytes)
        return self._workspaces[path]

    def _routine(self, step: plan.LibraryStep, path: tuple[int, ...]) -> Run:
        queue = self._routines[id(step)].queue
        slots = [self._layout.find(pointer) for pointer in (*step.pointers, self._workspace(path))]
        return lambda at, stream: queue(*[at[slot] + offset for slot, offset in slots], stream)

    def _gemm_part(self, part: gemm_call.LibraryCall | Launch, path: tuple[int, ...]) -> Run:
        if isinstance(part, Launch):
            return self._launch(part)
        step, gemm, algorithm = part
        beta, out = int(step.addend is not None), step.out.pointer
        launch = self._runtime.tuner.launcher(gemm, algorithm, beta)
        addend = step.addend.pointer if step.addend else out
        pointers = step.b.pointer, step.a.pointer, addend, out, step.bias or out
        workspace = self._workspace(path)
        own = next(self._counter_offsets, None) if algorithm.counts_tiles else None
        if self._counters and own is not None:  # Only the first linking of each step gets one.
            workspace = Pointer(self._counters.buffer, own)
        slots = [self._layout.find(pointer) for pointer in (*pointers, workspace)]
        slots += map(self._layout.find, step.scales[::-1])

        def run(addresses: list[int], stream: int) -> None:
            a, b, c, d, bias, workspace, *scales = [addresses[slot] + at for slot, at in slots]
            launch(a, b, c, d, bias, workspace, stream, *scales)

        return run

    def _locator(self, pointer: Pointer) -> Callable[[list[int]], int]:
        slot, offset = self._layout.find(pointer)
        return lambda addresses: addresses[slot] + offset

    def _copy(self, step: plan.Copy) -> Run:
        if not step.nbytes or step.destination == step.origin:
            return _nothing
        destination, origin = self._locator(step.destination), self._locator(step.origin)
        driver, nbytes = self._gpu.driver, step.nbytes
        copy = driver.swap if isinstance(step, plan.Swap) else driver.copy
        return lambda at, stream: copy(destination(at), origin(at), nbytes, stream)

    def _clear(self, step: plan.Clear) -> Run:
        if not step.nbytes:
            return _nothing
        destination, fill = self._locator(step.destination), self._gpu.driver.fill
        return lambda at, stream: fill(destination(at), 0, 1, step.nbytes, stream)

    def _collective(self, step: plan.Collective) -> Run:
        destination, origin = self._locator(step.destination), self._locator(step.origin)
        queue = nccl.link_for(step).prepare(step)
        return lambda at, stream: queue(origin(at), destination(at), stream)

    def _host(self, step: plan.Host) -> Run:
        operands = [(self._locator(pointer), type) for pointer, type in step.operands]
        results = [(self._locator(pointer), type) for pointer, type in step.results]
        gpu, transfers, layout = self._gpu, self._runtime.transfers, self._layout
        arena, start = self._runtime.arena, self._locator(Pointer(layout.arena))

        def run(addresses: list[int], stream: int) -> None:
            gpu.driver.synchronize(stream)
            values = [transfers.download(at(addresses), type, stream) for at, type in operands]
            # The function may wait for a thread that needs the GPU, such as a data loader's.
            with arena.holding(start(addresses), layout.arena_bytes), gpu.released():
                returned = [np.asarray(value) for value in step.function(*values)]
            for value, (at, type) in zip(returned, results, strict=True):
                if value.shape != type.shape or value.dtype != dtypes.storage(type.dtype):
                    raise TypeError(
                        f"{step.source or 'fuselet'}: a callback was declared to return {type}, "
                        f"but it returned {Type(value.shape, value.dtype)}."
                    )
                transfers.upload(at(addresses), value)
            if stream != gpu.stream:
                gpu.order(gpu.stream, stream)

        return run

    def _while(self, step: WhileStep, path: tuple[int, ...]) -> Run:
        body, condition = self.sequence(step.body, path=path), self._locator(step.condition)
        download = self._runtime.transfers.download

        def on_host(addresses: list[int], stream: int) -> None:
            while download(condition(addresses), _BYTE, stream):
                body(addresses, stream)

        return self._conditional(step, [body], on_host, len(path))

    def _switch(self, step: SwitchStep, path: tuple[int, ...]) -> Run:
        branches = [self.sequence(branch, path=path) for branch in step.branches]
        index, download = self._locator(step.index), self._runtime.transfers.download

        def on_host(addresses: list[int], stream: int) -> None:
            branches[int(download(index(addresses), _INDEX, stream))](addresses, stream)

        return self._conditional(step, branches, on_host, len(path))

    def _conditional(
        self, step: WhileStep | SwitchStep, bodies: list[Run], on_host: Run, depth: int
    ) -> Run:
        """A loop or a branch: a conditional node during a capture, and otherwise `on_host`."""
        if not (is_capturable(step) and self._runtime.replays):
            return on_host
        gpu, loops = self._gpu, isinstance(step, WhileStep)
        value = step.condition if isinstance(step, WhileStep) else step.index
        handle_at, c_type = Pointer(self._layout.handle), "u8" if loops else "i32"
        update = self._launch(builtin.set_condition(handle_at, value, c_type))
        slot, inner = self._layout.slots[self._layout.handle], gpu.side_stream(("body", depth))

        def run(addresses: list[int], stream: int) -> None:
            if not gpu.capturing:
                return on_host(addresses, stream)
            addresses = addresses.copy()
            addresses[slot] = handle = gpu.driver.create_condition(stream)
            update(addresses, stream)
            empty = gpu.driver.add_conditional(stream, handle, None if loops else len(bodies))
            for graph, body in zip(empty, bodies, strict=True):
                queue = partial(chain([body, update]) if loops else body, addresses)
                graphs.capture(gpu, inner, queue, graph)

        return run
