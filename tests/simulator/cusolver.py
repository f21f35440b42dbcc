"""Stands in for `fuselet._cuda.libraries.cusolver`, with LAPACK on the raw addresses."""

import ctypes

import numpy as np
import scipy.linalg

from fuselet._core import dtypes
from fuselet._cuda.libraries.nvmath import Routine
from simulator.errors import require

_WORKSPACE_BYTES = 512


def _lapack(name, a):
    return scipy.linalg.get_lapack_funcs(name, (a,))


class Library:
    def __init__(self, driver):
        self._driver = driver

    def _routine(self, function, count, *results, iterates=False):
        """`function` gives one matrix's results, of these shapes and dtypes, and its status."""
        results = [*results, ((), np.dtype(np.int32))]
        sizes = [count * int(np.prod(shape)) * dtype.itemsize for shape, dtype in results]

        def queue(*addresses):
            *starts, workspace, stream = addresses

            def work():
                ctypes.memset(workspace, 0xFF, _WORKSPACE_BYTES)
                views = []
                for start, size, (shape, dtype) in zip(starts, sizes, results, strict=True):
                    memory = (ctypes.c_char * size).from_address(start)
                    views.append(np.ndarray((*shape, count), dtype, memory, order="F"))
                require(not iterates or np.isfinite(views[0]).all(), "cuSOLVER might not converge")
                for k in range(count):
                    for view, value in zip(views, function(views[0][..., k].copy()), strict=True):
                        view[..., k] = value

            ranges = [*zip(starts, sizes, strict=True), (workspace, _WORKSPACE_BYTES)]
            self._driver.submit(stream, "cusolver", work, *ranges)

        return Routine(queue, _WORKSPACE_BYTES)

    def potrf(self, dtype, count, rows, columns, vectors):
        function = lambda a: _lapack("potrf", a)(a, lower=True, clean=False)
        return self._routine(function, count, ((rows, columns), dtype))

    def getrf(self, dtype, count, rows, columns, vectors):
        def function(a):
            both, pivots, status = _lapack("getrf", a)(a)
            return both, pivots + 1, status

        pivots = (min(rows, columns),), np.dtype(np.int32)
        return self._routine(function, count, ((rows, columns), dtype), pivots)

    def geqrf(self, dtype, count, rows, columns, vectors):
        function = lambda a: (*_lapack("geqrf", a)(a)[:2], 0)
        scales = (min(rows, columns),), dtype
        return self._routine(function, count, ((rows, columns), dtype), scales)

    def syev(self, dtype, count, rows, columns, vectors):
        def function(a):
            values, basis = np.linalg.eigh(a)
            return basis if vectors else np.nan, values, 0

        values = (rows,), dtypes.real_of(dtype)
        return self._routine(function, count, ((rows, columns), dtype), values, iterates=True)
