"""The processes that work together, as one of them sees the rest, and the watch it keeps on them.

Every rank runs the same collectives in the same order, so one that stops makes the others wait. A
thread notices a wait that lasts too long, and ends the job instead.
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

from fuselet._core.source import located

Kind = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "permute"]
Pairs = tuple[tuple[int, int], ...]  # Who sends to whom, as positions in a group.

_TICK_SECONDS = 0.25


def peers(pairs: Pairs, position: int) -> tuple[int | None, int | None]:
    """To whom a position sends in a permutation, and from whom it receives."""
    return dict(pairs).get(position), {to: sender for sender, to in pairs}.get(position)


class Job:
    """A job whose ranks have no link between their hosts. By default it is this process alone."""

    def __init__(self, rank: int = 0, size: int = 1, timeout: float = 600.0) -> None:
        self.rank, self.size, self.timeout = rank, size, timeout
        self.nccl: Any = None  # The link between the ranks' GPUs, if they use any.
        self.started = 0  # Calls with collectives. It grows alike on every rank.
        self._since = time.monotonic()
        self._pending: Callable[[], bool] = lambda: False

    def place(self, groups: Sequence[Sequence[int]]) -> tuple[int, int]:
        """Which of the groups this rank is in, and where in it."""
        if (count := sum(map(len, groups))) != self.size:
            advice = f"Start it with `mpiexec -n {count}`, and call parallel.initialize() first."
            raise RuntimeError(located(f"a mesh of {count} cannot run on {self.size}. {advice}"))
        return next((n, g.index(self.rank)) for n, g in enumerate(groups) if self.rank in g)

    def share(self, name: bytes) -> bytes:
        """Rank 0's name for the job. Ranks that know its address all make up the same one."""
        return name

    def exchange(
        self, kind: Kind, groups: Sequence[Sequence[int]], pairs: Pairs, x: np.ndarray, shape: Any
    ) -> np.ndarray:
        """Run a collective on host memory. Its result has the given shape."""
        self.place(groups)
        raise RuntimeError(located("collectives on the CPU need MPI: start the job with mpiexec."))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """A block that needs the other ranks."""
        before, self._since, self._pending = self._pending, time.monotonic(), lambda: True
        try:
            yield
        finally:
            self._since, self._pending = time.monotonic(), before

    def queued(self, pending: Callable[[], bool]) -> None:
        """Note work that needs the other ranks for as long as `pending()` holds."""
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
        """Say what this rank did, and end every rank."""
        sys.stdout.flush()
        sys.stderr.write(f"fuselet: rank {self.rank} of {self.size} {what}. Ending the job.\n")
        sys.stderr.flush()
        self.abort()

    def abort(self) -> NoReturn:
        os._exit(1)  # Launchers end the other ranks when one fails.


current = Job()
