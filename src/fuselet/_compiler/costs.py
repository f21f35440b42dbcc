"""What the steps of a plan are called and what they cost, from the plan alone."""

from __future__ import annotations

import math

from fuselet._compiler.plan import Collective, Launch, Matmul, Plan, Step, pointers


def step_name(step: Step) -> str:
    """A name that equal steps share. A product's has its sizes, B x M x K x N, and transposes."""
    if isinstance(step, Matmul):
        sizes = "x".join(map(str, (*step.a.shape, step.b.shape[2])))
        orders = "".join("NT"[x.strides[2] != 1] for x in (step.a, step.b))
        extras = "+bias" * bool(step.bias) + "+addend" * bool(step.addend)
        return f"matmul {sizes} {orders}{extras}" + "+relu" * bool(step.activation)
    if isinstance(step, Collective):
        return step.kind
    return step.kernel.name if isinstance(step, Launch) else type(step).__name__.lower()


def step_operations(step: Step) -> int:
    """The floating-point operations of a library product, and 0 for any other step."""
    return 2 * math.prod(step.a.shape) * step.b.shape[2] if isinstance(step, Matmul) else 0


def step_bytes(step: Step) -> int:
    """The size of the buffers that a step touches. One that is overwritten counts once."""
    if isinstance(step, Launch) and step.traffic is not None:
        return step.traffic
    return sum(buffer.type.nbytes for buffer in {pointer.buffer for pointer in pointers(step)})


def sent_bytes(step: Step) -> int:
    """What a step sends from each rank to the others, if reductions go round a ring."""
    if not isinstance(step, Collective):
        return 0
    ranks, nbytes = len(step.groups[0]), step.count * step.dtype.itemsize
    if step.kind == "all_reduce":
        return 2 * nbytes * (ranks - 1) // ranks
    return nbytes if step.kind == "permute" else nbytes * (ranks - 1)


def peak_bytes(plan: Plan) -> int:
    """The memory of one call: arguments, constants, results and temporaries."""
    held = {*plan.inputs, *plan.constants, *plan.outputs}
    return plan.arena_bytes + sum(buffer.type.nbytes for buffer in held)
