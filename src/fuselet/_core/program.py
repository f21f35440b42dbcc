"""The IR: a flat list of typed equations. It is closed, and its only constants are scalars."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fuselet._core.array import Array, Literal
from fuselet._core.config import context
from fuselet._core.interpreter import state
from fuselet._core.primitive import Primitive
from fuselet._core.source import Source
from fuselet._core.types import Type

_Derived = TypeVar("_Derived")
_ABSENT: Any = object()


class Variable:
    """A value that is assigned once. Variables are equal only to themselves."""

    __slots__ = ("type",)

    def __init__(self, type: Type) -> None:
        self.type = type


Atom = Variable | Literal


class Equation(NamedTuple):
    primitive: Primitive
    inputs: tuple[Atom, ...]
    outputs: tuple[Variable, ...]
    source: Source | None


class Program:
    """A function from arrays to arrays. Calling it applies its primitives one by one."""

    def __init__(
        self, inputs: Sequence[Variable], equations: Sequence[Equation], outputs: Sequence[Atom]
    ) -> None:
        self.inputs, self.equations, self.outputs = tuple(inputs), tuple(equations), tuple(outputs)
        self._derived: dict[Hashable, Any] = {}

    @cached_property
    def input_types(self) -> tuple[Type, ...]:
        return tuple(variable.type for variable in self.inputs)

    @cached_property
    def output_types(self) -> tuple[Type, ...]:
        return tuple(atom.type for atom in self.outputs)

    @cached_property
    def has_effects(self) -> bool:
        return any(equation.primitive.has_effects for equation in self.equations)

    @cached_property
    def has_backward_rule(self) -> bool:
        return any(equation.primitive.has_backward_rule for equation in self.equations)

    @cached_property
    def named_axes(self) -> frozenset[Hashable]:
        return frozenset().union(*(equation.primitive.named_axes for equation in self.equations))

    @cached_property
    def passes(self) -> frozenset[Callable[[Program], Program]]:
        return frozenset().union(*(equation.primitive.passes for equation in self.equations))

    def finished(self) -> Program:
        """The program that a device runs, after the `passes` that its primitives ask for."""
        return next(iter(self.passes))(self).finished() if self.passes else self

    @cached_property
    def producers(self) -> dict[Variable, Equation]:
        return {y: equation for equation in self.equations for y in equation.outputs}

    @cached_property
    def use_counts(self) -> Counter[Variable]:
        atoms = [atom for equation in self.equations for atom in equation.inputs]
        return Counter(atom for atom in (*atoms, *self.outputs) if isinstance(atom, Variable))

    @cached_property
    def last_uses(self) -> list[list[Variable]]:
        """For each equation, the variables that nothing needs after it."""
        last = {
            atom: position
            for position, equation in enumerate(self.equations)
            for atom in (*equation.inputs, *equation.outputs)
            if isinstance(atom, Variable)
        }
        kept = {atom for atom in self.outputs if isinstance(atom, Variable)}
        dying: list[list[Variable]] = [[] for _ in self.equations]
        for variable, position in last.items():
            if variable not in kept:
                dying[position].append(variable)
        return dying

    def derive(self, key: Hashable, make: Callable[[], _Derived]) -> _Derived:
        """`make()`, computed once per key and trace context for as long as the program lives."""
        key = key, context()
        derived: _Derived = self._derived.get(key, _ABSENT)
        if derived is _ABSENT:
            derived = self._derived[key] = make()
        return derived

    def __call__(self, *arguments: Array) -> list[Array]:
        return self.interpret(arguments, lambda step, operands: step.primitive.bind(*operands))

    def interpret(
        self, arguments: Sequence[Any], apply: Callable[[Equation, list[Any]], Sequence[Any]]
    ) -> list[Any]:
        """Run the program with `apply(equation, operands)`. Literals are passed unconverted."""
        values = dict(zip(self.inputs, arguments, strict=True))

        def read(atoms: Sequence[Atom]) -> list[Any]:
            return [values[atom] if isinstance(atom, Variable) else atom for atom in atoms]

        outer = state.source
        try:
            for equation, dead in zip(self.equations, self.last_uses, strict=True):
                state.source = equation.source or outer
                results = apply(equation, read(equation.inputs))
                values.update(zip(equation.outputs, results, strict=True))
                for variable in dead:
                    del values[variable]
        finally:
            state.source = outer
        return read(self.outputs)

    def run(self, *arguments: np.ndarray) -> list[np.ndarray]:
        """Compute the outputs with the primitives' NumPy rules."""
        values: dict[Variable, np.ndarray] = dict(zip(self.inputs, arguments, strict=True))

        def read(atoms: Sequence[Atom]) -> list[np.ndarray]:
            return [values[atom] if isinstance(atom, Variable) else atom._data for atom in atoms]

        for (primitive, inputs, outputs, _), dead in zip(
            self.equations, self.last_uses, strict=True
        ):
            values.update(zip(outputs, map(np.asarray, primitive.run(*read(inputs))), strict=True))
            for variable in dead:
                del values[variable]
        return read(self.outputs)

    def __str__(self) -> str:
        return "\n".join(_lines(self, {}))

    __repr__ = __str__


def _lines(program: Program, names: dict[Variable, str]) -> Iterator[str]:
    def use(atom: Atom) -> str:
        if isinstance(atom, Literal):
            return f"{atom._data}:{atom.type}"
        return names.setdefault(atom, f"v{len(names)}")

    def define(variables: Sequence[Variable]) -> str:
        return " ".join(f"{use(variable)}:{variable.type}" for variable in variables)

    yield f"{{ lambda {define(program.inputs)}. let"
    for primitive, inputs, outputs, _ in program.equations:
        plain = {
            name: value
            for name, value in primitive.parameters.items()
            if not (callable(value) or (primitive.programs and value == primitive.programs))
        }
        shown = "[" + " ".join(f"{name}={value}" for name, value in plain.items()) + "]"
        call = [primitive.name + (shown if plain else ""), *map(use, inputs)]
        yield f"    {define(outputs)} = {' '.join(call)}"
        for body in primitive.programs:
            yield from (f"      {line}" for line in _lines(body, names))
    yield f"  in ({', '.join(map(use, program.outputs))}) }}"
