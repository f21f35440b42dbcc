"""Keeping residuals in the host's memory between the forward and the backward pass.

The moves are identities, which tangents bypass. Only the GPU backend turns them into copies.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuselet._control.call import Call, inlined
from fuselet._core.array import Array
from fuselet._core.flags import split_list
from fuselet._core.primitive import Operation, Primitive, Tangents
from fuselet._core.program import Program, Variable
from fuselet._core.sharding_rule import ShardingRule, axis_by_axis
from fuselet._core.types import Type
from fuselet._transforms.edit import preceded, variables
from fuselet._transforms.partial_eval import partial_eval_program
from fuselet._transforms.stage import stage_closed

SMALL_BYTES = 1 << 16  # Arrays up to this size stay on the device, since a copy saves little.


class Placement(Operation):
    """The identity, with a hint on where the value should be stored."""

    def type(self, x: Type) -> Type:
        return x

    def numpy(self, x: np.ndarray) -> np.ndarray:
        return x

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array | None:
        return tangents[0]

    def cotangents(self, cotangent: Array, *operands: Any) -> Tangents:
        return [cotangent]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return self(*operands)

    def sharding_rule(self, x: Type) -> ShardingRule:
        return axis_by_axis([x])


class ToHost(Placement):
    """Its result lies in pinned host memory."""


class ToDevice(Placement):
    """Its result lies on the device again."""


class Resident(Placement):
    """Neither its operand nor its result is offloaded."""

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return operands


def residents(program: Program) -> set[Variable]:
    """The values that stay on the device: the program's inputs, and those that are marked."""
    marks = (step for step in program.equations if isinstance(step.primitive, Resident))
    return {*program.inputs, *(x for m in marks for x in variables((*m.inputs, *m.outputs)))}


class Offload(Call):
    """A call that sends its residuals to the host, and whose derivative fetches them back."""

    def known_and_later(self, unknown: Sequence[bool]) -> tuple[Program, Primitive, list[bool]]:
        def make() -> tuple[Program, Program, list[bool]]:
            known, later, is_later = partial_eval_program(self.program, unknown)
            known, count = inlined(known), is_later.count(False)
            staying, residuals = residents(known), known.outputs[count:]
            leaves = [x.type.nbytes > SMALL_BYTES and x not in staying for x in residuals]

            def moved(move: Placement, arrays: Sequence[Array]) -> list[Array]:
                return [move(x) if flag else x for x, flag in zip(arrays, leaves, strict=True)]

            def forward(*operands: Array) -> list[Array]:
                results, saved = split_list(known(*operands), count)
                return [*results, *moved(ToHost(), saved)]

            fetch = stage_closed(lambda *xs: moved(ToDevice(), xs), [x.type for x in residuals])
            return stage_closed(forward, known.input_types), preceded(later, fetch), is_later

        forward, later, is_later = self.program.derive(("offload", *unknown), make)
        return forward, Call(later, self.label), is_later
