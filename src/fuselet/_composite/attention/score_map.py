"""A function that attention applies to each scaled score, such as a soft cap."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from fuselet._core.array import Array
from fuselet._primitives.arithmetic import mul
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.functions import tanh
from fuselet._primitives.movement import full, or_zeros
from fuselet._transforms.jvp import jvp


class Earlier(NamedTuple):
    """The result of a step, counted from 1. Number 0 is the score."""

    number: int


Step = tuple[Elementwise, tuple[Earlier | float, ...]]


@dataclass(frozen=True)
class ScoreMap:
    """Pointwise steps, as data that compares by value, so that equal layers share their kernels."""

    steps: tuple[Step, ...]

    def __call__(self, scores: Array) -> Array:
        values = [scores]
        for primitive, operands in self.steps:
            given = (
                values[x.number] if isinstance(x, Earlier) else full(scores.type.with_shape(()), x)
                for x in operands
            )
            values.append(primitive(*given))
        return values[-1]

    def with_slope(self, scores: Array) -> list[Array]:
        """The function's values and those of its derivative."""
        (mapped,), (slope,) = jvp(lambda x: [self(x)], [scores], [full(scores.type, 1)])
        return [mapped, or_zeros(slope, scores.type)]


def soft_cap(cap: float) -> ScoreMap:
    """`cap * tanh(score / cap)`."""
    return ScoreMap(((mul, (Earlier(0), 1 / cap)), (tanh, (Earlier(1),)), (mul, (Earlier(2), cap))))
