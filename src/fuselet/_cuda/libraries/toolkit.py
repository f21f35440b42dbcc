"""Loading the CUDA toolkit's libraries by path, whatever other versions the process has loaded.

NVIDIA's Python bindings take each function from the first library in the process that has it. After
`import torch` that may be one of CUDA 12, so NVRTC and cuBLASLt are called through ctypes instead.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from fuselet._cuda.libraries.errors import CudaError

MAJOR = 13


def _folders() -> Iterator[Path]:
    """Where to look: NVIDIA's wheels, a conda environment, then `CUDA_HOME` and `CUDA_PATH`."""
    yield from (Path(root, "nvidia", f"cu{MAJOR}", "lib") for root in sys.path)
    yield Path(sys.prefix, "lib")
    for variable in "CUDA_HOME", "CUDA_PATH":
        if root := os.environ.get(variable):
            yield Path(root, "lib64")


def load(name: str) -> ctypes.CDLL:
    """A library whose symbols stay private, so that other packages keep their own version too."""
    file = f"lib{name}.so.{MAJOR}"
    folder = next((folder for folder in _folders() if os.path.exists(folder / file)), None)
    try:
        # NVRTC opens this companion by its bare name, which finds one that is loaded already.
        for companion in folder.glob(f"lib{name}-builtins.so.{MAJOR}.*") if folder else ():
            ctypes.CDLL(str(companion))
        return ctypes.CDLL(str(folder / file) if folder else file)
    except OSError as error:
        raise ModuleNotFoundError(str(error)) from None


def check_version(library: ctypes.CDLL, major: int) -> None:
    """A file's name does not prove its version: it may be a link that someone made."""
    if major != MAJOR:
        raise CudaError(f"{library._name} is from CUDA {major}, and fuselet needs {MAJOR}")
