"""cuFFT, whose plans take their scratch memory from the caller and so can be captured."""

from __future__ import annotations

from nvmath.bindings import cufft

from fuselet._core.dtypes import DType
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._cuda.libraries.errors import CudaError
from fuselet._cuda.libraries.nvmath import Routine

_FORWARD, _INVERSE = -1, 1
_TYPES = {
    ("complex64", "complex64"): cufft.Type.C2C,
    ("float32", "complex64"): cufft.Type.R2C,
    ("complex64", "float32"): cufft.Type.C2R,
    ("complex128", "complex128"): cufft.Type.Z2Z,
    ("float64", "complex128"): cufft.Type.D2Z,
    ("complex128", "float64"): cufft.Type.Z2D,
}


class Library:
    def __init__(self) -> None:
        self.version = cufft.get_version()

    def transform(
        self, lengths: Shape, batch: int, given: DType, wanted: DType, inverse: bool
    ) -> Routine:
        """Dense transforms from one buffer to another. One to real numbers spoils its operand."""
        plan, kind = cufft.create(), _TYPES[given.name, wanted.name]
        cufft.set_auto_allocation(plan, 0)
        try:
            dense = 0, 1, 0  # With no embedding, the stride and the distance are not read.
            nbytes = cufft.make_plan_many64(
                plan, len(lengths), lengths, *dense, *dense, kind, batch
            )
        except cufft.cuFFTError as error:
            cufft.destroy(plan)
            problem = f"cuFFT cannot plan {batch} transforms of the shape {lengths} ({error})."
            advice = "Transform fewer at once, or pad to a length with small prime factors."
            raise CudaError(located(f"{problem} {advice}")) from None

        def queue(operand: int, result: int, workspace: int, stream: int) -> None:
            cufft.set_stream(plan, stream)
            if nbytes:
                cufft.set_work_area(plan, workspace)
            cufft.xt_exec(plan, operand, result, _INVERSE if inverse else _FORWARD)

        return Routine(queue, nbytes)
