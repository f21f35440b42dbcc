"""Rematerialisation: a call whose residuals are computed again when its derivative needs them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fuselet._control.barrier import Barrier
from fuselet._control.call import Call, inlined
from fuselet._core.array import Array
from fuselet._core.flags import split_list
from fuselet._core.primitive import Primitive, Tangents
from fuselet._core.program import Equation, Program
from fuselet._primitives.elementwise import Identity
from fuselet._transforms.edit import between, preceded, pruned, rewired
from fuselet._transforms.partial_eval import partial_eval_program

# Takes a primitive, its operands' types and its parameters. Says whether to keep its results.
Policy = Callable[..., Any]


class Checkpoint(Call):
    """A call that keeps only its operands, and what `policy` allows, for the backward pass."""

    policy: Policy | None = None
    prevent_cse: bool = True
    recomputes: bool = False  # Whether it repeats work that the forward pass has done.

    derivative_fields = opaque_fields = ("policy",)

    def decompose(self, *operands: Array) -> Sequence[Array]:
        # The operands include the cotangents, so the barrier also delays the recomputation.
        hidden = self.recomputes and self.prevent_cse
        return self.program(*(Barrier().bind(*operands) if hidden else operands))

    def _saves(self, equation: Equation) -> bool:
        primitive, types = equation.primitive, [atom.type for atom in equation.inputs]
        if primitive.has_effects or self.policy is None:
            return primitive.has_effects
        return bool(self.policy(primitive, *types, **primitive.parameters))

    def known_and_later(self, unknown: Sequence[bool]) -> tuple[Program, Primitive, list[bool]]:
        known, later, is_later = partial_eval_program(self.program, unknown)
        known = inlined(known)
        steps = known.equations if self.policy or known.has_effects else ()
        allowed = frozenset(y for step in steps if self._saves(step) for y in step.outputs)

        def make() -> tuple[Program, Program]:
            results, residuals = split_list(known.outputs, is_later.count(False))
            again, saved = between(known, allowed, residuals)
            forward = rewired(known, outputs=[*results, *saved])
            forward, _ = pruned(forward, [True] * len(forward.outputs), [True] * len(known.inputs))
            return forward, preceded(later, again)

        # The key is the policy's choice, since a shared program may outlive the policy itself.
        forward, backward = known.derive(("remat", allowed), make)
        return forward, self.replace(program=backward, recomputes=True), is_later


class Name(Identity):
    """The identity, with a tag by which a checkpoint policy can select the value."""

    tag: str

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array | None:
        return tangents[0]

    def cotangents(self, cotangent: Array, *operands: Any) -> Tangents:
        return [cotangent]
