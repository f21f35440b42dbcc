"""Every test that chooses the kernel of a factorisation.

| The matrices | Run as |
| --- | --- |
| Tiny ones, in Cholesky, LU and solves | Pointwise work, by their decomposition |
| Small ones | A team of threads for each, in shared memory |
| Larger ones | Blocks and panels, or cuSOLVER. `_cuda/rewrites/linalg.py` prepares most of these |
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet._compiler.backend import ExternKernel
from fuselet._compiler.plan import Target
from fuselet._composite.linalg.base import Factorization
from fuselet._composite.linalg.factors import Cholesky, Householder, Qr
from fuselet._composite.linalg.spectral import Eigh, Svd
from fuselet._composite.linalg.systems import Lu, Permutation, Solve, TriangularSolve
from fuselet._composite.linalg.unrolled import is_tiny
from fuselet._core.types import Type
from fuselet._cuda.kernels.linalg.blocked import PANELS, SUBSTITUTION, LuByColumns
from fuselet._cuda.kernels.linalg.small import PERMUTATION, SMALL, fits
from fuselet._cuda.kernels.linalg.solver import CUSOLVER, Cusolver

_NOTHING = ExternKernel(lambda *_: ())


def factorization_kernel(
    primitive: Factorization, operands: Sequence[Type], target: Target
) -> ExternKernel | None:
    if not any(result.size for result in primitive.types(*operands)):
        return _NOTHING
    tuning, shape = target.tuning, operands[0].shape
    size, count = max(shape[-2:]), math.prod(shape[:-2])
    match primitive:
        case Cusolver():
            return CUSOLVER
        case LuByColumns():
            return PANELS
        case Permutation():
            return PERMUTATION if shape[-1] > tuning.unrolled_max_rows else None
        case Cholesky() | Lu() | Solve() | TriangularSolve() if size <= tuning.unrolled_max_rows:
            return None
        case TriangularSolve():
            is_small = max(size, operands[1].shape[-1]) <= tuning.team_substitution_max_rows
            return SMALL if is_small else None if is_tiny(operands[0]) else SUBSTITUTION
        case Solve():
            is_small = max(size, operands[1].shape[-1]) <= tuning.team_elimination_max_rows
        case Lu():
            is_small = size <= tuning.team_elimination_max_rows
        case Cholesky() | Qr() | Householder():
            is_small = min(shape[-2:]) <= tuning.team_max_rows and 0 not in shape
        case Eigh() | Svd():
            most = tuning.team_max_rows if count > 2 else tuning.team_jacobi_max_rows
            is_small = shape[-2] == shape[-1] <= most
        case _:
            return None
    return SMALL if is_small and fits(primitive, operands, target) else None
