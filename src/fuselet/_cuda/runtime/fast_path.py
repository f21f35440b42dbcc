"""Generated straight-line Python for plans of a few launches, such as those of eager calls.

Their cost is all on the host, so each plan gets a function with no loops. The function's source
refers to values only by name, so plans of the same form share one compiled code object.

The function does not check which context is current. A kernel and a stream both belong to one, so
the driver either launches there or refuses. After a refusal it retries with the context pushed.
"""

from __future__ import annotations

from functools import lru_cache
from sys import getrefcount
from types import CodeType
from typing import Any

from fuselet._compiler.plan import Launch, Pointer, Scalar, TensorMap
from fuselet._core.array import Concrete
from fuselet._core.device import Executable
from fuselet._core.types import Type
from fuselet._cuda.libraries.errors import CudaError
from fuselet._cuda.runtime import arguments
from fuselet._cuda.runtime.executable import SOLE_OWNER, LoadedPlan
from fuselet._cuda.runtime.linker import is_kernel
from fuselet._cuda.runtime.segments import MAX_DIRECT_LAUNCHES

# Packing an argument takes 20 ns, and a multi-tensor kernel has thousands. Above this number, they
# are packed again only when an address has changed.
_MAX_REPACKED = 64

_TEMPLATE = """\
def run(arrays):
    if gpu.forked or runtime.observer is not None:
        return general(arrays)
    [{inputs}] = arrays
    with lock:
        {body}
        return [{results}]
"""


@lru_cache(1024)
def _compiled(source: str) -> CodeType:
    return compile(source, "<fuselet launch>", "exec")


class _Writer:
    def __init__(self, loaded: LoadedPlan) -> None:
        self.loaded = loaded
        runtime = loaded.runtime
        self.values: dict[str, Any] = {
            "Concrete": Concrete,
            "CudaError": CudaError,
            "device": loaded.device,
            "general": loaded,
            "getrefcount": getrefcount,
            "gpu": runtime.gpu,
            "lock": runtime.gpu.lock,
            "new": object.__new__,
            "runtime": runtime,
            "stream": runtime.gpu.stream,
        }
        self.inputs = [f"array{slot}" for slot in range(len(loaded.plan.inputs))]
        self.blocks = [f"block{slot}" for slot in range(len(self.inputs) + len(loaded.bins))]
        self.blocks += map(self.name, loaded.constants)
        self.addresses = [f"{block}.address" for block in self.blocks]

    def name(self, value: object) -> str:
        name = f"value{len(self.values)}"
        self.values[name] = value
        return name

    def address(self, pointer: Pointer) -> str:
        slot, offset = self.loaded.layout.find(pointer)
        base = self.addresses[slot] if slot < len(self.blocks) else "arena"
        return f"{base} + {self.name(offset)}" if offset else base

    def argument(self, leaf: arguments.Leaf) -> str:
        if isinstance(leaf, TensorMap):
            encode = self.loaded.runtime.kernels.encoder(leaf)
            return f"{self.name(encode)}({self.address(leaf.pointer)})"
        return self.name(leaf.value) if isinstance(leaf, Scalar) else self.address(leaf)

    def launch(self, step: Launch, follows_kernel: bool) -> list[str]:
        runtime = self.loaded.runtime
        leaves: list[arguments.Leaf] = []
        forms = arguments.flatten(step.arguments, leaves)
        many = len(leaves) > _MAX_REPACKED
        args = arguments.Parameters(forms) if many else arguments.parameters(id(runtime.gpu), forms)
        self.name(args)  # The function keeps the buffer alive.
        packed = ", ".join([self.name(args.values), "0", *map(self.argument, leaves)])
        pack = f"{self.name(args.pack)}({packed})"
        launch = self.name(runtime.kernels.launcher(step, follows_kernel))
        parameters = self.name(args.address)
        return [
            self.if_moved(pack) if many else pack,
            f"try: {launch}({parameters}, stream)",
            f"except CudaError: gpu.relaunch({launch}, {parameters})",
        ]

    def if_moved(self, statement: str) -> str:
        """Skip a statement if it last ran to its end with the addresses of this call."""
        now = ", ".join([*self.addresses, "arena"])
        last = self.name([])
        return f"if (now := [{now}]) != {last}: {last}.clear(); {statement}; {last}[:] = now"

    def donation_check(self) -> list[str]:
        """The check that sends a call to the general path if a donated input is shared.

        Each input's block has a local name here, so one that is passed twice has a reference too
        many. The general path counts references as well, so the names are deleted before it.
        """
        shared = " or ".join(
            f"getrefcount(array{slot}._data) > {SOLE_OWNER + 1} or block{slot}.bin.shared"
            for slot in self.loaded.overwritten
        )
        given = ", ".join(self.blocks[: len(self.inputs)])
        return [f"if {shared}: del {given}; return general(arrays)"] if shared else []

    def result(self, array: str, type: Type, slot: int) -> list[str]:
        """`Concrete.__init__`, inlined."""
        return [
            f"{array} = new(Concrete)",
            f"{array}.type = {self.name(type)}",
            f"{array}._data = {self.blocks[slot]}",
            f"{array}._device = device",
        ]

    def function(self, steps: list[Launch]) -> Executable:
        loaded, name = self.loaded, self.name
        body = [f"block{slot} = {array}._data" for slot, array in enumerate(self.inputs)]
        body += self.donation_check()
        if len(steps) > 1 or loaded.layout.arena_bytes:
            # Asking for a `Part`'s address may copy it, which cannot wait for a later launch.
            body += self.addresses[: len(self.inputs)]
        takes = enumerate(loaded.bins, len(self.inputs))
        body += [f"block{slot} = {name(bin.take)}()" for slot, bin in takes]
        arena, nbytes = loaded.runtime.arena, loaded.layout.arena_bytes
        body.append(f"arena = {name(arena.ensure)}({name(nbytes)})" if nbytes else "arena = 0")
        for index, step in enumerate(steps):
            body += self.launch(step, follows_kernel=index > 0)
        results = [f"result{index}" for index in range(len(loaded.results))]
        for array, (type, slot) in zip(results, loaded.results, strict=True):
            body += self.result(array, type, slot)
        source = _TEMPLATE.format(
            inputs=", ".join(self.inputs), body="\n        ".join(body), results=", ".join(results)
        )
        exec(_compiled(source), self.values)
        run: Executable = self.values.pop("run")  # A cycle would keep the constants alive.
        return run


def specialize(loaded: LoadedPlan) -> Executable:
    """Straight-line code for the plan if it is simple enough, and otherwise the plan itself."""
    plan = loaded.plan
    steps = [s for s in plan.steps if isinstance(s, Launch) and is_kernel(s) and not s.stream]
    simple = len(steps) == len(plan.steps) <= MAX_DIRECT_LAUNCHES
    if not simple or loaded.layout.temporaries:
        return loaded
    with loaded.runtime.gpu.locked():
        return _Writer(loaded).function(steps)
