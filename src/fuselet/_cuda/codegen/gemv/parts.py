"""A GEMV task without its variables, so that equal layers share one kernel."""

from __future__ import annotations

from typing import NamedTuple

from fuselet._compiler.fusion.gemv import Gemv
from fuselet._compiler.fusion.group import Argument, FusionGroup
from fuselet._compiler.kernel_ir.expression import KernelBody, KernelParameter
from fuselet._core.program import Variable

VECTOR_BYTES = 16


class Handover(NamedTuple):
    """A value that passes from one part of the kernel to the next."""

    made: KernelParameter
    size: int
    readers: tuple[tuple[KernelParameter, int], ...]  # Each with the element at which it starts.
    is_kept: bool  # Whether other steps need it too.


class ProductParts(NamedTuple):
    body: KernelBody
    totals: tuple[Handover, ...]
    epilogues: tuple[tuple[KernelBody, int], ...]  # Each with the first total that it reads.


class Parts(NamedTuple):
    """All that decides the kernel. The parameters of all its bodies share one numbering."""

    prologue: KernelBody | None
    staged: tuple[Handover, ...]  # What the prologue makes.
    products: tuple[ProductParts, ...]
    weights: frozenset[KernelParameter]

    @property
    def parameters(self) -> list[KernelParameter]:
        bodies, handovers = list(filter(None, [self.prologue])), self.staged
        for product in self.products:
            bodies += [product.body, *(body for body, _ in product.epilogues)]
            handovers += product.totals
        on_chip = {slot for value in handovers for slot, _ in value.readers}
        on_chip.update(value.made for value in handovers if not value.is_kept)
        return [slot for body in bodies for slot in body.parameters if slot not in on_chip]


def parts_of(task: Gemv) -> tuple[Parts, list[Argument]]:
    """The kernel's description, and what its parameters point to."""
    slots: dict[KernelParameter, Argument] = {}

    def body_of(group: FusionGroup, **options: int) -> KernelBody:
        body, arguments = group.body(len(slots), **options)
        slots.update(zip(body.parameters, arguments, strict=True))
        return body

    def handover(variable: Variable) -> Handover:
        (made, _), *readers = ((s, x.start) for s, x in slots.items() if x.variable is variable)
        return Handover(made, variable.type.size, tuple(readers), variable in task.writes)

    prologue, products = body_of(task.prologue) if task.prologue else None, []
    for core, epilogues in filter(None, (x.arranged(task.writes) for x in task.products)):
        body = body_of(core, widest=VECTOR_BYTES)
        after = tuple((body_of(group), first) for group, first in epilogues)
        products.append(ProductParts(body, tuple(map(handover, core.writes)), after))
    staged = tuple(map(handover, task.prologue.writes if task.prologue else ()))
    weights = frozenset(slot for slot, x in slots.items() if x.variable in task.weights)
    parts = Parts(prologue, staged, tuple(products), weights)
    return parts, [slots[slot] for slot in parts.parameters]
