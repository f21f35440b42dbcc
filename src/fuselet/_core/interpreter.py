"""Applying a primitive asks the thread's current interpreter what to do.

A transformation pushes an interpreter, calls the user's function and pops it again. Each
interpreter runs its rules under its parent, so transformations compose to any depth. At the bottom
is the evaluator, which hands primitives to a device.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from fuselet._core.array import Array, Concrete, on_device
from fuselet._core.device import Device, default_device, unplaced
from fuselet._core.source import Source
from fuselet._core.tracer import Tracer, leak_error

if TYPE_CHECKING:
    from fuselet._core.primitive import Primitive


class Applied(NamedTuple):
    """How a traced array was made. Later operations have greater numbers."""

    primitive: Primitive
    operands: Sequence[Array]
    results: Sequence[Array]
    number: int


_numbers = itertools.count()


class Interpreter:
    parent: Interpreter
    subject = "a transformation"  # For errors: "jit of `step`", say.
    active = True
    stages = True  # Whether it may record a primitive whose operands all have values.
    is_eager = False  # Whether neither it nor any of its parents does.
    history: dict[int, Applied]  # By the `id` of a result. It is emptied when the interpreter ends.

    def apply(self, primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
        raise NotImplementedError

    def remembered(
        self, primitive: Primitive, operands: Sequence[Array], results: Sequence[Array]
    ) -> Sequence[Array]:
        """Note how some results were made. An eager one does not, which would keep them alive."""
        if len(results) == 1 and not self.is_eager and id(results[0]) not in map(id, operands):
            self.history[id(results[0])] = Applied(primitive, operands, results, next(_numbers))
        return results

    def owns(self, array: Array) -> bool:
        return isinstance(array, Tracer) and array._interpreter is self

    def defer(self, primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
        """Apply a primitive as if this interpreter were not there."""
        state.interpreter = self.parent
        try:
            return self.parent.apply(primitive, operands)
        finally:
            state.interpreter = self


class Evaluator(Interpreter):
    stages, is_eager = False, True

    def apply(self, primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
        return primitive.evaluate(operands)


evaluator = Evaluator()


class _State(threading.local):
    interpreter: Interpreter = evaluator
    source: Source | None = None  # While a program is replayed, the current equation's line.


state = _State()
_Interpreter = TypeVar("_Interpreter", bound=Interpreter)


@contextmanager
def using(interpreter: Interpreter) -> Iterator[None]:
    """Make an interpreter current for a while."""
    before, state.interpreter = state.interpreter, interpreter
    try:
        yield
    finally:
        state.interpreter = before


@contextmanager
def pushed(interpreter: _Interpreter) -> Iterator[_Interpreter]:
    """Run a new interpreter on top of the current one. Its tracers are invalid afterwards."""
    interpreter.is_eager = state.interpreter.is_eager and not interpreter.stages
    interpreter.history = {}
    interpreter.parent, state.interpreter = state.interpreter, interpreter
    try:
        yield interpreter
    finally:
        state.interpreter = interpreter.parent
        interpreter.active, interpreter.history = False, {}


def applied_for(array: Array) -> Applied | None:
    """How an array was made, as the innermost transformation that saw it made has noted."""
    interpreter = state.interpreter
    while interpreter is not evaluator:
        if found := interpreter.history.get(id(array)):
            return found
        interpreter = interpreter.parent
    return None


def choose_device(operands: Sequence[Any]) -> Device:
    """The mesh of a sharded operand, else the default device unless no operand is on it."""
    default = default_device()
    homes = []
    for operand in operands:
        if isinstance(operand, Tracer):
            raise leak_error(operand)
        if operand._device is not unplaced:
            if operand._device._local:
                return operand._device
            homes.append(operand._device)
    return homes[0] if homes and default not in homes else default


def gathered(operands: Sequence[Any]) -> tuple[Device, list[Concrete]]:
    """Choose the device for an operation, and bring its operands there."""
    device = default_device()
    for operand in operands:
        if type(operand) is not Concrete or operand._device is not device or operand._data is None:
            device = choose_device(operands)
            return device, [on_device(operand, device) for operand in operands]
    return device, list(operands)
