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
from fuselet._core.source import located, users_line

Kind = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "permute"]
Pairs = tuple[tuple[int, int], ...]  # Who sends to whom, as positions in a group.

Call = tuple[int, str]  # A checksum of the collectives that a rank is about to run, and its line.

_TICK_SECONDS = 0.25
_TOGETHER = (
    "All ranks must compute on, print and save sharded arrays together. Do that outside "
    "`if process_index() == 0`, and keep only the output inside"
)


def how_to_start(count: int) -> str:
    advice = f"or with `mpiexec -n {count}` and a call of parallel.initialize()"
    return f"Start the script with `python -m fuselet --nproc {count}`, {advice}."


def peers(pairs: Pairs, position: int) -> tuple[int | None, int | None]:
    """The position that `position` sends to in a permutation, and the one it receives from."""
    return dict(pairs).get(position), {to: sender for sender, to in pairs}.get(position)


class Job:
    """A job of this process alone. Subclasses connect the ranks' hosts by MPI or sockets."""

    def __init__(self, rank: int = 0, size: int = 1, timeout: float = 600.0) -> None:
        self.rank, self.size, self.timeout = rank, size, timeout
        self.nccl: Any = None  # The NCCL connection, if the ranks use GPUs.
        self.joined = False  # Whether `parallel.initialize` has been called.
        self.was_joined_for_script = False  # Whether `--nproc` called it, so the script need not.
        self.device: Any = None  # This rank's, if there are other ranks.
        self.line = ""  # The user's line that began the latest collectives.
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
        if (count := sum(map(len, groups))) == 1:
            return 0, 0
        if count != self.size:
            problem = f"a mesh of {count} cannot run on {self.size}."
            raise RuntimeError(located(f"{problem} {how_to_start(count)}"))
        return next((n, g.index(self.rank)) for n, g in enumerate(groups) if self.rank in g)

    def share(self, name: bytes) -> bytes:
        """Broadcast rank 0's id for the job. Call it inside `waiting`."""
        return name

    def agree(self, checksum: int) -> None:
        """End the job unless all ranks are about to run the same collectives.

        Only rank 0 waits for this. Otherwise ranks that are out of step would hang, or mix data.
        """
        self.line = str(users_line() or "an unknown line")
        with self.waiting():
            calls = self._collect((checksum, self.line))
        for rank, (other, line) in enumerate(calls):
            if other != checksum:
                problem = f"is at a collective at {self.line}, but rank {rank} is at another"
                self.fail(f"{problem} at {line}. {_TOGETHER}")

    def _collect(self, call: Call) -> Sequence[Call]:
        """On rank 0, the calls of all ranks. Elsewhere, nothing."""
        return ()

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
            self.fail(f"{complaint}, at {self.line}. {_TOGETHER}" if self.line else complaint)

        threading.Thread(target=keep_watch, name="fuselet-watch", daemon=True).start()

    def fail(self, what: str) -> NoReturn:
        """Print why this rank gives up, and end every rank."""
        sys.stdout.flush()
        message = f"fuselet: rank {self.rank} of {self.size} {what}. Ending the job."
        print(message, file=sys.__stderr__, flush=True)  # A rank may have silenced `sys.stderr`.
        self.abort()

    def abort(self) -> NoReturn:
        os._exit(1)


current = Job()
