"""Where an array lives, in JAX's vocabulary. `mesh` has the sharding over several devices."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from fuselet._core.device import Device, default_device
from fuselet._core.source import located
from fuselet._core.types import Shape


class EmptyMesh:
    """The mesh of an array that is not sharded: it has no axes."""

    axis_names: tuple[str, ...] = ()
    empty = True
    are_all_axes_explicit = False


class Sharding:
    """How an array is spread over devices."""

    mesh = EmptyMesh()
    spec: tuple[Any, ...] = ()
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


def asks_nothing(option: Any) -> bool:
    """Whether an option is None, or a sharding that a result has anyway, as on one device."""
    if isinstance(option, SingleDeviceSharding):
        return option.device is default_device()
    return option is None or (isinstance(option, Sharding) and option.num_devices == 1)


def device_of(place: Any, argument: str) -> Device | None:
    """The device that an argument names, directly or as a sharding."""
    if place is None or isinstance(place, Device):
        return place
    if isinstance(place, SingleDeviceSharding):
        return place.device
    if asks_nothing(place):  # A mesh of one device.
        return None
    problem = f"`{argument}` must be one device, such as devices()[0], not {place!r}."
    if isinstance(place, Sharding):
        advice = "Only device_put and shard_map take a sharding over several."
        raise NotImplementedError(located(f"{problem} {advice}"))
    raise NotImplementedError(located(problem))
