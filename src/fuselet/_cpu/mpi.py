"""A job over MPI: collectives on host memory, and notes between any two ranks."""

from __future__ import annotations

import atexit
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI

from fuselet._core import dtypes
from fuselet._core.job import Call, Kind, Pairs, peers
from fuselet._cpu.linked import LEFT, LinkedJob, Note

_MESSAGE_BYTES = 2**30  # Before MPI 4, and so in Open MPI, a count is a 32-bit int.
_FLUSH_SECONDS = 0.2  # The launcher drops the output that it has not read when a rank aborts.


def _bytes(x: np.ndarray) -> list[Any]:
    return [x.reshape(-1).view(np.uint8), MPI.BYTE]


def _pieces(sent: np.ndarray, result: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Contiguous chunks of both arrays that each fit in a message. `count` is elements per rank.

    Each chunk of the result is copied into place when the caller asks for the next.
    """
    sent, result = sent.reshape(-1, count), result.reshape(-1, count)
    width = _MESSAGE_BYTES // (max(len(sent), len(result)) * sent.itemsize)
    for start in range(0, count, width):
        place = result[:, start : start + width]
        received = np.ascontiguousarray(place)
        yield np.ascontiguousarray(sent[:, start : start + width]), received
        if received is not place:
            place[...] = received


class MpiJob(LinkedJob):
    def __init__(self, timeout: float) -> None:
        self.world = MPI.COMM_WORLD.Dup()
        super().__init__(self.world.rank, self.world.size, timeout)
        self._communicators: dict[Sequence[Sequence[int]], MPI.Comm] = {}
        self._notes, self._calls = self.world.Dup(), self.world.Dup()
        atexit.register(self._leave)

    def communicator(self, groups: Sequence[Sequence[int]]) -> MPI.Comm:
        if groups not in self._communicators:
            self._communicators[groups] = self.world.Split(*self.place(groups))
        return self._communicators[groups]

    def share(self, name: bytes) -> bytes:
        return bytes(self.world.bcast(name))

    def _collect(self, call: Call) -> Sequence[Call]:
        self._partners = set(range(self.size))
        return self._calls.gather(call) or ()

    def exchange(
        self, kind: Kind, groups: Sequence[Sequence[int]], pairs: Pairs, x: np.ndarray, shape: Any
    ) -> np.ndarray:
        adds = kind in ("all_reduce", "reduce_scatter")
        sent = np.ascontiguousarray(x, dtypes.widened(x.dtype) if adds else x.dtype)
        result = np.zeros(shape, sent.dtype)
        number, position = self.place(groups)
        to, sender = (MPI.PROC_NULL if peer is None else peer for peer in peers(pairs, position))
        members = enumerate(groups[number])
        self._partners = {rank for n, rank in members if kind != "permute" or n in (to, sender)}
        rows = len(groups[number]) if kind in ("reduce_scatter", "all_to_all") else 1
        with self.waiting():
            group = self.communicator(groups)
            for given, taken in _pieces(sent, result, sent.size // rows):
                match kind:
                    case "all_reduce":
                        group.Allreduce(given, taken)
                    case "reduce_scatter":
                        group.Reduce_scatter_block(given, taken)
                    case "all_gather":
                        group.Allgather(_bytes(given), _bytes(taken))
                    case "all_to_all":
                        group.Alltoall(_bytes(given), _bytes(taken))
                    case "permute":
                        group.Sendrecv(_bytes(given), to, recvbuf=_bytes(taken), source=sender)
        return result.astype(x.dtype, copy=False)

    def _tell(self, kind: int, ranks: Iterable[int]) -> None:
        for rank in ranks:
            self._notes.send(self.started, rank, kind)

    def _arrivals(self) -> Iterator[Note]:
        status = MPI.Status()
        while self._notes.Iprobe(status=status):
            yield status.tag, status.source, self._notes.recv(source=status.source, tag=status.tag)

    def _leave(self) -> None:
        self._watching.acquire()  # Never released, so the watchdog stops before MPI is finalised.
        if not MPI.Is_finalized():
            self._tell(LEFT, self._neighbours)
            for rank in self._neighbours - set(self._heard[LEFT]):
                while not self._notes.Iprobe(rank, LEFT):
                    time.sleep(0.01)
                self._notes.recv(source=rank, tag=LEFT)

    def abort(self) -> NoReturn:
        time.sleep(_FLUSH_SECONDS)
        self.world.Abort(1)
