"""Closure conversion for derivative rules, which may run after their caller has returned.

    custom(x), with rule = lambda dx: dx * w    ->    custom(w, x), with rule = lambda w, dx: dx * w

A rule runs under another interpreter than its call, often after that call's trace has ended. So the
tracers that it closes over become operands, whose values replace them while the rule runs.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from fuselet._core.array import Array
from fuselet._core.interpreter import Interpreter, pushed, state
from fuselet._core.primitive import Primitive
from fuselet._core.program import Program
from fuselet._core.tracer import Tracer

_DEPTH = 12  # The search for tracers follows at most this many references.
_WIDTH = 4096  # A container with more items is assumed to hold no tracers.


class _Substitution(Interpreter):
    def __init__(self, tracers: Sequence[Tracer], values: Sequence[Array]) -> None:
        self.values = dict(zip(map(id, tracers), values, strict=True))

    def owns(self, array: Array) -> bool:
        return id(array) in self.values

    def replaced(self, arrays: Iterable[Any]) -> list[Any]:
        return [self.values.get(id(array), array) for array in arrays]

    def apply(self, primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
        return self.defer(primitive, self.replaced(operands))


def substituting(
    tracers: Sequence[Tracer], values: Sequence[Array], function: Callable[[], Sequence[Any]]
) -> list[Any]:
    """The flat results of a function, with the values standing in for the tracers."""
    if not tracers:
        return list(function())
    ended = [tracer._interpreter for tracer in tracers if not tracer._interpreter.active]
    try:
        for interpreter in ended:
            interpreter.active = True
        with pushed(_Substitution(tracers, values)) as substitution:
            return substitution.replaced(function())
    finally:
        for interpreter in ended:
            interpreter.active = False


def closed_over(*roots: object) -> list[Tracer]:
    """The tracers in scope that some functions or values refer to, other than as globals."""
    seen: dict[int, object] = {}
    level = list(roots)
    for _ in range(_DEPTH):
        fresh = {id(value): value for value in level if id(value) not in seen}
        seen.update(fresh)
        groups = map(references, fresh.values())
        level = [inner for group in groups if len(group) <= _WIDTH for inner in group]
        if not level:
            break
    return [value for value in seen.values() if isinstance(value, Tracer) and _in_scope(value)]


def _in_scope(tracer: Tracer) -> bool:
    interpreter: Interpreter | None = state.interpreter
    while interpreter is not None and not interpreter.owns(tracer):
        interpreter = getattr(interpreter, "parent", None)
    return interpreter is not None


def references(value: object) -> Collection[object]:
    """What a function closes over, or a container or an object holds."""
    match value:
        case Array() | Interpreter() | Primitive() | Program() | ModuleType() | type():
            return ()
        case FunctionType():
            return (*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__)
        case CellType():
            try:
                return (value.cell_contents,)
            except ValueError:  # The variable has not been assigned yet.
                return ()
        case MethodType():
            return value.__func__, value.__self__
        case partial():
            return value.func, value.args, value.keywords
        case dict():
            return value.values()
        case list() | tuple():
            return value
    if hasattr(type(value), "clear_cache"):  # Caches are large, and hold no live tracers.
        return (getattr(value, "__wrapped__", None),)
    attributes: dict[str, object] = getattr(value, "__dict__", {})
    return attributes.values()
