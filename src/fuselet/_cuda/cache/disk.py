"""A cache on disk, which processes share. A failure to read or write counts as a miss.

Each entry is one file that starts with a checksum and is put in place by a rename, so a reader
never trusts a file that is half written or cut short.
"""

from __future__ import annotations

import hashlib
import os
import threading
from contextlib import suppress
from pathlib import Path

from fuselet._core.environment import preferences

_CHECKSUM_BYTES = 16
_SUFFIX = ".entry"
_DEFAULT_LIMIT = 2**30


def _checksum(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_CHECKSUM_BYTES).digest()


def digest(*parts: object) -> str:
    """A key made from values whose `repr` is the same in every process."""
    return _checksum(repr(parts).encode()).hex()


def default_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("FUSELET_CACHE_DIR") or os.path.join(caches, "fuselet"))


class DiskCache:
    """When it outgrows `limit` bytes, the least recently used entries are removed."""

    def __init__(self, folder: Path, limit: int = _DEFAULT_LIMIT) -> None:
        self._folder, self._own_limit = folder, limit
        self._unchecked = limit  # Bytes written since the size was last checked.

    @property
    def folder(self) -> Path:
        chosen = preferences["compilation_cache_dir"]
        return Path(chosen, "fuselet").expanduser() if chosen else self._folder

    @property
    def _limit(self) -> int:
        chosen: int = preferences["compilation_cache_max_size"]
        return self._own_limit if chosen < 0 else chosen

    def read(self, key: str) -> bytes | None:
        if not preferences["enable_compilation_cache"]:
            return None
        path = self.folder / (key + _SUFFIX)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        data = content[_CHECKSUM_BYTES:]
        return data if content[:_CHECKSUM_BYTES] == _checksum(data) else None

    def write(self, key: str, data: bytes) -> None:
        if not preferences["enable_compilation_cache"]:
            return
        draft = self.folder / f"{key}.{os.getpid()}.{threading.get_ident()}{_SUFFIX}"
        with suppress(OSError):
            # Entries are run as code, so a new folder is closed to other users.
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.write_bytes(_checksum(data) + data)
            draft.replace(self.folder / (key + _SUFFIX))
            self._unchecked += len(data)
            if self._unchecked > self._limit // 8:
                self._unchecked = 0
                self._trim()

    def _trim(self) -> None:
        files = []
        for path in self.folder.glob("*" + _SUFFIX):
            with suppress(OSError):  # Another process may be trimming too.
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
        excess = sum(size for _, size, _ in files) - self._limit
        for _, size, path in sorted(files):
            if excess <= 0:
                break
            path.unlink(missing_ok=True)
            excess -= size
