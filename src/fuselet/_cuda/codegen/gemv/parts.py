"""A GEMV task without its variables, so that equal layers share one kernel."""

from __future__ import annotations

from typing import NamedTuple

from fuselet._compiler.fusion.gemv import Gemv
from fuselet._compiler.fusion.group import Argument
from fuselet._compiler.kernel_ir.expression import KernelBody, KernelParameter
from fuselet._core.program import Variable


class Handover(NamedTuple):
    """A value that passes from one part of the kernel to the next."""

    made: KernelParameter
    size: int
    readers: tuple[tuple[KernelParameter, int], ...]  # Each with the element at which it starts.
    is_kept: bool  # Whether other steps need it too.


class Parts(NamedTuple):
    """All that decides the kernel. The parameters of all its bodies share one numbering."""

    prologue: KernelBody | None
    staged: tuple[Handover, ...]  # What the prologue makes.
    product: KernelBody
    totals: tuple[Handover, ...]
    epilogues: tuple[tuple[KernelBody, int], ...]  # Each with the first total that it reads.
    weights: frozenset[KernelParameter]

    @property
    def parameters(self) -> list[KernelParameter]:
        bodies = [*filter(None, [self.prologue]), self.product, *(b for b, _ in self.epilogues)]
        handovers = self.staged + self.totals
        on_chip = {slot for value in handovers for slot, _ in value.readers}
        on_chip.update(value.made for value in handovers if not value.is_kept)
        return [slot for body in bodies for slot in body.parameters if slot not in on_chip]


def parts_of(task: Gemv) -> tuple[Parts, list[Argument]]:
    """The kernel's description, and what its parameters point to."""
    bodies: list[KernelBody] = []
    slots: dict[KernelParameter, Argument] = {}
    for group in task.groups:
        body, arguments = group.body(first_parameter=len(slots))
        bodies.append(body)
        slots.update(zip(body.parameters, arguments, strict=True))

    def handover(variable: Variable) -> Handover:
        (made, _), *readers = ((s, x.start) for s, x in slots.items() if x.variable is variable)
        return Handover(made, variable.type.size, tuple(readers), variable in task.writes)

    prologue, staged = (bodies.pop(0), task.prologue.writes) if task.prologue else (None, [])
    parts = Parts(
        prologue,
        tuple(map(handover, staged)),
        bodies[0],
        tuple(map(handover, task.group.writes)),
        tuple(zip(bodies[1:], [first for _, first in task.epilogues], strict=True)),
        frozenset(slot for slot, x in slots.items() if x.variable in task.weights),
    )
    return parts, [slots[slot] for slot in parts.parameters]
