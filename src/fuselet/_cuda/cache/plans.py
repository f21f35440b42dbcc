"""Finished plans on disk, so that a second process only traces, hashes and loads.

A wrong hit would be a wrong result. So the key covers everything that decides a plan, and a program
that cannot be serialised by value is planned again each time.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np

from fuselet._compiler.plan import GemmStep, Kernel, Plan, Target
from fuselet._core import IMPORTED_AT, job
from fuselet._core.config import context
from fuselet._core.interpreter import state
from fuselet._core.program import Program
from fuselet._core.source import users_line
from fuselet._cuda import backend
from fuselet._cuda.cache import serialize
from fuselet._cuda.cache.disk import DiskCache, digest
from fuselet._cuda.cache.serialize import Serializer, UnserializableError

# A smaller program is planned in under 50 ms, so it is not cached. A miss would add a quarter to
# that at every new sequence length, and a process's first lookup has to hash the compiler's files.
_MIN_EQUATIONS = 256
_ROOT = Path(__file__).parents[2]


def _size(program: Program) -> int:
    """How many equations a program has, those of its bodies included."""
    bodies = (body for equation in program.equations for body in equation.primitive.programs)
    return len(program.equations) + sum(map(_size, bodies))


@cache
def _own_files() -> list[Path]:
    paths = (path for package in serialize.PACKAGES for path in (_ROOT / package).rglob("*"))
    return sorted(path for path in paths if path.suffix in (".py", ".cu", ".cuh"))


def _is_unedited() -> bool:
    """Whether the files are still those that this process runs. An upgrade may replace them."""
    try:
        return all(path.stat().st_ctime_ns < IMPORTED_AT for path in _own_files())
    except OSError:
        return False


@cache
def _own_code() -> str | None:
    """A hash of the code that plans, or None if the files do not show what that is."""
    code = hashlib.blake2b()
    with suppress(OSError):
        for path in _own_files():
            text = path.read_bytes()
            code.update(f"{path.relative_to(_ROOT).as_posix()} {len(text)}\n".encode() + text)
        if Path(__file__) in _own_files() and _is_unedited():
            return code.hexdigest()
    return None


class Entry:
    """The cache entry of one program's plan. The constructor may raise `UnserializableError`."""

    def __init__(self, program: Program, donated: Mapping[int, int], target: Target) -> None:
        # These settings take effect during tracing, so the program already reflects them.
        settings = replace(
            context().settings, current_mesh=None, default_device=None, quantization=None
        )
        callers = state.source, users_line()  # An equation without a line gets one of these.
        serializer = Serializer()
        serializer.add((program, dict(donated), target, settings, callers))
        versions = _own_code(), sys.version, np.__version__, ml_dtypes.__version__
        rank = job.current.rank, job.current.size
        self.key = digest(list(serializer.rows), versions, rank)
        self._sources = serializer.sources

    def read(self, disk: DiskCache) -> Plan | None:
        stored = disk.read(self.key)
        with suppress(UnserializableError, ValueError, TypeError, LookupError, AttributeError):
            plan = serialize.read(json.loads(stored), self._sources) if stored else None
            return plan if isinstance(plan, Plan) else None
        return None

    def write(self, disk: DiskCache, plan: Plan, marker: str) -> None:
        serializer = Serializer(self._sources)
        with suppress(UnserializableError):
            serializer.add(plan)
            disk.write(self.key, json.dumps(list(serializer.rows), separators=(",", ":")).encode())
            disk.write(marker, b"")


def _marker(program: Program) -> str | None:
    """The key of an empty entry, which says that a program of this outline has been stored.

    A program's own key takes a tenth as long as its plan. Without a marker, that can wait until the
    kernels are compiling.
    """
    if os.environ.get("FUSELET_PLAN_CACHE") == "0" or (size := _size(program)) < _MIN_EQUATIONS:
        return None
    return digest("plan", size, [x.shape for x in program.input_types])


def _entry(program: Program, donated: Mapping[int, int], target: Target) -> Entry | None:
    with suppress(UnserializableError):
        return Entry(program, donated, target) if _own_code() else None
    return None


def plan_for(
    program: Program,
    donated: Mapping[int, int],
    target: Target,
    disk: DiskCache,
    on_kernel: Callable[[Kernel], object] | None = None,
    on_last_kernel: Callable[[], object] = lambda: None,
    on_gemms: Callable[[Sequence[GemmStep]], object] | None = None,
) -> Plan:
    """As `compile_program`, but from the disk if any process has planned the same before."""
    marker = _marker(program)
    entry = _entry(program, donated, target) if marker and disk.read(marker) is not None else None
    if entry and (stored := entry.read(disk)):
        return stored
    plan = backend.compile_program(program, donated, target, on_kernel, on_gemms=on_gemms)
    on_last_kernel()  # Writing the plan takes a while, in which its kernels can compile.
    if marker and (entry := entry or _entry(program, donated, target)) and _is_unedited():
        entry.write(disk, plan, marker)
    return plan
