"""The plan of a function, made from shapes alone: nothing is compiled, allocated or run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from fuselet._api import arguments
from fuselet._api.analysis import planned
from fuselet._api.jit import Jitted, jit
from fuselet._api.tracebacks import boundary
from fuselet._compiler import plan
from fuselet._composite.attention.handwritten.call import near_misses
from fuselet._core import pytree
from fuselet._core.array import Concrete
from fuselet._core.interpreter import choose_device
from fuselet._cuda.memory.allocator import readable
from fuselet.profiler._table import printable, table
from fuselet.quant._plain_matmuls import described


class PlannedStep(NamedTuple):
    """A kernel, a GEMM, a copy or a callback; or a loop or a branch, whose steps follow it."""

    name: str
    source: str  # The user's file and line.
    bytes: int  # What one run reads and writes.
    note: str  # Why it was not fused with its producer.
    depth: int  # How many loops and branches it is in.
    runs: int  # How often one call runs it. That is 0 in all but the heaviest branch of a switch.
    kind: str = ""  # Such as "row_reduce" or "matmul". A loop or a branch has none.
    kernel: str = ""  # Its name in the CUDA source and in Nsight, which ends in a hash.
    cause: str = ""  # Why the partitioner inserted it, if it is a collective.


@dataclass(frozen=True, repr=False)
class Explanation:
    """The plan of one call. It prints as its `report()`."""

    function: str
    device: str
    steps: tuple[PlannedStep, ...]
    peak_bytes: int  # Arguments, constants, results and temporaries.
    temporary_bytes: int
    # Under `quant.autocast(matmuls=True)`: each product's source, sizes and precision.
    products: tuple[tuple[str, str, str], ...] = ()
    # For each matmul of a softmax that is not fused as attention: its source, and the reason.
    near_misses: tuple[tuple[str, str], ...] = ()

    @property
    def bytes_moved(self) -> int:
        """The bytes that one call reads and writes. A `while` loop counts as one iteration."""
        return sum(step.runs * step.bytes for step in self.steps)

    def report(self, *, reasons: bool = False, kernels: bool = False) -> str:
        """The totals, those of each kind of step and each line, and the steps with repeats folded.

        `reasons` adds why each step was not fused. `kernels` gives kernels their full names.
        """
        shown = tuple(
            x._replace(
                name=(kernels and x.kernel) or x.name, kernel="", note=x.cause or x.note * reasons
            )
            for x in self.steps
        )
        rows, notes = zip((("runs", "bytes", "step", "source"), ""), *_folded(shown), strict=True)
        lines = [repr(self), "", *self._totals("kind"), "", *self._totals("source"), ""]
        if self.products:
            counted = [(str(count), *row) for row, count in Counter(self.products).items()]
            lines += [*table([("count", "source", "product", "precision"), *counted], "><<<"), ""]
        missed = [f"Attention at {line} is not fused: {why}." for line, why in self.near_misses]
        lines += [*missed, ""] * bool(missed)
        listed = table(rows, ">><<")
        for line, note in zip(listed, notes, strict=True):
            lines += [line, " " * listed[0].index("step") + note] if note.strip() else [line]
        if any(step.name in ("while", "switch") for step in self.steps):
            lines.insert(1, "A `while` counts as one iteration, a `switch` as its heaviest branch.")
        return "\n".join(map(printable, lines))

    def _totals(self, field: str) -> list[str]:
        runs, nbytes, whole = Counter[str](), Counter[str](), self.bytes_moved or 1
        for step in (step for step in self.steps if step.kind and step.runs):
            runs[getattr(step, field)] += step.runs
            nbytes[getattr(step, field)] += step.runs * step.bytes
        rows = [(str(runs[x]), readable(n), f"{n / whole:.0%}", x) for x, n in nbytes.most_common()]
        return table([("runs", "bytes", "share", field), *rows], ">>><")

    def __repr__(self) -> str:
        runs = sum(step.runs for step in self.steps if step.kind)
        return printable(
            f"`{self.function}` on {self.device}: {runs} step{'s' * (runs != 1)}, "
            f"{readable(self.bytes_moved)} moved, peak memory {readable(self.peak_bytes)} "
            f"({readable(self.temporary_bytes)} of temporaries)"
        )

    __str__ = report


def _longest_repeat(text: str) -> tuple[int, int]:
    """The length and the count of the prefix whose repeats cover most: (2, 3) for "abababc"."""
    best = 1, 1
    for length in (n for n in range(1, len(text) // 2 + 1) if text[n] == text[0]):
        prefix, count = text[:length], 1
        while text.startswith(prefix, count * length):
            count += 1
        best = max(best, (length, count), key=lambda run: run[0] * (run[1] - 1))
    return best


def _folded(
    steps: tuple[PlannedStep, ...], times: int = 1, indent: str = ""
) -> Iterator[tuple[tuple[str, ...], str]]:
    """A row and a note for each step. A run of steps that repeats has its rows only once."""
    starts = [n for n, step in enumerate(steps) if step.depth == steps[0].depth] + [len(steps)]
    # One character stands for each step, or for a whole loop or branch.
    codes: dict[object, str] = {}
    text = "".join(codes.setdefault(steps[a:b], chr(len(codes))) for a, b in pairwise(starts))
    at = 0
    while at < len(text):
        length, count = _longest_repeat(text[at:])
        inside = steps[starts[at] : starts[at + length]]
        if length > 1:
            yield ("", "", f"{indent}repeat {count} times", ""), ""
        else:
            step, inside = inside[0], inside[1:]
            runs, size = str(step.runs * times * count), readable(step.bytes) * bool(step.kind)
            yield (runs, size, indent + step.name, step.source), f"{indent}  {step.note}"
        yield from _folded(inside, times * count, indent + "  ")
        at += length * count


def _listed(steps: Sequence[plan.Step], depth: int = 0, runs: int = 1) -> Iterator[PlannedStep]:
    for step in steps:
        name = plan.step_name(step)
        listed = PlannedStep(name, str(step.source or ""), 0, step.note, depth, runs)
        if isinstance(step, plan.WhileStep):
            yield from (listed, *_listed(step.body, depth + 1, runs * (step.trip_count or 1)))
        elif isinstance(step, plan.SwitchStep):
            yield listed
            sizes = [sum(map(plan.step_bytes, branch)) for branch in step.branches]
            for n, branch in enumerate(step.branches):
                taken = runs * (n == sizes.index(max(sizes)))
                yield PlannedStep(f"branch {n}", "", 0, "", depth + 1, taken)
                yield from _listed(branch, depth + 2, taken)
        else:
            kind, kernel = name.split()[0], ""
            if isinstance(step, plan.Launch):
                kind, kernel = step.kernel.kind, step.kernel.name
            if isinstance(step, plan.Collective) and step.source:
                listed = listed._replace(cause=step.source.cause)
            yield listed._replace(bytes=plan.step_bytes(step), kind=kind, kernel=kernel)


@boundary
def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Print the kernels of `jit(f)(*args, **kwargs)` without running them, and return the same.

    `ShapeDtypeStruct`s may stand in for arrays. If `f` is a `jit` function already, its static and
    donated arguments hold. The plan is for the GPU that would run it, and without one for an H100.

    >>> import fuselet as fl
    >>> x = fl.ShapeDtypeStruct((512, 1024), "float32")
    >>> plan = fl.profiler.explain(fl.nn.softmax, x)  # doctest: +ELLIPSIS
    `softmax` on ...: 1 step, 4.0 MiB moved, ...
    """
    arguments.check_callable("explain", f)
    traced = (f if isinstance(f, Jitted) else jit(f)).trace(*args, **kwargs)
    leaves = pytree.flatten((traced._trace.captured, args, kwargs))[0]
    device = traced._device or choose_device([x for x in leaves if isinstance(x, Concrete)])
    made, name = planned(traced, device)
    steps, peak = tuple(_listed(made.steps)), plan.peak_bytes(made)
    sizes, products = (peak, made.arena_bytes), described(traced._program)
    notes = products, tuple(dict.fromkeys(near_misses(traced._program)))
    print(explanation := Explanation(arguments.name_of(f), name, steps, *sizes, *notes))
    return explanation
