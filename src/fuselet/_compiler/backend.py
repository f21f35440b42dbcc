"""The contract between the compiler and whatever runs a primitive that it does not fuse.

The compiler offers a routine each operand as a strided view of memory that already exists, and
stores a dense copy only if the routine declines the view. Results are offered likewise, so that a
routine can write straight into its part of a concatenation, or into a transpose.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from fuselet._compiler.plan import Buffer, Step, Strided, Target
from fuselet._core.primitive import Primitive
from fuselet._core.program import Variable
from fuselet._core.types import Type

if TYPE_CHECKING:
    from fuselet._compiler.lowering.nodes import Task
    from fuselet._compiler.rewrites.rewriter import Rules


def only_dense(primitive: Any, position: int, view: Strided, target: Target) -> bool:
    return False


@dataclass(frozen=True)
class ExternKernel:
    """How to run a primitive: `steps(primitive, operands, results, target)`.

    For scratch memory, `steps` makes fresh buffers, and the compiler finds them a place in the
    arena. It is not called when every result is empty, unless the primitive has effects.

    `reads` and `writes` say whether the operand or result at a position may be a given view, whose
    strides may be negative; a dense view is always acceptable. `fuses_epilogue` says whether a
    pointwise group is best run as its epilogue. `updates` maps a result to the operand whose values
    it holds when the steps begin; they must not read that operand itself.

    With a `stream` other than 0, the steps run beside other work, except in a loop or a branch.
    They start as soon as their operands are made, or with a `lead`, so many tasks before their
    first reader. Only that reader waits for them, unless a `lag` frees their buffers after so many.
    """

    steps: Callable[[Any, Sequence[Strided], Sequence[Strided], Target], Sequence[Step]]
    can_read: Callable[[Any, int, Strided, Target], bool] = only_dense
    can_write: Callable[[Any, int, Strided, Target], bool] = only_dense
    fuses_epilogue: Callable[[Any, Sequence[Strided], bool, Target], bool] = lambda *_: False
    updates: Mapping[int, int] = field(default_factory=dict)
    stream: int = 0
    lead: int | None = None
    lag: int | None = None
    pins: bool = False  # Whether its results lie in pinned host memory.


# Finds the routine for a primitive with operands of some types. None leaves it to the compiler.
KernelFinder = Callable[[Primitive, Sequence[Type]], ExternKernel | None]


class Backend(Protocol):
    """All that the compiler needs to know about a kind of device."""

    target: Target
    early_rules: Rules  # These apply before a primitive is decomposed, and inside loops.
    late_rules: Rules  # These apply once work has left the loops, and equal values are shared.

    def kernel_for(self, primitive: Primitive, operands: Sequence[Type]) -> ExternKernel | None:
        """The kernel of a primitive that is not to be fused."""

    def emit(self, task: Task, buffers: Mapping[Variable, Buffer]) -> Sequence[Step]:
        """The steps of a task that fusion has made."""

    def link(self, tasks: Sequence[Task], stages: Sequence[list[Step]]) -> None:
        """Change the steps of each task in the light of the steps before it."""
