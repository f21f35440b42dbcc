"""Stands in for nccl4py's bindings: the same calls on raw addresses, carried by MPI.

As NCCL demands, the ranks of a call must all launch it directly, or all from the same capture.
"""

import ctypes
from collections import Counter

import ml_dtypes
import numpy as np
from mpi4py import MPI

from simulator.errors import require

_DTYPES = {1: np.uint8, 2: np.int32, 3: np.uint32, 4: np.int64, 5: np.uint64}
_DTYPES |= {6: np.float16, 7: np.float32, 8: np.float64, 9: ml_dtypes.bfloat16}
_DISAGREEMENT = "the ranks did not capture this call together"


def _view(address, count, datatype):
    dtype = np.dtype(_DTYPES[datatype])
    return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(address), dtype)


def _ranges(*views):
    return [(view.ctypes.data, view.nbytes) for view in views]


class Nccl:
    def __init__(self, driver):
        self._driver, self._group = driver, None
        self._captured = Counter()  # Calls, for each communicator or each pair of its ranks.

    def get_version(self):
        return 22809

    def get_unique_id(self):
        return np.random.default_rng(MPI.COMM_WORLD.rank).bytes(128)

    def comm_init_rank(self, nranks, comm_id, rank):
        self._driver.forbid_in_capture("make a communicator")
        require(len(set(MPI.COMM_WORLD.allgather(bytes(comm_id)))) == 1, "the ranks' ids differ")
        require(nranks == MPI.COMM_WORLD.size, "a communicator lacks some ranks")
        return MPI.COMM_WORLD.Split(0, rank)

    def comm_split(self, comm, color, key, config):
        self._driver.forbid_in_capture("make a communicator")
        return comm.Split(color, key)

    def _origin(self, stream, parties):
        """0 for a direct launch, or else the number of this call among those captured."""
        graph = self._driver.graph_of(stream)
        require(not (graph and graph.is_body), "a conditional node cannot hold NCCL's nodes")
        self._captured[parties] += bool(graph)
        return self._captured[parties] if graph else 0

    def _submit(self, stream, comm, work, x, y):
        origin = self._origin(stream, id(comm))

        def checked():
            require(len(set(comm.allgather(origin))) == 1, _DISAGREEMENT)
            work(x, y)

        self._driver.submit(stream, "nccl", checked, *_ranges(x, y))

    def _add(self, comm, function, x, y, op, stream):
        require(op == 0, "only sums are simulated")

        def work(x, y):
            total = np.empty(y.shape, np.float32 if x.itemsize == 2 else x.dtype)
            function(x.astype(total.dtype), total)
            y[:] = total

        self._submit(stream, comm, work, x, y)

    def all_reduce(self, sendbuff, recvbuff, count, datatype, op, comm, stream):
        x, y = (_view(address, count, datatype) for address in (sendbuff, recvbuff))
        self._add(comm, comm.Allreduce, x, y, op, stream)

    def reduce_scatter(self, sendbuff, recvbuff, recvcount, datatype, op, comm, stream):
        x = _view(sendbuff, recvcount * comm.size, datatype)
        self._add(
            comm, comm.Reduce_scatter_block, x, _view(recvbuff, recvcount, datatype), op, stream
        )

    def all_gather(self, sendbuff, recvbuff, sendcount, datatype, comm, stream):
        y = _view(recvbuff, sendcount * comm.size, datatype)
        self._submit(stream, comm, comm.Allgather, _view(sendbuff, sendcount, datatype), y)

    def allto_all(self, sendbuff, recvbuff, count, datatype, comm, stream):
        x, y = (_view(address, count * comm.size, datatype) for address in (sendbuff, recvbuff))
        self._submit(stream, comm, comm.Alltoall, x, y)

    def group_start(self):
        self._group = []

    def send(self, sendbuff, count, datatype, peer, comm, stream):
        self._transfer(True, _view(sendbuff, count, datatype), peer, comm, stream)

    def recv(self, recvbuff, count, datatype, peer, comm, stream):
        self._transfer(False, _view(recvbuff, count, datatype), peer, comm, stream)

    def _transfer(self, sends, view, peer, comm, stream):
        origin = np.array([self._origin(stream, (id(comm), sends, peer))])
        self._group.append((comm.Isend if sends else comm.Irecv, view, origin, peer, stream))

    def group_end(self):
        calls, self._group = self._group, None

        def work():
            # The sender's origin travels ahead of its data, and replaces the receiver's copy.
            told = [origin.copy() for _, _, origin, *_ in calls]
            pairs = list(zip(calls, told, strict=True))
            MPI.Request.Waitall(
                [start(x, peer) for (start, view, _, peer, _), own in pairs for x in (own, view)]
            )
            require(all(call[2] == origin for call, origin in pairs), _DISAGREEMENT)

        if calls:
            self._driver.submit(calls[0][4], "nccl", work, *_ranges(*(call[1] for call in calls)))
