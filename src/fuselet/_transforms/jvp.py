"""Forward-mode differentiation: every value carries its tangent along.

y = sin x    ->    y = sin x; c = cos x; dy = mul dx c
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from fuselet._core import errors
from fuselet._core.array import Array
from fuselet._core.config import context
from fuselet._core.flags import split_list, where_true
from fuselet._core.interpreter import Interpreter, pushed, state
from fuselet._core.primitive import Operation, Primitive, Tangents
from fuselet._core.program import Program
from fuselet._core.source import located, users_line
from fuselet._core.tangents import fill_nones, presence, present
from fuselet._core.tracer import Tracer, check_alive
from fuselet._primitives.movement import zeros
from fuselet._transforms.stage import stage_closed


class JvpTracer(Tracer):
    """A value with a tangent that is not known to be zero. Values without one are not wrapped."""

    __slots__ = ("primal", "tangent")

    def __init__(self, interpreter: Jvp, primal: Array, tangent: Array) -> None:
        self.type, self._interpreter = primal.type, interpreter
        self.primal, self.tangent = primal, tangent

    def _refusal(self, error: type[Exception], use: str) -> Exception:
        check_alive(self)
        problem = f"{use} a {self.type} that {self._interpreter.subject} is differentiating"
        advice = "Use fuselet.numpy's functions, or lax.stop_gradient first."
        return error(located(f"{problem}, which would lose its gradient.\n{advice}"))

    def _values(self, error: type[Exception], use: str) -> np.ndarray:
        """Python may branch on the primal, or make an integer of it: neither has a gradient."""
        if error is errors.TracerArrayConversionError:
            raise self._refusal(error, use)
        check_alive(self)
        return self.primal._values(error, use)

    def __float__(self) -> float:
        raise self._refusal(errors.ConcretizationTypeError, "calls float() on")

    def __complex__(self) -> complex:
        raise self._refusal(errors.ConcretizationTypeError, "calls complex() on")

    def __reduce__(self) -> NoReturn:
        raise self._refusal(errors.ConcretizationTypeError, "pickles")

    def tolist(self) -> NoReturn:
        raise self._refusal(errors.ConcretizationTypeError, "calls tolist() on")


class Jvp(Interpreter):
    stages = False

    def __init__(self, subject: str) -> None:
        self.subject = subject

    def pair(self, primals: Sequence[Array], tangents: Tangents) -> list[Array]:
        pairs = zip(primals, tangents, strict=True)
        return [x if dx is None else JvpTracer(self, x, dx) for x, dx in pairs]

    def unpair(self, arrays: Sequence[Array]) -> tuple[list[Array], list[Array | None]]:
        primals: list[Array] = []
        tangents: list[Array | None] = []
        for array in arrays:
            if isinstance(array, JvpTracer) and array._interpreter is self:
                primals.append(array.primal)
                tangents.append(array.tangent)
            else:
                primals.append(array)
                tangents.append(None)
        return primals, tangents

    def apply(self, primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
        primals, tangents = self.unpair(operands)
        if not present(tangents):
            return self.defer(primitive, operands)
        state.interpreter, outer = self.parent, state.source
        try:
            if context().checks_values and isinstance(primitive, Operation):
                source = outer or users_line()
                state.source = source and source._replace(rule=source.rule or primitive.name)
            results = self.pair(*primitive.jvp(primals, tangents))
            return self.remembered(primitive, operands, results)
        finally:
            state.interpreter, state.source = self, outer


def jvp(
    function: Callable[..., Sequence[Array]],
    primals: Sequence[Array],
    tangents: Tangents,
    subject: str = "jvp",
) -> tuple[list[Array], list[Array | None]]:
    """The results of a function, and their tangents."""
    with pushed(Jvp(subject)) as interpreter:
        return interpreter.unpair(function(*interpreter.pair(primals, tangents)))


def jvp_program(
    program: Program, nonzero: Sequence[bool], forced: Sequence[bool] | None = None
) -> tuple[Program, list[bool]]:
    """A program from (inputs, nonzero tangents) to (outputs, nonzero tangents), and their flags.

    The tangent of a `forced` output is returned even if it is zero.
    """
    forced = forced or [False] * len(program.outputs)

    def make() -> tuple[Program, list[bool]]:
        returned: list[bool] = []

        def both(*arguments: Array) -> list[Array]:
            primals, given = split_list(arguments, len(program.inputs))
            results, tangents = jvp(program, primals, fill_nones(nonzero, given))
            tangents = [
                zeros(y.type) if dy is None and force else dy
                for y, dy, force in zip(results, tangents, forced, strict=True)
            ]
            returned.extend(presence(tangents))
            return results + present(tangents)

        types = program.input_types
        return stage_closed(both, [*types, *where_true(types, nonzero)]), returned

    return program.derive(("jvp", tuple(nonzero), tuple(forced)), make)
