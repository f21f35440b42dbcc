"""Partial evaluation of a scan: a loop that runs now, and a later one that reads its residuals.

scan: c = tanh c; dc = mul dc (1 - c * c)    ->    known scan: c = tanh c; stack c
(dc is unknown)                                    later scan over c: dc = mul dc (1 - c * c)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from fuselet._control.call import inlined
from fuselet._control.scan.residuals import is_view, worth_stacking
from fuselet._core.flags import fixed_point, split_list, where_false, where_true
from fuselet._core.program import Atom, Program, Variable
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.edit import between, invariants, preceded, rewired
from fuselet._transforms.partial_eval import partial_eval_program


class Stack(NamedTuple):
    """Where the later loop finds a residual that changes with the step."""

    kind: Literal["xs", "ys"]
    position: int
    carry: int | None = None  # If set, the residual is this carry, which trails `ys` by a step.


class ScanPartialEval(NamedTuple):
    unknown_inputs: list[bool]
    unknown_outputs: list[bool]
    known: Program  # Its outputs are the known ones, and then more ys.
    invariant: Program  # From the known consts to the residuals that all steps share.
    stacks: list[Stack]
    later: Program  # Takes the shared residuals before its consts, and the others before its xs.


def partial_eval_body(
    body: Program, consts: list[bool], carries: list[bool], xs: list[bool]
) -> ScanPartialEval:
    """Split a body, given which of the scan's operands are unknown."""

    def make() -> ScanPartialEval:
        carried = fixed_point(
            carries,
            lambda now: partial_eval_program(body, consts + now + xs).unknown[: len(carries)],
        )
        unknown = consts + carried + xs
        forced = carried + [False] * (len(body.outputs) - len(carried))
        known, later, is_later = partial_eval_program(body, unknown, forced)
        counts = consts.count(False), carried.count(False), is_later.count(False)
        known, invariant, stacks, again = _residuals(inlined(known), *counts)
        later = preceded(later, again)
        shared, slices, own, rest = split_list(
            later.inputs, len(invariant.outputs), len(stacks), sum(consts + carried)
        )
        later = rewired(later, shared + own + slices + rest)
        return ScanPartialEval(unknown, is_later, known, invariant, stacks, later)

    return body.derive(("split scan", tuple(consts), tuple(carries), tuple(xs)), make)


def _residuals(
    known: Program, const_count: int, carry_count: int, result_count: int
) -> tuple[Program, Program, list[Stack], Program]:
    """The known body, the invariant residuals, the stacks, and a program that rebuilds the rest."""
    consts, carries, xs = split_list(known.inputs, const_count, carry_count)
    carries_out, ys, residuals = split_list(known.outputs, carry_count, result_count - carry_count)
    fixed = invariants(known, consts)
    views = {y for step in known.equations if is_view(step.primitive) for y in step.outputs}
    shared = fixed - views  # A view is recomputed in the loop, so it is never materialised.
    stacked_already = _stacked_already(carries, carries_out, xs, ys)
    free = {*shared, *stacked_already}
    again, needed = between(known, free | worth_stacking(known, residuals, free), residuals)
    is_shared = [variable in fixed for variable in needed]
    varying = where_false(needed, is_shared)
    ys += [variable for variable in varying if variable not in stacked_already]
    places = _stacked_already(carries, carries_out, xs, ys)
    return (
        without_dead_code(rewired(known, outputs=carries_out + ys)),
        rewired(between(known, (), where_true(needed, is_shared))[0], consts),
        [places[variable] for variable in varying],
        rewired(again, where_true(needed, is_shared) + varying),
    )


def _stacked_already(
    carries: Sequence[Variable],
    carries_out: Sequence[Atom],
    xs: Sequence[Variable],
    ys: Sequence[Atom],
) -> dict[Variable, Stack]:
    """The variables that need no new stack, since the xs or the ys already hold their values."""
    outputs = {y: Stack("ys", n) for n, y in enumerate(ys) if isinstance(y, Variable)}
    trailing = {
        before: outputs[after]._replace(carry=n)
        for n, (before, after) in enumerate(zip(carries, carries_out, strict=True))
        if isinstance(after, Variable) and after in outputs
    }
    return trailing | outputs | {x: Stack("xs", n) for n, x in enumerate(xs)}
