"""Which values a scan stacks for its derivative.

    h = matmul x w; a = cos h; b = exp h; stack a, b    ->    stack h, and recompute a and b later

Stacking costs memory and traffic at every step, while views and cheap arithmetic cost almost
nothing to recompute. So a scan stacks the fewest bytes from which its residuals follow cheaply: a
minimum cut between the expensive values and the residuals.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Sequence
from itertools import pairwise

from fuselet._control.custom import Custom
from fuselet._core.primitive import Primitive
from fuselet._core.program import Atom, Program, Variable
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.indexing import DynamicSlice, Gather
from fuselet._primitives.movement import Concatenate, Iota, Split, View
from fuselet._transforms.edit import variables

_MAX_RECOMPUTED_COST = 20  # The greatest `Elementwise.cost` that is worth recomputing.
_SOURCE, _SINK = "source", "sink"

Capacities = dict[Hashable, dict[Hashable, float]]


def is_view(primitive: Primitive) -> bool:
    """Whether the compiler turns it into index arithmetic, and never materialises its result."""
    return isinstance(primitive, View | Iota | Split)


def is_cheap(primitive: Primitive) -> bool:
    if isinstance(primitive, Custom):
        return all(is_cheap(step.primitive) for step in primitive.programs[0].equations)
    if isinstance(primitive, Elementwise):
        return primitive.cost <= _MAX_RECOMPUTED_COST
    return is_view(primitive) or isinstance(primitive, Concatenate | DynamicSlice | Gather)


def worth_stacking(
    program: Program, residuals: Sequence[Atom], free: Collection[Variable]
) -> set[Variable]:
    """The variables to keep, besides the `free` ones, so that the residuals follow cheaply."""
    producers = program.producers
    capacities: Capacities = defaultdict(lambda: defaultdict(float))
    pending = [variable for variable in variables(residuals) if variable not in free]
    for variable in pending:
        capacities[variable, "read"][_SINK] = math.inf
    seen = set()
    while pending:
        variable = pending.pop()
        if variable in seen:
            continue
        seen.add(variable)
        capacities[variable, "made"][variable, "read"] = variable.type.nbytes + 1
        producer = producers.get(variable)
        if producer is None or not is_cheap(producer.primitive):
            capacities[_SOURCE][variable, "made"] = math.inf
            continue
        for operand in variables(producer.inputs):
            if operand not in free:
                capacities[operand, "read"][variable, "made"] = math.inf
                pending.append(operand)
    near = _cut_off(capacities)
    return {v for v in seen if (v, "read") in near and (v, "made") not in near}


def _cut_off(capacities: Capacities) -> Collection[Hashable]:
    """The sink's side of the minimum cut nearest to the sink, which recomputes the least."""
    reverse: Capacities = defaultdict(lambda: defaultdict(float))
    for start, ends in capacities.items():
        for end, capacity in ends.items():
            reverse[end][start] = capacity
    while _SOURCE in (parents := _search(reverse)):
        nodes: list[Hashable] = [_SOURCE]
        while nodes[-1] != _SINK:
            nodes.append(parents[nodes[-1]])
        path = list(pairwise(reversed(nodes)))
        flow = min(reverse[start][end] for start, end in path)
        for start, end in path:
            reverse[start][end] -= flow
            reverse[end][start] += flow
    return parents.keys()


def _search(capacities: Capacities) -> dict[Hashable, Hashable]:
    """Search breadth first from the sink over unsaturated edges. Maps each node to its parent."""
    parents: dict[Hashable, Hashable] = {_SINK: None}
    queue: deque[Hashable] = deque([_SINK])
    while queue and _SOURCE not in parents:
        node = queue.popleft()
        for neighbour, room in capacities[node].items():
            if room > 0 and neighbour not in parents:
                parents[neighbour] = node
                queue.append(neighbour)
    return parents
