"""A job whose ranks exchange status notes, so that a timeout can name the rank that hangs."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from fuselet._core.job import Job

ASKING, WAITING, LEFT = 1, 2, 3  # The kinds of note. Each holds its sender's `started`.
_GRACE_SECONDS = 3.0  # Time for replies to arrive, and for an exited rank's last collective.

Note = tuple[int, int, int]  # Its kind, its sender, and what it holds.


def _named(ranks: set[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, sorted(ranks)))}"


class LinkedJob(Job, ABC):
    def __init__(self, rank: int, size: int, timeout: float) -> None:
        super().__init__(rank, size, timeout)
        self._neighbours = set(range(size)) - {rank}  # The ranks that it exchanges notes with.
        self._partners = set(range(size))  # The ranks that the latest collective needs.
        self._heard: dict[int, dict[int, int]] = {WAITING: {}, LEFT: {}}
        self._watching = threading.Lock()

    @abstractmethod
    def _tell(self, kind: int, ranks: Iterable[int]) -> None:
        """Send each of the ranks a note."""

    @abstractmethod
    def _arrivals(self) -> Iterator[Note]:
        """The notes that have come since the last call."""

    def _listen(self) -> None:
        for kind, sender, started in self._arrivals():
            if kind != ASKING:
                self._heard[kind].setdefault(sender, started)
            elif self.waited():
                self._tell(WAITING, [sender])

    def complaint(self) -> str | None:
        with self._watching:
            self._listen()
            # A rank that has started every call may leave while others are still working on them.
            gone = {rank for rank, started in self._heard[LEFT].items() if started < self.started}
            if (gone := gone & self._partners) and self.waited() > _GRACE_SECONDS:
                return f"is waiting for {_named(gone)}, which has exited"
            if self.waited() <= self.timeout:
                return None
            self._tell(ASKING, self._neighbours)
            for _ in range(30):
                time.sleep(_GRACE_SECONDS / 30)
                self._listen()
            absent = self._neighbours - set(self._heard[WAITING])
            cause = _named(absent) if absent else "ranks that are waiting too"
            return f"waited {self.timeout:g} s for {cause}"
