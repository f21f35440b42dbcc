"""What a backend must provide. The core knows devices only through this class.

A device keeps an array's values in a `data` object of its own choice, which is opaque to others.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from fuselet._core import job
from fuselet._core.config import context
from fuselet._core.dtypes import DType, storage
from fuselet._core.types import Type

if TYPE_CHECKING:
    from fuselet._core.array import Concrete
    from fuselet._core.primitive import Primitive
    from fuselet._core.program import Program

# Takes one array per input of a program, each on the device and of the input's type.
Executable = Callable[[Sequence["Concrete"]], Sequence["Concrete"]]


class Device(ABC):
    """A place where arrays live and programs run: the CPU or one GPU. `devices()` lists them."""

    platform: str
    device_kind: str
    id: int = 0
    process_index: int = 0
    _ordinal: int = 0  # Its number on this machine. In a job of several ranks, `id` is its rank.
    _local: Device | None = None  # For a `MeshDevice`, this rank's real device.
    _sharding: Any = None  # For a `MeshDevice`, the sharding of its arrays.

    # These share memory with other libraries.
    _dlpack_kind: int
    _export_dlpack: Callable[..., Any]  # Takes an array, and the options of `__dlpack__`.
    _import_dlpack: Callable[[Any, bool | None], Concrete]  # Takes a foreign array, and `copy`.
    _array_interface: Callable[[Concrete], dict[str, Any]]
    _import_interface: Callable[[Any, bool | None], Concrete]

    @abstractmethod
    def _upload(self, values: np.ndarray) -> Any:
        """Data holding a copy of `values`, which the caller may change as soon as this returns."""

    @abstractmethod
    def _download(self, data: Any, type: Type) -> np.ndarray:
        """The values of `data`, read-only, once they are ready."""

    @abstractmethod
    def _compile(self, program: Program, donated: Mapping[int, int]) -> Executable:
        """Compile a program. `donated` maps an input to the output that may reuse its buffer.

        The executable never deletes a donated array. Its caller does that afterwards.
        """

    @abstractmethod
    def _apply(self, primitive: Primitive, operands: Sequence[Concrete]) -> Sequence[Concrete]:
        """Run a single primitive."""

    def _executable(self, program: Program, donated: Mapping[int, int]) -> Executable:
        """As `_compile`, with the checks of values that the settings ask for."""
        program = program.finished()
        if program.named_axes and not self._local:
            return Registry.mesh_device(self)._executable(program, donated)
        if context().checks_values:
            return Registry.compile_checked(self, program)
        return self._compile(program, donated)

    def _scalar(self, bits: bytes, dtype: DType) -> Any:
        """As `_upload`, for a Python number that no array will own; the data may be shared."""
        return self._upload(np.ndarray((), storage(dtype), bits))

    def _part(self, data: Any, offset: int, nbytes: int) -> Any:
        """Data that share a run of the bytes of other data, or None if they must be copied."""
        return None

    def _upload_ahead(self, arrays: Sequence[np.ndarray]) -> Callable[[], list[Any]]:
        """Start uploads from any thread. Call the result exactly once to get their data."""
        return [self._upload(values) for values in arrays].copy

    def _synchronize(self) -> None:  # noqa: B027 (a device that never runs ahead needs nothing)
        """Wait for all the work that was queued."""

    def memory_stats(self) -> dict[str, int] | None:
        """Figures on the memory in use, by name, or None if the device keeps none."""
        return None

    def __str__(self) -> str:
        return f"{self.platform}:{self.id}"

    def __repr__(self) -> str:
        return f"{self.platform.capitalize()}Device(id={self.id})"


class _Unplaced(Device):
    """The home of literals, whose data are NumPy arrays. It runs nothing."""

    platform = device_kind = "unplaced"

    def _download(self, data: np.ndarray, type: Type) -> np.ndarray:
        return Registry.host()._download(data, type)

    def _refuse(self, *arguments: Any) -> Any:
        raise NotImplementedError

    _upload = _compile = _apply = _refuse  # type: ignore[assignment]


unplaced: Device = _Unplaced()


class RemoteDevice(_Unplaced):
    """Another rank's device. As a place for an array, it stands for this rank's own."""

    def __init__(self, rank: int, like: Device) -> None:
        self.platform, self.device_kind = like.platform, like.device_kind
        self.id = self.process_index = rank


_remote = cache(RemoteDevice)


def device_of_rank(rank: int) -> Device:
    own: Device = job.current.device or default_device()
    return own if rank == job.current.rank else _remote(rank, own)


def own_device(device: Device) -> Device:
    return device_of_rank(job.current.rank) if isinstance(device, RemoteDevice) else device


class Registry:
    """Hooks that `_api` fills in, since it is the lowest layer that knows both backends."""

    host: Callable[[], Device]
    default: Callable[[], Device]
    mesh_device: Callable[[Device], Device]  # The `MeshDevice` that wraps a device.
    compile_checked: Callable[[Device, Program], Executable]
    apply_checked: Callable[[Device, Primitive, Sequence[Concrete]], Sequence[Concrete]]


def default_device() -> Device:
    device: Device | None = context().default_device
    return device or Registry.default()
