"""The base classes of primitives that are defined by their decomposition into other primitives."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fuselet._core.array import Array
from fuselet._core.primitive import Axis, Batched, Operation, Primitive, Tangents
from fuselet._core.program import Program
from fuselet._core.types import Type
from fuselet._transforms.batch import batch
from fuselet._transforms.jvp import jvp
from fuselet._transforms.stage import stage_closed


class Composite(Primitive):
    """A subclass writes `types` and `decompose`. The CPU, jvp and vmap run the decomposition."""

    def decompose(self, *operands: Array) -> Sequence[Array]:
        raise NotImplementedError

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return run_decomposed(self, *operands)

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        return jvp(self.decompose, primals, tangents)

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        return batch(self.decompose, operands, mapped, axis)


class CompositeOperation(Operation, Composite):
    """A composite with one result, which stays whole under jvp and vmap by rules of its own."""

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        return Composite.run(self, *operands)[0]


def run_decomposed(primitive: Primitive, *operands: np.ndarray) -> Sequence[np.ndarray]:
    return _decomposed(primitive, *(Type(x.shape, x.dtype) for x in operands)).run(*operands)


@lru_cache(4096)
def _decomposed(primitive: Composite, *types: Type) -> Program:
    return stage_closed(primitive.decompose, types)
