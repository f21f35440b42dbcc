"""A call that brings its own rule for `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fuselet._control.call import Call
from fuselet._core.array import Array
from fuselet._core.flags import either, split_list, where_true
from fuselet._core.primitive import Axis, Batched, Linear, Primitive, Tangents
from fuselet._core.program import Program
from fuselet._core.tangents import fill_nones, presence, present
from fuselet._primitives.movement import or_zeros
from fuselet._transforms.batch import to_mapped
from fuselet._transforms.jvp import jvp, jvp_program

BatchRule = Callable[[Sequence[Array], Sequence[bool], Axis], Batched]


class CustomBatch(Call):
    """Forward mode differentiates the rule too. Reverse mode splits it into plain calls."""

    rule: BatchRule = None  # type: ignore[assignment]

    derivative_fields = opaque_fields = ("rule",)

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        return self.rule(operands, mapped, axis)

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        given, count = presence(tangents), len(primals)
        program, nonzero = jvp_program(self.program, given)

        def rule(operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
            wanted = either(mapped[:count], list(map(bool, fill_nones(given, mapped[count:]))))
            wholes = to_mapped(operands, mapped, wanted + where_true(wanted, given), axis)
            varying: list[bool] = []

            def ruled(*arrays: Array) -> Sequence[Array]:
                results, flags = self.rule(arrays, wanted, axis)
                varying.extend(flags)
                return results

            ys, dys = jvp(ruled, wholes[:count], fill_nones(given, wholes[count:]))
            filled = [or_zeros(dy, y.type) for y, dy in zip(ys, dys, strict=True)]
            return ys + where_true(filled, nonzero), varying + where_true(varying, nonzero)

        both = CustomBatch(program, self.label, rule).bind(*primals, *present(tangents))
        results, outgoing = split_list(both, len(nonzero))
        return results, fill_nones(nonzero, outgoing)

    def known_and_later(self, unknown: Sequence[bool]) -> tuple[Program, Primitive, list[bool]]:
        return Call(self.program, self.label).known_and_later(unknown)

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        return Call(self.program, self.label).transpose(cotangents, operands)

    prune = Primitive.prune  # type: ignore[assignment]  # The rule takes every operand.
