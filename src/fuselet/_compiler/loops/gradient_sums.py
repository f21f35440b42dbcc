"""The sum of a gradient's term over all the steps of a scan, without the term ever being stacked.

The sum passes through whatever is linear, until a product or a scatter absorbs it as one more axis.
So the gradient of a weight is one product, whatever the body did to that weight.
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


class Sums:
    def __init__(self, body: ScanAnalysis) -> None:
        self.body = body
        self.absorbing: dict[Variable, Equation] = {}
        self.passing: dict[Variable, tuple[Equation, list[bool]]] = {}
        for step in body.program.equations:
            if len(step.outputs) != 1 or step.outputs[0] in body.recurrent:
                continue
            factors = self._factors(step)
            # Padding after the sum is worth it by itself, as for the gradient of a slice.
            pads = isinstance(step.primitive, Pad)
            if factors and (pads or any(map(self.is_absorbed, where_false(step.inputs, factors)))):
                self.passing[step.outputs[0]] = step, factors
            elif self._absorbs(step):
                self.absorbing[step.outputs[0]] = step

    def is_absorbed(self, term: Atom) -> bool:
        return isinstance(term, Variable) and (term in self.absorbing or term in self.passing)

    def _factors(self, step: Equation) -> list[bool] | None:
        """Which operands are fixed coefficients, if the step is linear in the others together."""
        fixed = list(map(self.body.is_fixed, step.inputs))
        match step.primitive, fixed:
            case Accumulate() | Neg() | Concatenate() | Sum(), _:
                return [False] * len(fixed)
            case Convert(dtype=dtype), _ if dtype == dtypes.widened(step.inputs[0].type.dtype):
                return [False]
            case View(), _ if all(isinstance(x, Literal) and x._data == 0 for x in step.inputs[1:]):
                return [n > 0 for n in range(len(fixed))]
            case (Mul() | Matmul(), [True, False]) | (Mul() | Matmul() | Div(), [False, True]):
                return fixed
            case Select(), [True, _, _]:
                return [True, False, False]
        return None

    def _absorbs(self, step: Equation) -> bool:
        primitive, fixed = step.primitive, list(map(self.body.is_fixed, step.inputs))
        if isinstance(primitive, Scatter):
            return primitive.combiner == "add" and not primitive.batch_axes and not any(fixed[1:])
        return isinstance(primitive, Matmul) and not any(fixed)

    def operands(self, term: Atom) -> list[Atom]:
        """The values that `total` needs for all steps."""
        if not isinstance(term, Variable) or not self.is_absorbed(term):
            return [term]
        if term in self.absorbing:
            return list(self.absorbing[term].inputs)
        return [atom for operand in self.passing[term][0].inputs for atom in self.operands(operand)]

    def total(self, term: Atom, values: Mapping[int, Array], dtype: DType) -> Array:
        """`values` has the `operands` by their `id`, since literals have no hash.

        A factor that is applied after the sum comes too late to keep it from overflowing. So such
        a sum is taken of terms that are scaled down, exactly, by the number of steps.
        """
        steps = power_of_two(self.body.length) if self._has_factor(term) else 1
        return mul(self._total(term, values, dtype, 1 / steps), steps)

    def _has_factor(self, term: Atom) -> bool:
        if not isinstance(term, Variable) or term not in self.passing:
            return False
        step = self.passing[term][0]
        scales = isinstance(step.primitive, Mul | Div | Matmul)
        return scales or any(map(self._has_factor, step.inputs))

    def _total(self, term: Atom, values: Mapping[int, Array], dtype: DType, scale: float) -> Array:
        if not isinstance(term, Variable) or not self.is_absorbed(term):
            return self._plain(term, values[id(term)], dtype, scale)
        if term in self.absorbing:
            return self._absorbed(self.absorbing[term], values, dtype, scale)
        (primitive, inputs, _, _), factors = self.passing[term]
        operands = [
            _widened(values[id(atom)], dtype)
            if is_factor
            else self._total(atom, values, dtype, scale)
            for atom, is_factor in zip(inputs, factors, strict=True)
        ]
        if isinstance(primitive, Convert | Matmul):
            primitive = primitive.replace(dtype=dtype)
        # Calling an elementwise primitive stretches what has become of a literal.
        if isinstance(primitive, Elementwise):
            return primitive(*operands)
        return primitive.bind(*operands)[0]

    def _plain(self, term: Atom, value: Array, dtype: DType, scale: float) -> Array:
        value = mul(convert(value, dtype), scale)
        return mul(value, self.body.length) if self.body.is_fixed(term) else reduce_sum(value, (0,))

    def _absorbed(
        self, step: Equation, values: Mapping[int, Array], dtype: DType, scale: float
    ) -> Array:
        primitive = step.primitive
        first, *rest = (values[id(operand)] for operand in step.inputs)
        if isinstance(primitive, Matmul):
            shared = range(1, first.ndim - 2)
            contracted = (0, first.ndim - 1), (0, first.ndim - 2)
            # Operands of a short range could underflow, and their products cannot overflow.
            has_range = first.dtype in (dtypes.bfloat16, dtypes.float32, dtypes.float64)
            before, after = (scale, 1) if has_range else (1, scale)
            axes = contracted, (shared, shared)
            return mul(
                dot_general(mul(first, before), rest[0], *axes, dtype, primitive.exact), after
            )
        base = self._plain(step.inputs[0], first, dtype, scale)
        return Scatter(0, "add")(base, mul(convert(rest[0], dtype), scale), *rest[1:])


def _widened(factor: Array, dtype: DType) -> Array:
    return factor if factor.dtype == dtypes.bool_ else convert(factor, dtype)
