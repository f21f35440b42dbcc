"""Collectives between GPUs, as calls of NCCL that are queued on a stream."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from fuselet._compiler.plan import Collective
from fuselet._core import job
from fuselet._core.job import Job, peers
from fuselet._core.source import located

Queue = Callable[[int, int, int], None]  # Takes the origin, the destination and a stream.

_INSTALL = "In a clone of fuselet, run: pip install '.[nccl]'"
_SUM, _BYTE = 0, 1
_TYPES = {
    "int32": 2, "uint32": 3, "int64": 4, "uint64": 5,
    "float16": 6, "float32": 7, "float64": 8, "bfloat16": 9,
}  # fmt: skip


def bindings() -> Any:
    try:
        from nccl.bindings import nccl
    except ImportError as error:
        raise ImportError(f"collectives between GPUs need NCCL. {_INSTALL}") from error
    return nccl


class Nccl:
    """The communicators of a job. Creating a communicator is a collective on the current GPU."""

    def __init__(self, members: Job, library: Any) -> None:
        self._job, self._library = members, library
        self._world: Any = None
        self._communicators: dict[Hashable, Any] = {}

    @property
    def version(self) -> tuple[int, int, int]:
        number: int = self._library.get_version()
        return number // 10_000, number // 100 % 100, number % 100

    def _communicator(self, step: Collective) -> Any:
        library, members = self._library, self._job
        group, position = members.place(step.groups)
        if self._world is None:
            with members.waiting():
                name = members.share(bytes(library.get_unique_id()))
                self._world = library.comm_init_rank(members.size, bytearray(name), members.rank)
            self._communicators[(tuple(range(members.size)),)] = self._world
        if step.groups not in self._communicators:
            with members.waiting():
                made = library.comm_split(self._world, group, position, 0)
            self._communicators[step.groups] = made
        return self._communicators[step.groups]

    def prepare(self, step: Collective) -> Queue:
        library, group, count = self._library, self._communicator(step), step.count
        nbytes = count * step.dtype.itemsize
        if step.kind in ("all_reduce", "reduce_scatter"):
            add, dtype = getattr(library, step.kind), _TYPES[step.dtype.name]
            return lambda x, y, stream: add(x, y, count, dtype, _SUM, group, stream)
        if step.kind == "all_to_all" and self.version < (2, 28):
            found = "{}.{}".format(*self.version)
            raise RuntimeError(located(f"all_to_all needs NCCL 2.28, not {found}. {_INSTALL}"))
        if step.kind != "permute":
            move = library.all_gather if step.kind == "all_gather" else library.allto_all
            return lambda x, y, stream: move(x, y, nbytes, _BYTE, group, stream)
        to, sender = peers(step.pairs, self._job.place(step.groups)[1])

        def permute(origin: int, destination: int, stream: int) -> None:
            library.group_start()
            if to is not None:
                library.send(origin, nbytes, _BYTE, to, group, stream)
            if sender is not None:
                library.recv(destination, nbytes, _BYTE, sender, group, stream)
            library.group_end()

        return permute


def link_for(step: Collective) -> Nccl:
    job.current.place(step.groups)
    if job.current.nccl is None:
        problem = "collectives on a GPU need it to be the default device at parallel.initialize()."
        raise RuntimeError(located(problem))
    link: Nccl = job.current.nccl
    return link
