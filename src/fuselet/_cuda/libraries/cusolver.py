"""cuSOLVER's dense factorisations of stacks of column-major matrices. None waits for the GPU.

Each routine takes the address of the matrices, which it overwrites, that of any other result, and
that of their statuses.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from nvmath.bindings import cusolver, cusolverDn

from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._cuda.libraries.errors import CudaError
from fuselet._cuda.libraries.nvmath import Routine

_LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_DATA_TYPES = {"float32": 0, "float64": 1, "complex64": 4, "complex128": 5}  # Of `cudaDataType`.
_LOWER, _INT_BYTES = 0, 4
_BATCH_ELEMENTS = 1 << 24  # The workspace of `syev` is about twelve times its matrices.


class Library:
    def __init__(self) -> None:
        self._handle, self._parameters = cusolverDn.create(), cusolverDn.create_params()

    def _routine(
        self, call: Callable[..., object], starts: range, workspace_bytes: int, *strides: int
    ) -> Routine:
        """`call` takes how many matrices are its own, their addresses and the workspace."""

        def queue(*given: int) -> None:
            *addresses, workspace, stream = given
            pairs = list(zip(addresses, (*strides, _INT_BYTES), strict=True))
            try:
                cusolverDn.set_stream(self._handle, stream)
                for start in starts:
                    own = [address + start * stride for address, stride in pairs]
                    call(min(starts.step, starts.stop - start), *own, workspace)
            except cusolver.cuSOLVERError as error:
                raise CudaError(f"cuSOLVER failed: {error}") from None

        return Routine(queue, workspace_bytes)

    def _typed(self, name: str, dtype: DType, *sizes: int) -> tuple[Callable[..., None], int]:
        """A routine, and the elements of its workspace."""
        name = _LETTERS[dtype.name] + name
        query = getattr(cusolverDn, f"{name}_buffer_size")
        return getattr(cusolverDn, name), query(self._handle, *sizes)

    def potrf(self, dtype: DType, count: int, rows: int, columns: int, vectors: bool) -> Routine:
        potrf, room = self._typed("potrf", dtype, _LOWER, rows, 0, rows)

        def call(_: int, a: int, status: int, workspace: int) -> None:
            potrf(self._handle, _LOWER, rows, a, rows, workspace, room, status)

        return self._routine(call, range(count), room * dtype.itemsize, rows**2 * dtype.itemsize)

    def getrf(self, dtype: DType, count: int, rows: int, columns: int, vectors: bool) -> Routine:
        getrf, room = self._typed("getrf", dtype, rows, columns, 0, rows)

        def call(_: int, a: int, pivots: int, status: int, workspace: int) -> None:
            getrf(self._handle, rows, columns, a, rows, workspace, pivots, status)

        strides = rows * columns * dtype.itemsize, min(rows, columns) * _INT_BYTES
        return self._routine(call, range(count), room * dtype.itemsize, *strides)

    def geqrf(self, dtype: DType, count: int, rows: int, columns: int, vectors: bool) -> Routine:
        geqrf, room = self._typed("geqrf", dtype, rows, columns, 0, rows)

        def call(_: int, a: int, scales: int, status: int, workspace: int) -> None:
            geqrf(self._handle, rows, columns, a, rows, scales, workspace, room, status)

        strides = rows * columns * dtype.itemsize, min(rows, columns) * dtype.itemsize
        return self._routine(call, range(count), room * dtype.itemsize, *strides)

    def syev(self, dtype: DType, count: int, rows: int, columns: int, vectors: bool) -> Routine:
        """This is the batched routine. That for one matrix reads back from the GPU."""
        part, batch = dtypes.real_of(dtype), min(count, max(_BATCH_ELEMENTS // rows**2, 1))
        kind, real = _DATA_TYPES[dtype.name], _DATA_TYPES[part.name]
        start = self._handle, self._parameters, int(vectors), _LOWER, rows, kind
        needs = (
            cusolverDn.xsyev_batched_buffer_size(*start, 0, rows, real, 0, kind, matrices)
            for matrices in (batch, count % batch or batch)
        )
        on_device, on_host = map(max, *needs)
        host = np.empty(on_host, np.uint8)

        def call(matrices: int, a: int, values: int, status: int, workspace: int) -> None:
            spaces = workspace, on_device, host.ctypes.data, on_host
            cusolverDn.xsyev_batched(*start, a, rows, real, values, kind, *spaces, status, matrices)

        strides = rows**2 * dtype.itemsize, rows * part.itemsize
        return self._routine(call, range(0, count, batch), on_device, *strides)
