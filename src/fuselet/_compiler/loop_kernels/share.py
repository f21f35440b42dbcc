"""Cuts a loop down to the share of one team, which is a thread or a block.

    y: [8192, 2];  while any(running): ...      =>      y: [1, 2];  while running: ...

Arrays keep their rank, and each axis of examples shrinks to the few that a team takes. Matmuls and
prefix sums become what the team can run.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fuselet._compiler.kernel_ir.expression import TRUE, Expression, both, inside
from fuselet._compiler.kernel_ir.index import Index, counter
from fuselet._compiler.loop_kernels.examples import ExampleAxis, locate
from fuselet._control.barrier import Barrier
from fuselet._control.cond import Cond
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import AnyRunning, While
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling
from fuselet._core.primitive import Operation, Primitive
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.types import Shape, Type
from fuselet._primitives.arithmetic import Mul, add, maximum, minimum, mul
from fuselet._primitives.cumulative import Cumulative
from fuselet._primitives.elementwise import convert
from fuselet._primitives.indexing import DynamicSlice
from fuselet._primitives.matmul import Matmul, swap_last
from fuselet._primitives.movement import (
    Broadcast,
    Iota,
    Pad,
    Reduction,
    Reshape,
    Slice,
    Sum,
    broadcast_in_dim,
    concatenate,
    full,
    move_axis,
    reduce_sum,
    reshape,
    reverse,
    slice_axis,
)
from fuselet._primitives.reduction import Maximum
from fuselet._transforms.stage import stage_closed

TEAM = "team"
WARP = 32
MMA_LINES, MMA_COLUMNS, MMA_DEPTH = 16, 8, 8
_MOST_MMA_COLUMNS = 32
_MOST_ROUNDED_TERMS = 8  # Up to this K, a matmul rounds its products, as it does outside a loop.
_RUNNING = {"sum": add, "product": mul, "max": maximum, "min": minimum}


@dataclass(frozen=True, eq=False)
class Teams:
    """How the examples are dealt out. The last axis varies fastest from one team to the next."""

    axes: tuple[ExampleAxis, ...]
    takes: tuple[int, ...]  # How many examples a team takes along each axis.
    threads: int  # In one team.

    @property
    def counts(self) -> list[int]:
        return [axis.size // take for axis, take in zip(self.axes, self.takes, strict=True)]

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    @property
    def pools(self) -> bool:
        """Whether the teams wait for each other."""
        return any(axis.must_pool for axis in self.axes)

    @property
    def cluster(self) -> int:
        """How many neighbouring blocks divide the last axis, and send each other operands."""
        return self.counts[-1] if self.axes and self.axes[-1].gathered else 1

    def _number(self, n: int) -> Index:
        return counter(TEAM, self.count) // math.prod(self.counts[n + 1 :]) % self.counts[n]

    def type(self, x: Atom) -> Type:
        """That of one team's share of an array."""
        shape = list(x.type.shape)
        for axis, count in zip(self.axes, self.counts, strict=True):
            if isinstance(x, Variable) and x in axis.strides:
                found = locate(x.type.shape, axis.strides[x], axis.size)
                assert found
                shape[found[0]] //= count
        return x.type.with_shape(tuple(shape))

    def offset(self, x: Variable, local: Index) -> Index:
        """Where an element of this team's share lies in the whole array."""
        held = sorted((a.strides[x], n) for n, a in enumerate(self.axes) if x in a.strides)
        for stride, n in held:
            run = stride * self.takes[n]
            local = (
                local // run * (stride * self.axes[n].size) + self._number(n) * run + local % run
            )
        return local

    def in_cluster(self, x: Variable, local: Index) -> Index:
        """Where an element of this block's share lies in the share of its whole cluster."""
        *others, (own, take) = zip(self.axes, self.takes, strict=True)
        stride = own.strides[x]
        inner = (a.size // n for a, n in others if a.strides.get(x, stride) < stride)
        run = stride // math.prod(inner) * take
        return (local // run * self.cluster + self._number(len(others))) * run + local % run

    def leads(self, x: Variable) -> Expression:
        """Whether this is the first of the teams that have the same share of an array."""
        lacking = (n for n, axis in enumerate(self.axes) if x not in axis.strides)
        return both(TRUE, *[inside(self._number(n), 1) for n in lacking])


class Numbers(Operation):
    """A team's share of an `Iota`."""

    whole: Variable
    share: Type

    def type(self) -> Type:
        return self.share


class Pool(Operation):
    """Combines each team's reduction of its share of `whole` with those of all other teams."""

    reduction: type[Reduction]
    whole: Variable

    def type(self, x: Type) -> Type:
        return x


class AllGather(Operation):
    """Joins the shares of `whole` that the blocks of a cluster have, and gives it to each."""

    whole: Variable
    sizes: Shape

    def type(self, x: Type) -> Type:
        return x.with_shape(self.sizes)


class MatmulTerm(Mul):
    """A product that is not rounded before it is summed."""

    @property
    def name(self) -> str:
        return "mul"


class TensorProduct(Operation):
    """`[L, K] @ [C, K].T` in TF32, for a small C. Its result is [parts, C, L], over parts of K."""

    parts: int

    def type(self, lines: Type, columns: Type) -> Type:
        return Type((self.parts, columns.shape[0], lines.shape[0]), dtypes.float32)


def suits_tensor_cores(matmul: Matmul, a: Type, b: Type) -> bool:
    rounds = (a.dtype == dtypes.float32 and not matmul.exact) or a.dtype in dtypes.NARROW_FLOATS
    columns, lines = sorted((a.shape[-2], b.shape[-1]))
    fills = (
        lines >= MMA_LINES // 2 and 4 <= columns <= _MOST_MMA_COLUMNS and a.shape[-1] >= MMA_DEPTH
    )
    return rounds and fills and math.prod(a.shape[:-2]) == 1 and matmul.dtype != dtypes.float64


def _on_tensor_cores(a: Array, b: Array, threads: int) -> Array:
    shape, depth = (*a.shape[:-1], b.shape[-1]), a.shape[-1]
    rows, columns = reshape(a, a.shape[-2:]), swap_last(reshape(b, b.shape[-2:]))
    few, many = sorted((rows, columns), key=len)
    idle = threads // WARP // ceiling(len(many), MMA_LINES)
    parts = max(1, min(1 << max(idle, 1).bit_length() - 1, depth // (4 * MMA_DEPTH)))
    total = TensorProduct(1 << parts.bit_length() - 1)(many, few)
    total = reduce_sum(total, [0]) if parts > 1 else reshape(total, total.shape[1:])
    return reshape(total if few is rows else swap_last(total), shape)


def _as_sum(a: Array, b: Array, dtype: DType) -> Array:
    wide = dtypes.widened(max(dtype, a.dtype, key=lambda each: each.itemsize))
    wide = dtypes.int32 if wide == dtypes.bool_ else wide
    shape, stack = (*a.shape, b.shape[-1]), a.ndim - 2
    left = broadcast_in_dim(convert(a, wide), shape, range(stack + 2))
    right = broadcast_in_dim(convert(b, wide), shape, (*range(stack), stack + 1, stack + 2))
    is_fused = wide in dtypes.FLOATS and a.shape[-1] > _MOST_ROUNDED_TERMS
    return Sum((stack + 1,))((MatmulTerm() if is_fused else mul)(left, right))


def _running(scan: Cumulative, x: Array, threads: int) -> Array:
    """A thread goes through the elements in turn, and a block doubles its reach in each round."""
    combine, flipped = _RUNNING[scan.kind], [0] if scan.reverse else []
    y = reverse(move_axis(convert(x, dtypes.widened(x.dtype)), scan.axis, 0), flipped)
    size = len(y)
    if threads == 1 and size > 1:
        head, row = slice_axis(y, 0, 0, 1), y.type.with_shape(y.shape[1:])
        step = stage_closed(lambda total, term: [combine(total, term)] * 2, [row, row])
        loop = Scan(step, size - 1, False, 0, 1)
        y = concatenate(
            [head, loop.bind(reshape(head, row.shape), slice_axis(y, 0, 1, size))[1]], 0
        )
    for reach in (1 << n for n in range((size - 1).bit_length() if threads > 1 else 0)):
        later = combine(slice_axis(y, 0, 0, size - reach), slice_axis(y, 0, reach, size))
        y = concatenate([slice_axis(y, 0, 0, reach), later], 0)
    return convert(move_axis(reverse(y, flipped), 0, scan.axis), x.dtype)


def _gathered(teams: Teams, whole: Variable, x: Array) -> Array:
    """Blocks send each other words, so a narrow float is widened for the way."""
    shape = Teams(teams.axes[:-1], teams.takes[:-1], teams.threads).type(whole).shape
    return convert(AllGather(whole, shape)(convert(x, dtypes.widened(x.dtype))), x.dtype)


def _own_flag(teams: Teams, loop: While) -> int | None:
    """The input that says whether an example still runs, if a team has only one example."""
    test = loop.condition.equations
    if teams.pools or len(test) != 1 or not isinstance(test[0].primitive, AnyRunning):
        return None
    (flags,) = test[0].inputs
    is_own = flags in loop.condition.inputs and teams.type(flags).size == 1
    return loop.condition.inputs.index(flags) if is_own else None


def _resized(teams: Teams, equation: Equation) -> Primitive:
    """The same primitive, for the shapes of a share."""
    primitive, (y, *_) = equation.primitive, equation.outputs
    match primitive:
        case Reshape() | Broadcast() | DynamicSlice():
            return primitive.replace(sizes=teams.type(y).shape)
        case Slice() | Pad():
            x = equation.inputs[0]
            cuts = [n // m for n, m in zip(x.type.shape, teams.type(x).shape, strict=True)]
            (bounds,) = primitive.parameters.values()
            shrunk = ((a // n, b // n, step) for (a, b, step), n in zip(bounds, cuts, strict=True))
            return type(primitive)(tuple(shrunk))
        case Iota() if teams.type(y) != y.type:
            return Numbers(y, teams.type(y))
        case Scan():
            return primitive.replace(body=share_of(primitive.body, teams))
        case While():
            body = share_of(primitive.body, teams, _own_flag(teams, primitive))
            return While(share_of(primitive.condition, teams), body, primitive.consts)
        case Cond():
            return Cond(tuple(share_of(branch, teams) for branch in primitive.branches))
    return primitive


def share_of(program: Program, teams: Teams, true: int | None = None) -> Program:
    """The program that one team runs. The input at position `true` is known to be true."""

    def apply(equation: Equation, operands: list[Any]) -> Sequence[Array]:
        primitive, inputs, outputs, _ = equation
        for k, whole in enumerate(inputs if teams.cluster > 1 else ()):
            if (outputs[0], k) in teams.axes[-1].gathered and isinstance(whole, Variable):
                operands[k] = _gathered(teams, whole, operands[k])
        match primitive:
            case Barrier():
                return operands
            case Matmul():
                a, b = operands
                if teams.threads > 1 and suits_tensor_cores(primitive, a.type, b.type):
                    return [convert(_on_tensor_cores(a, b, teams.threads), primitive.dtype)]
                return [convert(_as_sum(a, b, primitive.dtype), primitive.dtype)]
            case Cumulative():
                return [_running(primitive, operands[0], teams.threads)]
            case Reduction(axes=axes):
                (x,), (y,), (whole,) = operands, outputs, inputs
                kind = Maximum if isinstance(primitive, AnyRunning) else type(primitive)
                crosses = (whole in a.strides and y not in a.strides for a in teams.axes)
                if not (teams.pools and any(crosses)):
                    return [kind(axes)(x)]
                assert isinstance(whole, Variable)
                own = kind(axes)(convert(x, dtypes.widened(x.dtype)))
                return [convert(Pool(kind, whole)(own), x.dtype)]
        return _resized(teams, equation).bind(*operands)

    def run(*arguments: Array) -> list[Array]:
        known = [full(x.type, True) if n == true else x for n, x in enumerate(arguments)]
        return program.interpret(known, apply)

    return stage_closed(run, [teams.type(x) for x in program.inputs])
