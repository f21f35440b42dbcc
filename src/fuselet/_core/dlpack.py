"""DLPack capsules, in the legacy and the versioned form, for memory on any device.

A capsule's destructor may run during an exception or at interpreter shutdown, when a Python
callback is unsafe. So NumPy makes each capsule, for a dummy array of unsigned integers at the same
address, which it never reads. We then overwrite the device and the dtype in the capsule.
"""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from fuselet._core import dtypes
from fuselet._core.source import located
from fuselet._core.types import Type, dense_strides

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13  # Kinds of device.
VERSION = (1, 1)
_READ_ONLY, _IS_COPIED = 1, 2
CODES = {
    **dict.fromkeys(dtypes.SIGNED, 0),
    **dict.fromkeys(dtypes.UNSIGNED, 1),
    **dict.fromkeys((dtypes.float16, dtypes.float32, dtypes.float64), 2),
    dtypes.bfloat16: 4,
    **dict.fromkeys(dtypes.COMPLEX, 5),
    dtypes.bool_: 6,
    dtypes.float8_e4m3fn: 10,
    dtypes.float8_e4m3fnuz: 11,
    dtypes.float8_e5m2: 12,
    dtypes.float8_e5m2fnuz: 13,
    dtypes.float8_e8m0fnu: 14,
}
_DTYPES = {(code, 8 * dtype.itemsize, 1): dtype for dtype, code in CODES.items()}
_LEGACY, _VERSIONED = b"dltensor", b"dltensor_versioned"
# A capsule keeps the address of its name, so these must live as long as the module.
_USED = {_LEGACY: b"used_dltensor", _VERSIONED: b"used_dltensor_versioned"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_kind", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


class _Legacy(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context", ctypes.c_void_p), ("deleter", _Deleter))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", _Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _capsule_function(name: str, result: Any) -> Any:
    prototype = ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)
    return prototype((f"PyCapsule_{name}", ctypes.pythonapi))


_is_named = _capsule_function("IsValid", ctypes.c_int)
_pointer = _capsule_function("GetPointer", ctypes.c_void_p)
_rename = _capsule_function("SetName", ctypes.c_int)


def _contents(capsule: Any) -> tuple[bytes, _Legacy | _Versioned]:
    if _is_named(capsule, _VERSIONED):
        return _VERSIONED, _Versioned.from_address(_pointer(capsule, _VERSIONED))
    if _is_named(capsule, _LEGACY):
        return _LEGACY, _Legacy.from_address(_pointer(capsule, _LEGACY))
    raise TypeError(located(f"expected a DLPack capsule that is still unused, not {capsule!r}."))


class Memory:
    """Bytes at an address, as NumPy's `asarray` takes them. The array keeps `owner` alive."""

    def __init__(
        self, address: int, type: Type, owner: object, strides: tuple[int, ...] | None = None
    ) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": type.shape,
            "strides": strides,
            "typestr": dtypes.stand_in(type.dtype).str,
        }


def export(
    address: int,
    type: Type,
    device: tuple[int, int],
    owner: object,
    max_version: tuple[int, int] | None = None,
    copied: bool = False,
) -> Any:
    """A capsule for a dense array, which keeps `owner` alive until the consumer is done."""
    if type.dtype not in CODES:
        raise BufferError(located(f"arrays of {type.dtype} cannot be passed through DLPack."))
    versioned = max_version is not None and max_version[0] >= VERSION[0]
    stand_in: Any = np.asarray(Memory(address, type, owner))
    capsule = stand_in.__dlpack__(max_version=VERSION) if versioned else stand_in.__dlpack__()
    _, managed = _contents(capsule)
    managed.tensor.device_kind, managed.tensor.device_id = device
    managed.tensor.code = CODES[type.dtype]
    if versioned:
        managed.major, managed.minor = VERSION
        managed.flags = _IS_COPIED if copied else _READ_ONLY
    return capsule


class _Lease:
    """Calls the producer's deleter when it is garbage collected."""

    def __init__(self, managed: _Legacy | _Versioned) -> None:
        self._deleter, self._address = managed.deleter, ctypes.addressof(managed)

    def __del__(self) -> None:
        if self._deleter:
            self._deleter(self._address)


class Foreign(NamedTuple):
    """Another library's array. Its memory is valid as long as `owner` lives."""

    address: int
    type: Type
    strides: tuple[int, ...]  # In bytes.
    device: tuple[int, int]
    owner: object


def request(producer: Any, **options: Any) -> Any:
    """Ask an array for a capsule, in the versioned form if the producer supports that."""
    try:
        return producer.__dlpack__(max_version=VERSION, **options)
    except TypeError:
        return producer.__dlpack__(**options)


def consume(capsule: Any) -> Foreign:
    """Take over the array in a capsule, which cannot be used again."""
    name, managed = _contents(capsule)
    if name == _VERSIONED and managed.major != VERSION[0]:
        raise BufferError(located(f"DLPack {managed.major} is not supported, only {VERSION[0]}."))
    tensor = managed.tensor
    dtype = _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        described = f"code {tensor.code}, {tensor.bits} bits and {tensor.lanes} lanes"
        raise BufferError(located(f"no dtype matches the DLPack type with {described}."))
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    steps = tensor.strides[: tensor.ndim] if tensor.strides else dense_strides(shape)
    strides = tuple(step * dtype.itemsize for step in steps)
    device = tensor.device_kind, tensor.device_id
    _rename(capsule, _USED[name])
    address = tensor.data + tensor.byte_offset
    return Foreign(address, Type(shape, dtype), strides, device, _Lease(managed))


def host_view(foreign: Foreign) -> np.ndarray:
    """A read-only NumPy view of an array that lies in host memory."""
    if foreign.type.size == 0:
        return np.empty(foreign.type.shape, foreign.type.dtype)
    memory = Memory(foreign.address, foreign.type, foreign.owner, foreign.strides)
    view = np.asarray(memory).view(foreign.type.dtype)
    view.flags.writeable = False
    return view
