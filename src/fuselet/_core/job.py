"""This process's view of a distributed job, and a watchdog for its collectives.

Every rank runs the same collectives in the same order, so one that stops makes the others hang. The
watchdog thread notices a wait that lasts too long, and ends the job instead.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NoReturn

import numpy as np

from fuselet._core.launch import find_launch
from fuselet._core.source import located

Kind = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "permute"]
Pairs = tuple[tuple[int, int], ...]  # Who sends to whom, as positions in a group.

_TICK_SECONDS = 0.25


def peers(pairs: Pairs, position: int) -> tuple[int | None, int | None]:
    """The position that `position` sends to in a permutation, and the one it receives from."""
    return dict(pairs).get(position), {to: sender for sender, to in pairs}.get(position)


class Job:
    """A job of this process alone. Subclasses connect the ranks' hosts by MPI or sockets."""

    def __init__(self, rank: int = 0, size: int = 1, timeout: float = 600.0) -> None:
        self.rank, self.size, self.timeout = rank, size, timeout
        self.nccl: Any = None  # The NCCL connection, if the ranks use GPUs.
        self.joined = False  # Whether `parallel.initialize` has been called.
        self.copies: Any = None  # Checks that replicated arrays are equal on all ranks.
        self.started = 0  # How many waits have begun. It grows in step on every rank.
        self._since = time.monotonic()
        self._pending: Callable[[], bool] = lambda: False

    def place(self, groups: Sequence[Sequence[int]]) -> tuple[int, int]:
        """The index of this rank's group, and its position in that group."""
        if not self.joined and (launch := find_launch(os.environ)).size > 1:
            raise RuntimeError(
                located(
                    f"this process was launched as rank {launch.rank} of {launch.size}, but has "
                    "not joined the others, so each would compute on its own. Call "
                    "parallel.initialize() first. If the processes are meant to be separate runs, "
                    "call parallel.initialize(num_processes=1, process_id=0)."
                )
            )
        if (count := sum(map(len, groups))) != self.size:
            advice = f"Start it with `mpiexec -n {count}`, and call parallel.initialize() first."
            if count == 1:
                advice = "Use make_mesh([process_count()], ...): devices() lists no other rank."
            raise RuntimeError(located(f"a mesh of {count} cannot run on {self.size}. {advice}"))
        return next((n, g.index(self.rank)) for n, g in enumerate(groups) if self.rank in g)

    def share(self, name: bytes) -> bytes:
        """Broadcast rank 0's id for the job. Call it inside `waiting`."""
        return name

    def exchange(
        self, kind: Kind, groups: Sequence[Sequence[int]], pairs: Pairs, x: np.ndarray, shape: Any
    ) -> np.ndarray:
        """Run a collective on host memory. Its result has the given shape."""
        self.place(groups)
        raise RuntimeError(located("collectives on the CPU need MPI: start the job with mpiexec."))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Mark a block that waits for other ranks, so that the watchdog times it."""
        self.started += 1
        before, self._since, self._pending = self._pending, time.monotonic(), lambda: True
        try:
            yield
        finally:
            self._since, self._pending = time.monotonic(), before

    def queued(self, pending: Callable[[], bool]) -> None:
        """Have the watchdog time an asynchronous collective for as long as `pending()` is true."""
        self._since, self._pending = time.monotonic(), pending

    def waited(self) -> float:
        """For how many seconds this rank has been waiting for others."""
        return time.monotonic() - self._since if self._pending() else 0.0

    def complaint(self) -> str | None:
        """Why the job cannot go on, if it cannot."""
        late = self.waited() > self.timeout
        return f"waited {self.timeout:g} s for a collective that never ended" if late else None

    def watch(self) -> None:
        def keep_watch() -> None:
            while not (complaint := self.complaint()):
                time.sleep(_TICK_SECONDS)
            self.fail(complaint)

        threading.Thread(target=keep_watch, name="fuselet-watch", daemon=True).start()

    def fail(self, what: str) -> NoReturn:
        """Print why this rank gives up, and end every rank."""
        sys.stdout.flush()
        sys.stderr.write(f"fuselet: rank {self.rank} of {self.size} {what}. Ending the job.\n")
        sys.stderr.flush()
        self.abort()

    def abort(self) -> NoReturn:
        os._exit(1)


current = Job()
