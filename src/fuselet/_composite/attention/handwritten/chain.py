"""The steps between the two matmuls, read backwards: dropout, the softmax, masks, biases, maps."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fuselet._composite.attention.handwritten.values import (
    DEEPEST,
    Digit,
    Layout,
    NearMiss,
    Value,
    by_axis,
    descends_from,
    joined,
    size_of,
)
from fuselet._composite.attention.options import FUSED_DTYPES
from fuselet._composite.attention.score_map import Earlier, Step
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._primitives import arithmetic, functions
from fuselet._primitives.arithmetic import Add, Div, Mul, Neg, Sub, mul
from fuselet._primitives.elementwise import (
    Comparison,
    Convert,
    Elementwise,
    Equal,
    Select,
    StopGradient,
)
from fuselet._primitives.functions import Exp, Log
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.movement import Reduction, Sum
from fuselet._primitives.reduction import Maximum

# Each of these, and its derivative, is one expression of CUDA.
_MAPS = (
    Add, Sub, Mul, Div, Neg, Comparison, Select, Exp, Log, arithmetic.Abs, arithmetic.Max,
    arithmetic.Min, arithmetic.Sign, functions.Tanh, functions.Logistic, functions.Log1p,
    functions.Sqrt, functions.Rsqrt, functions.Sin, functions.Cos, functions.Atan,
)  # fmt: skip


class Condition(NamedTuple):
    """Where a boolean array equals `wanted`."""

    value: Value
    wanted: bool


class Added(NamedTuple):
    """`scores + factor * value`, where the value is rounded to `dtype`."""

    value: Value
    factor: float
    dtype: DType


class Hidden(NamedTuple):
    """Outside `visible`, a score is replaced by `fill`, or has that added to it."""

    visible: Condition
    fill: float | Added
    is_added: bool = False


def rounded(number: float, dtype: DType) -> float:
    with np.errstate(all="ignore"):
        return float(np.float32(number).astype(dtype))


@dataclass
class Weights:
    """What is done to the softmax of `scores` before it meets the values."""

    scores: Value
    empty_is_nan: bool  # Whether a row of -inf gives NaN, and not zeros.
    is_shifted: bool  # Whether the maximum is subtracted. If not, a huge fill acts as -inf does.
    scale: float = 1.0
    selected: list[Condition] = field(default_factory=list)  # Elsewhere even NaN becomes 0.
    multiplied: list[Condition] = field(default_factory=list)
    dtypes: set[DType] = field(default_factory=set)  # All that the weights are rounded to.
    refusal: str = ""


def _reduced(value: Value, kind: type[Reduction], keys: Digit) -> Value | None:
    """The operand, if this is a reduction of exactly the keys."""
    while value.is_a(Convert, StopGradient):
        (value,) = value.operands
    if not (value.step and isinstance(reduction := value.primitive, kind)):
        return None
    (operand,), axes = value.step.operands, by_axis(value.layout, value.array.shape)
    sizes = tuple(operand.shape[axis] for axis in reduction.axes)
    if axes is None or keys.overlaps(value.layout) or math.prod(sizes) != keys.size:
        raise NearMiss("the softmax is not along the axis that the second matmul sums over")
    for axis, part in zip(reduction.axes, by_axis((keys,), sizes) or (), strict=True):
        axes.insert(axis, part)
    return Value(operand, joined(axes))


def _bare(value: Value | None, *more: type) -> Value | None:
    while value and value.is_a(Convert, *more):
        (value,) = value.operands
    return value


def _unguarded(value: Value) -> tuple[Value, bool]:
    """`x` from `where(test(x), x, number)` or the reverse, and whether there was such a guard."""
    if value.is_a(Select):
        _, first, second = value.operands
        if (first.constant is None) != (second.constant is None):
            return first if first.constant is None else second, True
    return value, False


def _unshifted(exponents: Value, keys: Digit) -> tuple[Value, bool, bool]:
    """The scores, whether their maximum is subtracted, and whether that is kept from being -inf."""
    if exponents.is_a(Sub):
        scores, shift = exponents.operands
        shift, is_guarded = _unguarded(_bare(shift, StopGradient) or shift)
        largest = None if keys.overlaps(shift.layout) else _reduced(shift, Maximum, keys)
        if _bare(largest, StopGradient) == _bare(scores, StopGradient):
            return scores, True, is_guarded
    return exponents, False, True


def _quotient(powers: Value, total: Value, keys: Digit) -> Weights | None:
    """`exp(x) / sum(exp(x))`."""
    exponential, (bare, is_guarded) = _bare(powers), _unguarded(total)
    if not (exponential and exponential.is_a(Exp)):
        return None
    if is_guarded:  # The guard must do nothing but keep a sum of 0 from being divided by.
        test, number, _ = total.operands
        if not (test.is_a(Equal) and number.constant and test.operands[0] == bare):
            return None
        if test.operands[1].constant != 0:
            return None
    if _bare(_reduced(bare, Sum, keys)) != exponential:
        return None
    scores, is_shifted, is_finite = _unshifted(exponential.operands[0], keys)
    return Weights(scores, not (is_guarded and is_finite), is_shifted)


def _from_logarithm(exponents: Value, keys: Digit) -> Weights | None:
    """`x - log(sum(exp(x)))`, as `log_softmax` has it."""
    difference = _bare(exponents)
    if not (difference and difference.is_a(Sub) and difference.operands[1].is_a(Log)):
        return None
    shifted, logarithm = difference.operands
    powers = _reduced(logarithm.operands[0], Sum, keys)
    if not (powers and powers.is_a(Exp) and powers.operands[0] == shifted):
        return None
    scores, is_shifted, _ = _unshifted(shifted, keys)
    return Weights(scores, True, is_shifted)


def weights_of(value: Value, keys: Digit, depth: int = DEEPEST) -> Weights | None:
    """None if these are no probabilities at all."""
    if not (depth and value.array.dtype in dtypes.FLOATS):
        return None
    found = _softmax(value, keys) or _dropped(value, keys, depth - 1)
    if found:
        found.dtypes.add(value.array.dtype)
    return found


def _softmax(value: Value, keys: Digit) -> Weights | None:
    if value.is_a(Exp):
        return _from_logarithm(value.operands[0], keys)
    if value.is_a(Div):
        return _quotient(value.operands[0], value.operands[1], keys)
    for powers, factor in [value.operands, value.operands[::-1]] if value.is_a(Mul) else ():
        if factor.is_a(Div) and factor.operands[0].constant == 1:
            return _quotient(powers, factor.operands[1], keys)
    return None


def _dropped(value: Value, keys: Digit, depth: int) -> Weights | None:
    """A conversion of the probabilities, or their product with a mask or a number."""
    if not value.is_a(Convert, Mul, Div, Select):
        return None
    places = [1, 2] if value.is_a(Select) else [0, 1] if value.is_a(Mul) else [0]
    for place in places:
        operand = value.operands[place]
        if size_of(operand.layout) < size_of(value.layout):
            continue
        if not (found := weights_of(operand, keys, depth)):
            continue
        if value.is_a(Select):
            found.selected.append(Condition(value.operands[0], place == 1))
            if value.operands[3 - place].constant != 0:
                found.refusal = "some probabilities are replaced by something other than 0"
        elif not value.is_a(Convert):
            _multiply(found, value.operands[1 - place], value.is_a(Div))
        return found
    return None


def _multiply(weights: Weights, factor: Value, divides: bool) -> None:
    cases = factor.cases()
    if cases and cases.condition is None and cases.if_true:
        weights.scale *= float(cases.if_true) ** (-1 if divides else 1)
    elif cases and cases.condition and not divides and bool(cases.if_true) != bool(cases.if_false):
        weights.multiplied.append(Condition(cases.condition, bool(cases.if_true)))
        weights.scale *= float(cases.if_true or cases.if_false)
    else:
        weights.refusal = "the probabilities are multiplied by an array that is not a boolean mask"


class Scores:
    """`later(map(scale * factors * product + inner))`, of which any part may be missing."""

    def __init__(self, scores: Value, count: int) -> None:
        found = _first_product(scores, count, set())
        if found is None or found.step is None:
            raise NearMiss("the scores are no pointwise function of a matmul")
        self.product, self._origin = found, found.step
        self.scale = 1.0
        self.factors: list[tuple[Value, bool]] = []  # Arrays, each with whether it divides.
        self.inner: list[Added] = []
        self.map: list[Step] = []
        self.later: list[Added | Hidden] = []
        self.dtypes: set[DType] = set()
        self._read(scores)

    def follows(self, value: Value) -> bool:
        """Whether a value is computed from the product."""
        return descends_from([value.array], self._origin)

    def _read(self, value: Value) -> None:
        self.dtypes.add(value.array.dtype)
        if value == self.product:
            return
        places = [n for n, x in enumerate(value.operands) if self.follows(x)]
        if len(places) != 1 or not self._is_simple(value, places[0]):
            self._read_map(value)
            return
        (place,), operands = places, value.operands
        self._read(operands[place])
        other, dtype = operands[3 - place if value.is_a(Select) else place - 1], value.array.dtype
        if value.is_a(Convert):
            self.later = [
                x._replace(fill=rounded(x.fill, dtype))
                if isinstance(x, Hidden) and isinstance(x.fill, float)
                else x
                for x in self.later
            ]
        elif value.is_a(Select):
            fill = Added(other, 1.0, dtype) if other.constant is None else other.constant
            self.later.append(Hidden(Condition(operands[0], place == 1), fill))
        elif value.is_a(Neg):
            self._times(-1.0, dtype)
        elif value.is_a(Add, Sub):
            if value.is_a(Sub) and place:
                self._times(-1.0, dtype)
            self.later.append(Added(other, -1.0 if value.is_a(Sub) and not place else 1.0, dtype))
        elif other.constant:
            self._times(1 / other.constant if value.is_a(Div) else other.constant, dtype)
        elif self.map or self.later:
            raise NearMiss("an array multiplies the scores after a mask, a bias or a map")
        else:
            self.factors.append((other, value.is_a(Div)))

    @staticmethod
    def _is_simple(value: Value, place: int) -> bool:
        if value.array.dtype not in dtypes.FLOATS or (value.is_a(Select) and not place):
            return False
        if value.is_a(Add, Sub):
            return value.operands[1 - place].constant is None
        return value.is_a(Convert, Neg, Mul, Select) or (value.is_a(Div) and not place)

    def _times(self, factor: float, dtype: DType) -> None:
        def scaled(step: Added | Hidden) -> Added | Hidden:
            if isinstance(step, Added):
                return step._replace(factor=step.factor * factor)
            if isinstance(step.fill, Added):
                return step._replace(fill=step.fill._replace(factor=step.fill.factor * factor))
            return step._replace(fill=rounded(step.fill * factor, dtype))

        self.later = list(map(scaled, self.later))
        if self.map:
            self.map.append((mul, (Earlier(len(self.map)), factor)))
        else:
            self.scale *= factor

    def _read_map(self, last: Value) -> None:
        """Go back to the latest value that, with constants, is all that `last` depends on."""
        frontier, region = {last}, list[Value]()
        while not region or len(frontier) > 1:
            value = max(frontier, key=lambda x: x.step.number if x.step else -1)
            is_cast = value.is_a(Convert) and value.operands[0].array.dtype in dtypes.FLOATS
            if not (is_cast or value.is_a(*_MAPS)):
                name = value.primitive.name if value.primitive else "an argument"
                raise NearMiss(f"the kernels cannot apply `{name}` to the scores")
            region.append(value)
            frontier = (frontier - {value}) | {x for x in value.operands if x.constant is None}
            if not all(map(self.follows, frontier)):
                raise NearMiss("a map of the scores takes another array, and not as a bias or mask")
        (first,) = frontier
        self._read(first)
        biases = [step for step in self.later if isinstance(step, Added)]
        if len(biases) < len(self.later) or (biases and self.map):
            raise NearMiss("a map of the scores comes after a mask, or after a map and a bias")
        self.inner, self.later = self.inner + biases, []
        numbers = {first: Earlier(len(self.map))}
        for value in reversed(region):
            operands = [numbers[x] if x.constant is None else x.constant for x in value.operands]
            primitive = value.primitive
            assert isinstance(primitive, Elementwise)
            if value.is_a(Div) and isinstance(operands[1], float) and operands[1]:
                primitive, operands[1] = mul, 1 / operands[1]
            if value.is_a(Convert):
                numbers[value] = numbers[value.operands[0]]
            else:
                self.map.append((primitive, tuple(operands)))
                numbers[value] = Earlier(len(self.map))


def _first_product(value: Value, count: int, seen: set[Value]) -> Value | None:
    """A matmul with an element for each of the `count` scores, behind pointwise operations."""
    if value in seen or size_of(value.layout) < count or value.array.dtype not in dtypes.FLOATS:
        return None
    seen.add(value)
    if value.is_a(Matmul):
        return value
    return next(filter(None, (_first_product(x, count, seen) for x in value.operands)), None)


def factor_of(value: Value) -> tuple[Value, float]:
    """An operand of a matmul, as a number times an array that may have been widened."""
    is_widened = value.is_a(Convert) and value.array.dtype == dtypes.float32
    if is_widened and value.operands[0].array.dtype in FUSED_DTYPES:
        return factor_of(value.operands[0])
    for place in [0, 1] if value.is_a(Mul) else [0] if value.is_a(Div) else []:
        if (number := value.operands[1 - place].constant) and math.isfinite(number):
            array, factor = factor_of(value.operands[place])
            return array, factor / number if value.is_a(Div) else factor * number
    return value, 1.0


def channels(stride: int, size: int) -> Layout:
    """The layout of an axis that the scores lack."""
    return (Digit(stride, size),) * (size > 1)
