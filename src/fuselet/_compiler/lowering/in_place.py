"""Takes the reads of an array that would keep an update from overwriting it, and makes them early.

    y = x.at[0].set(x[1])                   a = x[1];  b = x[-2]
    z = y.at[-1].set(x[-2])      =>         y = x.at[0].set(a)       (in place)
                                            z = y.at[-1].set(b)      (in place)

A slice or a gather is otherwise made by its reader, so `x` would have to outlive its update. The
fuser merges such a read with its update again if no thread could read what another has written.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container
from functools import reduce
from itertools import dropwhile
from operator import or_

from fuselet._compiler.lowering.graph import Graph
from fuselet._core.program import Atom, Equation, Variable
from fuselet._transforms.edit import variables

# An updated array, and the small part of it that is read, or None for most of it.
_Read = tuple[Variable, Variable | None]


def is_most_of(part: Atom, whole: Atom) -> bool:
    """From a half on, storing a part and loading it again moves as many bytes as a copy."""
    return 2 * part.type.size >= whole.type.size


def _least_part(whole: Variable, part: Variable | None, value: Variable) -> Variable | None:
    """What to store early, if `value` is made from a part of an array, or from all of it."""
    if part is None:
        return None if is_most_of(value, whole) else value
    return value if value.type.size < part.type.size else part


def _bases(graph: Graph, equation: Equation) -> dict[int, Variable]:
    return {k: graph.unshaped(equation.inputs[k]) for k in graph.updates(equation).values()}


def plan_overwrites(
    graph: Graph, materialized: Container[Variable], kept: Container[Variable]
) -> tuple[set[Variable], set[Variable]]:
    """The arrays that their last update can overwrite, and the reads to materialise for that.

    The arrays in `kept` outlive the program.
    """
    equations = graph.program.equations
    last = {x: e for e in equations for x in _bases(graph, e).values() if x not in kept}
    if not last:
        return set(), set()
    bits = {base: 1 << k for k, base in enumerate(last)}
    follows: dict[Variable, int] = defaultdict(int)  # The bits of the updates that it depends on.
    reads: dict[Variable, set[_Read]] = {base: {(base, None)} for base in last}
    late: set[_Read] = set()
    passed = 0
    # Nothing matters before the first of those arrays exists.
    has_input = not last.keys().isdisjoint(graph.program.inputs)
    for equation in dropwhile(
        lambda e: not has_input and last.keys().isdisjoint(e.outputs), equations
    ):
        bases = _bases(graph, equation)
        operands = variables([x for k, x in enumerate(equation.inputs) if k not in bases])
        own = sum(bits[x] for x in set(bases.values()) if last.get(x) is equation)
        after = reduce(or_, (follows[x] for x in variables(equation.inputs)), own)
        follows.update(dict.fromkeys(equation.outputs, after))
        passed |= own
        found = set[_Read]().union(*(reads.get(x, ()) for x in operands))
        # Two updates may each read the other's array, and then neither can go first.
        late.update(
            (x, part) for x, part in found if bits[x] & (passed if bases and part else after)
        )
        for value in equation.outputs if found else ():
            if value not in materialized:
                reads[value] = {(x, _least_part(x, part, value)) for x, part in found}
    overwritten = {base for base in last if (base, None) not in late}
    return overwritten, {part for base, part in late if part and base in overwritten}
