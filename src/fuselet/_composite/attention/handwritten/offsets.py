"""Any sequence of biases and masks, as the one bias, mask and fill that the kernels take.

A finite fill does not quite hide a pair: a row that is masked whole weighs its keys alike, and a
huge bias can tie with the fill. So the kernels get the fill itself, unless that cannot happen.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from fuselet._composite.attention.handwritten.axes import Axes
from fuselet._composite.attention.handwritten.chain import Added, Condition, Hidden, rounded
from fuselet._composite.attention.handwritten.masks import Mask, distance_in
from fuselet._composite.attention.handwritten.values import size_of
from fuselet._composite.attention.options import FAINT, FUSED_DTYPES, Fill
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import Add, Mul, Neg, add, mul
from fuselet._primitives.elementwise import Convert, convert, select
from fuselet._primitives.movement import broadcast_to, reshape, zeros

HUGE = 2 * FAINT
_STEEPEST = 64  # ALiBi's slopes are taken to be less. The usual ones are below 1.
Offset = Added | Hidden


class Offsets(NamedTuple):
    bias: Array | None
    mask: Mask
    fill: Fill | None
    slopes: Array | None = None


def with_masks_apart(step: Offset, depth: int = 4) -> list[Offset]:
    """The terms of a sum, if any of them is an additive mask: 0 or a huge negative number."""
    if isinstance(step, Hidden):
        return [step]
    value, factor, dtype = step
    if (cases := value.cases()) and cases.condition:
        both = [rounded(rounded(float(x), dtype) * factor, dtypes.float32) for x in cases[1:]]
        if max(both) == 0 and min(both) <= -HUGE:
            return [Hidden(Condition(cases.condition, both[0] == 0), min(both), is_added=True)]
    if depth and value.is_a(Add, Convert) and value.operands[0].array.dtype in FUSED_DTYPES:
        narrowest = min(dtype, value.array.dtype, key=lambda kind: kind.itemsize)
        parts = (with_masks_apart(Added(x, factor, narrowest), depth - 1) for x in value.operands)
        terms = [term for part in parts for term in part]
        if any(isinstance(term, Hidden) for term in terms):
            return terms
    return [step]


def _term(step: Offset, axes: Axes) -> Array:
    """What a bias or an additive mask adds."""
    if isinstance(step, Hidden):
        nothing, visible = (
            zeros(Type((1, 1, 1, 1), dtypes.float32)),
            Mask([step.visible], axes).whole(),
        )
        return nothing if visible is None else select(visible, nothing, step.fill)
    table = convert(axes.table(step.value), step.dtype)
    return table if step.factor == 1 else mul(convert(table, dtypes.float32), step.factor)


def summed(steps: Sequence[Offset], axes: Axes) -> Array | None:
    """The scores that these steps make of 0. A lone bias keeps its dtype."""
    total: Array | None = None
    for step in steps:
        if isinstance(step, Hidden) and not step.is_added:
            visible = Mask([step.visible], axes).whole()
            fill = _wide(_term(step.fill, axes)) if isinstance(step.fill, Added) else step.fill
            total = zeros(Type((1, 1, 1, 1), dtypes.float32)) if total is None else _wide(total)
            total = total if visible is None else select(visible, total, fill)
        else:
            term = _term(step, axes)
            total = term if total is None else reduce(add, map(_wide, (total, term)))
    return total


def _wide(x: Array) -> Array:
    return convert(x, dtypes.float32)


def _slopes(step: Offset, axes: Axes, is_causal: bool) -> Array | None:
    """ALiBi's slopes, if this adds each head's multiple of the distance from query to key."""
    if isinstance(step, Hidden):
        return None
    value, factor, _ = step
    while value.is_a(Convert, Neg) and value.operands[0].array.dtype in FUSED_DTYPES:
        value, factor = value.operands[0], -factor if value.is_a(Neg) else factor
    for slopes, distance in [value.operands, value.operands[::-1]] if value.is_a(Mul) else ():
        is_fixed = not any(x.overlaps((*axes.queries, *axes.keys)) for x in slopes.digits())
        if is_fixed and (multiple := distance_in(distance, axes, is_causal)):
            table = mul(_wide(axes.table(slopes)), -factor * multiple)
            shape = size_of(axes.batch), size_of(axes.heads)
            return broadcast_to(reshape(table, table.shape[:2]), shape)
    return None


def offsets_of(steps: Sequence[Offset], axes: Axes) -> Offsets:
    masks = [x for x in steps if isinstance(x, Hidden)]
    selects = [x for x in masks if not x.is_added]
    fill: Fill | None = None
    if all(x.fill == -math.inf for x in masks):
        chosen = masks
    elif not selects:  # The largest becomes the mask, and the others join the bias.
        chosen = [max(masks, key=lambda x: size_of(set(axes.refined(x.visible.value.digits()))))]
        assert isinstance(chosen[0].fill, float)
        fill = Fill(chosen[0].fill, keeps_bias=True, keeps_product=True)
    else:
        chosen, value = selects, selects[0].fill
        are_first, are_last = steps[: len(selects)] == selects, steps[-len(selects) :] == selects
        is_one = isinstance(value, float) and all(x.fill == value for x in selects)
        if not (is_one and (are_first or are_last or value == -math.inf)):
            mask = Mask((x.visible for x in selects), axes)
            return Offsets(summed(steps, axes), mask, Fill(0.0, keeps_bias=True))
        assert isinstance(value, float)
        fill = Fill(value, keeps_bias=not are_last)
    mask = Mask((x.visible for x in chosen), axes)
    rest = [x for x in steps if not any(x is y for y in chosen)]
    fill = fill if fill and fill.value != -math.inf and mask.factors else None

    def fill_beside(offset: float) -> Fill | None:
        """The fill, if it can have any weight when scores are offset by up to that much."""
        return None if fill and fill.value <= -HUGE - offset and mask.leaves_keys else fill

    left = fill_beside(_STEEPEST * (size_of(axes.queries) + size_of(axes.keys)))
    if len(rest) == 1 and not (left and left.keeps_bias):
        slopes = _slopes(rest[0], axes, mask.right is not None and mask.right <= 0)
        if slopes is not None:
            return Offsets(None, mask, left, slopes)
    return Offsets(summed(rest, axes), mask, fill if rest else fill_beside(0))
