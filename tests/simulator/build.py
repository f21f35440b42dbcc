"""Builds kernels for the host with g++, and keeps the libraries on disk between runs.

A kernel sees fuselet's own headers, except where `twins` has a file of the same name.
"""

import ctypes
import hashlib
import os
import posixpath
import re
import subprocess
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from fuselet._cuda.libraries import sources
from fuselet._cuda.libraries.errors import CompilationError

NATIVE = Path(__file__).parent / "native"
TWINS = Path(__file__).parent / "twins"
CACHE = Path(os.environ.get("FUSELET_SIMULATOR_CACHE") or Path.home() / ".cache/fuselet-simulator")
# For long runs: kernels take about twice as long to build, and a third as long to run.
OPTIMIZE = os.environ.get("FUSELET_SIMULATOR_OPTIMIZE") == "1"

_COMMON = ("-std=c++17", "-pipe", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off")
_KERNEL = (
    *_COMMON,
    "-fvisibility=hidden",
    "-fno-gnu-unique",
    "-fno-exceptions",
    "-fno-asynchronous-unwind-tables",
    "-fno-math-errno",
    "-Wno-psabi",
    "-Werror=return-type",
)
_lock = threading.RLock()


def _digest(*parts):
    return hashlib.blake2b(repr(parts).encode(), digest_size=10).hexdigest()


def _compile(target, *arguments, source="", aliases=()):
    """Run g++, and give its output its names only once it is whole."""
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        command = ["g++", *arguments, "-o", f"{folder}/output"]
        done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        if done.returncode:
            raise CompilationError(f"g++ could not compile {target.name}:\n{done.stderr[:6000]}")
        for alias in aliases:  # Not from the target, which another process may replace.
            with suppress(FileExistsError):
                os.link(f"{folder}/output", alias)
        os.replace(f"{folder}/output", target)


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=CACHE, delete=False) as file:
        file.write(text)
    os.replace(file.name, path)


@cache
def _native():
    return {path.name: path.read_text() for path in sorted(NATIVE.iterdir())}


@cache
def scheduler():
    """The library that runs grids. Kernels find their `sim::` functions in it."""
    CACHE.mkdir(parents=True, exist_ok=True)
    path = CACHE / f"scheduler-{_digest(_native(), _COMMON)}.so"
    if not path.exists():
        # Its jumps between stacks would trip the checked `longjmp`.
        options = ("-O2", "-shared", "-U_FORTIFY_SOURCE", "-fno-semantic-interposition")
        _compile(path, *_COMMON, *options, *sorted(NATIVE.glob("*.cpp")))
    # A PyDLL keeps the interpreter's lock, so two launches never overlap.
    return ctypes.PyDLL(str(path), ctypes.RTLD_GLOBAL)


def _reached(headers):
    """The text of these headers and of all that they include, by name."""
    reached, waiting = {}, list(headers)
    while waiting:
        name = waiting.pop()
        path = TWINS / name if (TWINS / name).exists() else sources.INCLUDE / name
        if name not in reached and path.exists():
            reached[name] = path.read_text()
            for included in re.findall(r'#include "(.+?)"', reached[name]):
                beside = posixpath.join(posixpath.dirname(name), included)
                waiting += [included, posixpath.normpath(beside)]
    return reached


class _Workshop:
    """A folder for the kernels that share their headers, and so one precompiled header."""

    def __init__(self, headers, architecture, optimize):
        number = re.sub(r"\D", "", architecture)
        self.options = (*_KERNEL, f"-D__CUDA_ARCH__={number}0", "-O1" if optimize else "-O0")
        self.files = {name: _native()[name] for name in ("cuda.h", "simulator.h")}
        self.files |= _reached(headers)
        self.files["all.h"] = "".join(f'#include "{name}"\n' for name in ("cuda.h", *headers))
        self.folder = CACHE / _digest(sorted(self.files.items()), self.options)

    def library(self, kernel):
        return self.folder / f"{kernel.name[:80]}-{_digest(kernel.name, kernel.source)}.so"

    def _precompile(self):
        with _lock:
            if not (self.folder / "all.h.gch").exists():
                for name, text in self.files.items():
                    _write(self.folder / name, text)
                header = ("-I", self.folder, "-x", "c++-header", self.folder / "all.h")
                _compile(self.folder / "all.h.gch", *self.options, *header)

    def build(self, kernels):
        """Put the kernels in one library, which goes by the name of each."""
        self._precompile()
        source = "".join(
            f'namespace in_{kernel.name} {{\n#line 1 "{kernel.name}"\n{kernel.source}\n'
            f"SIMULATOR_ENTRY({kernel.name})\n}}\n"
            for kernel in kernels
        )
        first, *others = map(self.library, kernels)
        headers = ("-I", self.folder, "-include", self.folder / "all.h")
        linking = ("-shared", "-nostdlib", "-s", "-fno-use-linker-plugin", "-Wl,-z,noseparate-code")
        arguments = (*self.options, *headers, *linking, "-x", "c++", "-")
        _compile(first, *arguments, source=source, aliases=others)


_workshop = cache(_Workshop)


def libraries(kernels, architecture):
    """The path of each kernel's library, by its name. Those that are missing are built together."""
    paths, missing = {}, {}
    for kernel in dict.fromkeys(kernels):
        # Small kernels take longer to optimise than to run; the tiled ones do not.
        workshop = _workshop(kernel.headers, architecture, OPTIMIZE or kernel.slow_to_compile)
        paths[kernel.name] = workshop.library(kernel)
        if not paths[kernel.name].exists():
            missing.setdefault(workshop, []).append(kernel)
    for workshop, batch in missing.items():
        workshop.build(batch)
    return paths
