"""Replacing a file atomically, by way of a partial file beside it.

A writer holds a lock for as long as its partial file exists, and the system drops the lock when the
writer dies. So a partial file whose lock is free was left by a killed save.
"""

from __future__ import annotations

import errno
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":  # On Windows, nobody can remove a file that its writer has open.
    import fcntl

_PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial", re.DOTALL)
_DAY_SECONDS = 24 * 60 * 60


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of what `path` leads to once all of it is on the disk."""
    _check_replaceable(path)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    stem = path.name[:50]
    _remove_stale(path.parent, stem)
    partial = path.with_name(f".{stem}.{os.urandom(4).hex()}.partial")
    try:
        with _lock_of(partial).open("xb") as lock:
            with suppress(OSError):  # Without locks, no partial file is treated as stale either.
                _acquire(lock)
            with partial.open("xb") as file:
                with suppress(OSError):
                    shutil.copymode(path, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        _remove(partial)


def _check_replaceable(path: Path) -> None:
    """Renaming would replace a pipe, a device or a write-protected file like any other."""
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(path.stat().st_mode):
            code = errno.EISDIR if path.is_dir() else errno.EINVAL
            raise OSError(code, "it is not a regular file, so give another name")
        if not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, "it is write-protected")


def _remove_stale(folder: Path, stem: str) -> None:
    """Other files' partials get a day, since some cluster file systems lock per machine."""
    for partial in folder.glob(".*.partial"):
        with suppress(OSError):
            name, age = _PARTIAL.fullmatch(partial.name), time.time() - partial.stat().st_mtime
            if name and (name[1] == stem or age > _DAY_SECONDS):
                with suppress(FileNotFoundError), _lock_of(partial).open("r+b") as lock:
                    _acquire(lock)
                _remove(partial)


def _lock_of(partial: Path) -> Path:
    """A file of its own, since over SMB a locked file cannot be opened again to be checked."""
    return partial.with_suffix(".lock")


def _acquire(lock: BinaryIO) -> None:
    if sys.platform != "win32":
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove(partial: Path) -> None:
    partial.unlink(missing_ok=True)
    _lock_of(partial).unlink(missing_ok=True)
