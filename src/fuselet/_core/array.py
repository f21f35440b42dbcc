"""Immutable arrays, and the ways in which values enter and leave them.

Operators and NumPy-style methods are attached by `fuselet.numpy`, which owns promotion.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self
from weakref import ref

import numpy as np

from fuselet._core import dtypes, errors, printing
from fuselet._core.device import Device, default_device, unplaced
from fuselet._core.dtypes import DType
from fuselet._core.members import NumpyMembers
from fuselet._core.sharding import Index, Sharding, SingleDeviceSharding
from fuselet._core.source import located
from fuselet._core.types import Shape, Type

_Error = type[Exception]


class Array(NumpyMembers):
    """An immutable array with a static shape and dtype.

    Make one with `fuselet.numpy.asarray` or another function of `fuselet.numpy`. Under `jit`,
    `grad` or `vmap`, a function's arguments are tracers, which are arrays too.
    """

    __slots__ = ("__weakref__", "type")
    __array_priority__ = 100  # It makes NumPy's operators defer to ours.
    __hash__: ClassVar[Any] = None  # Since `==` compares elements.

    type: Type

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self.type.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self.type.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.type.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.type.size

    @property
    def weak_type(self) -> bool:
        """Whether the dtype came from a Python number, and so gives way in promotion."""
        return self.type.weak_type

    @property
    def device(self) -> Device:
        """Where the values lie. An array that has no place yet reports the default device."""
        return default_device()

    def devices(self) -> set[Device]:
        """The devices that hold a part of the array."""
        return self.sharding.device_set

    @property
    def sharding(self) -> Sharding:
        """How the values are spread over devices."""
        return self.device._sharding or SingleDeviceSharding(self.device)

    def block_until_ready(self) -> Self:
        """Wait until the values have been computed."""
        return self

    def is_ready(self) -> bool:
        """Whether the values have been computed. It waits for them, so it is always true."""
        self.block_until_ready()
        return True

    def copy_to_host_async(self) -> None:
        """Check that the values can be read. They are copied when they are, and no earlier."""
        if self.is_deleted():
            raise deleted_error(self)

    @property
    def is_fully_addressable(self) -> bool:
        """Whether this process holds all the values."""
        return self.sharding.is_fully_addressable

    @property
    def is_fully_replicated(self) -> bool:
        """Whether each device that holds the array holds all of it."""
        return self.sharding.is_fully_replicated

    @property
    def committed(self) -> bool:
        """Whether the array has a place other than the default device."""
        return self.device is not default_device()

    @property
    def addressable_shards(self) -> list[Shard]:
        """The one block that this rank holds."""
        return [x for x in self.global_shards if x.data is not None]

    @property
    def global_shards(self) -> list[Shard]:
        """The block of each device. Only this rank's has `data`."""
        own, data = self.sharding.addressable_devices, self.addressable_data(0)
        indices = self.sharding.devices_indices_map(self.shape)
        blocks = list(indices.values())
        return [
            Shard(device, index, blocks[:n].count(index), data if device in own else None)
            for n, (device, index) in enumerate(indices.items())
        ]

    def addressable_data(self, index: int) -> Array:
        """This rank's block, as an ordinary array. `index` must be 0."""
        if not isinstance(self, Concrete):
            raise AttributeError(located("a traced array has no shards. Use shard_map."))
        return [block_of(self)][index]

    def delete(self) -> None:
        """Free the array's memory on its device now. It cannot be used afterwards."""

    def is_deleted(self) -> bool:
        """Whether the array has been deleted or donated."""
        return False

    def _placed(self, use: str) -> Concrete:
        """The array in its device's memory, ready to be exported to another library."""
        self._values(errors.TracerArrayConversionError, use)
        assert isinstance(self, Concrete)
        return Concrete(self.type, self.device._upload(self._data), self.device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device._dlpack_kind, self.device._ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        array = self._placed("exports")
        if array._device._local:
            advice = "Gather it first, with a device_put whose PartitionSpec is empty."
            raise BufferError(located(f"a sharded array cannot be exported. {advice}"))
        return array._device._export_dlpack(
            array, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __copy__(self) -> Array:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Array:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._values(errors.ConcretizationTypeError, "pickles"), self.type)

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        values = self._values(errors.ConcretizationTypeError, "formats")
        return format(values if self.shape else values.item(), spec)

    def _values(self, error: _Error, use: str) -> np.ndarray:
        """The values, on the host. A tracer raises `error`; `use` is the verb in its message."""
        raise NotImplementedError

    def _item(self, error: _Error, use: str) -> Any:
        if self.size != 1:
            raise TypeError(located(f"only an array of one element is a number, not {self.type}."))
        return self._values(error, use).item()

    def __bool__(self) -> bool:
        if self.size != 1:
            advice = "Use .any() or .all(), or test .size."
            raise ValueError(located(f"the truth value of a {self.type} is ambiguous. {advice}"))
        return bool(self._item(errors.TracerBoolConversionError, "branches on"))

    def __int__(self) -> int:
        return int(self._item(errors.ConcretizationTypeError, "calls int() on"))

    def __float__(self) -> float:
        return float(self._item(errors.ConcretizationTypeError, "calls float() on"))

    def __complex__(self) -> complex:
        return complex(self._item(errors.ConcretizationTypeError, "calls complex() on"))

    def __index__(self) -> int:
        if self.shape or self.dtype not in dtypes.INTEGERS:
            raise TypeError(located(f"only an integer scalar is an index, not {self.type}."))
        return int(self._item(errors.TracerIntegerConversionError, "needs a Python int from"))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(located("len() of a scalar array, which has no axes."))
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.dtype is dtypes.key:
            raise TypeError(located("NumPy has no dtype for keys. Use random.key_data(key)."))
        values = self._values(errors.TracerArrayConversionError, "hands NumPy")
        return np.array(values, dtype, copy=copy)


@dataclass(frozen=True)
class Shard:
    """One device's block of an array. `replica_id` numbers the devices that hold the same one."""

    device: Device
    index: Index
    replica_id: int
    data: Array | None


class Concrete(Array):
    """An array whose values lie on a device. Deleting or donating it drops its data."""

    __slots__ = ("_data", "_device")

    def __init__(self, type: Type, data: Any, device: Device) -> None:
        self.type = type
        self._data = data
        self._device = device

    def _values(self, error: _Error, use: str) -> np.ndarray:
        return to_numpy(self)

    @property
    def device(self) -> Device:
        return default_device() if self._device is unplaced else self._device

    def __hash__(self) -> int:
        if self._device is not unplaced:
            raise TypeError("unhashable type: 'Array'")
        return id(self) >> 4

    def block_until_ready(self) -> Self:
        if self._data is None:
            raise deleted_error(self)
        self._device._synchronize()
        return self

    def delete(self) -> None:
        if self._device is not unplaced:
            self._data = None

    def is_deleted(self) -> bool:
        return self._data is None

    def _placed(self, use: str) -> Concrete:
        return super()._placed(use) if self._device is unplaced else on_device(self, self._device)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._device is unplaced:
            raise AttributeError("only arrays on a GPU have __cuda_array_interface__.")
        return self._device._array_interface(on_device(self, self._device))

    def __copy__(self) -> Array:
        """A copy that survives this array's donation. Devices never write to shared data."""
        return Concrete(self.type, on_device(self, self._device)._data, self._device)

    def __str__(self) -> str:
        shows_values = self._data is not None and self.dtype is not dtypes.key
        return str(to_numpy(self)) if shows_values else repr(self)

    def __repr__(self) -> str:
        return printing.describe(None if self._data is None else to_numpy(self), self.type)


class _LiteralKind(type):
    def __instancecheck__(cls, value: object) -> bool:
        return type(value) is Concrete and value._device is unplaced

    def __call__(cls, value: Any, dtype: DType, weak_type: bool = False) -> Any:
        return Concrete(Type((), dtype, weak_type), _scalar(value, dtype), unplaced)


class Literal(Concrete, metaclass=_LiteralKind):
    """A scalar that stays on the host until a device needs it. Programs hold these by value.

    A literal is hashable, is never deleted, and reports the default device as its own. Its class is
    `Concrete`, since libraries compare the classes of arrays: only `isinstance` tells it apart.
    """

    __slots__ = ()

    if TYPE_CHECKING:

        def __init__(self, value: Any, dtype: DType, weak_type: bool = False) -> None: ...


def _scalar(value: Any, dtype: DType) -> np.ndarray:
    if dtype in dtypes.FLOATS and not -448 < value < 448:  # Inside this range, no cast warns.
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(value, np.float64).astype(dtype)
    if dtype in dtypes.COMPLEX:
        with np.errstate(over="ignore"):
            return np.asarray(value, dtype)
    return np.asarray(value, dtypes.storage(dtype))


def block_of(array: Concrete) -> Concrete:
    """This rank's block of an array, on its own device."""
    home = array._device
    if home._local is None:
        return array
    shape = home._sharding.shard_shape(array.shape)
    return Concrete(array.type.with_shape(shape), array._data, home._local)


def deleted_error(array: Array) -> Exception:
    return RuntimeError(
        located(
            f"uses a {array.type} array that has been deleted, or donated to a jit function.\n"
            "Use the array that the function returned, or leave it out of donate_argnums."
        )
    )


def to_numpy(array: Concrete) -> np.ndarray:
    """The values of an array, read-only; keys come as uint64."""
    if array._data is None:
        raise deleted_error(array)
    return array._device._download(array._data, array.type)


class _Twins:
    """Uploads of equal bytes. They are separate arrays, which share the memory of the first."""

    def __init__(self) -> None:
        self.firsts: dict[tuple[Type, Device, bytes], Concrete] = {}
        self.later: dict[int, tuple[Array, Concrete]] = {}  # By `id`, each with its first.


class _Uploads(threading.local):
    sources: list[ref[np.ndarray]] | None = None
    twins: _Twins | None = None


_uploads = _Uploads()


@contextmanager
def watching_uploads() -> Iterator[list[ref[np.ndarray]]]:
    """Collect weak references to the NumPy arrays that this thread uploads inside the block."""
    outer = _uploads.sources
    sources: list[ref[np.ndarray]] = []
    _uploads.sources = sources
    try:
        yield sources
    finally:
        _uploads.sources = outer
        if outer is not None:
            outer += sources


@contextmanager
def sharing_uploads() -> Iterator[None]:
    """Inside the block, NumPy arrays with equal bytes at the time of use are uploaded once."""
    outer = _uploads.twins
    _uploads.twins = outer or _Twins()
    try:
        yield
    finally:
        _uploads.twins = outer


def first_upload(array: Array) -> Array:
    """The array whose memory this one shares by `sharing_uploads`, or else itself."""
    found = _uploads.twins.later.get(id(array)) if _uploads.twins else None
    return found[1] if found and not found[1].is_deleted() else array


def from_numpy(values: np.ndarray, device: Device | None = None) -> Concrete:
    """A copy of `values` as an array. The dtype is kept, so it must be one that arrays can have."""
    device = device or default_device()
    if _uploads.sources is not None:
        _uploads.sources.append(ref(values.base if isinstance(values.base, np.ndarray) else values))
    type, twins = Type(values.shape, values.dtype), _uploads.twins
    if twins is None:
        return Concrete(type, device._upload(values), device)
    import hashlib  # Only here, to keep the import of fuselet quick.

    key = type, device, hashlib.sha256(values.ravel().view(np.uint8).data).digest()
    if (first := twins.firsts.get(key)) is None or first.is_deleted():
        twins.firsts[key] = array = Concrete(type, device._upload(values), device)
    else:
        array = Concrete(type, first._data, device)
        twins.later[id(array)] = array, first
    return array


def on_device(array: Concrete, device: Device) -> Concrete:
    """The array itself if it is on the device, or else a copy that is."""
    if array._data is None:
        raise deleted_error(array)
    if array._device is device:
        return array
    if device._local:  # A mesh device accepts any sharding.
        return array if array._device._local else on_device(array, device._local)
    if array._device is unplaced:
        if device.platform == "cpu":
            return Concrete(array.type, array._data, device)
        return Concrete(array.type, device._scalar(array._data.tobytes(), array.dtype), device)
    return Concrete(array.type, device._upload(to_numpy(array)), device)


def _unpickle(values: np.ndarray, type: Type) -> Concrete:
    dtype, device = dtypes.canonical(type.dtype), default_device()
    data = device._upload(values.astype(dtypes.storage(dtype), copy=False))
    return Concrete(Type(type.shape, dtype, type.weak_type), data, device)


def as_array(value: Any) -> Array:
    """An array, a NumPy array or a Python number as an array. Python numbers are weakly typed."""
    if isinstance(value, Array):
        return value
    kind = type(value)
    if kind in dtypes.PYTHON:
        dtype = dtypes.canonical(dtypes.PYTHON[kind])
        if kind is int and value >> (8 * dtype.itemsize - 1) not in (0, -1):
            advice = "Give it a dtype, as in numpy.uint32(n), or write it as a float."
            raise OverflowError(located(f"{value} does not fit in {dtype}. {advice}"))
        return Literal(value, dtype, weak_type=kind is not bool)
    if isinstance(value, (np.ndarray, np.generic, int, float, complex)):
        if kind is not np.ndarray and hasattr(value, "mask"):
            raise ValueError(located("arrays have no mask. Fill a masked one with .filled()."))
        values = np.asarray(value)
        if (dtype := dtypes.canonical(values.dtype)) is not values.dtype:
            with np.errstate(over="ignore"):
                values = values.astype(dtype, copy=False)
        return from_numpy(values) if values.ndim else Literal(values[()], values.dtype)
    if hasattr(value, "__jax_array__"):
        return as_array(value.__jax_array__())
    if hasattr(kind, "_stand_in") and (tracer := value._stand_in()) is not None:
        return as_array(tracer)
    advice = "Convert it with fuselet.numpy.asarray, or mark it as static."
    raise TypeError(located(f"expected an array or a number, not {kind.__name__}. {advice}"))
