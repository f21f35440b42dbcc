"""cuBLASLt: listing the algorithms for a GEMM, and running the chosen one."""

from __future__ import annotations

import ctypes
import threading
from ctypes import byref, c_int8, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from functools import partial
from typing import Any

from fuselet._cuda.libraries import toolkit
from fuselet._cuda.libraries.errors import CudaError
from fuselet._cuda.libraries.gemm import Algorithm, Gemm, GemmLauncher, Matrix

# Values of `cudaDataType`, `cublasComputeType_t` and `cublasStatus_t`.
_DATA_TYPES = {
    "float32": 0,
    "float64": 1,
    "float16": 2,
    "int8": 3,
    "int32": 10,
    "bfloat16": 14,
    "float8_e4m3fn": 28,
    "float8_e5m2": 29,
    "float4_e2m1fn": 33,
}
_SCALE_MODES = {"tensor": 0, "1x16": 1, "1x32": 2, "row": 3, "1x128": 4, "128x128": 5}
_PLACEHOLDER = 2**32  # The heuristic only looks at how an address is aligned.
_COMPUTE_TF32 = 77
# For each type of sums, its compute type and its scalars.
_SUMS = {"float32": (68, ctypes.c_float), "float64": (70, ctypes.c_double), "int32": (72, c_int32)}
_INVALID_VALUE, _NOT_SUPPORTED = 7, 15
_PARTIAL_SUMS_IN_COMPUTE_TYPE = 2
_BIAS, _NO_EPILOGUE = 4, 1  # Values of `cublasLtEpilogue_t`.

# No function has `argtypes`, which would slow each call. So an argument is a plain int only
# where C has an `int` or an enum.
_library = toolkit.load("cublasLt")
_library.cublasLtGetVersion.restype = c_size_t
_library.cublasLtGetStatusString.restype = ctypes.c_char_p


class _Operation(IntEnum):
    """Values of `cublasLtMatmulDescAttributes_t`."""

    TRANSA = 3
    TRANSB = 4
    EPILOGUE = 7
    BIAS_POINTER = 8
    A_SCALE_POINTER = 17
    B_SCALE_POINTER = 18
    FAST_ACCUM = 25
    BIAS_DATA_TYPE = 26
    A_SCALE_MODE = 31
    B_SCALE_MODE = 32


class _Layout(IntEnum):
    """Values of `cublasLtMatrixLayoutAttribute_t`."""

    BATCH_COUNT = 5
    STRIDED_BATCH_OFFSET = 6


class _Preference(IntEnum):
    """Values of `cublasLtMatmulPreferenceAttributes_t`."""

    MAX_WORKSPACE_BYTES = 1
    REDUCTION_SCHEME_MASK = 3
    MIN_ALIGNMENT_A_BYTES = 5
    MIN_ALIGNMENT_B_BYTES = 6
    MIN_ALIGNMENT_C_BYTES = 7
    MIN_ALIGNMENT_D_BYTES = 8


_Algorithm = c_uint64 * 8


class _HeuristicResult(ctypes.Structure):
    """`cublasLtMatmulHeuristicResult_t`."""

    _fields_ = (
        ("algorithm", _Algorithm),
        ("workspace_bytes", c_size_t),
        ("state", c_int32),
        ("waves", ctypes.c_float),
        ("reserved", c_int32 * 4),
    )


def _failure(status: int, subject: object) -> CudaError:
    reason = _library.cublasLtGetStatusString(status).decode()
    return CudaError(f"cuBLASLt failed on {subject}: {reason}")


def _create(function: Any, *arguments: Any) -> c_void_p:
    handle = c_void_p()
    if status := function(byref(handle), *arguments):
        raise _failure(status, function.__name__)
    return handle


def _set(setter: Any, handle: c_void_p, attribute: IntEnum, value: Any) -> None:
    if status := setter(handle, attribute, byref(value), c_size_t(ctypes.sizeof(value))):
        raise _failure(status, attribute.name)


def _layout(matrix: Matrix, batch: int) -> c_void_p:
    sizes = c_uint64(matrix.rows), c_uint64(matrix.columns), c_int64(matrix.leading)
    layout = _create(_library.cublasLtMatrixLayoutCreate, _DATA_TYPES[matrix.dtype], *sizes)
    if batch > 1:
        put = _library.cublasLtMatrixLayoutSetAttribute
        _set(put, layout, _Layout.BATCH_COUNT, c_int32(batch))
        _set(put, layout, _Layout.STRIDED_BATCH_OFFSET, c_int64(matrix.batch_stride))
    return layout


class _Descriptors:
    """The library's handles for one GEMM."""

    def __init__(self, gemm: Gemm) -> None:
        sums = gemm.d.dtype if gemm.d.dtype in _SUMS else "float32"
        self.scale: Any = _SUMS[sums][1]
        compute, scale_type = _COMPUTE_TF32 if gemm.tf32 else _SUMS[sums][0], _DATA_TYPES[sums]
        self.operation = _create(_library.cublasLtMatmulDescCreate, compute, scale_type)
        self.layouts = [_layout(matrix, gemm.batch) for matrix in gemm[:4]]
        self.set(_Operation.TRANSA, c_int32(gemm.a.transposed))
        self.set(_Operation.TRANSB, c_int32(gemm.b.transposed))
        self.set(_Operation.EPILOGUE, c_uint32(_BIAS if gemm.bias_alignment else _NO_EPILOGUE))
        if gemm.bias_alignment and gemm.a.dtype.startswith("float8"):
            self.set(_Operation.BIAS_DATA_TYPE, c_int32(_DATA_TYPES[gemm.d.dtype]))
        modes = _Operation.A_SCALE_MODE, _Operation.B_SCALE_MODE
        for attribute, scaling in zip(modes, gemm.scalings, strict=False):
            self.set(attribute, c_int32(_SCALE_MODES[scaling]))
        if gemm.fast:
            self.set(_Operation.FAST_ACCUM, c_int8(1))

    def set_scales(self, a: int, b: int) -> None:
        self.set(_Operation.A_SCALE_POINTER, c_uint64(a))
        self.set(_Operation.B_SCALE_POINTER, c_uint64(b))

    def set(self, attribute: _Operation, value: Any) -> None:
        _set(_library.cublasLtMatmulDescSetAttribute, self.operation, attribute, value)


def _preference(gemm: Gemm, workspace_bytes: int) -> c_void_p:
    preference = _create(_library.cublasLtMatmulPreferenceCreate)
    values = {
        _Preference.MAX_WORKSPACE_BYTES: c_uint64(workspace_bytes),
        _Preference.REDUCTION_SCHEME_MASK: c_uint32(_PARTIAL_SUMS_IN_COMPUTE_TYPE),
        _Preference.MIN_ALIGNMENT_A_BYTES: c_uint32(gemm.a.alignment),
        _Preference.MIN_ALIGNMENT_B_BYTES: c_uint32(gemm.b.alignment),
        _Preference.MIN_ALIGNMENT_C_BYTES: c_uint32(gemm.c.alignment),
        _Preference.MIN_ALIGNMENT_D_BYTES: c_uint32(gemm.d.alignment),
    }
    for attribute, value in values.items():
        _set(_library.cublasLtMatmulPreferenceSetAttribute, preference, attribute, value)
    return preference


class Blas:
    """The library, for the GPU that is current when it is first used."""

    def __init__(self) -> None:
        self.version: int = _library.cublasLtGetVersion()
        toolkit.check_version(_library, self.version // 10_000)
        self._lock = threading.Lock()
        self._handle = c_void_p()
        self._described: dict[Gemm, _Descriptors] = {}

    def _describe(self, gemm: Gemm) -> _Descriptors:
        with self._lock:
            self._handle = self._handle or _create(_library.cublasLtCreate)
            if gemm not in self._described:
                self._described[gemm] = _Descriptors(gemm)
            return self._described[gemm]

    def algorithms(self, gemm: Gemm, workspace_bytes: int, count: int) -> list[Algorithm]:
        """Up to `count` algorithms, likeliest to be fastest first; none if it is not supported."""
        if any(matrix.dtype not in _DATA_TYPES for matrix in gemm[:4]):
            return []
        described = self._describe(gemm)
        if gemm.bias_alignment:
            described.set(_Operation.BIAS_POINTER, c_uint64(_PLACEHOLDER + gemm.bias_alignment))
        if gemm.scalings:
            described.set_scales(_PLACEHOLDER, _PLACEHOLDER)
        preference = _preference(gemm, workspace_bytes)
        results, found = (_HeuristicResult * count)(), c_int32()
        query = self._handle, described.operation, *described.layouts, preference, count
        status = _library.cublasLtMatmulAlgoGetHeuristic(*query, results, byref(found))
        _library.cublasLtMatmulPreferenceDestroy(preference)
        if status in (_INVALID_VALUE, _NOT_SUPPORTED):
            return []
        if status:
            raise _failure(status, gemm)
        usable = (result for result in results[: found.value] if result.state == 0)
        return [Algorithm(bytes(each.algorithm), each.workspace_bytes) for each in usable]

    def launcher(self, gemm: Gemm, algorithm: Algorithm, beta: int) -> GemmLauncher:
        """A function that queues the GEMM. `c` may be `d`, and is not read if `beta` is 0.

        It reuses one set of ctypes arguments, so only one thread may call it at a time.
        """
        described = self._describe(gemm)
        a_layout, b_layout, c_layout, d_layout = described.layouts
        a_at, b_at, c_at, d_at, workspace_at, queue = (c_void_p() for _ in range(6))
        matmul = partial(
            _library.cublasLtMatmul, self._handle, described.operation,
            byref(described.scale(1)), a_at, a_layout, b_at, b_layout,
            byref(described.scale(beta)), c_at, c_layout, d_at, d_layout,
            byref(_Algorithm.from_buffer_copy(algorithm.data)),
            workspace_at, c_size_t(algorithm.workspace_bytes), queue,
        )  # fmt: skip

        def launch(
            a: int, b: int, c: int, d: int, bias: int, workspace: int, stream: int, *scales: int
        ) -> None:
            a_at.value, b_at.value, c_at.value, d_at.value = a, b, c, d
            workspace_at.value, queue.value = workspace, stream
            if gemm.bias_alignment:
                described.set(_Operation.BIAS_POINTER, c_uint64(bias))
            if scales:
                described.set_scales(*scales)
            if status := matmul():
                raise _failure(status, gemm)

        return launch
