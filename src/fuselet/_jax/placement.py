"""Shards, layouts and meshes, as far as libraries ask for them in one process on one device."""

from __future__ import annotations

import enum
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from types import SimpleNamespace
from typing import Any

from fuselet._api import devices, transfer
from fuselet._api import jit as jit_module
from fuselet._core import job, pytree
from fuselet._core.array import Array, Concrete
from fuselet._core.device import Device
from fuselet._core.mesh import Mesh, NamedSharding, PartitionSpec
from fuselet._core.sharding import EmptyMesh, Sharding, SingleDeviceSharding
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._jax.placeholders import refuse, unchanged

SHARDING = (
    "Use shard_map or fuselet.parallel to compute on several devices, and fuselet.io to save."
)
AxisType = enum.Enum("AxisType", ["Auto", "Explicit", "Manual"])
_Index = tuple[slice, ...]


@dataclass(frozen=True)
class Shard:
    device: Device
    index: _Index
    replica_id: int
    data: Array


@dataclass(frozen=True)
class Format:
    """A layout and a sharding. All arrays are row-major, so the layout can only be None."""

    layout: None = None
    sharding: Sharding | None = None


def _only_device(sharding: Sharding) -> Device:
    if sharding.num_devices > 1:
        refuse("the shards of an array on several devices", SHARDING)
    (device,) = sharding.device_set
    return device


def _whole(shape: Shape) -> _Index:
    return (slice(None),) * len(shape)


def _shards(array: Array) -> list[Shard]:
    return [Shard(_only_device(array.sharding), _whole(array.shape), 0, array)]


def _indices(sharding: Sharding, global_shape: Shape) -> dict[Device, _Index]:
    return {_only_device(sharding): _whole(global_shape)}


def attach() -> None:
    """Give arrays, shardings and devices the members that libraries read."""
    members: dict[type, dict[str, Any]] = {
        Concrete: {
            "addressable_shards": property(_shards),
            "global_shards": property(_shards),
            "addressable_data": lambda array, index: _shards(array)[index].data,
            "format": property(lambda array: Format(None, array.sharding)),
        },
        Sharding: {
            "addressable_devices": property(lambda sharding: sharding.device_set),
            "_addressable_device_assignment": property(lambda x: tuple(x.device_set)),
            "devices_indices_map": _indices,
            "addressable_devices_indices_map": _indices,
        },
        Device: {"addressable_memories": lambda device: [SimpleNamespace(kind="device")]},
        Mesh: {
            "__enter__": _entered,
            "__exit__": lambda mesh, *error: vars(mesh)["_scopes"].pop().__exit__(),
            "abstract_mesh": property(unchanged),
            "are_all_axes_auto": True,
            "axis_sizes": property(lambda mesh: tuple(mesh.shape.values())),
            "axis_types": property(lambda mesh: (AxisType.Auto,) * len(mesh.shape)),
        },
        EmptyMesh: {"axis_sizes": (), "axis_types": (), "shape": {}, "size": 0},
    }
    for owner, added in members.items():
        for name, member in added.items():
            setattr(owner, name, member)


def _plain(place: Any) -> Any:
    """A mesh of one device stands for that device, whose arrays take the fast paths."""
    place = _resolved(place)
    return (
        _only_device(place)
        if isinstance(place, NamedSharding) and place.num_devices == 1
        else place
    )


class _Meshes(threading.local):
    current: Any = EmptyMesh()


_meshes = _Meshes()


def get_mesh() -> Any:
    return _meshes.current


class set_mesh:
    """Make a mesh of one device current, from now on or for a block. It changes no value."""

    def __init__(self, mesh: Mesh | None) -> None:
        if mesh is not None and mesh.size > 1:
            refuse("a current mesh of several devices", SHARDING)
        self._before, _meshes.current = _meshes.current, mesh or EmptyMesh()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        _meshes.current = self._before


def _entered(mesh: Mesh) -> Mesh:
    vars(mesh).setdefault("_scopes", []).append(set_mesh(mesh))
    return mesh


@wraps(jit_module.jit)
def jit(*fun: Any, **options: Any) -> Any:
    for name in options.keys() & {"in_shardings", "out_shardings"}:
        options[name] = pytree.tree_map(_resolved, options[name])
    return jit_module.jit(*fun, **options)


def _resolved(place: Any) -> Any:
    """A `PartitionSpec` refers to the current mesh."""
    place = place.sharding if isinstance(place, Format) else place
    if isinstance(place, PartitionSpec) and not get_mesh().empty:
        return NamedSharding(get_mesh(), place)
    return place


@wraps(transfer.device_put)
def device_put(x: Any, device: Any = None, **options: Any) -> Any:
    return transfer.device_put(x, pytree.tree_map(_plain, device), **options)


def make_array_from_callback(
    shape: Shape, sharding: Any, data_callback: Callable[[_Index], Any], dtype: Any = None
) -> Any:
    return make_array_from_single_device_arrays(
        shape, sharding, [data_callback(_whole(shape))], dtype=dtype
    )


def make_array_from_single_device_arrays(
    shape: Shape, sharding: Any, arrays: Sequence[Any], *, dtype: Any = None
) -> Any:
    sharding = sharding.sharding if isinstance(sharding, Format) else sharding
    _only_device(sharding)
    if [x.shape for x in arrays] != [tuple(shape)]:
        shapes = [x.shape for x in arrays]
        raise ValueError(located(f"one device needs one array of shape {shape}, not {shapes}."))
    array = device_put(arrays[0], sharding)
    return array if dtype is None else array.astype(dtype)


def make_array_from_process_local_data(
    sharding: Any, local_data: Any, global_shape: Shape | None = None
) -> Any:
    shape = local_data.shape if global_shape is None else global_shape
    return make_array_from_single_device_arrays(shape, sharding, [local_data])


def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """On one device every constraint holds already."""
    for sharding in map(_resolved, pytree.flatten(shardings)[0]):
        is_one = (
            isinstance(sharding, SingleDeviceSharding | NamedSharding) and sharding.num_devices == 1
        )
        if not (is_one or (isinstance(sharding, PartitionSpec) and job.current.size == 1)):
            refuse(f"the sharding constraint {sharding}", SHARDING)
    return x


def in_one_process(name: str, function: Any) -> Callable[..., Any]:
    """A function of JAX's for jobs of several processes, given what it does in a job of one."""

    def alone(*args: Any, **kwargs: Any) -> Any:
        if job.current.size > 1:
            refuse(f"{name} in a job of several processes", SHARDING)
        return function(*args, **kwargs)

    return alone


def get_backend(platform: str | None = None) -> SimpleNamespace:
    found = devices.devices(platform)
    return SimpleNamespace(platform=found[0].platform, runtime_type="fuselet", devices=found.copy)
