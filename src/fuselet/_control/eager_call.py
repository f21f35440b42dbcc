"""The call of one array function outside `jit`, whose reverse derivative is prepared once.

There, every residual takes memory and a store. So the backward half repeats the views and
conversions that it needs:

    b = broadcast s; y = mul x b    ->    known: b = broadcast s; y = mul x b; saves s
                                          later: b = broadcast s; dy = mul dx b
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fuselet._control.call import Call
from fuselet._core.array import Array
from fuselet._core.flags import split_list
from fuselet._core.interpreter import state
from fuselet._core.primitive import Tangents
from fuselet._core.tangents import fill_nones, presence, present
from fuselet._primitives.elementwise import Convert
from fuselet._primitives.movement import View
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.edit import Forwarding, between, preceded, rewired, stage_whole
from fuselet._transforms.jvp import jvp_program
from fuselet._transforms.partial_eval import PartialEvaluator, partial_eval_program


class _Linearized(NamedTuple):
    known: Call  # With `forwarding`, it maps the primals to the results and the residuals.
    forwarding: Forwarding
    later: Call  # From the residuals and the tangents to the `nonzero` tangents of the results.
    nonzero: list[bool]


class EagerCall(Call):
    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        """In reverse mode, this takes the steps of `Call.jvp` and `Call.partial_eval` at once."""
        stager, given, flags = state.interpreter, present(tangents), presence(tangents)
        is_reverse = type(stager) is PartialEvaluator and all(map(stager.owns, given))
        if not is_reverse or any(map(stager.owns, primals)):
            return super().jvp(primals, tangents)
        known, forwarding, later, nonzero = self.program.derive(
            ("linearized", *flags), lambda: self._linearized(flags)
        )
        computed = stager.defer(known, primals) if known.program.equations else ()
        now, count = forwarding.restore(primals, computed), len(nonzero)
        staged = stage_whole(later, now[count:] + given) if True in nonzero else ()
        return now[:count], fill_nones(nonzero, staged)

    def _linearized(self, flags: list[bool]) -> _Linearized:
        both, nonzero = jvp_program(self.program, flags)
        unknown = [False] * len(flags) + [True] * sum(flags)
        forced = [False] * len(nonzero) + [True] * sum(nonzero)
        known, later, _ = partial_eval_program(both, unknown, forced)
        results, residuals = split_list(known.outputs, len(nonzero))
        costly = (e for e in known.equations if not isinstance(e.primitive, View | Convert))
        repeated, saved = between(known, {y for e in costly for y in e.outputs}, residuals)
        forwarding = Forwarding.of(without_dead_code(rewired(known, outputs=[*results, *saved])))
        backward = Call(preceded(later, repeated), self.label)
        return _Linearized(Call(forwarding.program, self.label), forwarding, backward, nonzero)
