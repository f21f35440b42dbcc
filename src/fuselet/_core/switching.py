"""How soon a thread gets the interpreter's lock back while another one runs Python."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS = 1e-4
_changing = threading.Lock()


@contextmanager
def quick_switches() -> Iterator[None]:
    """By default, a thread waits 5 ms after each call into C. That is too long for many calls."""
    with _changing:
        before = sys.getswitchinterval()
        try:
            sys.setswitchinterval(min(before, _SECONDS))
            yield
        finally:
            sys.setswitchinterval(before)
