"""A device that stands for all ranks. Its arrays have global shapes, and hold this rank's block.

Programs are partitioned before this rank's own device compiles them, so `jit` and eager calls need
to know nothing of meshes. A replicated array is an ordinary array on the rank's own device.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from fuselet._core import job
from fuselet._core.array import Array, Concrete, as_array, block_of, on_device, to_numpy
from fuselet._core.config import Context, context, override
from fuselet._core.device import Device, Executable, Registry, default_device
from fuselet._core.interpreter import evaluator, state
from fuselet._core.mesh import Mesh, NamedSharding, PartitionSpec
from fuselet._core.primitive import Primitive
from fuselet._core.program import Program
from fuselet._core.sharding import Sharding
from fuselet._core.source import located
from fuselet._core.tracer import Tracer
from fuselet._core.types import Type
from fuselet._spmd.collectives import communication
from fuselet._spmd.shards import Constrain
from fuselet._transforms.stage import single_equation

Layouts = Sequence[NamedSharding | None]
# An executable, the devices of its results, and a checksum of its collectives if it has any.
_Prepared = tuple[Executable, list[Device], int | None]


def for_one_rank(
    program: Program, donated: Mapping[int, int], given: Layouts
) -> tuple[Program, dict[int, int], Layouts]:
    """What this rank's device compiles, and how the outputs are then laid out."""
    from fuselet._spmd.partition import partition

    local, layouts = partition(program, given)
    inputs, outputs = local.input_types, local.output_types
    return local, {k: n for k, n in donated.items() if inputs[k] is outputs[n]}, layouts


class MeshDevice(Device):
    _local: Device
    _sharding: NamedSharding | None

    def __init__(self, local: Device, sharding: NamedSharding | None) -> None:
        self._local, self._sharding = local, sharding
        self.platform, self.device_kind, self.id = local.platform, local.device_kind, local.id
        self.process_index, self._ordinal = local.process_index, local._ordinal

    def _upload(self, values: np.ndarray) -> Any:
        block = self._sharding._own_block(values) if self._sharding else values
        return self._local._upload(block)

    def _upload_ahead(self, arrays: Sequence[np.ndarray]) -> Callable[[], list[Any]]:
        """The arrays are this rank's blocks."""
        return self._local._upload_ahead(arrays)

    def _download(self, data: Any, type: Type) -> np.ndarray:
        """This all-gathers the blocks, so all ranks must call it."""
        (whole,) = _resharder(self, type, None)([Concrete(type, data, self)])
        return to_numpy(whole)

    def _compile(
        self, program: Program, donated: Mapping[int, int], checks_copies: bool = True
    ) -> Executable:
        settings = vars(context().settings)
        prepared: dict[tuple[Device, ...], _Prepared] = {}

        def prepare(arrays: Sequence[Concrete]) -> _Prepared:
            given = [array._device._sharding for array in arrays]
            with override(**settings):
                local, aliased, layouts = for_one_rank(program, donated, given)
                for mesh in {x.mesh for x in layouts if x}:
                    job.current.place([range(mesh.size)])
                execute = self._local._compile(local, aliased)
            homes = [mesh_device(self._local, x) if x else self._local for x in layouts]
            if not (collectives := "\n".join(communication(local))):
                return execute, homes, None
            if checks_copies and job.current.copies:
                job.current.copies.check(arrays, program)
            return execute, homes, zlib.crc32(collectives.encode())

        def run(arrays: Sequence[Concrete]) -> list[Concrete]:
            places = tuple([array._device for array in arrays])
            if (ready := prepared.get(places)) is None:
                ready = prepared[places] = prepare(arrays)
            execute, homes, checksum = ready
            if checksum is not None:
                job.current.agree(checksum)
            blocks = list(map(block_of, arrays))
            for position in donated:  # A buffer is reused only if a single array refers to it.
                if blocks[position] is not arrays[position]:
                    arrays[position].delete()
            triples = zip(program.output_types, execute(blocks), homes, strict=True)
            return [Concrete(type, y._data, home) for type, y, home in triples]

        return run

    def _apply(self, primitive: Primitive, operands: Sequence[Concrete]) -> Sequence[Concrete]:
        return _applying(self, primitive, context(), *[x.type for x in operands])(operands)

    def _synchronize(self) -> None:
        self._local._synchronize()

    def _array_interface(self, array: Concrete) -> dict[str, Any]:
        raise AttributeError("a sharded array has no __cuda_array_interface__.")

    def __repr__(self) -> str:
        return repr(self._sharding)


@cache
def mesh_device(local: Device, sharding: NamedSharding | None = None) -> MeshDevice:
    return MeshDevice(local, sharding)


@lru_cache(maxsize=4096)
def _applying(device: MeshDevice, primitive: Primitive, _: Context, *types: Type) -> Executable:
    return device._compile(single_equation(primitive, types), {})


@lru_cache(maxsize=4096)
def _resharder(device: MeshDevice, type: Type, sharding: NamedSharding | None) -> Executable:
    assert device._sharding is not None
    wanted = sharding or NamedSharding(device._sharding.mesh, PartitionSpec())
    return device._compile(single_equation(Constrain(wanted), [type]), {}, checks_copies=False)


def device_for(sharding: Sharding | None) -> Device:
    """The home of arrays with a sharding. Unless that splits them, it is this rank's own device."""
    if not isinstance(sharding, NamedSharding):
        return default_device()
    job.current.place([range(sharding.mesh.size)])
    is_split = sharding.mesh.size > 1 and sharding._cuts
    return mesh_device(default_device(), sharding) if is_split else default_device()


def put_on_mesh(leaf: Any, sharding: NamedSharding) -> Array:
    """The leaf as an array with this sharding. Every rank must pass the same values."""
    sharding.shard_shape(np.shape(leaf))
    if isinstance(leaf, Tracer) or state.interpreter is not evaluator:
        return Constrain(sharding)(as_array(leaf)) if sharding.mesh.size > 1 else as_array(leaf)
    if isinstance(leaf, Concrete) and isinstance(home := leaf._device, MeshDevice):
        same = home._sharding == sharding
        return leaf if same else _resharder(home, leaf.type, sharding)([on_device(leaf, home)])[0]
    home = device_for(sharding)
    with override(default_device=Registry.host()):
        array = as_array(leaf)
    assert isinstance(array, Concrete)
    if not isinstance(home, MeshDevice):
        return on_device(array, home)
    if array._device is home._local:
        return _resharder(home, array.type, sharding)([on_device(array, home)])[0]
    return Concrete(array.type, home._upload(to_numpy(array)), home)


def from_block(block: Any, sharding: NamedSharding) -> Concrete:
    """The array with this sharding of which this rank has the given block."""
    if not isinstance(array := as_array(block), Concrete):
        raise TypeError(located("a traced block makes no whole array. Use shard_map."))
    home, type = device_for(sharding), array.type.with_shape(sharding._global_shape(array.shape))
    return Concrete(type, on_device(array, default_device())._data, home)


def from_every_rank(values: np.ndarray) -> np.ndarray:
    """The values that each rank passes, bit for bit, stacked along a new first axis."""
    size = job.current.size
    rows = NamedSharding(Mesh(np.arange(size), "all"), PartitionSpec("all"))
    own = np.ascontiguousarray(values).reshape(1, values.size).view(np.uint8)
    return np.array(from_block(own, rows)).view(values.dtype).reshape(size, *values.shape)


def barrier() -> None:
    """Wait until every rank has come here."""
    from_every_rank(np.zeros((), np.int32))


Registry.mesh_device = lambda device: mesh_device(device._local or device)
