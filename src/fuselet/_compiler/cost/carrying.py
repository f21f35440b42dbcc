"""Chooses the values that a row kernel carries in registers from one pass to later ones.

    m = max(softplus(x))                      kept = softplus(x);  m = max(kept)
    s = sum(exp(softplus(x) - m))     =>      s = sum(exp(kept - m))

NVRTC would not do that: it computes again whatever has a branch or inline assembly in it.
"""

from __future__ import annotations

from fuselet._compiler.cost.schedules import Schedule, spare_registers
from fuselet._compiler.cost.workload import instructions
from fuselet._compiler.kernel_ir.expression import Expression, ordered
from fuselet._compiler.kernel_ir.vectors import LANE, VECTOR, VectorBody

_LEAST_INSTRUCTIONS = 8  # A cheaper value is computed again, from loads that take fewer registers.
_MOST_REGISTERS = 64


def carried(code: VectorBody, schedule: Schedule) -> list[Expression]:
    """The costliest values that several passes need, as many as fit, in topological order."""
    costs: dict[Expression, int] = {}
    earlier: set[Expression] = set()
    for roots, needs in zip(code.roots, code.needs, strict=True):
        new = (x for x in ordered(roots, "reduce", earlier) if x.kind != "reduce")
        used = [*roots, *(part for x in new for part in x.parts)]
        for x in dict.fromkeys(x for x in used if x in earlier and x.kind == "apply"):
            work = (y for y in ordered([x], "reduce", costs) if {VECTOR, LANE} & y.counters)
            cost = sum(instructions(y) for y in work if y.kind != "load")
            if cost >= _LEAST_INSTRUCTIONS:
                costs[x] = cost
        earlier |= needs
    fitting = min(spare_registers(code, schedule), _MOST_REGISTERS) // (schedule.steps * code.width)
    chosen = sorted(costs, key=lambda x: -costs[x])[:fitting]
    return [x for x in code.expressions if x in chosen]
