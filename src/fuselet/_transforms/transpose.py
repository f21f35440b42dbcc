"""Transposition: run a linear program backwards, from output cotangents to input cotangents.

t = mul dx c; dy = sum t    ->    ct_t = broadcast ct_y; ct_x = mul ct_t c
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuselet._core.array import Array
from fuselet._core.config import context
from fuselet._core.flags import merged, split_list, where_false, where_true
from fuselet._core.interpreter import state
from fuselet._core.primitive import Linear, Tangents
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.tangents import fill_nones, presence, present
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import accumulate
from fuselet._primitives.movement import Broadcast
from fuselet._transforms.stage import stage_closed


def _in_one_broadcast(program: Program, equation: Equation) -> Equation:
    """Each `vmap` broadcasts a bias again. Its gradient fuses only if it is a single sum."""
    while isinstance(outer := equation.primitive, Broadcast):
        (x,) = equation.inputs
        made = program.producers.get(x) if isinstance(x, Variable) else None
        if not (made and isinstance(inner := made.primitive, Broadcast)):
            break
        whole = Broadcast(outer.sizes, tuple(outer.axes[axis] for axis in inner.axes))
        equation = equation._replace(primitive=whole, inputs=made.inputs)
    return equation


def transpose(program: Program, operands: Linear, cotangents: Tangents) -> list[Array | None]:
    """One entry per input: the cotangent of a linear one, or None for a zero and for known ones."""
    pairs = zip(program.inputs, operands, strict=True)
    known = {variable: operand for variable, operand in pairs if isinstance(operand, Array)}
    sums: dict[Variable, Array] = {}

    def read(atoms: Sequence[Atom]) -> list[Array | Type]:
        return [
            known.get(atom, atom.type) if isinstance(atom, Variable) else atom for atom in atoms
        ]

    def collect(atoms: Sequence[Atom], terms: Tangents) -> None:
        for atom, term in zip(atoms, terms, strict=True):
            if term is not None and isinstance(atom, Variable) and atom not in known:
                sums[atom] = accumulate(sums[atom], term) if atom in sums else term

    outer, checked = state.source, context().checks_values
    try:
        linear: list[Equation] = []
        for equation in program.equations:
            values: list[Any] = read(equation.inputs)
            if Type in map(type, values):
                linear.append(_in_one_broadcast(program, equation))
            else:  # This does not depend on the tangents, like a checkpoint's recomputation.
                state.source = equation.source
                known.update(zip(equation.outputs, equation.primitive.bind(*values), strict=True))
        collect(program.outputs, cotangents)
        for primitive, inputs, outputs, state.source in reversed(linear):
            if checked and state.source:
                state.source = state.source._replace(backward=True)
            arrived = [sums.pop(variable, None) for variable in outputs]
            if present(arrived) or primitive.has_backward_rule:
                collect(inputs, primitive.transpose(arrived, read(inputs)))
    finally:
        state.source = outer
    return [sums.get(variable) for variable in program.inputs]


def transpose_program(
    program: Program, linear: Sequence[bool], nonzero: Sequence[bool]
) -> tuple[Program, list[bool]]:
    """A program from (known inputs, nonzero cotangents) to the nonzero cotangents of the inputs.

    The flags say, for every input of `program`, whether its cotangent is among the results.
    """

    def make() -> tuple[Program, list[bool]]:
        returned: list[bool] = []
        linear_types = where_true(program.input_types, linear)
        known_types = where_false(program.input_types, linear)

        def backward(*arguments: Array) -> list[Array]:
            known, cotangents = split_list(arguments, len(known_types))
            operands: list[Array | Type] = merged(linear, linear_types, known)
            results = transpose(program, operands, fill_nones(nonzero, cotangents))
            returned.extend(presence(results))
            return present(results)

        types = known_types + where_true(program.output_types, nonzero)
        return stage_closed(backward, types), returned

    return program.derive(("transpose", tuple(linear), tuple(nonzero)), make)
