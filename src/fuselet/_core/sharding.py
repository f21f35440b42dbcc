"""Where an array lives, in JAX's vocabulary. `mesh` has the sharding over several devices."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from fuselet._core.device import Device, default_device, own_device
from fuselet._core.source import located
from fuselet._core.types import Shape

Index = tuple[slice, ...]


class EmptyMesh:
    """The mesh of an array that is not sharded: it has no axes."""

    axis_names: tuple[str, ...] = ()
    axis_sizes = axis_types = ()
    shape: Mapping[str, int] = MappingProxyType({})
    size = 0
    empty = True
    are_all_axes_explicit = are_all_axes_auto = False


class Sharding:
    """How an array is spread over devices."""

    mesh = EmptyMesh()
    spec: Any  # A `PartitionSpec`. Unless it is a `NamedSharding`, an empty one.
    memory_kind = "device"
    is_fully_addressable = True
    is_fully_replicated = True

    @property
    def device_set(self) -> set[Device]:
        """The devices that hold a part of the array."""
        raise NotImplementedError

    @property
    def num_devices(self) -> int:
        """How many devices hold a part of the array."""
        return len(self.device_set)

    def shard_shape(self, global_shape: Shape) -> Shape:
        """The shape of the part that one device holds."""
        return tuple(global_shape)

    @property
    def addressable_devices(self) -> set[Device]:
        """This process's device."""
        return set(map(own_device, self.device_set))

    def devices_indices_map(self, global_shape: Shape) -> dict[Device, Index]:
        """For each device, the slices that cut its part from the whole array."""
        return dict.fromkeys(self.device_set, (slice(None),) * len(global_shape))

    def addressable_devices_indices_map(self, global_shape: Shape) -> dict[Device, Index]:
        """As `devices_indices_map`, for this process's device alone."""
        indices = self.devices_indices_map(global_shape)
        return {x: indices.get(x, next(iter(indices.values()))) for x in self.addressable_devices}

    def is_equivalent_to(self, other: Sharding, ndim: int) -> bool:
        """Whether both give each device the same part of an array with `ndim` axes."""
        if self.is_fully_replicated or other.is_fully_replicated:
            is_same_kind = self.is_fully_replicated == other.is_fully_replicated
            return is_same_kind and self.addressable_devices == other.addressable_devices
        shape = (self.num_devices,) * ndim
        return self.devices_indices_map(shape) == other.devices_indices_map(shape)

    def _global_shape(self, shard_shape: Shape) -> Shape:
        return shard_shape


@dataclass(frozen=True)
class SingleDeviceSharding(Sharding):
    """The whole array on one device."""

    device: Device
    memory_kind: str = field(default="device", kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.memory_kind not in (None, "device"):
            advice = 'Use cuda.offload, or put the array on devices("cpu")[0].'
            raise NotImplementedError(located(f"there is no {self.memory_kind} memory. {advice}"))

    @property
    def device_set(self) -> set[Device]:
        return {self.device}


def make_single_device_sharding(device: Device, *, memory_kind: str | None = None) -> Sharding:
    """A `SingleDeviceSharding`."""
    return SingleDeviceSharding(device, memory_kind=memory_kind or "device")


def asks_nothing(option: Any) -> bool:
    """Whether an option is None, or a sharding that a result has anyway, as on one device."""
    if isinstance(option, SingleDeviceSharding):
        return own_device(option.device) is default_device()
    return option is None or (isinstance(option, Sharding) and option.num_devices == 1)


def device_of(place: Any, argument: str) -> Device | None:
    """The device that an argument names, directly or as a sharding."""
    if place is None or isinstance(place, Device):
        return place and own_device(place)
    if isinstance(place, SingleDeviceSharding):
        return own_device(place.device)
    if asks_nothing(place):  # A mesh of one device.
        return None
    problem = f"`{argument}` must be one device, such as devices()[0], not {place!r}."
    if isinstance(place, Sharding):
        advice = "To shard an array over several, use device_put or with_sharding_constraint."
        raise NotImplementedError(located(f"{problem} {advice}"))
    raise NotImplementedError(located(problem))
