"""A loop that runs until its condition fails. It has a forward derivative, but no transpose."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fuselet._control.scan.primitive import one_by_one
from fuselet._control.sharing import derived, evaluate_shared
from fuselet._core.array import Array
from fuselet._core.flags import either, fixed_point, merged, split_list, where_false, where_true
from fuselet._core.primitive import Axis, Batched, Linear, Primitive, Tangents
from fuselet._core.program import Program
from fuselet._core.source import located
from fuselet._core.tangents import fill_nones, paired, presence
from fuselet._core.types import Type
from fuselet._primitives.elementwise import select
from fuselet._primitives.movement import broadcast_in_dim
from fuselet._primitives.reduction import Maximum
from fuselet._transforms.batch import batch_program, to_mapped
from fuselet._transforms.edit import between, fresh, instantiate_zeros, pruned, rewired, stage_whole
from fuselet._transforms.jvp import jvp_program
from fuselet._transforms.partial_eval import partial_eval_program
from fuselet._transforms.stage import stage_closed


class AnyRunning(Maximum):
    """Whether any example of a loop still runs. A further step would change none of the others."""


class While(Primitive):
    """The operands, and the inputs of both programs, are consts and carries."""

    condition: Program
    body: Program
    consts: int

    evaluate = evaluate_shared

    @property
    def programs(self) -> Sequence[Program]:
        return self.condition, self.body

    def types(self, *operands: Type) -> Sequence[Type]:
        return self.body.output_types

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        consts, carries = split_list(operands, self.consts)
        while self.condition.run(*consts, *carries)[0]:
            carries = self.body.run(*consts, *carries)
        return carries

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        consts, carried = split_list(presence(tangents), self.consts)
        carried = fixed_point(carried, lambda now: jvp_program(self.body, consts + now)[1])
        program, _ = jvp_program(self.body, consts + carried, carried)
        counts = self.consts, len(carried), sum(consts)

        def make() -> While:
            ignored = fresh(program.input_types[len(primals) :])
            condition = rewired(self.condition, paired([*self.condition.inputs, *ignored], counts))
            body = rewired(program, paired(program.inputs, counts))
            return While(condition, body, self.consts + sum(consts))

        given = instantiate_zeros(primals, tangents, consts + carried)
        loop = derived(self, ("jvp", *consts, *carried), make)
        both = loop.bind(*paired([*primals, *given], counts))
        results, outgoing = split_list(both, len(carried))
        return results, fill_nones(carried, outgoing)

    def partial_eval(
        self, operands: Sequence[Array], unknown: Sequence[bool]
    ) -> Sequence[Array] | None:
        consts, carried = split_list(unknown, self.consts)
        carried = fixed_point(
            carried, lambda now: partial_eval_program(self.body, consts + now).unknown
        )
        condition = partial_eval_program(self.condition, consts + carried)
        if condition.unknown[0]:
            return None
        body = partial_eval_program(self.body, consts + carried, carried)
        now = While(
            _first(condition.known, 1),
            _first(body.known, carried.count(False)),
            consts.count(False),
        )
        # A loop of unknown length cannot stack residuals, so the later loop recomputes them.
        again = While(_without_effects(self.condition), _without_effects(self.body), self.consts)
        staged = where_true(stage_whole(again, operands), carried)
        return merged(carried, staged, now.bind(*where_false(operands, consts + carried)))

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        raise ValueError(
            located(
                "Reverse-mode differentiation does not work for lax.while_loop, or lax.fori_loop "
                "with traced bounds, since the number of steps is not known.\n"
                "Use lax.scan, make the bounds static, or give the loop a custom_vjp."
            )
        )

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        fixed, initial = split_list(mapped, self.consts)
        carried = fixed_point(initial, lambda now: batch_program(self.body, fixed + now, axis)[1])
        diverges = batch_program(self.condition, fixed + carried, axis)[1][0]
        if diverges and self.has_effects and axis.name not in self.named_axes:
            return one_by_one(self, operands, mapped, axis)
        carried = [True] * len(carried) if diverges else carried
        condition, _ = batch_program(self.condition, fixed + carried, axis)
        body, _ = batch_program(self.body, fixed + carried, axis, carried)
        consts, carries = split_list(operands, self.consts)
        carries = to_mapped(carries, initial, carried, axis)
        loop = While(condition, body, self.consts)
        if not diverges:
            return loop.bind(*consts, *carries), carried
        running = condition(*consts, *carries)
        whole = derived(loop, "until all end", loop._until_all_end)
        *results, _ = whole.bind(*consts, *carries, *running)
        return results, carried

    def _until_all_end(self) -> While:
        """The loop for a mapped condition. An extra carry says which examples are still running."""

        def body(*arguments: Array) -> list[Array]:
            *operands, running = arguments
            consts, carries = split_list(operands, self.consts)
            pairs = zip(self.body(*operands), carries, strict=True)
            carries = [select(broadcast_in_dim(running, x.shape, (0,)), x, old) for x, old in pairs]
            return carries + self.condition(*consts, *carries)

        def condition(*arguments: Array) -> list[Array]:
            return [AnyRunning((0,))(arguments[-1])]

        types = self.body.input_types + self.condition.output_types
        return While(stage_closed(condition, types), stage_closed(body, types), self.consts)

    def prune(self, used: Sequence[bool]) -> tuple[Primitive, Sequence[bool], Sequence[bool]]:
        tested = pruned(self.condition, [True])[1]
        carried = fixed_point(
            either(used, tested[self.consts :]),
            lambda now: pruned(self.body, now)[1][self.consts :],
        )
        body, needed = pruned(self.body, carried, tested[: self.consts] + carried)
        condition, _ = pruned(self.condition, [True], needed)
        consts = sum(needed[: self.consts])
        return self.replace(condition=condition, body=body, consts=consts), needed, carried


def _first(program: Program, count: int) -> Program:
    """The program of the first outputs alone."""
    used = [n < count for n in range(len(program.outputs))]
    return pruned(program, used, [True] * len(program.inputs))[0]


def _without_effects(program: Program) -> Program:
    if not program.has_effects:
        return program
    return rewired(between(program, (), program.outputs)[0], program.inputs)
