"""Making a sharded array from each rank's own block, so that no rank ever holds all of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuselet._api.mesh_device import from_block
from fuselet._api.transfer import device_put
from fuselet._core.array import Array
from fuselet._core.mesh import NamedSharding, named
from fuselet._core.sharding import Index, Sharding
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._primitives.promotion import converted


def make_array_from_single_device_arrays(
    shape: Shape, sharding: Sharding, arrays: Sequence[Any], *, dtype: Any = None
) -> Array:
    """An array of the whole `shape`, from a list that holds only this rank's block."""
    sharding = named(sharding)
    wanted, shapes = sharding.shard_shape(tuple(shape)), list(map(np.shape, arrays))
    if shapes != [wanted]:
        problem = f"each rank has one device, which needs one block of shape {wanted}"
        raise ValueError(located(f"{problem}, not {shapes}."))
    block = arrays[0] if dtype is None else converted(arrays[0], np.dtype(dtype))
    if isinstance(sharding, NamedSharding):
        return from_block(block, sharding)
    placed: Array = device_put(block, sharding)
    return placed


def make_array_from_callback(
    shape: Shape, sharding: Sharding, data_callback: Callable[[Index], Any], dtype: Any = None
) -> Array:
    """An array of the whole `shape`. The callback takes slices, and gives this rank's block."""
    (index,) = named(sharding).addressable_devices_indices_map(tuple(shape)).values()
    block = data_callback(index)
    return make_array_from_single_device_arrays(shape, sharding, [block], dtype=dtype)


def make_array_from_process_local_data(
    sharding: Sharding, local_data: Any, global_shape: Shape | None = None
) -> Array:
    """An array from this rank's block. Along an axis that has its `global_shape`, it is whole."""
    sharding = named(sharding)
    if global_shape is None:
        global_shape = sharding._global_shape(np.shape(local_data))

    def block(index: Index) -> Any:
        axes = zip(index, np.shape(local_data), global_shape, strict=False)
        return local_data[tuple(own if n == whole else slice(None) for own, n, whole in axes)]

    return make_array_from_callback(global_shape, sharding, block)
