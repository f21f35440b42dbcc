"""Sharing GPU memory with other libraries, through DLPack and `__cuda_array_interface__`.

Sharing does not block the host, because streams are ordered with events. Shared memory is never
updated in place, and is not reused or freed until the work that may touch it has ended. An import
that copies does block, since its producer may then write to the memory again, on any stream.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from fuselet._compiler.plan import Buffer, Plan, Pointer
from fuselet._core import dlpack, dtypes
from fuselet._core.array import Concrete
from fuselet._core.device import Device, Executable
from fuselet._core.source import located
from fuselet._core.types import Type, dense_strides
from fuselet._cuda.memory.allocator import ALIGNMENT, Block
from fuselet._cuda.memory.parts import Part
from fuselet._cuda.runtime import builtin
from fuselet._cuda.runtime.runtime import Runtime

_LEGACY_STREAM, _NO_ORDERING = 1, -1  # The driver's handle for the legacy stream is 1 as well.
_NUMPY_DTYPES = dtypes.COMPUTED - dtypes.BYTE_FLOATS - {dtypes.bfloat16}


def _dense_bytes(type: Type) -> tuple[int, ...]:
    return tuple(stride * type.dtype.itemsize for stride in dense_strides(type.shape))


def _is_dense(type: Type, strides: tuple[int, ...]) -> bool:
    axes = zip(type.shape, strides, _dense_bytes(type), strict=True)
    return all(size == 1 or stride == dense for size, stride, dense in axes)


class Interop:
    def __init__(
        self, device: Device, runtime: Runtime, load: Callable[[Plan], Executable]
    ) -> None:
        self._device, self._runtime, self._gpu, self._load = device, runtime, runtime.gpu, load
        self._dl_device = dlpack.CUDA, device._ordinal
        self._kept: dict[int, Block] = {}

    def _own_block(self, array: Concrete) -> Block:
        """An array's memory, which another library can see without seeing a larger array's."""
        if isinstance(array._data, Part):
            array._data = array._data.copy()
        block: Block = array._data
        return block

    def export_dlpack(
        self,
        array: Concrete,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """`array.__dlpack__`. The consumer's `stream` is made to wait for the array."""
        type, block = array.type, self._own_block(array)
        place = self._dl_device if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
        if place == (dlpack.CPU, 0) and copy is not False:
            values = self._device._download(block, type)
            return dlpack.export(values.ctypes.data, type, place, values, max_version, copied=True)
        if place != self._dl_device:
            raise BufferError(located(f"an array on {self._device} cannot be shared with {place}."))
        if stream == 0:
            raise BufferError(located("DLPack forbids stream 0: pass 1 for the default stream."))
        with self._gpu.locked():
            if copy:
                block = self._runtime.duplicate(block, type.nbytes)
            capsule = dlpack.export(block.address, type, place, block, max_version, bool(copy))
            self._runtime.allocator.mark_shared(block)
            if stream != _NO_ORDERING:
                self._gpu.order(self._gpu.stream, stream or _LEGACY_STREAM)
        return capsule

    def import_dlpack(self, producer: Any, copy: bool | None = None) -> Concrete:
        """An array on the memory of one that has `__dlpack__`, if that is dense and aligned."""
        kind, number = map(int, producer.__dlpack_device__())
        if kind != dlpack.CUDA_MANAGED and (kind, number) != self._dl_device:
            raise BufferError(located(f"{self._device} cannot see DLPack device {kind, number}."))
        with self._gpu.current():  # PyTorch exports only from its current device.
            foreign = dlpack.consume(dlpack.request(producer, stream=self._gpu.stream))
        return self._import(foreign, copy)

    def array_interface(self, array: Concrete) -> dict[str, Any]:
        """`array.__cuda_array_interface__`."""
        type, block = array.type, self._own_block(array)
        if type.dtype not in _NUMPY_DTYPES:
            # Consumers probe with `hasattr`, and fall back to DLPack on this error alone.
            raise AttributeError(f"__cuda_array_interface__ cannot describe {type.dtype}.")
        with self._gpu.locked():
            self._runtime.allocator.mark_shared(block)
            # Some consumers, PyTorch among them, ignore the stream that is named.
            self._gpu.order(self._gpu.stream, _LEGACY_STREAM)
        # The consumer keeps only the array alive, and deleting that would free the memory.
        if id(array) not in self._kept:
            self._kept[id(array)] = block
            weakref.finalize(array, self._kept.pop, id(array))
        return {
            "version": 3,
            "shape": type.shape,
            "strides": None,
            "typestr": type.dtype.str,
            "data": (block.address if type.size else 0, False),  # PyTorch refuses read-only data.
            "stream": self._gpu.stream,
        }

    def import_interface(self, producer: Any, copy: bool | None = None) -> Concrete:
        """As `import_dlpack`, for an array that has `__cuda_array_interface__`."""
        interface = producer.__cuda_array_interface__
        dtype = np.dtype(interface["typestr"])
        if dtype not in _NUMPY_DTYPES or interface.get("mask") is not None:
            raise BufferError(located(f"cannot import a GPU array that is masked or of {dtype}."))
        type = Type(tuple(interface["shape"]), dtype)
        strides = tuple(interface.get("strides") or _dense_bytes(type))
        # Before version 3 no stream is named, and the default one is the best guess.
        stream = interface.get("stream", _LEGACY_STREAM)
        if stream is not None:
            with self._gpu.locked():
                self._gpu.order(stream or _LEGACY_STREAM, self._gpu.stream)
        address = interface["data"][0]
        return self._import(dlpack.Foreign(address, type, strides, self._dl_device, producer), copy)

    def _import(self, foreign: dlpack.Foreign, copy: bool | None) -> Concrete:
        address, type, strides, _, owner = foreign
        with self._gpu.locked():
            if type.size == 0:
                return Concrete(type, self._runtime.allocator.allocate(0), self._device)
            block = self._runtime.allocator.borrow(address, type.nbytes, owner)
        dense = _is_dense(type, strides)
        if dense and address % ALIGNMENT == 0 and not copy:
            return Concrete(type, block, self._device)
        if copy is False:
            raise BufferError(located("a strided or misaligned array has to be copied."))
        if dense:
            copied = Concrete(type, self._runtime.duplicate(block, type.nbytes), self._device)
        else:
            copied = self._gathered(block, type, strides)
        self._device._synchronize()
        return copied

    def _gathered(self, block: Block, type: Type, strides: tuple[int, ...]) -> Concrete:
        unit = math.gcd(type.dtype.itemsize, 8, block.address, *strides)
        axes = [(size, stride // unit) for size, stride in zip(type.shape, strides, strict=True)]
        if unit < type.dtype.itemsize:
            axes.append((type.dtype.itemsize // unit, 1))
        origin, result = Buffer(type), Buffer(type)
        step = builtin.gather(Pointer(result), Pointer(origin), unit, axes)
        gather = self._load(Plan((origin,), (result,), (type,), (step,)))
        return gather([Concrete(type, block, self._device)])[0]
