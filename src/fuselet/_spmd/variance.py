"""Which values may vary along which axes of a mesh, and what that means for gradients.

Transposition treats each rank's values as independent. But a value that is replicated along an axis
is one value. So the cotangent of such a result is divided among the ranks, and those of such an
argument are summed. Types do not say which values are replicated, so a pullback leaves a
`FixReplication` at both ends, which `shard_map` resolves once it has the whole program.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from fuselet._control.call import Call
from fuselet._control.cond import Cond
from fuselet._control.custom import Custom
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core import config
from fuselet._core.array import Array
from fuselet._core.interpreter import pushed
from fuselet._core.primitive import Axis, Batched, Operation, Primitive, Tangents
from fuselet._core.program import Program, Variable
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import div, mul
from fuselet._primitives.reduction import reduce_max
from fuselet._spmd.collectives import AllGather, AxisSum, Collective, NamedAxis
from fuselet._transforms.stage import StagedTracer, Stager

Names = frozenset[Hashable]
_NONE: Names = frozenset()


class FixReplication(Operation):
    """A cotangent, corrected along the axes over which its primal (operand 2) is replicated."""

    of_argument: bool
    by_maximum: bool = False  # Whether the ranks' terms are peaks, which are not added up.

    def type(self, cotangent: Type, primal: Type) -> Type:
        return cotangent

    def cotangents(self, cotangent: Array, linear: Type, primal: Array) -> Tangents:
        return [self(cotangent, primal)]

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        return self.bind(*operands), mapped[:1]


def axis_max(x: Array, axis: NamedAxis) -> Array:
    return reduce_max(AllGather(axis, varies=False)(x), (0,))


def with_fixed_replication(
    pull_back: Callable[[Tangents], Tangents],
    arguments: Sequence[Array],
    results: Sequence[Array],
    cotangents: Tangents,
) -> list[Array | None]:
    """Call a pullback inside `shard_map`. Pullbacks nested in its custom rules are not fixed."""

    def fix(terms: Tangents, primals: Sequence[Array], of_argument: bool) -> list[Array | None]:
        pairs = zip(terms, primals, strict=True)
        return [None if dx is None else FixReplication(of_argument)(dx, x) for dx, x in pairs]

    cotangents = fix(cotangents, results, False)
    with config.override(sums_grads=False):
        found = pull_back(cotangents)
    return fix(found, arguments, True)


class Checked(NamedTuple):
    program: Program  # Without any `FixReplication`.
    outputs: list[Names]
    varying: dict[Variable, Names]


class _Checker(Stager):
    def __init__(self, axes: Sequence[NamedAxis]) -> None:
        super().__init__("shard_map")
        self.axes = axes
        self.varying: dict[Variable, Names] = {}

    def of(self, x: Array) -> Names:
        return self.varying[x.variable] if isinstance(x, StagedTracer) else _NONE

    def apply(self, primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
        given = list(map(self.of, operands))
        if isinstance(primitive, FixReplication):
            return [self.fix(primitive, operands[0], given[1])]
        if isinstance(primitive, Collective) and (mesh := primitive.axis.mesh):
            if mesh.size == 1:
                return primitive.decompose(*operands)
            if isinstance(primitive, AxisSum) and primitive.axis.name not in given[0]:
                return [mul(operands[0], primitive.axis.size)]
        primitive, found = self.through(primitive, given)
        results = self.record(primitive, operands)
        names = found if isinstance(found, list) else [found] * len(results)
        self.varying.update(zip(self.equations[-1].outputs, names, strict=True))
        return results

    def fix(self, fix: FixReplication, cotangent: Array, varying: Names) -> Array:
        for axis in self.axes:
            if axis.name not in varying and fix.of_argument:
                total = AxisSum(axis, bucketable=True)
                cotangent = axis_max(cotangent, axis) if fix.by_maximum else total(cotangent)
            elif axis.name not in varying:
                cotangent = div(cotangent, axis.size)
        return cotangent

    def through(
        self, primitive: Primitive, given: list[Names]
    ) -> tuple[Primitive, Names | list[Names]]:
        """The primitive with its bodies checked, and along which axes its results vary."""
        every = _NONE.union(*given)
        match primitive:
            case AxisSum() | AllGather(varies=False):
                return primitive, every - primitive.named_axes
            case Collective():
                return primitive, every | primitive.named_axes
            case Call():
                body = check(primitive.program, given, self.axes)
                return primitive.replace(program=body.program), body.outputs
            case Custom():
                body = check(primitive.programs[0], given, self.axes)
                return primitive.replace(function=body.program), body.outputs
            case Cond():
                bodies = [check(branch, given[1:], self.axes) for branch in primitive.branches]
                columns = zip(*(body.outputs for body in bodies), strict=True)
                found = [given[0].union(*column) for column in columns]
                return Cond(tuple(body.program for body in bodies)), found
            case Scan() | While():
                return self.through_loop(primitive, given)
        return primitive, every | primitive.named_axes

    def through_loop(self, loop: Scan | While, given: list[Names]) -> tuple[Primitive, list[Names]]:
        count = loop.carries if isinstance(loop, Scan) else len(loop.body.outputs)
        carries = slice(loop.consts, loop.consts + count)
        while True:
            body, uneven = check(loop.body, given, self.axes), _NONE
            fields = {"body": body.program}
            if isinstance(loop, While):
                fields["condition"], (uneven,), _ = check(loop.condition, given, self.axes)
            raised = [a | b | uneven for a, b in zip(given[carries], body.outputs, strict=False)]
            if raised == given[carries]:
                return loop.replace(**fields), raised + body.outputs[count:]
            given[carries] = raised


def check(program: Program, given: Sequence[Names], axes: Sequence[NamedAxis]) -> Checked:
    """Find which values vary along which axes, and resolve each `FixReplication` for `axes`."""

    def make() -> Checked:
        with pushed(_Checker(axes)) as checker:
            inputs = [checker.input(type) for type in program.input_types]
            checker.varying.update(zip(checker.inputs, given, strict=True))
            results = program(*inputs)
            checked, _ = checker.finish(results)
        return Checked(checked, list(map(checker.of, results)), checker.varying)

    return program.derive(("variance", tuple(given), tuple(axes)), make)
