"""Stands in for `fuselet._cuda.libraries.cublaslt`, with NumPy on the raw addresses."""

import ctypes

import ml_dtypes  # noqa: F401 (it teaches NumPy the names of the narrow floats)
import numpy as np

from fuselet._cuda.libraries.gemm import Algorithm
from simulator import scales
from simulator.errors import require

_RESULTS = {
    "float64": {"float64"},
    "float32": {"float32"},
    "float16": {"float16", "float32"},
    "bfloat16": {"bfloat16", "float32"},
}
_FP8 = {"float8_e4m3fn", "float8_e5m2"}
_FP4 = "float4_e2m1fn"


def _itemsize(matrix):
    return np.dtype(matrix.dtype).itemsize


def _extent(matrix, batch):
    """The bytes from the first element to the end of the last."""
    last = (batch - 1) * matrix.batch_stride + (matrix.columns - 1) * matrix.leading
    return (last + matrix.rows) * _itemsize(matrix) // (2 if matrix.dtype == _FP4 else 1)


def _view(matrix, batch, address):
    memory = (ctypes.c_char * _extent(matrix, batch)).from_address(address)
    if matrix.dtype == _FP4:
        packed = np.frombuffer(memory, np.uint8)
        memory = np.stack([packed & 15, packed >> 4], -1).tobytes()
    strides = [_itemsize(matrix) * stride for stride in (matrix.batch_stride, 1, matrix.leading)]
    stored = np.ndarray((batch, matrix.rows, matrix.columns), matrix.dtype, memory, 0, strides)
    return stored.swapaxes(1, 2) if matrix.transposed else stored


def _to_tf32(values):
    rounded = ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    return np.where(np.isfinite(values), rounded, values)


def _fp8_is_supported(gemm, capability):
    a, b, _, d = matrices = gemm[:4]
    sizes = [(m.alignment, m.rows * _itemsize(m), m.leading * _itemsize(m)) for m in matrices]
    return (
        capability >= (8, 9)
        and {"float8_e4m3fn", _FP4} & {a.dtype, b.dtype}
        and scales.are_supported(gemm, capability)
        and (a.transposed, b.transposed) == (True, False)
        and d.dtype in ("bfloat16", "float16", "float32")
        and not (gemm.bias_alignment and d.dtype == "float32")
        and not np.any(np.array(sizes) % 16)
    )


def _is_supported(gemm, capability):
    a, b, c, d = matrices = gemm[:4]
    if c.dtype != d.dtype or any(not 0 < m.rows <= m.leading or m.columns < 1 for m in matrices):
        return False
    if a.dtype == b.dtype == "int8":
        sizes = [size for m in matrices for size in (m.alignment, m.rows, m.leading)]
        is_plain = not gemm.scalings and not gemm.bias_alignment and d.dtype == "int32"
        return is_plain and a.transposed and not b.transposed and not np.any(np.array(sizes) % 4)
    if {a.dtype, b.dtype} <= _FP8 or a.dtype == b.dtype == _FP4:
        return _fp8_is_supported(gemm, capability)
    return not gemm.scalings and a.dtype == b.dtype and d.dtype in _RESULTS.get(a.dtype, ())


def _multiply(gemm, beta, addresses, bias, scales_at):
    a, b, c, d = (_view(m, gemm.batch, at) for m, at in zip(gemm[:4], addresses, strict=True))
    wide = np.float64 if a.dtype in (np.float64, np.int8) else np.float32
    a, b = a.astype(wide), b.astype(wide)
    with np.errstate(all="ignore"):
        if gemm.scalings:
            left, right = map(scales.read, gemm.scalings, gemm[:2], scales_at)
            a, b = a * left, b * right.T
        result = _to_tf32(a) @ _to_tf32(b) if gemm.tf32 else a @ b
        if beta:
            result += wide(beta) * c.astype(wide)
        if gemm.bias_alignment:
            column = gemm.d._replace(columns=1)
            result += _view(column, 1, bias).astype(wide)
        require(result.shape == d.shape, f"the shapes of {gemm} do not agree")
        require(d.dtype != np.int32 or abs(result).max() < 2**31, "the library may saturate")
        d[...] = result


class Blas:
    version = 0

    def __init__(self, driver):
        self._driver = driver

    def algorithms(self, gemm, workspace_bytes, count):
        """One algorithm, so that the runtime has nothing to time."""
        supported = _is_supported(gemm, self._driver.target.capability)
        return [Algorithm(bytes(64), min(workspace_bytes, 256))] if supported else []

    def launcher(self, gemm, algorithm, beta):
        def multiply(a, b, c, d, bias, workspace, stream, *scales_at):
            addresses, ranges = (
                (a, b, c if beta else d, d),
                [(workspace, algorithm.workspace_bytes)],
            )
            for name, matrix, address in zip("abcd", gemm[:4], addresses, strict=True):
                if name != "c" or beta:
                    require(address % matrix.alignment == 0, f"{name} is misaligned in {gemm}")
                    ranges.append((address, _extent(matrix, gemm.batch)))
            if gemm.bias_alignment:
                require(bias % gemm.bias_alignment == 0, f"the bias is misaligned in {gemm}")
                ranges.append((bias, gemm.d.rows * _itemsize(gemm.d)))
            for scaling, matrix, at in zip(gemm.scalings, gemm, scales_at, strict=False):
                require(at % 16 == 0, f"a scale is misaligned in {gemm}")
                ranges.append((at, scales.nbytes(scaling, matrix)))
            require(workspace % 256 == 0, "the workspace is misaligned")

            def work():
                ctypes.memset(workspace, 0xFF, algorithm.workspace_bytes)
                _multiply(gemm, beta, addresses, bias, scales_at)

            self._driver.submit(stream, "matmul", work, *ranges)

        return multiply
