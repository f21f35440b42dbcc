"""A job over MPI: collectives on host memory, and finding out which rank keeps the rest waiting."""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI

from fuselet._core import dtypes
from fuselet._core.job import Job, Kind, Pairs, peers

# The tags of the messages between the ranks' watches. Each holds its sender's `started`.
_ASKING, _WAITING, _LEFT = 1, 2, 3
_GRACE_SECONDS = 3.0  # For answers to arrive, and for the last collective of a rank that has left.
_FLUSH_SECONDS = 0.2  # The launcher drops the output that it has not read when a rank aborts.


def _bytes(x: np.ndarray) -> list[Any]:
    return [x.reshape(-1).view(np.uint8), MPI.BYTE]


def _named(ranks: set[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, sorted(ranks)))}"


class MpiJob(Job):
    def __init__(self, timeout: float) -> None:
        self.world = MPI.COMM_WORLD.Dup()
        super().__init__(self.world.rank, self.world.size, timeout)
        self._communicators: dict[Sequence[Sequence[int]], MPI.Comm] = {}
        self._notes = self.world.Dup()
        self._heard: dict[int, dict[int, int]] = {_WAITING: {}, _LEFT: {}}
        self._partners = set(range(self.size))  # Those that the latest collective needs.
        self._watching = threading.Lock()
        atexit.register(self._leave)

    def communicator(self, groups: Sequence[Sequence[int]]) -> MPI.Comm:
        if groups not in self._communicators:
            self._communicators[groups] = self.world.Split(*self.place(groups))
        return self._communicators[groups]

    def share(self, name: bytes) -> bytes:
        with self.waiting():
            return bytes(self.world.bcast(name))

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
        self.started += 1
        with self.waiting():
            group = self.communicator(groups)
            match kind:
                case "all_reduce":
                    group.Allreduce(sent, result)
                case "reduce_scatter":
                    group.Reduce_scatter_block(sent, result)
                case "all_gather":
                    group.Allgather(_bytes(sent), _bytes(result))
                case "all_to_all":
                    group.Alltoall(_bytes(sent), _bytes(result))
                case "permute":
                    group.Sendrecv(_bytes(sent), to, recvbuf=_bytes(result), source=sender)
        return result.astype(x.dtype, copy=False)

    def _tell(self, tag: int, ranks: Sequence[int]) -> None:
        for rank in ranks:
            self._notes.send(self.started, rank, tag)

    def _listen(self) -> None:
        status = MPI.Status()
        while self._notes.Iprobe(status=status):
            started = self._notes.recv(source=status.source, tag=status.tag)
            if status.tag != _ASKING:
                self._heard[status.tag][status.source] = started
            elif self.waited():
                self._tell(_WAITING, [status.source])

    def complaint(self) -> str | None:
        with self._watching:
            self._listen()
            # A rank that has started every call may leave while others are still working on them.
            gone = {rank for rank, started in self._heard[_LEFT].items() if started < self.started}
            if (gone := gone & self._partners) and self.waited() > _GRACE_SECONDS:
                return f"is waiting for {_named(gone)}, which has exited"
            if self.waited() <= self.timeout:
                return None
            others = set(range(self.size)) - {self.rank}
            self._tell(_ASKING, sorted(others))
            for _ in range(30):
                time.sleep(_GRACE_SECONDS / 30)
                self._listen()
            absent = others - set(self._heard[_WAITING])
            cause = _named(absent) if absent else "ranks that are all in other collectives"
            return f"waited {self.timeout:g} s for {cause}"

    def _leave(self) -> None:
        self._watching.acquire()  # For good: MPI is about to end.
        if not MPI.Is_finalized():
            self._tell(_LEFT, [rank for rank in range(self.size) if rank != self.rank])
            for rank in set(range(self.size)) - set(self._heard[_LEFT]) - {self.rank}:
                while not self._notes.Iprobe(rank, _LEFT):
                    time.sleep(0.01)
                self._notes.recv(source=rank, tag=_LEFT)

    def abort(self) -> NoReturn:
        time.sleep(_FLUSH_SECONDS)
        self.world.Abort(1)
