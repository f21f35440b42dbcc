"""A loop of fixed length that reads one slice of each `xs` and writes one of each `ys` per step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from fuselet._control.scan.partial_eval import ScanPartialEval, partial_eval_body
from fuselet._control.sharing import evaluate_shared, uncached_if_custom
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.flags import fixed_point, merged, split_list, where_false, where_true
from fuselet._core.primitive import Axis, Batched, Linear, Primitive, Tangents
from fuselet._core.program import Program
from fuselet._core.tangents import fill_nones, known_arrays, linearity, paired, presence, present
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import accumulate
from fuselet._primitives.elementwise import convert
from fuselet._primitives.movement import (
    concatenate,
    move_axis,
    or_zeros,
    slice_axis,
    stacked,
    zeros,
)
from fuselet._transforms.batch import batch_program, to_mapped
from fuselet._transforms.edit import instantiate_zeros, leading, pruned, rewired, stage_whole
from fuselet._transforms.jvp import jvp_program
from fuselet._transforms.stage import stage_closed
from fuselet._transforms.transpose import transpose_program

_Item = TypeVar("_Item")


class Scan(Primitive):
    """The operands are consts, carries and xs; the results are carries and ys."""

    body: Program
    length: int
    reverse: bool
    consts: int
    carries: int

    evaluate = evaluate_shared

    @property
    def programs(self) -> Sequence[Program]:
        return (self.body,)

    def parts(self, operands: Sequence[_Item]) -> list[list[_Item]]:
        """The consts, the carries and the xs."""
        return split_list(operands, self.consts, self.carries)

    def types(self, *operands: Type) -> Sequence[Type]:
        carries, ys = split_list(self.body.output_types, self.carries)
        return carries + [leading(y, self.length) for y in ys]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        consts, carries, xs = self.parts(operands)
        ys = [np.empty(y.shape, dtypes.storage(y.dtype)) for y in self.types()[self.carries :]]
        for step in range(self.length)[:: -1 if self.reverse else 1]:
            results = self.body.run(*consts, *carries, *[x[step, ...] for x in xs])
            carries, slices = split_list(results, self.carries)
            for y, value in zip(ys, slices, strict=True):
                y[step] = value
        return carries + ys

    def _forced(self, carried: Sequence[bool]) -> list[bool]:
        return [*carried, *[False] * (len(self.body.outputs) - self.carries)]

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        consts, carried, xs = self.parts(presence(tangents))
        carried = fixed_point(
            carried, lambda now: jvp_program(self.body, consts + now + xs)[1][: self.carries]
        )
        nonzero = consts + carried + xs
        program, outgoing = jvp_program(self.body, nonzero, self._forced(carried))
        before = self.consts, self.carries, len(xs), sum(consts), sum(carried)
        ys = len(outgoing) - self.carries

        def body() -> Program:
            outputs = paired(program.outputs, (self.carries, ys, sum(carried)))
            return rewired(program, paired(program.inputs, before), outputs)

        both = self.replace(
            body=program.derive(("scan", self.consts, self.carries), body),
            consts=self.consts + sum(consts),
            carries=self.carries + sum(carried),
        )
        given = instantiate_zeros(primals, tangents, nonzero)
        results = both.bind(*paired([*primals, *given], before))
        carries, dcarries, stacks, dstacks = split_list(results, self.carries, sum(carried), ys)
        return carries + stacks, fill_nones(outgoing, dcarries + dstacks)

    def partial_eval(self, operands: Sequence[Array], unknown: Sequence[bool]) -> Sequence[Array]:
        split = partial_eval_body(self.body, *self.parts(unknown))
        given, masks = self.parts(operands), self.parts(split.unknown_inputs)
        consts, carries, xs = map(where_false, given, masks)
        forward = self.replace(body=split.known, consts=len(consts), carries=len(carries))
        idle = not split.known.outputs and not split.known.has_effects
        now = [] if idle else list(forward.bind(*consts, *carries, *xs))
        fixed = split.invariant(*consts)
        stacks = self._stacks(split, now[len(carries) :], carries, xs)
        consts, carries, xs = map(where_true, given, masks)
        later = self.replace(body=split.later, consts=len(fixed + consts), carries=len(carries))
        staged = stage_whole(later, fixed + consts + carries + stacks + xs)
        return merged(split.unknown_outputs, staged, now)

    def _stacks(
        self,
        split: ScanPartialEval,
        ys: Sequence[Array],
        carries: Sequence[Array],
        xs: Sequence[Array],
    ) -> list[Array]:
        """The residuals that change from step to step."""
        stacks = []
        for kind, position, carry in split.stacks:
            stack = (xs if kind == "xs" else ys)[position]
            stacks.append(stack if carry is None else self.delayed(stack, carries[carry]))
        return stacks

    def delayed(self, stack: Array, first: Array) -> Array:
        """The values that a carry had before each step, given those it had after."""
        if not self.length:
            return stack
        if self.reverse:
            return concatenate([slice_axis(stack, 0, 1, self.length), stacked(first, 1)], 0)
        return concatenate([stacked(first, 1), slice_axis(stack, 0, 0, self.length - 1)], 0)

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        consts, _, xs = self.parts(operands)
        dcarries, dys = split_list(cotangents, self.carries)
        linear = [*linearity(consts), *[True] * self.carries, *linearity(xs)]
        arrived = [True] * self.carries + presence(dys)
        step, nonzero = transpose_program(uncached_if_custom(self.body), linear, arrived)
        summed, _, stacking = self.parts(nonzero)
        const_types, carry_types, _ = self.parts(self.body.input_types)
        fixed, totals = known_arrays(consts), where_true(const_types, summed)
        key = "scan", self.consts, self.carries
        body = step.derive(key, lambda: self._accumulating(step, linear, nonzero))
        backward = Scan(body, self.length, not self.reverse, len(fixed), len(totals) + self.carries)
        results = backward.bind(
            *fixed,
            *[zeros(_accumulator(type)) for type in totals],
            *map(or_zeros, dcarries, carry_types),
            *known_arrays(xs),
            *present(dys),
        )
        sums, carries, stacks = split_list(results, len(totals), self.carries)
        sums = [convert(x, t.dtype, t.weak_type) for x, t in zip(sums, totals, strict=True)]
        return [*fill_nones(summed, sums), *carries, *fill_nones(stacking, stacks)]

    def _accumulating(
        self, step: Program, linear: Sequence[bool], nonzero: Sequence[bool]
    ) -> Program:
        """The backward scan's body: `step`, with new carries that sum the consts' cotangents."""
        const_types, carry_types, _ = self.parts(self.body.input_types)
        summed, carried, _ = self.parts(nonzero)
        totals = [_accumulator(type) for type in where_true(const_types, summed)]
        fixed, _, sliced = (flags.count(False) for flags in self.parts(linear))

        def body(*arguments: Array) -> list[Array]:
            consts, sums, carries, xs, dys = split_list(
                arguments, fixed, len(totals), self.carries, sliced
            )
            terms, carries, dxs = split_list(
                step(*consts, *xs, *carries, *dys), len(totals), sum(carried)
            )
            sums = [accumulate(a, convert(b, a.dtype)) for a, b in zip(sums, terms, strict=True)]
            return [*sums, *map(or_zeros, fill_nones(carried, carries), carry_types), *dxs]

        consts, xs, carries, dys = split_list(step.input_types, fixed, sliced, self.carries)
        return stage_closed(body, consts + totals + carries + xs + dys)

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        fixed, initial, sliced = self.parts(mapped)
        carried = fixed_point(
            initial,
            lambda now: batch_program(self.body, fixed + now + sliced, axis)[1][: self.carries],
        )
        flags = fixed + carried + sliced
        body, varying = batch_program(self.body, flags, axis, self._forced(carried))
        consts, carries, xs = self.parts(operands)
        results = self.replace(body=body).bind(
            *consts, *to_mapped(carries, initial, carried, axis), *_swapped(xs, sliced)
        )
        carries, ys = split_list(results, self.carries)
        return carries + _swapped(ys, varying[self.carries :]), varying

    def prune(self, used: Sequence[bool]) -> tuple[Primitive, Sequence[bool], Sequence[bool]]:
        carried, ys = split_list(used, self.carries)
        carried = fixed_point(carried, lambda now: self.parts(pruned(self.body, now + ys)[1])[1])
        body, needed = pruned(self.body, carried + ys, [False] * self.consts + carried)
        narrower = self.replace(body=body, consts=sum(needed[: self.consts]), carries=sum(carried))
        return narrower, needed, carried + ys


def _accumulator(type: Type) -> Type:
    """Narrow floats are summed in float32, or the late terms would be rounded away."""
    return type.with_dtype(dtypes.widened(type.dtype))


def _swapped(stacks: Sequence[Array], flags: Sequence[bool]) -> list[Array]:
    return [move_axis(x, 0, 1) if flag else x for x, flag in zip(stacks, flags, strict=True)]


def one_by_one(
    primitive: Primitive, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis
) -> Batched:
    """A batching rule that works for any primitive: a scan over the examples."""
    consts, xs = where_false(operands, mapped), where_true(operands, mapped)

    def example(*arguments: Array) -> Sequence[Array]:
        shared, own = split_list(arguments, len(consts))
        return primitive.bind(*merged(mapped, own, shared))

    types = [x.type for x in consts] + [x.type.with_shape(x.shape[1:]) for x in xs]
    loop = Scan(stage_closed(example, types), axis.size, False, len(consts), 0)
    results = loop.bind(*consts, *xs)
    return results, [True] * len(results)
