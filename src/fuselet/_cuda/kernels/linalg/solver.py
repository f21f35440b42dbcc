"""Large factorisations as calls of cuSOLVER, whose matrices are the transposes of ours."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import LibraryStep, Step, Target
from fuselet._composite.linalg.base import Factorization
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._core.types import Shape


class Cusolver(Factorization):
    """A routine, under LAPACK's name. It gives the overwritten matrix, its results and a status."""

    routine: str
    vectors: bool = False

    def results(self, dtype: DType, *matrices: Shape) -> Sequence[tuple[Shape, DType]]:
        (shape,), rank = matrices, (min(matrices[0]),)
        own: dict[str, list[tuple[Shape, DType]]] = {
            "potrf": [],
            "getrf": [(rank, dtypes.int32)],
            "geqrf": [(rank, dtype)],
            "syev": [(rank, dtypes.real_of(dtype))],
        }
        return [(shape, dtype), *own[self.routine], ((), dtypes.int32)]


def _steps(call: Cusolver, operands: Views, results: Views, target: Target) -> list[Step]:
    *stack, columns, rows = results[0].shape
    options = results[0].dtype, math.prod(stack), rows, columns, call.vectors
    pointers = tuple(result.pointer for result in results)
    return [LibraryStep("cusolver", call.routine, options, pointers)]


CUSOLVER = ExternKernel(_steps, updates={0: 0})
