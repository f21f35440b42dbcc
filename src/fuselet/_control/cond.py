"""A choice among programs of one type. Only the chosen one runs, unless `vmap` maps the index."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from fuselet._control.call import inlined
from fuselet._control.custom import Custom
from fuselet._control.scan.primitive import one_by_one
from fuselet._control.sharing import derived, evaluate_shared, uncached_if_custom
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.flags import either, merged, split_list, where_false, where_true
from fuselet._core.primitive import Axis, Batched, Linear, Primitive, Tangents
from fuselet._core.program import Program, Variable
from fuselet._core.tangents import fill_nones, known_arrays, linearity, presence, present
from fuselet._core.types import Type
from fuselet._primitives.elementwise import equal, select, stop_gradient
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import broadcast_in_dim, iota, or_zeros, stacked
from fuselet._primitives.reduction import reduce_max
from fuselet._transforms.batch import batch_program, to_mapped
from fuselet._transforms.edit import preceded, pruned, rewired, stage_whole, variables
from fuselet._transforms.jvp import jvp, jvp_program
from fuselet._transforms.partial_eval import PartialEval, partial_eval_program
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
        """Transform each branch. An output that is flagged in one branch is forced in all."""
        flags = either(*[transform(branch, None)[1] for branch in self.branches])
        return Cond(tuple(transform(branch, flags)[0] for branch in self.branches)), flags

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        given = presence(tangents[1:])
        both, nonzero = self._alike(lambda branch, forced: jvp_program(branch, given, forced))
        results, outgoing = split_list(both.bind(*primals, *present(tangents)), len(nonzero))
        return results, fill_nones(nonzero, outgoing)

    def partial_eval(
        self, operands: Sequence[Array], unknown: Sequence[bool]
    ) -> Sequence[Array] | None:
        if unknown[0]:
            return None

        def make() -> tuple[Cond, Cond, list[bool]]:
            flags = either(*[partial_eval_program(b, unknown[1:]).unknown for b in self.branches])
            split = [partial_eval_program(branch, unknown[1:], flags) for branch in self.branches]
            return *_sharing_residuals(split, flags.count(False)), flags

        now, later, is_later = derived(self, ("split", *unknown), make)
        known = where_false(operands, unknown)
        results, residuals = split_list(now.bind(*known), is_later.count(False))
        rest = stage_whole(later, known + residuals + where_true(operands, unknown))
        return merged(is_later, rest, results)

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        def transposed(
            branch: Program, forced: Sequence[bool] | None
        ) -> tuple[Program, list[bool]]:
            program, nonzero = transpose_program(branch, linearity(operands[1:]), arrived)
            if forced is None:
                return program, nonzero
            types = where_true(branch.input_types, forced)
            return _with_zeros(program, where_true(nonzero, forced), types), nonzero

        arrived = presence(cotangents)
        backward, nonzero = Cond(tuple(map(uncached_if_custom, self.branches)))._alike(transposed)
        results = backward.bind(*known_arrays(operands), *present(cotangents))
        return [None, *fill_nones(nonzero, results)]

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        if not mapped[0]:
            whole, varying = self._alike(
                lambda b, forced: batch_program(b, mapped[1:], axis, forced)
            )
            return whole.bind(*operands), varying
        if self.has_effects and axis.name not in self.named_axes:
            return one_by_one(self, operands, mapped, axis)
        results = list(select_among(self.branches, operands, mapped[1:], axis))
        varying = [True] * len(results)
        for n, k in self._forwarded().items():
            results[n], varying[n] = operands[k], mapped[k]
        return results, varying

    def _forwarded(self) -> dict[int, int]:
        """Maps each result that is the same operand in every branch to that operand."""
        each = []
        for branch in map(inlined, self.branches):
            places = {id(x): k for k, x in enumerate(branch.inputs, 1)}
            each.append({(n, places.get(id(y), 0)) for n, y in enumerate(branch.outputs)})
        return {n: k for n, k in set.intersection(*each) if k}

    def prune(self, used: Sequence[bool]) -> tuple[Primitive, Sequence[bool], Sequence[bool]]:
        needed = either(*[pruned(branch, used)[1] for branch in self.branches])
        branches = tuple(pruned(branch, used, needed)[0] for branch in self.branches)
        return Cond(branches), [True, *needed], used


def _with_zeros(program: Program, given: Sequence[bool], types: Sequence[Type]) -> Program:
    """A program with outputs of `types`: the old outputs where `given`, and zeros elsewhere."""

    def padded(*arguments: Array) -> list[Array]:
        return list(map(or_zeros, fill_nones(given, program(*arguments)), types))

    if all(given):
        return program
    key = "with zeros", tuple(given), tuple(types)
    return program.derive(key, lambda: stage_closed(padded, program.input_types))


def _sharing_residuals(split: Sequence[PartialEval], results: int) -> tuple[Cond, Cond]:
    """The known and the later `Cond`. Residuals of equal type share a slot across branches.

    The later branches take the known operands too, so those are never copied into residuals.
    """
    knowns = [inlined(part.known) for part in split]
    slotted = [_slots(known, results) for known in knowns]
    slots = list(dict.fromkeys(slot for own in slotted for slot in own))
    now, later = [], []
    for known, part, own in zip(knowns, split, slotted, strict=True):
        kept = [own[slot] for slot in slots if slot in own]
        forward = rewired(known, outputs=[*known.outputs[:results], *kept])
        given = [True] * results + [slot in own for slot in slots]
        types = [*known.output_types[:results], *[type for type, _ in slots]]
        now.append(_with_zeros(forward, given, types))
        inputs = [*known.inputs, *[own.get(slot, Variable(slot[0])) for slot in slots]]
        later.append(preceded(part.later, Program(inputs, (), known.outputs[results:])))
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


def select_among(
    branches: Sequence[Program], operands: Sequence[Array], mapped: Sequence[bool], axis: Axis
) -> Sequence[Array]:
    """Run all branches and select each example's results. `mapped` leaves out the index.

    An unchosen branch may compute NaN, and a zero cotangent times NaN is NaN. So under autodiff an
    example that skips a branch borrows, without gradient, the operands of one that takes it. Shared
    operands such as weights then stay shared and get finite gradients. But a user's backward rule
    may not map zero to zero. In a branch with such a rule, each example gets its own copy of the
    shared operands, whose gradient can be dropped.
    """
    forced = [True] * len(branches[0].outputs)

    def run(branch: Program, arguments: Sequence[Array], flags: Sequence[bool]) -> list[Array]:
        return batch_program(branch, flags, axis, forced)[0](*arguments)

    def plain(index: Array, *arguments: Array) -> list[Array]:
        return _selected(index, [run(branch, arguments, mapped) for branch in branches])

    def rule(primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        active = presence(tangents[1:])

        def guarded(index: Array, *arguments: Array) -> list[Array]:
            each = []
            for n, branch in enumerate(branches):
                ruled = jvp_program(branch, active)[0].has_backward_rule
                flags = either(mapped, active) if ruled else mapped
                own = _borrowed(equal(index, n), to_mapped(arguments, mapped, flags, axis), flags)
                each.append(run(branch, own, flags))
            return _selected(index, each)

        return jvp(guarded, primals, tangents)

    # A collective reads the other examples' operands, so they must stay what they are.
    if not axis.size or any(axis.name in branch.named_axes for branch in branches):
        return plain(*operands)
    return Custom(plain, rule, 0, "cond").bind(*operands)


def _where(flags: Array, yes: Array, no: Array) -> Array:
    return select(broadcast_in_dim(flags, yes.shape, range(flags.ndim)), yes, no)


def _selected(index: Array, each: Sequence[list[Array]]) -> list[Array]:
    results = each[0]
    for n, candidates in enumerate(each[1:], 1):
        chosen = equal(index, n)
        results = [_where(chosen, new, old) for new, old in zip(candidates, results, strict=True)]
    return results


def _borrowed(chosen: Array, arguments: Sequence[Array], mapped: Sequence[bool]) -> list[Array]:
    """The operands of a branch, through which no gradient flows where it is not chosen."""
    lender = reduce_max(select(chosen, iota(dtypes.int32, chosen.shape), 0), (0,))
    anyone = reduce_max(chosen, (0,))
    return [
        _where(chosen, x, stacked(Gather(0)(stop_gradient(x), lender), chosen.size))
        if flag
        else _where(anyone, x, stop_gradient(x))
        for x, flag in zip(arguments, mapped, strict=True)
    ]
