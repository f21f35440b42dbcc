"""The plan of a function, made from shapes alone: nothing is compiled, allocated or run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fuselet._api import arguments
from fuselet._api.jit import Jitted, jit
from fuselet._api.mesh_device import for_one_rank
from fuselet._api.tracebacks import boundary
from fuselet._compiler.plan import (
    Step,
    SwitchStep,
    Target,
    WhileStep,
    peak_bytes,
    step_bytes,
    step_name,
)
from fuselet._core.device import default_device
from fuselet._cuda.backend import compile_program
from fuselet._cuda.device import CudaDevice
from fuselet._cuda.memory.allocator import readable
from fuselet.profiler._table import printable, table


class PlannedStep(NamedTuple):
    """A kernel, a product, a copy or a callback; or a loop or branch, whose steps follow it."""

    name: str
    source: str  # The user's file and line.
    bytes: int  # Of the buffers that it touches.
    note: str  # Why it was not fused with the step that feeds it.
    depth: int  # How many loops and branches it is in.


@dataclass(frozen=True, repr=False)
class Explanation:
    """The plan of one call. It prints as a table."""

    function: str
    device: str
    steps: tuple[PlannedStep, ...]
    peak_bytes: int  # Arguments, constants, results and temporaries.
    temporary_bytes: int

    @property
    def bytes_moved(self) -> int:
        """The bytes of all the steps. Those in a `while` loop count once."""
        return sum(step.bytes for step in self.steps)

    def __repr__(self) -> str:
        rows = [
            (str(number), readable(x.bytes) if x.bytes else "", "  " * x.depth + x.name, x.source)
            for number, x in enumerate(self.steps, 1)
        ]
        heading, *lines = table([("step", "bytes", "name", "source"), *rows], ">><<")
        summary = (
            f"`{self.function}` on {self.device}: {len(rows)} step{'s' * (len(rows) != 1)}, "
            f"{readable(self.bytes_moved)} moved, peak memory {readable(self.peak_bytes)} "
            f"({readable(self.temporary_bytes)} of temporaries)"
        )
        text, indent = [summary, heading], " " * heading.index("name")
        for line, step in zip(lines, self.steps, strict=True):
            text += [line, f"{indent}  {step.note}"] if step.note else [line]
        return "\n".join(map(printable, text))


def _listed(steps: Sequence[Step], depth: int = 0) -> Iterator[PlannedStep]:
    for step in steps:
        nbytes = 0 if isinstance(step, WhileStep | SwitchStep) else step_bytes(step)
        yield PlannedStep(step_name(step), str(step.source or ""), nbytes, step.note, depth)
        if isinstance(step, WhileStep):
            yield from _listed(step.body, depth + 1)
        elif isinstance(step, SwitchStep):
            for branch in step.branches:
                yield from _listed(branch, depth + 1)


@boundary
def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Print the kernels of `jit(f)(*args, **kwargs)` without running them, and return the same.

    `ShapeDtypeStruct`s may stand in for arrays. If `f` is a `jit` function already, its static and
    donated arguments hold. The plan is for the default GPU, and without one for an H100.

    >>> import fuselet as fl
    >>> x = fl.ShapeDtypeStruct((512, 1024), "float32")
    >>> plan = fl.profiler.explain(fl.nn.softmax, x)  # doctest: +ELLIPSIS
    `softmax` on ...: 1 step, ...
    """
    arguments.check_callable("explain", f)
    traced = (f if isinstance(f, Jitted) else jit(f)).trace(*args, **kwargs)
    device = traced._device or default_device()
    name, target = "an H100", Target()
    if isinstance(device, CudaDevice):
        name, target = device.device_kind, device.target
    program, donated = traced._program, traced._donated
    if program.named_axes:
        program, donated, _ = for_one_rank(program, donated, traced.shardings)
    plan = compile_program(program, donated, target, explained=True)
    steps = tuple(_listed(plan.steps))
    explanation = Explanation(arguments.name_of(f), name, steps, peak_bytes(plan), plan.arena_bytes)
    print(explanation)
    return explanation
