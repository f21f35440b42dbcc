"""A device that stands for all ranks. Its arrays have global shapes, and hold this rank's block.

Programs are partitioned before this rank's own device compiles them, so `jit` and eager calls need
to know nothing of meshes. A replicated array is an ordinary array on the rank's own device.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from fuselet._core import job
from fuselet._core.array import Array, Concrete, as_array, on_device, to_numpy
from fuselet._core.config import Context, context, override
from fuselet._core.device import Device, Executable, Registry, default_device
from fuselet._core.interpreter import evaluator, state
from fuselet._core.mesh import Mesh, NamedSharding, PartitionSpec
from fuselet._core.primitive import Primitive
from fuselet._core.program import Program
from fuselet._core.tracer import Tracer
from fuselet._core.types import Type
from fuselet._spmd.shards import Global, Local
from fuselet._transforms.stage import single_equation, stage_closed

Layouts = Sequence[NamedSharding | None]


def for_one_rank(
    program: Program, donated: Mapping[int, int], given: Layouts
) -> tuple[Program, dict[int, int], Layouts]:
    """What this rank's device compiles, and how the outputs are then laid out."""
    from fuselet._spmd.buckets import bucketed
    from fuselet._spmd.partition import partition

    local, layouts = partition(program, given)
    inputs, outputs = local.input_types, local.output_types
    return bucketed(local), {k: n for k, n in donated.items() if inputs[k] is outputs[n]}, layouts


def block_of(array: Concrete) -> Concrete:
    """This rank's block of an array, on its own device."""
    home = array._device
    if home._local is None:
        return array
    shape = home._sharding.shard_shape(array.shape)
    return Concrete(array.type.with_shape(shape), array._data, home._local)


class MeshDevice(Device):
    _local: Device
    _sharding: NamedSharding | None

    def __init__(self, local: Device, sharding: NamedSharding | None) -> None:
        self._local, self._sharding = local, sharding
        self.platform, self.device_kind, self.id = local.platform, local.device_kind, local.id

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
        prepared: dict[Layouts, tuple[Executable, list[Device]]] = {}

        def prepare(arrays: Sequence[Concrete], given: Layouts) -> tuple[Executable, list[Device]]:
            with override(**settings):
                local, aliased, layouts = for_one_rank(program, donated, given)
                execute = self._local._compile(local, aliased)
            if checks_copies and job.current.copies:
                job.current.copies.check(arrays, program, local)
            return execute, [mesh_device(self._local, x) if x else self._local for x in layouts]

        def run(arrays: Sequence[Concrete]) -> list[Concrete]:
            given = tuple([array._device._sharding for array in arrays])
            if (ready := prepared.get(given)) is None:
                ready = prepared[given] = prepare(arrays, given)
            execute, homes = ready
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


def _resharded(x: Array, sharding: NamedSharding) -> Array:
    return Global(sharding)(Local(sharding)(x))


@lru_cache(maxsize=4096)
def _resharder(device: MeshDevice, type: Type, sharding: NamedSharding | None) -> Executable:
    assert device._sharding is not None
    wanted = sharding or NamedSharding(device._sharding.mesh, PartitionSpec())
    program = stage_closed(lambda x: [_resharded(x, wanted)], [type])
    return device._compile(program, {}, checks_copies=False)


def put_on_mesh(leaf: Any, sharding: NamedSharding) -> Array:
    """The leaf as an array with this sharding. Every rank must pass the same values."""
    sharding.shard_shape(np.shape(leaf))
    if isinstance(leaf, Tracer) or state.interpreter is not evaluator:
        return _resharded(as_array(leaf), sharding)
    if isinstance(leaf, Concrete) and isinstance(home := leaf._device, MeshDevice):
        same = home._sharding == sharding
        return leaf if same else _resharder(home, leaf.type, sharding)([leaf])[0]
    job.current.place([range(sharding.mesh.size)])
    device = default_device()
    with override(default_device=Registry.host()):
        array = as_array(leaf)
    assert isinstance(array, Concrete)
    if not sharding._cuts:
        return on_device(array, device)
    home = mesh_device(device, sharding)
    return Concrete(array.type, home._upload(to_numpy(array)), home)


def from_every_rank(values: np.ndarray) -> np.ndarray:
    """The values that each rank passes, stacked along a new first axis."""
    size = job.current.size
    rows = NamedSharding(Mesh(np.arange(size), "all"), PartitionSpec("all"))
    return np.asarray(put_on_mesh(np.broadcast_to(values, (size, *values.shape)), rows))


def barrier() -> None:
    """Wait until every rank has come here."""
    from_every_rank(np.zeros((), np.int32))


Registry.mesh_device = lambda device: mesh_device(device._local or device)
