"""Moving trees of arrays between the host and devices, and waiting for them."""

from __future__ import annotations

import gc
from typing import Any, TypeVar

import numpy as np

from fuselet._api.devices import machine_devices
from fuselet._api.mesh_device import put_on_mesh
from fuselet._core import config, dlpack, dtypes, job, pytree
from fuselet._core.array import Array, Concrete, as_array, deleted_error, on_device, to_numpy
from fuselet._core.device import Device, default_device
from fuselet._core.mesh import NamedSharding, named
from fuselet._core.sharding import device_of
from fuselet._core.source import located
from fuselet._primitives.elementwise import convert

_Tree = TypeVar("_Tree")


def device_put(
    x: Any, device: Any = None, *, src: Any = None, donate: Any = False, may_alias: Any = None
) -> Any:
    """Put the leaves of a tree on a device, as arrays. NumPy arrays are always copied.

    Without `device`, arrays stay where they are and other leaves go to the default device. An array
    that is there already is returned itself, unless `may_alias` is False. With `donate`, an array
    that had to be copied is deleted. Each option may be a tree prefix of `x`.
    """
    leaves, structure = pytree.flatten(x)
    options = [
        pytree.broadcast_prefix(option, x, is_leaf=lambda leaf: leaf is None)
        for option in (device, src, donate, may_alias)
    ]
    return structure.unflatten(map(_put, leaves, *options))


def _put(leaf: Any, place: Any, source: Any, donate: bool, may_alias: bool | None) -> Array:
    if isinstance(place := named(place), NamedSharding):
        if place.mesh.size > 1 or getattr(leaf, "is_fully_addressable", True) is False:
            return put_on_mesh(leaf, place)
        place.shard_shape(np.shape(leaf))
        job.current.place([[0]])
        place = default_device()
    device_of(source, "src")  # An array knows its device, so `src` is only validated.
    device = device_of(place, "device")
    with config.override(default_device=device or default_device()):
        array = as_array(leaf)
    if not isinstance(array, Concrete):
        return array
    if array._data is None:
        raise deleted_error(array)
    device = device or array.device
    may_keep = array is not leaf or may_alias is not False
    if may_keep and array._device is device:
        return array
    copy = Concrete(array.type, device._upload(to_numpy(array)), device)
    if donate:
        array.delete()
    return copy


def from_dlpack(external_array: Any, device: Any = None, copy: bool | None = None) -> Array:
    """An array on the memory of another library's, which must not be written to afterwards.

    It takes anything with `__dlpack__` or `__cuda_array_interface__`. A copy is made if `copy` is
    True, or where it must be: for another `device`, a 64-bit dtype without x64, or on a GPU a
    strided or misaligned array. If `copy` is False, those are errors.
    """
    if hasattr(external_array, "__dlpack__"):
        place, number = external_array.__dlpack_device__()
        home = (
            machine_devices("cpu")[0] if place in (dlpack.CPU, dlpack.CUDA_HOST) else _gpu(number)
        )
        array = home._import_dlpack(external_array, copy)
    elif hasattr(external_array, "__cuda_array_interface__"):
        array = _gpu()._import_interface(external_array, copy)
    else:
        kind = type(external_array).__name__
        raise TypeError(located(f"a {kind} has no __dlpack__. Use numpy.asarray to copy it."))
    target, dtype = device_of(device, "device") or array.device, dtypes.canonical(array.dtype)
    if target is array.device and dtype == array.dtype:
        return array
    if copy is False:
        raise ValueError(located(f"copy is False, but {dtype} on {target} needs a copy."))
    with config.override(default_device=target):
        copied = convert(on_device(array, target), dtype)
    target._synchronize()  # The producer may write again as soon as this returns.
    return copied


def _gpu(number: int | None = None) -> Device:
    """The GPU with this id if there is one, or else the default GPU."""
    found, default = machine_devices("gpu"), default_device()
    fallback = default if default in found else found[0]
    return next((gpu for gpu in found if gpu._ordinal == number), fallback)


def device_get(x: Any) -> Any:
    """The same tree, with NumPy arrays in place of arrays. Keys stay as they are."""

    def get(leaf: Any) -> Any:
        has_values = isinstance(leaf, Array) and leaf.dtype is not dtypes.key
        return np.asarray(leaf) if has_values else leaf

    return pytree.tree_map(get, x)


def block_until_ready(x: _Tree) -> _Tree:
    """Wait until the arrays of a tree have been computed, and return the tree."""
    if isinstance(x, Concrete):
        x.block_until_ready()
        return x
    waited: set[Device] = set()
    for leaf in pytree.flatten(x)[0]:
        if isinstance(leaf, Concrete) and (leaf._device not in waited or leaf._data is None):
            waited.add(leaf.block_until_ready()._device)
    return x


def effects_barrier() -> None:
    """Wait until the callbacks and prints that were queued have run."""
    default_device()._synchronize()


def copy_to_host_async(x: _Tree) -> _Tree:
    """Call the method of that name on each array of a tree, and return the tree."""
    for leaf in pytree.flatten(x)[0]:
        if isinstance(leaf, Array):
            leaf.copy_to_host_async()
    return x


def live_arrays(platform: str | None = None) -> list[Array]:
    """The arrays that hold memory on a backend, which by default is the default one."""
    wanted = machine_devices(platform)
    arrays = (x for x in gc.get_objects() if type(x) is Concrete and hasattr(x, "_device"))
    return [x for x in arrays if x._data is not None and (x._device._local or x._device) in wanted]


def is_supported_dtype(dtype: Any) -> bool:
    """Whether arrays of a dtype can be exchanged through DLPack."""
    return dtype is not dtypes.key and np.dtype(dtype) in dlpack.CODES
