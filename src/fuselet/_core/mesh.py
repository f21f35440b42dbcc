"""Meshes of processes, each with one device, and the ways to shard an array over one."""

from __future__ import annotations

import math
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, Self

import numpy as np

from fuselet._core import config, job
from fuselet._core.device import Device, default_device, device_of_rank
from fuselet._core.sharding import Index, Sharding, SingleDeviceSharding
from fuselet._core.source import located
from fuselet._core.types import Shape

Groups = tuple[tuple[int, ...], ...]  # All ranks, split into communicator groups.


class AxisType(Enum):
    """JAX's kinds of mesh axis. Shardings propagate along all of them as along `Auto` ones."""

    Auto = 1
    Explicit = 2
    Manual = 3


def misfit(shape: Sequence[int], count: int) -> Exception:
    problem = f"a mesh of shape {tuple(shape)} does not fit {count} ranks."
    return ValueError(located(f"{problem} {job.how_to_start(math.prod(shape))}"))


class Mesh:
    """Ranks laid out along named axes. `devices` is an array of ranks, or of their devices.

    A mesh of any size can be traced and planned for. To run, it must hold all the ranks of the job,
    or only one. In a `with` statement, it is the current mesh.
    """

    _types: tuple[AxisType, ...] | None = None

    def __init__(self, devices: Any, axis_names: Any, axis_types: Any = None) -> None:
        grid = np.asarray(devices)
        ranks = [int(getattr(device, "process_index", device)) for device in grid.flat]
        ranks = [0] if len(ranks) == 1 else ranks  # Such a mesh is each rank's own device.
        self.axis_names = (axis_names,) if isinstance(axis_names, str) else tuple(axis_names)
        if not len(set(self.axis_names)) == len(self.axis_names) == grid.ndim:
            problem = f"a mesh of shape {grid.shape} needs a name of its own for each axis"
            raise ValueError(located(f"{problem}, not {self.axis_names}."))
        if sorted(ranks) != list(range(len(ranks))):
            problem = f"a mesh holds every rank from 0 up once, unlike {ranks}."
            raise ValueError(located(f"{problem} {job.how_to_start(len(ranks))}"))
        if axis_types is not None:
            self._types = (axis_types,) if isinstance(axis_types, AxisType) else tuple(axis_types)
        self.shape = dict(zip(self.axis_names, grid.shape, strict=True))
        self.size = len(ranks)
        self._key = tuple(self.shape.items()), tuple(ranks)

    @property
    def axis_sizes(self) -> tuple[int, ...]:
        """The size of each axis."""
        return tuple(self.shape.values())

    @property
    def axis_types(self) -> tuple[AxisType, ...]:
        """The kinds of axis that it was made with."""
        return self._types or (AxisType.Auto,) * len(self.shape)

    @property
    def are_all_axes_auto(self) -> bool:
        """Whether it has axes, and all are `Auto`."""
        return set(self.axis_types) == {AxisType.Auto}

    @property
    def are_all_axes_explicit(self) -> bool:
        """Whether it has axes, and all are `Explicit`."""
        return set(self.axis_types) == {AxisType.Explicit}

    @property
    def empty(self) -> bool:
        """Whether it has no axes."""
        return not self.shape

    @property
    def abstract_mesh(self) -> Mesh:
        """The mesh itself, which refers to devices only by their ranks."""
        return self

    @property
    def devices(self) -> np.ndarray:
        """The grid of its devices."""
        ranks = self._key[1] if self.size > 1 else [job.current.rank]
        return np.array(list(map(device_of_rank, ranks))).reshape(self.axis_sizes)

    @property
    def local_devices(self) -> list[Device]:
        """This process's device."""
        return [device_of_rank(job.current.rank)]

    @property
    def _ranks(self) -> np.ndarray:
        return np.reshape(self._key[1], self.axis_sizes)

    def _position(self, name: Hashable) -> int:
        """Where this process lies along an axis."""
        if self.size == 1:
            return 0
        if not (found := np.argwhere(self._ranks == job.current.rank)).size:
            raise ValueError(located(f"{self} has no place for rank {job.current.rank}."))
        return int(found[0, self.axis_names.index(name)])

    def _groups(self, name: Hashable) -> Groups:
        """The groups of ranks that differ only in their position along an axis."""
        lines = np.moveaxis(self._ranks, self.axis_names.index(name), -1)
        return tuple(map(tuple, lines.reshape(-1, self.shape[name]).tolist()))

    def __enter__(self) -> Self:
        _entered.scopes.append(scope := config.override(current_mesh=self))
        scope.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        _entered.scopes.pop().__exit__(None, None, None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key[0])

    def __repr__(self) -> str:
        return f"Mesh({', '.join(f'{name!r}: {size}' for name, size in self.shape.items())})"


class AbstractMesh(Mesh):
    """A mesh of these sizes, with the ranks in row-major order. Planning for it needs no job."""

    def __init__(self, axis_sizes: Sequence[int], axis_names: Any, axis_types: Any = None) -> None:
        super().__init__(
            np.arange(math.prod(axis_sizes)).reshape(axis_sizes), axis_names, axis_types
        )


class _Entered(threading.local):
    def __init__(self) -> None:
        self.scopes: list[AbstractContextManager[None]] = []


_entered = _Entered()


class _Choice(Enum):
    UNCONSTRAINED = 1

    def __repr__(self) -> str:
        return self.name


class PartitionSpec:
    """For each axis of an array, the mesh axis or axes that split it, or None."""

    UNCONSTRAINED: Any = _Choice.UNCONSTRAINED  # In a constraint, it leaves an axis to propagation.
    _unconstrained: tuple[int, ...] = ()

    def __init__(self, *partitions: str | Sequence[str] | None) -> None:
        self._unconstrained = tuple(k for k, p in enumerate(partitions) if p is self.UNCONSTRAINED)
        given = (None if p is self.UNCONSTRAINED else p for p in partitions)
        names = [(p,) if isinstance(p, str) else tuple(p or ()) for p in given]
        self.names: tuple[tuple[str, ...], ...] = tuple(names)

    def __iter__(self) -> Iterator[str | tuple[str, ...] | None]:
        for axis, names in enumerate(self.names):
            entry = names[0] if len(names) == 1 else names or None
            yield self.UNCONSTRAINED if axis in self._unconstrained else entry

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def index(self, value: Any) -> int:
        """The first axis that is split in this way."""
        return tuple(self).index(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PartitionSpec) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return f"P({', '.join(map(repr, self))})"


Sharding.spec = PartitionSpec()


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
        return all(self.mesh.shape[name] == 1 for _, name in self._cuts)

    @property
    def is_fully_addressable(self) -> bool:  # type: ignore[override]
        return self.mesh.size == 1

    @property
    def device_set(self) -> set[Device]:
        return set(self.mesh.devices.flat)

    def devices_indices_map(self, global_shape: Shape) -> dict[Device, Index]:
        sizes, indices = self.shard_shape(global_shape), {}
        for place, device in np.ndenumerate(self.mesh.devices):
            at = [0] * len(sizes)
            for axis, name in self._cuts:
                at[axis] = (
                    at[axis] * self.mesh.shape[name] + place[self.mesh.axis_names.index(name)]
                )
            indices[device] = tuple(
                slice(None) if size == whole else slice(k * size, (k + 1) * size)
                for k, size, whole in zip(at, sizes, global_shape, strict=True)
            )
        return indices

    def update(self, **changes: Any) -> NamedSharding:
        """A copy with another `mesh` or `spec`."""
        return replace(self, **changes)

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


def named(sharding: Any) -> Any:
    """What an argument stands for: a `PartitionSpec` is a sharding on the current mesh."""
    sharding = getattr(sharding, "_as_sharding", sharding)
    if not isinstance(sharding, PartitionSpec):
        return sharding
    if (mesh := config.context().current_mesh) is not None:
        return NamedSharding(mesh, sharding)
    if job.current.size == 1:  # There is only one way to place anything.
        return SingleDeviceSharding(default_device())
    advice = "Call set_mesh(mesh) first, or give a NamedSharding."
    raise RuntimeError(located(f"{sharding} needs a mesh, but none is current. {advice}"))
