"""An optimisation barrier: an identity that the compiler cannot see through."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fuselet._core.array import Array
from fuselet._core.primitive import Axis, Batched, Linear, Primitive, Tangents
from fuselet._core.tangents import fill_nones, presence, present
from fuselet._core.types import Type


class Alias(Primitive):
    """On a GPU it does no work, and its results share the memory of its operands."""

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        return self.bind(*operands), mapped


class Barrier(Alias):
    """Return the operands. A use of any result waits for all of them, and CSE stops here."""

    def types(self, *operands: Type) -> Sequence[Type]:
        return operands

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return operands

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return operands

    def _nonzero(self, tangents: Tangents) -> Tangents:
        return fill_nones(presence(tangents), self.bind(*present(tangents)))

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        return self.bind(*primals), self._nonzero(tangents)

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        return self._nonzero(cotangents)
