"""A choice among programs of one type. Only the chosen one runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from fuselet._control.bodies import postponed, preceded, pruned, rewired, variables
from fuselet._control.call import inlined
from fuselet._control.cond_select import select_among
from fuselet._control.scan import one_by_one
from fuselet._control.sharing import derived, evaluate_shared, rereading_rules
from fuselet._core.array import Array
from fuselet._core.flags import (
    either,
    known_arrays,
    linearity,
    merged,
    others,
    picked,
    presence,
    present,
    sections,
    spread,
)
from fuselet._core.primitive import Axis, Linear, Primitive, Tangents
from fuselet._core.program import Program, Variable
from fuselet._core.types import Type
from fuselet._primitives.movement import or_zeros
from fuselet._transforms.batch import batch_program
from fuselet._transforms.jvp import jvp_program
from fuselet._transforms.split import Halves, split_program
from fuselet._transforms.stage import stage_closed
from fuselet._transforms.transpose import transpose_program

_Transform = Callable[[Program, Sequence[bool] | None], tuple[Program, list[bool]]]


class Cond(Primitive):
    """The operands are an int32 index that is in range, and then the inputs of every branch."""

    branches: tuple[Program, ...]

    evaluate = evaluate_shared

    @property
    def programs(self) -> Sequence[Program]:
        return self.branches

    def types(self, *operands: Type) -> Sequence[Type]:
        columns = zip(*(branch.output_types for branch in self.branches), strict=True)
        return [next((t for t in column if not t.weak_type), column[0]) for column in columns]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return self.branches[int(operands[0])].run(*operands[1:])

    def _alike(self, transform: _Transform) -> tuple[Cond, list[bool]]:
        """Transform each branch, forcing on all of them the outputs that any of them flags."""
        flags = either(*[transform(branch, None)[1] for branch in self.branches])
        return Cond(tuple(transform(branch, flags)[0] for branch in self.branches)), flags

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        given = presence(tangents[1:])
        both, nonzero = self._alike(lambda branch, forced: jvp_program(branch, given, forced))
        results, outgoing = sections(both.bind(*primals, *present(tangents)), len(nonzero))
        return results, spread(nonzero, outgoing)

    def split(self, operands: Sequence[Array], unknown: Sequence[bool]) -> Sequence[Array] | None:
        if unknown[0]:
            return None

        def make() -> tuple[Cond, Cond, list[bool]]:
            flags = either(*[split_program(b, unknown[1:]).unknown for b in self.branches])
            halves = [split_program(branch, unknown[1:], flags) for branch in self.branches]
            return *_sharing_residuals(halves, flags.count(False)), flags

        now, later, put_off = derived(self, ("split", *unknown), make)
        known = others(operands, unknown)
        results, residuals = sections(now.bind(*known), put_off.count(False))
        rest = postponed(later, known + residuals + picked(operands, unknown))
        return merged(put_off, rest, results)

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        def transposed(
            branch: Program, forced: Sequence[bool] | None
        ) -> tuple[Program, list[bool]]:
            program, nonzero = transpose_program(branch, linearity(operands[1:]), arrived)
            if forced is None:
                return program, nonzero
            types = picked(branch.input_types, forced)
            return _with_zeros(program, picked(nonzero, forced), types), nonzero

        arrived = presence(cotangents)
        backward, nonzero = Cond(tuple(map(rereading_rules, self.branches)))._alike(transposed)
        results = backward.bind(*known_arrays(operands), *present(cotangents))
        return [None, *spread(nonzero, results)]

    def batch(
        self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis
    ) -> tuple[Sequence[Array], Sequence[bool]]:
        if not mapped[0]:
            whole, varying = self._alike(
                lambda b, forced: batch_program(b, mapped[1:], axis, forced)
            )
            return whole.bind(*operands), varying
        if self.has_effects and axis.name not in self.named_axes:
            return one_by_one(self, operands, mapped, axis)
        results = select_among(self.branches, operands, mapped[1:], axis)
        return results, [True] * len(results)

    def prune(self, used: Sequence[bool]) -> tuple[Primitive, Sequence[bool], Sequence[bool]]:
        needed = either(*[pruned(branch, used)[1] for branch in self.branches])
        branches = tuple(pruned(branch, used, needed)[0] for branch in self.branches)
        return Cond(branches), [True, *needed], used


def _with_zeros(program: Program, given: Sequence[bool], types: Sequence[Type]) -> Program:
    """A program with outputs of some types: the old ones where `given`, and zeros elsewhere."""

    def padded(*arguments: Array) -> list[Array]:
        return list(map(or_zeros, spread(given, program(*arguments)), types))

    if all(given):
        return program
    key = "with zeros", tuple(given), tuple(types)
    return program.derive(key, lambda: stage_closed(padded, program.input_types))


def _sharing_residuals(halves: Sequence[Halves], results: int) -> tuple[Cond, Cond]:
    """Give the halves of all branches one signature. Residuals of equal type share a slot.

    The later branches take the known operands too, so those are never copied into residuals.
    """
    knowns = [inlined(half.known) for half in halves]
    slotted = [_slots(known, results) for known in knowns]
    slots = list(dict.fromkeys(slot for own in slotted for slot in own))
    now, later = [], []
    for known, half, own in zip(knowns, halves, slotted, strict=True):
        kept = [own[slot] for slot in slots if slot in own]
        forward = rewired(known, outputs=[*known.outputs[:results], *kept])
        given = [True] * results + [slot in own for slot in slots]
        types = [*known.output_types[:results], *[type for type, _ in slots]]
        now.append(_with_zeros(forward, given, types))
        inputs = [*known.inputs, *[own.get(slot, Variable(slot[0])) for slot in slots]]
        later.append(preceded(half.later, Program(inputs, (), known.outputs[results:])))
    return Cond(tuple(now)), Cond(tuple(later))


def _slots(known: Program, results: int) -> dict[tuple[Type, int], Variable]:
    """The residuals that a branch computes, by type and by rank among those of their type."""
    counts: Counter[Type] = Counter()
    slots = {}
    for residual in dict.fromkeys(variables(known.outputs[results:])):
        if residual not in known.inputs:
            slots[residual.type, counts[residual.type]] = residual
            counts[residual.type] += 1
    return slots
