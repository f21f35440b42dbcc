"""Which of the products that `autocast(matmuls=True)` has marked stay wide, and why."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from fuselet._core import dtypes
from fuselet._core.program import Equation, Program
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import Abs
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.indexing import DynamicSlice, Gather
from fuselet._primitives.matmul import Maker, Matmul
from fuselet._primitives.movement import Concatenate, Split, View
from fuselet._primitives.reduction import Maximum
from fuselet._spmd.collectives import Collective
from fuselet.quant._recipes import Recipe

_LEAST_SIDE = 128  # A smaller product does not repay the passes that round its operands.
# A weight with a side this long, and this many times the other, is taken for a vocabulary's.
_VOCABULARY, _VOCABULARY_RATIO = 30_000, 7.5
_WIDE = dtypes.float32, dtypes.bfloat16, dtypes.float16
_MAPS = Elementwise, View, Concatenate, Split, DynamicSlice, Collective
_HEAD = "it is an output head"


@dataclass(frozen=True)
class Site:
    """One product as it was written. Only `id` tells two apart, so equal programs stay equal."""

    recipe: Recipe


class Marked(Matmul):
    """A product that was written at a site, or one of its derivatives."""

    site: Site = Site(Recipe())
    gradient: int | None = None  # Which operand is a cotangent.

    def maker(self, gradient: int | None = None) -> Maker:
        gradient = self.gradient if gradient is None else gradient
        return partial(type(self), site=self.site, gradient=gradient)


def too_small(matmul: Marked, a: Type, b: Type) -> str | None:
    """Why a product stays wide whatever lies around it."""
    if matmul.exact:
        return "it asks for the highest precision"
    if a.dtype not in _WIDE or matmul.dtype not in _WIDE:
        return f"it is in {a.dtype if a.dtype not in _WIDE else matmul.dtype}"
    if a.ndim > 2:
        return "it has batch axes, as in attention"
    if min(*a.shape, *b.shape) < _LEAST_SIDE:
        return f"a side is shorter than {_LEAST_SIDE}"
    return None


class _Value(NamedTuple):
    is_weight: bool = False  # Whether only views and pointwise maps lie between it and arguments.
    sites: frozenset[int] = frozenset()  # The products that only those lie between it and.
    follows_gradient: bool = False


class Survey:
    """One walk through a program and its bodies. Sites are known by their `id`."""

    def __init__(self, program: Program) -> None:
        self.products: list[tuple[Site, str, str]] = []  # With their sources and sizes.
        self.reasons: dict[int, str] = {}
        self.weights: dict[int, int] = {}  # Which operand is the weight.
        self._sides: dict[int, tuple[int, int]] = {}  # What the weight maps from, and to.
        self._tables: set[tuple[int, ...]] = set()
        results = self._walk(program, [_Value(is_weight=True)] * len(program.inputs))
        for site in self._sides.keys() - self.weights.keys():
            self.reasons.setdefault(site, "neither operand is a weight")
        for site in _joined(results).sites:
            width, length = self._sides.get(site, (0, 0))
            if width != length and (length, width) in self._tables:
                self.reasons.setdefault(site, _HEAD)

    def _walk(self, program: Program, arguments: Sequence[_Value]) -> list[_Value]:
        return _values(program.interpret(arguments, self._apply))

    def _apply(self, equation: Equation, given: list[Any]) -> Sequence[_Value]:
        primitive, operands, count = equation.primitive, _values(given), len(equation.outputs)
        whole = _joined(operands)
        if primitive.programs:
            # A body takes the last of the operands, and gives the results unless it is a condition.
            padded = [_Value(is_weight=True)] * max(len(x.inputs) for x in primitive.programs)
            padded += operands
            runs = [
                self._walk(x, padded[len(padded) - len(x.inputs) :]) for x in primitive.programs
            ]
            if runs := [run for run in runs if len(run) == count]:
                return list(map(_joined, zip(*runs, strict=True)))
        elif isinstance(primitive, Marked):
            return [self._product(primitive, equation, *operands)]
        elif isinstance(primitive, Gather):
            self._tables.add(equation.inputs[0].type.shape)
        elif isinstance(primitive, Maximum) and _is_along_rows(primitive, equation.inputs[0].type):
            for site in whole.sites:
                self.reasons.setdefault(site, "it gives the logits of a softmax")
        elif isinstance(primitive, _MAPS):
            return [
                whole._replace(sites=frozenset()) if isinstance(primitive, Abs) else whole
            ] * count
        return [_Value(follows_gradient=whole.follows_gradient)] * count

    def _product(self, matmul: Marked, equation: Equation, *operands: _Value) -> _Value:
        if matmul.gradient is not None:
            return _Value(follows_gradient=True)
        site, (a, b) = id(matmul.site), (x.type for x in equation.inputs)
        (m, k), n = a.shape[-2:], b.shape[-1]
        if site not in self._sides:  # Recomputation and forward mode repeat a site.
            sizes = "x".join(map(str, (*a.shape, n)))
            self.products.append((matmul.site, str(equation.source or ""), sizes))
        follows_gradient = _joined(operands).follows_gradient
        weights = [side for side in (1, 0) if operands[side].is_weight and not follows_gradient]
        if weights:
            self.weights.setdefault(site, weights[0])
        _, length = self._sides[site] = k, n if self.weights.get(site, 1) else m
        if reason := too_small(matmul, a, b):
            self.reasons.setdefault(site, reason)
        elif weights and length >= max(_VOCABULARY, _VOCABULARY_RATIO * k):
            self.reasons.setdefault(site, _HEAD)
        return _Value(False, frozenset([site]), follows_gradient)


def _is_along_rows(maximum: Maximum, x: Type) -> bool:
    """A softmax takes one maximum for each row. A metric or an amax takes one in all."""
    return len(maximum.axes) == 1 < x.ndim


def _values(given: Iterable[Any]) -> list[_Value]:
    """A literal does not keep a map of weights from being a weight."""
    return [x if isinstance(x, _Value) else _Value(is_weight=True) for x in given]


def _joined(values: Sequence[_Value]) -> _Value:
    return _Value(
        all(x.is_weight for x in values),
        frozenset().union(*(x.sites for x in values)),
        any(x.follows_gradient for x in values),
    )
