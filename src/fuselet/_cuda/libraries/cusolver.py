"""cuSOLVER's dense factorisations, on column-major matrices, one matrix of a stack after another.

Each routine takes the address of the matrices, which it overwrites, those of its other results, and
that of their statuses.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from nvmath.bindings import cusolver, cusolverDn

from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._cuda.libraries.errors import CudaError
from fuselet._cuda.libraries.nvmath import Routine

_LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_DATA_TYPES = {"float32": 0, "float64": 1, "complex64": 4, "complex128": 5}  # Of `cudaDataType`.
_LOWER, _STATUS_BYTES = 0, 4


class Library:
    def __init__(self) -> None:
        self._handle, self._parameters = cusolverDn.create(), cusolverDn.create_params()

    def _routine(
        self, call: Callable[..., object], count: int, strides: Sequence[int], workspace_bytes: int
    ) -> Routine:
        """`call` takes the addresses for one matrix, then the workspace, and then the status."""

        def queue(*addresses: int) -> None:
            *starts, statuses, workspace, stream = addresses
            try:
                cusolverDn.set_stream(self._handle, stream)
                for k in range(count):
                    own = [start + k * step for start, step in zip(starts, strides, strict=True)]
                    call(*own, workspace, statuses + k * _STATUS_BYTES)
            except cusolver.cuSOLVERError as error:
                raise CudaError(f"cuSOLVER failed: {error}") from None

        return Routine(queue, workspace_bytes)

    def _generic(
        self, name: str, arguments: Callable[..., Sequence[Any]], count: int, *strides: int
    ) -> Routine:
        """A routine of the interface for all dtypes. `arguments` come before its workspaces."""
        start = self._handle, self._parameters
        query = getattr(cusolverDn, f"x{name}_buffer_size")
        on_device, on_host = query(*start, *arguments(*[0] * len(strides)))
        function, host = getattr(cusolverDn, f"x{name}"), np.empty(on_host, np.uint8)

        def call(*addresses: int) -> None:
            *own, workspace, status = addresses
            spaces = workspace, on_device, host.ctypes.data, on_host
            function(*start, *arguments(*own), *spaces, status)

        return self._routine(call, count, strides, on_device)

    def potrf(self, dtype: DType, count: int, rows: int, columns: int, vectors: bool) -> Routine:
        kind, nbytes = _DATA_TYPES[dtype.name], rows * columns * dtype.itemsize
        return self._generic("potrf", lambda a: (_LOWER, rows, kind, a, rows, kind), count, nbytes)

    def getrf(self, dtype: DType, count: int, rows: int, columns: int, vectors: bool) -> Routine:
        """This is the older interface, whose pivots have 32 bits."""
        name, start = f"{_LETTERS[dtype.name]}getrf", (self._handle, rows, columns)
        function = getattr(cusolverDn, name)
        elements = getattr(cusolverDn, f"{name}_buffer_size")(*start, 0, rows)

        def call(a: int, pivots: int, workspace: int, status: int) -> None:
            function(*start, a, rows, workspace, pivots, status)

        strides = rows * columns * dtype.itemsize, min(rows, columns) * 4
        return self._routine(call, count, strides, elements * dtype.itemsize)

    def geqrf(self, dtype: DType, count: int, rows: int, columns: int, vectors: bool) -> Routine:
        kind = _DATA_TYPES[dtype.name]

        def arguments(a: int, scales: int) -> Sequence[int]:
            return rows, columns, kind, a, rows, kind, scales, kind

        strides = rows * columns * dtype.itemsize, min(rows, columns) * dtype.itemsize
        return self._generic("geqrf", arguments, count, *strides)

    def syevd(self, dtype: DType, count: int, rows: int, columns: int, vectors: bool) -> Routine:
        part = dtypes.real_of(dtype)
        kind, real = _DATA_TYPES[dtype.name], _DATA_TYPES[part.name]

        def arguments(a: int, values: int) -> Sequence[int]:
            return int(vectors), _LOWER, rows, kind, a, rows, real, values, kind

        strides = rows * columns * dtype.itemsize, rows * part.itemsize
        return self._generic("syevd", arguments, count, *strides)

    def gesvd(self, dtype: DType, count: int, rows: int, columns: int, vectors: bool) -> Routine:
        """It works by the polar decomposition, and gives `v` in place of its adjoint."""
        part, nbytes = dtypes.real_of(dtype), rows * columns * dtype.itemsize
        kind, real = _DATA_TYPES[dtype.name], _DATA_TYPES[part.name]

        def arguments(a: int, values: int, u: int, v: int) -> Sequence[int]:
            bases = kind, u, rows, kind, v, columns
            return int(vectors), 1, rows, columns, kind, a, rows, real, values, *bases, kind

        return self._generic(
            "gesvdp", arguments, count, nbytes, rows * part.itemsize, nbytes, nbytes
        )
