"""Interning of programs, so that equal ones share their transformed and compiled forms.

A program may hold the user's code: a derivative rule, a policy or a callback. That code may read
other values on its next call, and it keeps alive whatever it refers to. So such a program is never
interned or put into a cache that outlives it. Only a copy without the rules is shared.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from fuselet._core import caches
from fuselet._core.array import Array, Literal
from fuselet._core.config import context
from fuselet._core.device import Executable
from fuselet._core.interpreter import gathered
from fuselet._core.primitive import Primitive
from fuselet._core.program import Atom, Program
from fuselet._transforms.closures import references
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.edit import rewired
from fuselet._transforms.stage import single_equation

_Derived = TypeVar("_Derived")
_LIMIT = 256
_LIBRARIES = frozenset({"fuselet", "ml_dtypes", "numpy", *sys.stdlib_module_names})


class _Fingerprint:
    """A value that is equal for programs that differ only in their variables and source lines."""

    def __init__(self, program: Program) -> None:
        made = [y for equation in program.equations for y in equation.outputs]
        numbers = {variable: n for n, variable in enumerate([*program.inputs, *made])}

        def read(atoms: Sequence[Atom]) -> Hashable:
            return tuple(
                (x.type, x._data.tobytes()) if isinstance(x, Literal) else numbers[x] for x in atoms
            )

        steps: list[object] = [
            (self.of_primitive(x.primitive), read(x.inputs)) for x in program.equations
        ]
        self.key = program.input_types, read(program.outputs), *steps
        self.hash = hash(self.key)

    @classmethod
    def of(cls, program: Program) -> _Fingerprint:
        return program.derive("fingerprint", lambda: cls(program))

    @classmethod
    def of_primitive(cls, primitive: Primitive) -> Hashable:
        return cls._parameter((type(primitive), *primitive.parameters.values()))

    @classmethod
    def _parameter(cls, value: Any) -> Hashable:
        if type(value) is tuple:
            return tuple(map(cls._parameter, value))
        return cls.of(value) if isinstance(value, Program) else caches.static_key(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Fingerprint) and self.key == other.key

    def __hash__(self) -> int:
        return self.hash


_programs = caches.Cache()


def interned(program: Program) -> Program:
    """An equal program seen before, with all that has been derived from it, or else this one."""
    if context().checks_values:  # An equal program would name other lines.
        return program
    key = _Fingerprint.of(program)
    known: Program | None = _programs.entries.get(key)
    if known is None and not holds_users_code(program):
        caches.remember(_programs.entries, key, program, _LIMIT)
    return known or program


def holds_users_code(program: Program) -> bool:
    primitives = (equation.primitive for equation in program.equations)
    return program.derive("holds user's code", lambda: any(map(_holds_users_code, primitives)))


def _holds_users_code(primitive: Primitive) -> bool:
    fields = (getattr(primitive, name) for name in primitive.opaque_fields)
    return any(map(holds_users_code, primitive.programs)) or any(map(_is_users, fields))


def _is_users(root: object) -> bool:
    """Whether a value refers to an array, or to a function or class that is not a library's."""
    seen: dict[int, object] = {}
    pending = [root]
    while pending:
        value = pending.pop()
        if id(value) in seen or isinstance(value, Literal):
            continue
        seen[id(value)] = value
        if isinstance(value, Program):
            found = holds_users_code(value)
        elif isinstance(value, Primitive):
            found = _holds_users_code(value)
        else:
            found = isinstance(value, Array | np.ndarray) or _package(value) not in _LIBRARIES
        if found:
            return True
        pending += references(value)
        pending += [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
    return False


def _package(value: object) -> str:
    if isinstance(value, FunctionType):  # Its `__module__` may be that of a function that it wraps.
        module = value.__globals__.get("__name__")
    else:
        module = (value if isinstance(value, type) else type(value)).__module__
    return str(module).partition(".")[0]


def derived(primitive: Primitive, key: Hashable, make: Callable[[], _Derived]) -> _Derived:
    """As `Program.derive`, for a primitive. It never caches one body's user code on another."""
    keepers = list(filter(holds_users_code, primitive.programs)) or primitive.programs[:1]
    return keepers[0].derive((primitive, key), make) if len(keepers) == 1 else make()


def uncached_if_custom(linear: Program) -> Program:
    """The program without its caches if it has a custom backward rule, so the rule runs again."""
    return rewired(linear) if linear.has_backward_rule and holds_users_code(linear) else linear


def for_running(program: Program) -> Program:
    """An interned program that computes the same, with the user's derivative rules removed."""

    def make() -> Program:
        if not holds_users_code(program):
            return interned(program)
        equations = [e._replace(primitive=_stripped(e.primitive)) for e in program.equations]
        return interned(Program(program.inputs, equations, program.outputs))

    return program.derive("for running", make)


def _stripped(primitive: Primitive) -> Primitive:
    """The primitive without the fields that only differentiation reads."""

    def strip(name: str, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(strip(name, item) for item in value)
        if isinstance(value, Program):
            return for_running(value)
        return None if name in primitive.derivative_fields else value

    if not primitive.derivative_fields and all(for_running(p) is p for p in primitive.programs):
        return primitive
    return primitive.replace(**{name: strip(name, x) for name, x in primitive.parameters.items()})


def meaning(primitive: Primitive) -> Hashable:
    """A key that is equal for primitives that compute alike, even if traced apart."""
    return _Fingerprint.of_primitive(_stripped(primitive)) if primitive.programs else primitive


def run_compiled(program: Program, operands: Sequence[Array]) -> Sequence[Array]:
    """Run a program. It is compiled only if no equal program has been."""
    device, arrays = gathered(operands)
    key = "executable", device

    def make() -> Executable:
        shared = for_running(program)
        return shared.derive(key, lambda: device._executable(without_dead_code(shared), {}))

    return program.derive(key, make)(arrays)


def evaluate_shared(primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
    """An `evaluate` rule that keeps the user's code out of the devices' caches."""
    primitive = _stripped(primitive)
    if not _holds_users_code(primitive):
        return Primitive.evaluate(primitive, operands)
    types = tuple(x.type for x in operands)
    alone = derived(primitive, types, lambda: single_equation(primitive, types))
    return run_compiled(alone, operands)
