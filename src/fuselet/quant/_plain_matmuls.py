"""`autocast(matmuls=True)`: rounds the operands of products that are written as `@` or `einsum`.

    y = x @ w        =>      y = gemm(quantize(x), quantize(w))
    dx = dy @ w.T            dx = gemm(quantize(dy), quantize(w).T)

Tracing only marks a product, and its derivatives inherit the mark. The choice is made on the whole
program, so it sees the sizes after `vmap` and what reads each result. Since the rounding comes
after differentiation, derivatives of any order and mode pass straight through it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from fuselet._control.macro import replaced
from fuselet._control.sharing import run_compiled
from fuselet._core.array import Array
from fuselet._core.interpreter import state
from fuselet._core.program import Program
from fuselet._core.source import located
from fuselet._primitives.matmul import Maker, Matmul
from fuselet._primitives.movement import Transpose
from fuselet._transforms.stage import StagedTracer, single_equation
from fuselet.quant._matmul import Operand, gemm
from fuselet.quant._quantizers import quantize_keeping_overflow
from fuselet.quant._recipes import Recipe, Role
from fuselet.quant._wide_matmuls import Marked, Site, Survey, too_small


@dataclass(frozen=True)
class Marker:
    """Gives the primitive for each product that is traced under a recipe."""

    recipe: Recipe

    def __post_init__(self) -> None:
        if self.recipe._needs_history or self.recipe._needs_key:
            problem = f"matmuls=True has no place for the state of {type(self.recipe).__name__}"
            advice = "Use Float8CurrentScaling, Float8BlockScaling or MXFP8BlockScaling."
            raise ValueError(located(f"{problem}. {advice}"))

    def __call__(self) -> Maker:
        return partial(Candidate, site=Site(self.recipe))


class Candidate(Marked):
    @property
    def passes(self) -> frozenset[Callable[[Program], Program]]:
        return frozenset([_with_choices])

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return run_compiled(single_equation(self, [x.type for x in operands]), operands)


def _with_choices(program: Program) -> Program:
    return replaced(program, Candidate, partial(_product, Survey(program)))


def _product(survey: Survey, matmul: Candidate, a: Array, b: Array) -> list[Array]:
    site = matmul.site
    if survey.reasons.get(id(site)) or too_small(matmul, a.type, b.type):
        return [Matmul(matmul.dtype, matmul.exact)(a, b)]
    roles = [Role.WEIGHT if side == survey.weights.get(id(site), 1) else Role.X for side in (0, 1)]
    if matmul.gradient is not None:
        roles[matmul.gradient] = Role.GRAD
    wgrad = Role.WEIGHT not in roles
    rows = _quantized(a, site.recipe, roles[0], wgrad, -1)
    columns = _quantized(b, site.recipe, roles[1], wgrad, -2)
    fast = site.recipe.fast_forward and matmul.gradient is None
    return [gemm(rows, columns.mT, matmul.dtype, fast)]


def _untransposed(x: Array) -> Array | None:
    """The matrix whose transpose the current stager has recorded as `x`."""
    if not (isinstance(x, StagedTracer) and (stager := x._interpreter) is state.interpreter):
        return None
    made = next((e for e in reversed(stager.equations) if x.variable in e.outputs), None)
    if made is None or not isinstance(made.primitive, Transpose):
        return None
    (source,) = made.inputs
    return source if isinstance(source, Array) else StagedTracer(stager, source)


def _quantized(x: Array, recipe: Recipe, role: Role, wgrad: bool, axis: int) -> Operand:
    """Each use rounds a matrix in the layout that it has, so that the compiler shares the work."""
    if (source := _untransposed(x)) is not None:
        return _quantized(source, recipe, role, wgrad, -3 - axis).mT
    if (quantizer := recipe.quantizer(role, wgrad)) is None:
        return x
    rowwise = quantize_keeping_overflow(x, quantizer)
    if axis == -1:
        return rowwise
    return quantizer.transposed(rowwise) or quantize_keeping_overflow(x, quantizer, axis=-2)


def described(program: Program) -> tuple[tuple[str, str, str], ...]:
    """The source, the sizes and the precision of each marked product of the forward pass."""
    if not program.passes:
        return ()
    survey = Survey(program)

    def precision(site: Site) -> str:
        reason = survey.reasons.get(id(site))
        return f"wide: {reason}" if reason else type(site.recipe).__name__

    return tuple((source, sizes, precision(site)) for site, source, sizes in survey.products)
