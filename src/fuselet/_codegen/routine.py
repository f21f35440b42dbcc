"""What every kernel's author needs: a name for it, and the contract of a routine."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence

from fuselet._compiler.plan import Kernel, Pointer
from fuselet._compiler.routine import Routine, only_dense
from fuselet._core.dtypes import DType

__all__ = ["ENTRY", "Routine", "named_kernel", "only_dense", "vector_width"]

ENTRY = "KERNEL"


def named_kernel(stem: str, source: str, headers: tuple[str, ...] = (), **traits: bool) -> Kernel:
    """Make a kernel from source whose entry point is called `KERNEL`, naming it by its content."""
    name = f"{stem}_{hashlib.blake2b(source.encode(), digest_size=5).hexdigest()}"
    return Kernel(name, source.replace(ENTRY, name), ("prelude.cuh", *headers), **traits)


def vector_width(dtype: DType, row: int, places: Sequence[Pointer]) -> int:
    """The widest vector, of at most 8 elements and 16 bytes, that dense rows there align with."""
    starts = (place.offset // dtype.itemsize for place in places)
    return math.gcd(8, 16 // dtype.itemsize, row, *starts)
