"""What all the work on one GPU shares: its driver, its streams, and the lock that orders threads.

Work is queued on one main stream, so memory may be reused as soon as the host drops it.
Other streams only ever run between a fork from the main stream and a join with it.

A thread's current context must be left as it was, since PyTorch takes its current device from it.
So this GPU's context is pushed only for as long as it is needed, unless it is current already.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from fuselet._core.source import located
from fuselet._cuda.libraries.errors import CudaError

if TYPE_CHECKING:
    from fuselet._cuda.libraries.driver import Driver

_NO_CHANGE = nullcontext()


class Gpu:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.target = driver.target
        self.lock = threading.RLock()
        self.capturing = self.forked = False
        self._streams: dict[Hashable, int] = {}
        self._events: dict[Hashable, int] = {}
        self._timers: list[int] = []
        with self._pushed():
            self.stream = driver.create_stream()
            self._handover = driver.create_event()
        _gpus.add(self)

    def locked(self) -> AbstractContextManager[object]:
        """A block that holds the lock, which is re-entrant, and in which the GPU is current."""
        return self.lock if not self.forked and self.driver.is_current() else self.releasable()

    def current(self) -> AbstractContextManager[None]:
        """A block in which the GPU is current, for calls that need no lock."""
        return _NO_CHANGE if not self.forked and self.driver.is_current() else self._pushed()

    @contextmanager
    def releasable(self) -> Iterator[None]:
        """Like `locked`, but it always pushes the context, so that `released` may pop it."""
        with self._pushed(), self.lock:
            yield

    @contextmanager
    def released(self) -> Iterator[None]:
        """Inside `releasable`, give up the lock and the context while a user's callback runs."""
        self.driver.pop()
        try:
            self.lock.release()
            yield
        finally:
            self.lock.acquire()
            self.driver.push()

    def check_process(self) -> None:
        if self.forked:
            raise CudaError(
                located(
                    "this process was forked after its parent had started to use the GPU, and CUDA "
                    "does not survive a fork. Start workers with the 'spawn' method of "
                    "multiprocessing, or fork before the first array is made."
                )
            )

    @contextmanager
    def _pushed(self) -> Iterator[None]:
        self.check_process()
        if self.driver.ordinal == 0:  # To other libraries, no context means the first GPU as well.
            self.driver.adopt()
        self.driver.push()
        try:
            yield
        finally:
            self.driver.pop()

    def relaunch(self, launch: Callable[[int, int], None], parameters: int) -> None:
        """Repeat a launch that was refused, perhaps only because another context is current."""
        with self._pushed():
            launch(parameters, self.stream)

    def side_stream(self, purpose: Hashable) -> int:
        if purpose not in self._streams:
            self._streams[purpose] = self.driver.create_stream()
        return self._streams[purpose]

    def event(self, purpose: Hashable) -> int:
        if purpose not in self._events:
            self._events[purpose] = self.driver.create_event()
        return self._events[purpose]

    def time(self, launches: Sequence[Callable[[], object]]) -> list[float]:
        """Run each launch on the main stream, and return its microseconds. Hold the lock."""
        driver, events = self.driver, self._timers
        while len(events) <= len(launches):
            events.append(driver.create_event(timed=True))
        driver.record(events[0], self.stream)
        for launch, event in zip(launches, events[1:], strict=False):
            launch()
            driver.record(event, self.stream)
        driver.synchronize(self.stream)
        return list(map(driver.microseconds, events[: len(launches)], events[1:]))

    def order(self, first: int, then: int) -> None:
        """Make the later work of one stream wait for the work already queued on another."""
        self.driver.record(self._handover, first)
        self.driver.wait(then, self._handover)


_gpus: weakref.WeakSet[Gpu] = weakref.WeakSet()


def _note_fork() -> None:
    for gpu in _gpus:
        gpu.forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
