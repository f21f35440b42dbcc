"""What the compiler needs from a backend: rewrite rules, extern kernels and a code generator.

An *extern kernel* is a library call or a hand-written kernel, for a primitive that is not fused.
The compiler offers it each operand as a strided view of existing memory, and makes a dense copy
only if it declines. It can likewise write a result straight into a concatenation or a transpose.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from fuselet._compiler.plan import Buffer, Step, Strided, Target
from fuselet._core.primitive import Primitive
from fuselet._core.program import Variable
from fuselet._core.types import Type

if TYPE_CHECKING:
    from fuselet._compiler.lowering.nodes import Task
    from fuselet._compiler.rewrites.rewriter import Rules


Views = Sequence[Strided]


def only_dense(primitive: Any, position: int, view: Strided, target: Target) -> bool:
    return False


class Overlap(NamedTuple):
    """With a `stream` other than 0, a task overlaps other work, except in a loop or a branch.

    It starts once its operands are ready, or `lead` tasks before its first reader. Only that reader
    waits for it, unless `lag` is set: the main stream then waits after that many tasks, which frees
    its buffers.
    """

    stream: int = 0
    starts_early: bool = True  # If False, it starts no earlier than the program has it.
    lead: int | None = None
    lag: int | None = None


@dataclass(frozen=True)
class ExternKernel:
    """How to run a primitive: `steps(primitive, operands, results, target)`.

    For scratch memory, `steps` makes fresh buffers, which the compiler places in the arena. It is
    not called when every result is empty, unless the primitive has effects.

    `can_read` and `can_write` say whether an operand or a result may be a given view, whose strides
    may be negative. A dense view is always acceptable. `updates` maps a result to the operand whose
    values it holds when the steps begin. The steps must not read that operand itself. A result that
    is listed in `uncopied` too holds those values only if it has the operand's address.

    `fuses_epilogue` says whether a pointwise group should run as the kernel's epilogue, if it takes
    at most `epilogue_max_cost` instructions per element. `steps` then gets it as a fifth argument.
    `fuses_prologue` says whether the backend can have it compute its one operand by such a group.
    """

    steps: Callable[..., Sequence[Step]]
    can_read: Callable[[Any, int, Strided, Target], bool] = only_dense
    can_write: Callable[[Any, int, Strided, Target], bool] = only_dense
    fuses_epilogue: Callable[[Any, Views, bool, Target], bool] = lambda *_: False
    fuses_prologue: bool = False
    updates: Mapping[int, int] = field(default_factory=dict)
    uncopied: Sequence[int] = ()
    overlap: Overlap = Overlap()  # noqa: RUF009
    epilogue_max_cost: float = math.inf
    epilogue_sums: bool = True  # Whether an epilogue may sum the result's columns.
    # Whether it may take their greatest magnitudes instead, and store bytes transposed.
    epilogue_quantises: bool = False
    pins_results: bool = False  # True if the results lie in pinned host memory.


# Finds the extern kernel for a primitive and its operands' types. None means that it is fused.
KernelFinder = Callable[[Primitive, Sequence[Type]], ExternKernel | None]


class Backend(Protocol):
    """All that the compiler needs to know about a kind of device."""

    target: Target
    early_rules: Rules  # These apply before a primitive is decomposed, and inside loops.
    late_rules: Rules  # These apply once work has left the loops, and equal values are shared.

    def kernel_for(self, primitive: Primitive, operands: Sequence[Type]) -> ExternKernel | None:
        """The kernel of a primitive that is not to be fused."""

    def emit(self, task: Task, buffers: Mapping[Variable, Buffer]) -> Sequence[Step]:
        """The launches of a fused task."""

    def link(self, tasks: Sequence[Task], stages: Sequence[list[Step]]) -> None:
        """Adjust each task's steps, in place, to suit the steps that run before them."""
