"""A branch that each example of a `vmap` chooses for itself: all branches run, and one is selected.

Where a branch is not chosen it may compute NaN, and a zero cotangent times NaN is NaN. So under
differentiation such examples borrow the operands of one that does choose the branch, with no
gradient. Shared operands, such as weights, then stay shared and still get finite gradients.
But a backward rule of the user's may answer a zero cotangent with something else, so in a branch
that has one, each example gets a copy of them, whose gradient can be dropped.
"""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._control.custom import Custom
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.flags import either, presence
from fuselet._core.primitive import Axis, Tangents
from fuselet._core.program import Program
from fuselet._primitives.elementwise import equal, select, stop_gradient
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import broadcast_in_dim, iota, stacked
from fuselet._primitives.reduction import reduce_max
from fuselet._transforms.batch import batch_program, widened_to
from fuselet._transforms.jvp import jvp, jvp_program


def select_among(
    branches: Sequence[Program], operands: Sequence[Array], mapped: Sequence[bool], axis: Axis
) -> Sequence[Array]:
    """The results for each example. `mapped` leaves out the index, which always is."""
    forced = [True] * len(branches[0].outputs)

    def run(branch: Program, arguments: Sequence[Array], flags: Sequence[bool]) -> list[Array]:
        return batch_program(branch, flags, axis, forced)[0](*arguments)

    def plain(index: Array, *arguments: Array) -> list[Array]:
        return _selected(index, [run(branch, arguments, mapped) for branch in branches])

    def rule(primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        active = presence(tangents[1:])

        def guarded(index: Array, *arguments: Array) -> list[Array]:
            each = []
            for n, branch in enumerate(branches):
                ruled = jvp_program(branch, active)[0].has_backward_rule
                flags = either(mapped, active) if ruled else mapped
                own = _borrowed(equal(index, n), widened_to(arguments, mapped, flags, axis), flags)
                each.append(run(branch, own, flags))
            return _selected(index, each)

        return jvp(guarded, primals, tangents)

    # A collective reads the other examples' operands, so they must stay what they are.
    if not axis.size or any(axis.name in branch.named_axes for branch in branches):
        return plain(*operands)
    return Custom(plain, rule, 0, "cond").bind(*operands)


def _where(flags: Array, yes: Array, no: Array) -> Array:
    return select(broadcast_in_dim(flags, yes.shape, range(flags.ndim)), yes, no)


def _selected(index: Array, each: Sequence[list[Array]]) -> list[Array]:
    results = each[0]
    for n, candidates in enumerate(each[1:], 1):
        chosen = equal(index, n)
        results = [_where(chosen, new, old) for new, old in zip(candidates, results, strict=True)]
    return results


def _borrowed(chosen: Array, arguments: Sequence[Array], mapped: Sequence[bool]) -> list[Array]:
    """The operands of a branch, through which no gradient flows where it is not chosen."""
    lender = reduce_max(select(chosen, iota(dtypes.int32, chosen.shape), 0), (0,))
    anyone = reduce_max(chosen, (0,))
    return [
        _where(chosen, x, stacked(Gather(0)(stop_gradient(x), lender), chosen.size))
        if flag
        else _where(anyone, x, stop_gradient(x))
        for x, flag in zip(arguments, mapped, strict=True)
    ]
