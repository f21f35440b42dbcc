"""A twin of `_cuda/libraries/cufft.py` on SciPy. It does the worst that cuFFT's manual allows."""

import ctypes
import math

import numpy as np
import scipy.fft

from fuselet._cuda.libraries.nvmath import Routine
from simulator.errors import require

_WORKSPACE_BYTES = 512


def _array(address, shape, dtype):
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memory)


def _to_real(spectrum, lengths):
    signal = scipy.fft.irfftn(spectrum, lengths, norm="forward")
    again = scipy.fft.rfftn(signal, lengths, norm="forward")
    error, size = abs(again - spectrum).max(), abs(spectrum).max()
    require(not error > 1e-4 * size + 1e-30, "the spectrum of a real signal must be Hermitian")
    spectrum[...] = np.nan
    return signal


class Library:
    def __init__(self, driver):
        self._driver = driver

    def transform(self, lengths, batch, given, wanted, inverse):
        require(0 < len(lengths) <= 3 and min(lengths) > 1, f"cuFFT cannot transform {lengths}")
        half = (batch, *lengths[:-1], lengths[-1] // 2 + 1)
        shapes = [half if other.kind == "f" else (batch, *lengths) for other in (wanted, given)]

        def compute(x):
            if wanted.kind == "f":
                return _to_real(x, lengths)
            if inverse:
                return scipy.fft.ifftn(x, lengths, norm="forward")
            return (scipy.fft.rfftn if given.kind == "f" else scipy.fft.fftn)(x, lengths)

        def queue(operand, result, workspace, stream):
            alignment = max(given.itemsize, wanted.itemsize)
            require(operand % alignment == result % alignment == 0, "an array is misaligned")
            x, y = map(_array, (operand, result), shapes, (given, wanted))
            require(not np.shares_memory(x, y), "the transform was not planned in place")

            def work():
                ctypes.memset(workspace, 0xFF, _WORKSPACE_BYTES)
                with np.errstate(all="ignore"):
                    y[...] = compute(x)

            ranges = (operand, x.nbytes), (result, y.nbytes), (workspace, _WORKSPACE_BYTES)
            self._driver.submit(stream, "fft", work, *ranges)

        return Routine(queue, _WORKSPACE_BYTES)
