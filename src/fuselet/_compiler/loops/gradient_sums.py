"""Sums a gradient over all the steps of a scan, without stacking the terms of the sum.

    for h, g in zip(hs, gs):      =>      dw += einsum("tbi,tbj->ij", hs, gs).T
        dw += (h.T @ g).T

The sum passes through linear operations, until a matmul or a scatter *absorbs* it as one more axis
to sum over. So the gradient of a weight is one matmul, whatever the body did to that weight.
"""

from __future__ import annotations

from collections.abc import Mapping

from fuselet._compiler.loops.body import ScanAnalysis
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.dtypes import DType
from fuselet._core.flags import where_false
from fuselet._core.integers import power_of_two
from fuselet._core.program import Atom, Equation, Variable
from fuselet._primitives.arithmetic import Accumulate, Div, Mul, Neg, mul
from fuselet._primitives.elementwise import Convert, Elementwise, Select, convert
from fuselet._primitives.indexing import Scatter
from fuselet._primitives.matmul import Matmul, dot_general
from fuselet._primitives.movement import Concatenate, Pad, Sum, View, reduce_sum


class GradientSums:
    def __init__(self, body: ScanAnalysis) -> None:
        self.body = body
        self.absorbing: dict[Variable, Equation] = {}
        self.linear: dict[Variable, tuple[Equation, list[bool]]] = {}
        for step in body.program.equations:
            if len(step.outputs) != 1 or step.outputs[0] in body.recurrent:
                continue
            factors = self._factors(step)
            # A pad, as in the gradient of a slice, is worth delaying even if nothing absorbs it.
            pads = isinstance(step.primitive, Pad)
            if factors and (pads or any(map(self.is_absorbed, where_false(step.inputs, factors)))):
                self.linear[step.outputs[0]] = step, factors
            elif self._absorbs(step):
                self.absorbing[step.outputs[0]] = step

    def is_absorbed(self, term: Atom) -> bool:
        return isinstance(term, Variable) and (term in self.absorbing or term in self.linear)

    def _factors(self, step: Equation) -> list[bool] | None:
        """Which operands are invariant coefficients, if the equation is linear in the others."""
        invariant = list(map(self.body.is_invariant, step.inputs))
        match step.primitive, invariant:
            case Accumulate() | Neg() | Concatenate() | Sum(), _:
                return [False] * len(invariant)
            case Convert(dtype=dtype), _ if dtype == dtypes.widened(step.inputs[0].type.dtype):
                return [False]
            case View(), _ if all(isinstance(x, Literal) and x._data == 0 for x in step.inputs[1:]):
                return [n > 0 for n in range(len(invariant))]
            case (Mul() | Matmul(), [True, False]) | (Mul() | Matmul() | Div(), [False, True]):
                return invariant
            case Select(), [True, _, _]:
                return [True, False, False]
        return None

    def _absorbs(self, step: Equation) -> bool:
        invariant = list(map(self.body.is_invariant, step.inputs))
        match step.primitive:
            case Scatter(combiner="add", batch_axes=0):
                return not any(invariant[1:])
        return isinstance(step.primitive, Matmul) and not any(invariant)

    def operands(self, term: Atom) -> list[Atom]:
        """The values that `over_steps` needs to have stacked."""
        if not isinstance(term, Variable) or not self.is_absorbed(term):
            return [term]
        if term in self.absorbing:
            return list(self.absorbing[term].inputs)
        return [atom for x in self.linear[term][0].inputs for atom in self.operands(x)]

    def over_steps(self, term: Atom, values: Mapping[int, Array], dtype: DType) -> Array:
        """The sum of a term. `values` maps the `id` of each operand, as literals have no hash.

        A factor that is applied after the sum comes too late to prevent an overflow. In that case
        the terms are first divided by a power of two that is at least the number of steps.
        """
        steps = power_of_two(self.body.length) if self._has_factor(term) else 1
        return mul(self._sum(term, values, dtype, 1 / steps), steps)

    def _has_factor(self, term: Atom) -> bool:
        if not isinstance(term, Variable) or term not in self.linear:
            return False
        step = self.linear[term][0]
        scales = isinstance(step.primitive, Mul | Div | Matmul)
        return scales or any(map(self._has_factor, step.inputs))

    def _sum(self, term: Atom, values: Mapping[int, Array], dtype: DType, scale: float) -> Array:
        if not isinstance(term, Variable) or not self.is_absorbed(term):
            return self._sum_of_stack(term, values[id(term)], dtype, scale)
        if term in self.absorbing:
            return self._absorbed(self.absorbing[term], values, dtype, scale)
        (primitive, inputs, _, _), factors = self.linear[term]
        operands = [
            _widened(values[id(x)], dtype) if is_factor else self._sum(x, values, dtype, scale)
            for x, is_factor in zip(inputs, factors, strict=True)
        ]
        if isinstance(primitive, Convert | Matmul):
            primitive = primitive.replace(dtype=dtype)
        # Unlike `bind`, a call broadcasts the scalar that a literal has been summed to.
        if isinstance(primitive, Elementwise):
            return primitive(*operands)
        return primitive.bind(*operands)[0]

    def _sum_of_stack(self, term: Atom, value: Array, dtype: DType, scale: float) -> Array:
        value, is_invariant = mul(convert(value, dtype), scale), self.body.is_invariant(term)
        return mul(value, self.body.length) if is_invariant else reduce_sum(value, (0,))

    def _absorbed(
        self, step: Equation, values: Mapping[int, Array], dtype: DType, scale: float
    ) -> Array:
        primitive = step.primitive
        first, *rest = (values[id(operand)] for operand in step.inputs)
        if isinstance(primitive, Matmul):
            shared = range(1, first.ndim - 2)
            contracted = (0, first.ndim - 1), (0, first.ndim - 2)
            # Scaling float16 or FP8 operands could underflow, and their products cannot overflow.
            has_range = first.dtype in (dtypes.bfloat16, dtypes.float32, dtypes.float64)
            before, after = (scale, 1) if has_range else (1, scale)
            a, axes = mul(first, before), (contracted, (shared, shared))
            return mul(dot_general(a, rest[0], *axes, dtype, primitive.exact), after)
        base = self._sum_of_stack(step.inputs[0], first, dtype, scale)
        return Scatter(0, "add")(base, mul(convert(rest[0], dtype), scale), *rest[1:])


def _widened(factor: Array, dtype: DType) -> Array:
    return factor if factor.dtype == dtypes.bool_ else convert(factor, dtype)
