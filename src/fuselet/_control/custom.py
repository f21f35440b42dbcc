"""Functions that bring their own derivative.

`Custom` is a function with a forward-mode rule. A reverse-mode rule is the special case whose
tangents come from `Pullback`, a linear primitive of which only the transpose is known.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np

from fuselet._control.sharing import evaluate_shared
from fuselet._core import config
from fuselet._core.array import Array
from fuselet._core.flags import split_list, where_true
from fuselet._core.primitive import Axis, Batched, Linear, Primitive, Tangents
from fuselet._core.program import Program
from fuselet._core.source import located
from fuselet._core.tangents import fill_nones, presence, present
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import add
from fuselet._primitives.host import OnHost
from fuselet._primitives.movement import all_mapped, reduce_sum
from fuselet._transforms.batch import batch, batch_program, batch_tangents
from fuselet._transforms.edit import leading
from fuselet._transforms.jvp import jvp
from fuselet._transforms.stage import FlatFunction, stage
from fuselet._transforms.transpose import transpose

Rule = Callable[[Sequence[Array], Tangents], tuple[Sequence[Array], Tangents]]
Backward = Callable[[Sequence[Array], Tangents], Tangents]  # Takes residuals and cotangents.


class Custom(Primitive):
    """Call `function`, but differentiate it by `rule`.

    The function stays Python until it is staged, so outside `jit` it may branch on values. The
    first `consts` operands are values that it closes over. The rule does not cover those, so their
    tangents come from differentiating the function itself.
    """

    function: FlatFunction
    rule: Rule
    consts: int
    label: str

    derivative_fields = opaque_fields = ("rule",)

    @property
    def programs(self) -> Sequence[Program]:
        return (self.function,) if isinstance(self.function, Program) else ()

    def staged(self, operands: Sequence[Array]) -> tuple[Primitive, Sequence[Array]]:
        if self.programs:
            return self, operands
        program, captured = stage(self.function, [x.type for x in operands], f"`{self.label}`")
        count = len(captured)
        if not count:
            return self.replace(function=program), operands

        def rule(primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
            return self.rule(primals[count:], tangents[count:])

        return Custom(program, rule, count + self.consts, self.label), [*captured, *operands]

    def types(self, *operands: Type) -> Sequence[Type]:
        """Only a staged function has types; a Python one checks its operands as it runs."""
        return [type for program in self.programs for type in program.output_types]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return self.programs[0].run(*operands)

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return self.function(*operands)

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return self.function(*operands)

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        closed, own = split_list(tangents, self.consts)
        if present(own):
            # In `shard_map`, only the outermost pullback sums over ranks, not one inside a rule.
            nested = config.context().sums_grads
            with config.override(sums_grads=False) if nested else nullcontext():
                results, outgoing = self.rule(primals, [None] * len(closed) + own)
        else:
            results = self.bind(*primals)
            outgoing = [None] * len(results)
        if present(closed):
            _, more = jvp(self.function, primals, closed + [None] * len(own))
            pairs = zip(outgoing, more, strict=True)
            outgoing = [a if b is None else b if a is None else add(a, b) for a, b in pairs]
        return results, outgoing

    def partial_eval(self, operands: Sequence[Array], unknown: Sequence[bool]) -> Sequence[Array]:
        return self.function(*operands)

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        return transpose(self.programs[0], operands, cotangents)

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        # Every result is mapped, since the rule may use mapped operands that the function does not.
        def function(*wholes: Array) -> list[Array]:
            return all_mapped(*batch(self.function, wholes, mapped, axis), axis.size)

        def rule(primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
            def flat(*examples: Array) -> list[Array | None]:
                xs, dxs = split_list(examples, len(primals))
                results, outgoing = self.rule(xs, fill_nones(presence(tangents), dxs))
                return [*results, *outgoing]

            flags = [*mapped, *where_true(mapped, presence(tangents))]
            both = batch_tangents(flat, [*primals, *present(tangents)], flags, axis)
            results, outgoing = split_list(both, len(both) // 2)
            return present(results), outgoing

        body: FlatFunction = function
        for program in self.programs:
            body, _ = batch_program(program, mapped, axis, [True] * len(program.outputs))
        results = self.replace(function=body, rule=rule).bind(*operands)
        return results, [True] * len(results)


class Pullback(OnHost):
    """A linear map of the operands after the `residuals`, whose transpose is `backward`."""

    backward: Backward
    residuals: int
    results: tuple[Type, ...]
    label: str

    derivative_fields = opaque_fields = ("backward",)
    evaluate = evaluate_shared

    @property
    def has_backward_rule(self) -> bool:
        return True

    def _refusal(self) -> Exception:
        return TypeError(
            located(
                f"can't apply forward-mode autodiff (jvp) to a custom_vjp function: `{self.label}` "
                "has only a reverse-mode rule. Use grad, vjp or jacrev, or define a custom_jvp."
            )
        )

    def types(self, *operands: Type) -> Sequence[Type]:
        return self.results

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        # Reverse mode gets here too, if an earlier rule instantiated its zero tangents.
        if any(tangent.any() for tangent in operands[self.residuals :]):
            raise self._refusal()
        return [np.zeros(type.shape, type.dtype) for type in self.results]

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        if present(tangents[self.residuals :]):
            raise self._refusal()
        zeros_or_refusal = self.bind(*primals)
        return zeros_or_refusal, zeros_or_refusal

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        residuals = [x for x in operands[: self.residuals] if isinstance(x, Array)]
        return [*[None] * self.residuals, *self.backward(residuals, cotangents)]

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        def backward(residuals: Sequence[Array], cotangents: Tangents) -> Tangents:
            def flat(*examples: Array) -> Tangents:
                saved, arrived = split_list(examples, self.residuals)
                return self.backward(saved, fill_nones(presence(cotangents), arrived))

            arrived = present(cotangents)
            flags = [*mapped[: self.residuals], *[True] * len(arrived)]
            results = batch_tangents(flat, [*residuals, *arrived], flags, axis)
            pairs = zip(results, mapped[self.residuals :], strict=True)
            return [dx if dx is None or flag else reduce_sum(dx, (0,)) for dx, flag in pairs]

        types = tuple(leading(type, axis.size) for type in self.results)
        return self.replace(backward=backward, results=types).bind(*operands), [True] * len(types)
