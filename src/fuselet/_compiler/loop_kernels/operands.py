"""Chooses the work before a loop that its kernel does as it loads, so that it needs no memory.

    scan(f, zeros(n), sigmoid(a).T)      =>      a kernel whose only operand is a

Views are always taken. Pointwise work is taken from the xs, if there are threads enough to do it.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from fuselet._compiler.lowering.graph import PLAIN_VIEWS
from fuselet._compiler.rewrites.rewriter import Rewriter
from fuselet._core.array import Array
from fuselet._core.primitive import Operation
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.movement import Broadcast, Concatenate, Iota, Pad, Sum
from fuselet._transforms.edit import variables

_MOST_COST, _MOST_DEPTH, _MOST_LOADS = 48, 24, 3


def with_producers(
    rewriter: Rewriter, operands: Sequence[Array], computed: Container[int], greedy: bool = False
) -> tuple[Program, list[Array]]:
    """A program that gives the operands, and its arguments. Only those in `computed` take work.

    Unless it is `greedy`, it takes no work that would load much more than its result.
    """
    equations: dict[Variable, Equation] = {}
    arguments: dict[Variable, Array] = {}

    def plan(
        x: Array, budget: int, depth: int
    ) -> tuple[dict[Variable, Array], list[Variable], int]:
        """What an array would load, the values that it would compute, and their cost."""
        atom, op = rewriter.atom(x), rewriter.producer(x, Operation)
        if not isinstance(atom, Variable):
            return {}, [], 0
        loaded: tuple[dict[Variable, Array], list[Variable], int] = {atom: x}, [], 0
        if op is None or depth > _MOST_DEPTH:
            return loaded
        primitive, sources = op
        is_view = isinstance(primitive, (*PLAIN_VIEWS, Iota))
        is_pointwise = isinstance(primitive, Elementwise | Pad) or (
            isinstance(primitive, Concatenate) and len(sources) <= 2
        )
        is_pointwise |= type(primitive) is Sum and sources[0].size == x.size
        cost = 0 if is_view else getattr(primitive, "cost", 1)
        if not (is_view or (is_pointwise and cost <= budget)):
            return loaded
        leaves, values = dict[Variable, Array](), [atom]
        for source in {rewriter.atom(y): y for y in sources}.values():
            repeats = isinstance(primitive, Broadcast) and source.size < x.size
            found, more, spent = plan(source, 0 if repeats else budget - cost, depth + 1)
            leaves, values, cost = leaves | found, more + values, cost + spent
        most = (1 if rewriter.is_shared(x) else _MOST_LOADS) * x.type.nbytes
        is_lighter = (
            sum(min(y.size, x.size) * y.dtype.itemsize for y in leaves.values()) <= 1.25 * most
        )
        return (leaves, values, cost) if is_view or is_lighter or greedy else loaded

    outputs: list[Atom] = []
    for k, x in enumerate(operands):
        leaves, values, _ = plan(x, _MOST_COST * (k in computed), 0)
        arguments |= leaves
        equations |= {value: rewriter.producers[value] for value in values}
        outputs.append(rewriter.atom(x))
    # A value that one operand has to load is loaded by all.
    whole = Program(
        list(arguments), [e for y, e in equations.items() if y not in arguments], outputs
    )
    needed = set(variables(outputs))
    for equation in reversed(whole.equations):
        needed.update(variables(equation.inputs) if equation.outputs[0] in needed else ())
    inputs = [x for x in arguments if x in needed]
    kept = [equation for equation in whole.equations if equation.outputs[0] in needed]
    return Program(inputs, kept, outputs), [arguments[x] for x in inputs]
