"""Boolean masks, as a window where they compare positions, and else as small tables."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from functools import reduce
from typing import Any

from fuselet._composite.attention.handwritten.axes import Axes
from fuselet._composite.attention.handwritten.chain import Condition
from fuselet._composite.attention.handwritten.values import DEEPEST, Digit, Layout, Value, size_of
from fuselet._composite.attention.options import FUSED_DTYPES
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._primitives.arithmetic import Abs, Add, Mul, Neg, Sub
from fuselet._primitives.bits import BitAnd, BitOr, bit_and, bit_not
from fuselet._primitives.elementwise import Convert, Less, LessEqual
from fuselet._primitives.movement import Iota

_POSITIONS = dtypes.int32, dtypes.int64, dtypes.float32  # These count exactly, and do not wrap.
_FARTHEST = 1 << 22

Affine = dict[Digit | None, Any]  # A coefficient for each digit, and a constant for None.


def factors_of(condition: Condition, depth: int = DEEPEST) -> list[Condition]:
    """The conditions that must all hold."""
    value, wanted = condition
    cases = value.cases()
    assert cases is not None
    if cases.if_true == cases.if_false:
        return [] if cases.if_true == wanted else [condition]
    assert cases.condition is not None
    value, wanted = cases.condition, bool(cases.if_true) == wanted
    if depth and value.is_a(*((BitAnd, Mul) if wanted else (BitOr,))):
        return [y for x in value.operands for y in factors_of(Condition(x, wanted), depth - 1)]
    return [Condition(value, wanted)]


def _places(layout: Layout) -> Affine:
    return {digit: size_of(layout[n + 1 :]) for n, digit in enumerate(layout)}


def _combined(*terms: tuple[Any, Affine]) -> Affine:
    total: Counter[Digit | None] = Counter()
    for factor, term in terms:
        total.update({digit: factor * weight for digit, weight in term.items()})
    return {digit: weight for digit, weight in total.items() if weight}


def _affine(value: Value, axes: Axes, depth: int = DEEPEST) -> Affine | None:
    """A value as a sum of multiples of digits, if it is one."""
    if (number := value.constant) is not None:
        return {None: Fraction(number)} if abs(number) < _FARTHEST else None
    if value.array.dtype not in _POSITIONS or not depth:
        return None
    if value.is_a(Iota):
        refined = axes.refined(value.layout)
        return _places(refined) if size_of(refined) == value.array.size < _FARTHEST else None
    if not value.is_a(Add, Sub, Neg, Mul, Convert):
        return None
    parts = []
    for operand in value.operands:
        part = _affine(operand, axes, depth - 1)
        if part is None or any(weight % 1 or abs(weight) > _FARTHEST for weight in part.values()):
            return None
        parts.append(part)
    if value.is_a(Mul):
        fixed, other = parts if set(parts[0]) <= {None} else parts[::-1]
        is_small = set(fixed) <= {None} and abs(fixed.get(None, 0)) < 4
        return _combined((fixed.get(None, 0), other)) if is_small else None
    signs = [-1] if value.is_a(Neg) else [1, -1] if value.is_a(Sub) else [1, 1]
    return _combined(*zip(signs, parts, strict=False))


def _along_diagonals(value: Affine, axes: Axes) -> Any:
    """The number n for which a value is `n * (key - query)`, or 0 if there is none."""
    slope = value.get(axes.keys[-1], 0)
    wanted = _combined((slope, _places(axes.keys)), (-slope, _places(axes.queries)))
    return slope if value == wanted else 0


def distance_in(value: Value, axes: Axes, is_causal: bool) -> float:
    """The number n for which a value is `n * abs(key - query)`, or 0 if there is none."""
    if value.is_a(Neg, Convert) and value.array.dtype in (*FUSED_DTYPES, *_POSITIONS):
        return distance_in(value.operands[0], axes, is_causal) * (-1 if value.is_a(Neg) else 1)
    is_absolute = value.is_a(Abs)
    inner = _affine(value.operands[0] if is_absolute else value, axes)
    slope = float(_along_diagonals(inner, axes)) if inner and axes.queries else 0.0
    return abs(slope) if is_absolute else -slope * is_causal


def _window(condition: Condition, axes: Axes) -> tuple[float, float] | None:
    """The least and the greatest `key - query` for which a condition holds, if that decides it."""
    value, wanted = condition
    if not (value.is_a(Less, LessEqual) and axes.queries):
        return None
    low, high = value.operands if wanted else value.operands[::-1]
    is_strict, signs = value.is_a(Less) == wanted, [1, -1] if low.is_a(Abs) else [1]
    below, above = _affine(low.operands[0] if low.is_a(Abs) else low, axes), _affine(high, axes)
    if below is None or above is None:
        return None
    least, most = -math.inf, math.inf
    for sign in signs:
        excess = _combined((sign, below), (-1, above))
        constant = excess.pop(None, 0)
        if not (slope := _along_diagonals(excess, axes)):
            return None
        bound = Fraction(-constant) / abs(slope)
        reach = math.ceil(bound) - 1 if is_strict else math.floor(bound)
        least, most = (least, min(most, reach)) if slope > 0 else (max(least, -reach), most)
    return least, most


class Mask:
    """Where some conditions all hold: in the window `left` and `right`, and in all of `tables`."""

    def __init__(self, conditions: Iterable[Condition], axes: Axes) -> None:
        self._axes = axes
        self.factors = list(dict.fromkeys(y for x in conditions for y in factors_of(x)))
        windows = {factor: _window(factor, axes) for factor in self.factors}
        self.tables = [factor for factor, window in windows.items() if window is None]
        queries, keys = size_of(axes.queries), size_of(axes.keys)
        least = int(max([1 - queries, *(x[0] for x in windows.values() if x)]))
        most = int(min([keys - 1, *(x[1] for x in windows.values() if x)]))
        self.left = -min(least, keys) if least > 1 - queries else None
        self.right = max(most, -queries) if most < keys - 1 else None
        self.leaves_keys = not self.tables and max(least, 0) <= most and least + queries <= keys
        """Whether every query is sure to see a key."""

    def array(self, factors: Iterable[Condition]) -> Array | None:
        """Where some of the factors all hold."""
        tables = ((self._axes.table(value), wanted) for value, wanted in factors)
        signed = [table if wanted else bit_not(table) for table, wanted in tables]
        return reduce(bit_and, signed) if signed else None

    def whole(self) -> Array | None:
        return self.array(self.factors)

    def operands(self) -> tuple[Array | None, Array | None]:
        """The `mask` and the `row_mask`. Apart, those of padding take no entry for each pair."""
        keys = self._axes.keys
        rows = [x for x in self.tables if not any(y.overlaps(keys) for y in x.value.digits())]
        if len(rows) == len(self.tables):
            return self.array(rows), None
        return self.array(x for x in self.tables if x not in rows), self.array(rows)
