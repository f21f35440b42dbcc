"""Partial evaluation: compute what depends only on known inputs now, and stage the rest.

    y = sin x; c = cos x; dy = mul dx c    ->    known: y = sin x; c = cos x
    (dx is unknown)                              later: dy = mul dx c

Reverse mode is forward mode with unknown tangents. The later program is then linear in them, and
`transpose` runs it backwards. The known values that it reads, such as `c`, are its residuals.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fuselet._core.array import Array
from fuselet._core.flags import either, merged, where_false, where_true
from fuselet._core.interpreter import pushed
from fuselet._core.primitive import Primitive
from fuselet._core.program import Program
from fuselet._core.tangents import presence, present
from fuselet._transforms.dce import prune
from fuselet._transforms.jvp import jvp
from fuselet._transforms.stage import FlatFunction, Stager, stage_closed


class PartialEvaluator(Stager):
    """Records a primitive only if one of its operands is unknown, that is, a tracer of its own."""

    stages = False

    def apply(self, primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
        unknown = list(map(self.owns, operands))
        if not any(unknown):
            return self.defer(primitive, operands)
        results = primitive.partial_eval(operands, unknown)
        return self.record(primitive, operands) if results is None else results

    def finish(self, results: Sequence[Array]) -> tuple[Program, list[Array]]:
        """As `Stager.finish`, without the residuals that no result needs."""
        program, residuals = super().finish(results)
        kept = [False] * len(residuals) + [True] * len(self.inputs)
        program, needed = prune(program, [True] * len(results), kept)
        return program, where_true(residuals, needed)


class Linearized(NamedTuple):
    results: list[Array]
    program: Program  # From the residuals and the input tangents to the nonzero output tangents.
    residuals: list[Array]
    nonzero: list[bool]


def linearize(
    function: FlatFunction, primals: Sequence[Array], active: Sequence[bool], subject: str = "grad"
) -> Linearized:
    """Call a function, and stage its derivative with respect to the `active` arguments."""
    with pushed(PartialEvaluator(subject)) as stager:
        pairs = zip(primals, active, strict=True)
        tangents = [stager.input(x.type) if flag else None for x, flag in pairs]
        results, outgoing = jvp(function, primals, tangents, subject)
        if any(map(stager.owns, results)):
            raise TypeError(f"{subject}: a custom rule made a result depend on a tangent.")
        program, residuals = stager.finish(present(outgoing))
    return Linearized(results, program, residuals, presence(outgoing))


class PartialEval(NamedTuple):
    known: Program  # From the known inputs to the known outputs, then the residuals.
    later: Program  # From the residuals, then the unknown inputs, to the unknown outputs.
    unknown: list[bool]  # For each output of the whole.


def partial_eval_program(
    program: Program, unknown: Sequence[bool], forced: Sequence[bool] | None = None
) -> PartialEval:
    """Split a program in two. A `forced` output counts as unknown even if it could be known."""
    forced = forced or [False] * len(program.outputs)

    def make() -> PartialEval:
        later: list[Program] = []
        flags: list[bool] = []

        def known_half(*known: Array) -> list[Array]:
            with pushed(PartialEvaluator("grad")) as stager:
                tracers: list[Array] = list(
                    map(stager.input, where_true(program.input_types, unknown))
                )
                results = program(*merged(unknown, tracers, known))
                flags.extend(either(forced, list(map(stager.owns, results))))
                rest, residuals = stager.finish(where_true(results, flags))
            later.append(rest)
            return where_false(results, flags) + residuals

        types = where_false(program.input_types, unknown)
        return PartialEval(stage_closed(known_half, types), later[0], flags)

    return program.derive(("split", tuple(unknown), tuple(forced)), make)
