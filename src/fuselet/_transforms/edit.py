"""Small edits of the programs that control primitives hold."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, cast

from fuselet._core.array import Array, Literal
from fuselet._core.flags import split_list, where_true
from fuselet._core.interpreter import state
from fuselet._core.primitive import Primitive, Tangents
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.types import Type
from fuselet._primitives.movement import or_zeros
from fuselet._transforms.dce import prune
from fuselet._transforms.stage import Stager, stage_closed


def rewired(
    program: Program,
    inputs: Sequence[Variable] | None = None,
    outputs: Sequence[Atom] | None = None,
) -> Program:
    """The same equations with other inputs or outputs."""
    return Program(
        program.inputs if inputs is None else inputs,
        program.equations,
        program.outputs if outputs is None else outputs,
    )


def taking(program: Program, inputs: Sequence[int | Type]) -> Program:
    """The program with new inputs. An int picks an old input, and a type adds an ignored one."""

    def make() -> Program:
        own = program.inputs
        return rewired(program, [own[x] if isinstance(x, int) else Variable(x) for x in inputs])

    return program.derive(("taking", *inputs), make)


def pruned(
    program: Program, used: Sequence[bool], kept: Sequence[bool] | None = None
) -> tuple[Program, list[bool]]:
    """As `prune`, but cached. It returns the program itself if nothing can be removed."""

    def make() -> tuple[Program, list[bool]]:
        smaller, needed = prune(program, used, kept)
        before, after = ([step.primitive for step in p.equations] for p in (program, smaller))
        same = all(used) and all(needed) and before == after
        return program if same else smaller, needed

    return program.derive(("prune", tuple(used), tuple(kept or ())), make)


def stage_whole(primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
    """Stage a primitive without splitting it. Only `partial_eval` rules may call this."""
    return cast(Stager, state.interpreter).record(primitive, operands)


def instantiate_zeros(
    primals: Sequence[Array], tangents: Tangents, wanted: Sequence[bool]
) -> list[Array]:
    """The wanted tangents, with real zeros in place of the symbolic ones."""
    return [
        or_zeros(dx, x.type) for x, dx in where_true(zip(primals, tangents, strict=True), wanted)
    ]


class Forwarding(NamedTuple):
    """A program without the outputs that are inputs, literals or repeats of other outputs."""

    program: Program
    outputs: tuple[int | Literal, ...]  # An int is a position among its inputs, then its outputs.

    @classmethod
    def of(cls, program: Program) -> Forwarding:
        inputs = set(program.inputs)
        made = (y for y in program.outputs if isinstance(y, Variable) and y not in inputs)
        kept = list(dict.fromkeys(made))
        positions = {variable: n for n, variable in enumerate([*program.inputs, *kept])}
        outputs = (positions[y] if isinstance(y, Variable) else y for y in program.outputs)
        return cls(rewired(program, outputs=kept), tuple(outputs))

    def restore(self, operands: Sequence[Array], results: Sequence[Array]) -> list[Array]:
        """All the results of the original program."""
        values = [*operands, *results]
        return [values[y] if isinstance(y, int) else y for y in self.outputs]


def between(
    program: Program, given: Collection[Variable], outputs: Sequence[Atom]
) -> tuple[Program, list[Variable]]:
    """The part of a program that computes `outputs` from its inputs and the `given` variables.

    Its inputs, which are returned too, are those of both kinds that it reads. Effects are left out.
    """
    needed = dict.fromkeys(variables(outputs))
    equations: list[Equation] = []
    made: set[Variable] = set()
    for equation in reversed(program.equations):
        if any(y in needed and y not in given for y in equation.outputs):
            results = tuple(Variable(y.type) if y in given else y for y in equation.outputs)
            equations.append(equation._replace(outputs=results))
            made.update(results)
            needed.update(dict.fromkeys(variables(equation.inputs)))
    inputs = [variable for variable in needed if variable not in made]
    return Program(inputs, equations[::-1], outputs), inputs


def preceded(later: Program, first: Program) -> Program:
    """One program in which the outputs of `first` are the leading inputs of `later`."""

    def both(*arguments: Array) -> list[Array]:
        own, rest = split_list(arguments, len(first.inputs))
        return later(*first(*own), *rest)

    return stage_closed(both, first.input_types + later.input_types[len(first.outputs) :])


def invariants(program: Program, inputs: Iterable[Variable]) -> set[Variable]:
    """The variables that depend only on some inputs, and on no equation with effects."""
    found = set(inputs)
    for equation in program.equations:
        if found.issuperset(variables(equation.inputs)) and not equation.primitive.has_effects:
            found.update(equation.outputs)
    return found


def variables(atoms: Iterable[Atom]) -> list[Variable]:
    return [atom for atom in atoms if isinstance(atom, Variable)]


def fresh(types: Iterable[Type]) -> list[Variable]:
    """Inputs for a program to ignore."""
    return [Variable(type) for type in types]


def leading(type: Type, size: int) -> Type:
    """The type of a stack of `size` arrays."""
    return type.with_shape((size, *type.shape))
