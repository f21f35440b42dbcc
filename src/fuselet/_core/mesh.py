"""Meshes of processes, each with one device, and the ways to shard an array over one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fuselet._core import job
from fuselet._core.device import Device, default_device
from fuselet._core.sharding import Sharding
from fuselet._core.source import located
from fuselet._core.types import Shape

Groups = tuple[tuple[int, ...], ...]  # All ranks, split into communicator groups.


class Mesh:
    """Ranks laid out along named axes. `devices` is an array of ranks, or of their devices.

    A mesh of any size can be traced and planned for. To run, it must hold the ranks of the job.
    """

    empty = are_all_axes_explicit = False

    def __init__(
        self, devices: Any, axis_names: str | Sequence[str], axis_types: Any = None
    ) -> None:
        grid = np.asarray(devices)
        ranks = [int(getattr(device, "process_index", device)) for device in grid.flat]
        if axis_types is not None and len(ranks) > 1:  # On one device they change no value.
            raise NotImplementedError(located("`axis_types` is not supported: use shard_map."))
        self.devices = np.reshape(ranks, grid.shape)
        self.axis_names = (axis_names,) if isinstance(axis_names, str) else tuple(axis_names)
        if not len(set(self.axis_names)) == len(self.axis_names) == grid.ndim:
            problem = f"a mesh of shape {grid.shape} needs a name of its own for each axis"
            raise ValueError(located(f"{problem}, not {self.axis_names}."))
        if sorted(ranks) != list(range(len(ranks))):
            raise ValueError(located(f"a mesh holds every rank from 0 up once, unlike {ranks}."))
        self.shape = dict(zip(self.axis_names, grid.shape, strict=True))
        self.size = len(ranks)
        self._key = tuple(self.shape.items()), tuple(ranks)

    def _position(self, name: str) -> int:
        """Where this process lies along an axis."""
        if not (found := np.argwhere(self.devices == job.current.rank)).size:
            raise ValueError(located(f"{self} has no place for rank {job.current.rank}."))
        return int(found[0, self.axis_names.index(name)])

    def _groups(self, name: str) -> Groups:
        """The groups of ranks that differ only in their position along an axis."""
        lines = np.moveaxis(self.devices, self.axis_names.index(name), -1)
        return tuple(map(tuple, lines.reshape(-1, self.shape[name]).tolist()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"Mesh({', '.join(f'{name!r}: {size}' for name, size in self.shape.items())})"


class PartitionSpec:
    """For each axis of an array, the mesh axis or axes that split it, or None."""

    UNCONSTRAINED: Any = ()  # It leaves the choice to fuselet, which does not split the axis.

    def __init__(self, *partitions: str | Sequence[str] | None) -> None:
        names = [(p,) if isinstance(p, str) else tuple(p or ()) for p in partitions]
        self.names: tuple[tuple[str, ...], ...] = tuple(names)

    def __iter__(self) -> Iterator[str | tuple[str, ...] | None]:
        return (names[0] if len(names) == 1 else names or None for names in self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def index(self, value: Any) -> int:
        """The first axis that is split in this way."""
        return tuple(self).index(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PartitionSpec) and self.names == other.names

    def __hash__(self) -> int:
        return hash(self.names)

    def __repr__(self) -> str:
        return f"P({', '.join(map(repr, self))})"


@dataclass(frozen=True)
class NamedSharding(Sharding):
    """An array split into equal blocks along the mesh axes of `spec`, and replicated otherwise."""

    mesh: Mesh = None  # type: ignore[assignment]
    spec: PartitionSpec = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if not (isinstance(self.mesh, Mesh) and isinstance(self.spec, PartitionSpec)):
            problem = "a sharding needs a Mesh and a PartitionSpec"
            raise TypeError(located(f"{problem}, not {self.mesh!r} and {self.spec!r}."))
        names = [name for _, name in self._cuts]
        if len(set(names)) < len(names) or not set(names) <= set(self.mesh.axis_names):
            raise ValueError(located(f"{self.spec} must name axes of {self.mesh}, each once."))

    @cached_property
    def _cuts(self) -> tuple[tuple[int, str], ...]:
        """The pairs (array axis, mesh axis that splits it), with the outermost split first."""
        return tuple((axis, name) for axis, names in enumerate(self.spec.names) for name in names)

    @property
    def _copied_along(self) -> list[str]:
        return [name for name in self.mesh.axis_names if all(name != n for _, n in self._cuts)]

    @property
    def is_fully_replicated(self) -> bool:  # type: ignore[override]
        return not self._cuts

    @property
    def is_fully_addressable(self) -> bool:  # type: ignore[override]
        return self.mesh.size == 1

    @property
    def device_set(self) -> set[Device]:
        """The devices of this process."""
        return {default_device()}

    @property
    def num_devices(self) -> int:
        return self.mesh.size

    def _counts(self, shape: Shape) -> list[int]:
        """The number of blocks along each axis."""
        if len(self.spec) > len(shape):
            raise ValueError(located(f"{self.spec} has more entries than {shape} has axes."))
        counts = [math.prod(self.mesh.shape[name] for name in names) for names in self.spec.names]
        return counts + [1] * (len(shape) - len(counts))

    def shard_shape(self, global_shape: Shape) -> Shape:
        pairs = list(zip(global_shape, self._counts(global_shape), strict=True))
        for axis, (size, count) in enumerate(pairs):
            if size % count:
                problem = f"axis {axis} of an array of shape {tuple(global_shape)} does not divide"
                place = f"the {count} ranks of the mesh axis {self.spec[axis]!r}"
                raise ValueError(located(f"{problem} over {place}. Pad it to a multiple."))
        return tuple(size // count for size, count in pairs)

    def _global_shape(self, shard_shape: Shape) -> Shape:
        pairs = zip(shard_shape, self._counts(shard_shape), strict=True)
        return tuple(size * count for size, count in pairs)

    def _own_block(self, values: np.ndarray) -> np.ndarray:
        """The block of a whole array that this process holds."""
        self.shard_shape(values.shape)
        for axis, name in self._cuts:
            values = np.split(values, self.mesh.shape[name], axis)[self.mesh._position(name)]
        return values
