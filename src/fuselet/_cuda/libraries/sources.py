"""CUDA source text: the headers, and the program that a batch of kernels makes."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from fuselet._compiler.plan import Kernel

INCLUDE = Path(__file__).parent.parent / "kernels"
_INCLUDED = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


@cache
def headers() -> dict[str, str]:
    """The text of every header, by its name relative to the include folder."""
    paths = sorted(INCLUDE.rglob("*.cuh"))
    return {path.relative_to(INCLUDE).as_posix(): path.read_text() for path in paths}


@cache
def header_digest(names: tuple[str, ...]) -> str:
    """A hash of these headers and of all that they include."""
    reached: dict[str, str] = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        # A header in a folder may name its neighbours without that folder.
        for path, text in headers().items():
            if f"/{path}".endswith(f"/{name.lstrip('./')}") and path not in reached:
                reached[path] = text
                waiting += _INCLUDED.findall(text)
    return hashlib.blake2b(repr(sorted(reached.items())).encode()).hexdigest()


def program(kernels: Sequence[Kernel]) -> str:
    """One translation unit. Namespaces keep the kernels' helper functions apart."""
    names = dict.fromkeys(name for kernel in kernels for name in kernel.headers)
    includes = [f'#include "{name}"' for name in names]
    bodies = [f"namespace in_{kernel.name} {{\n{kernel.source}\n}}" for kernel in kernels]
    return "\n".join([*includes, *bodies, ""])
