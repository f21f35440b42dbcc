"""What every kernel's author needs: a name for it, and the contract of a routine."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence

from fuselet._compiler.plan import Kernel, Pointer
from fuselet._core.dtypes import DType

ENTRY = "KERNEL"


def named_kernel(
    kind: str,
    source: str,
    headers: tuple[str, ...] = (),
    operations: Sequence[str] = (),
    **traits: bool,
) -> Kernel:
    """A kernel from source whose entry point is called `KERNEL`. A hash makes its name unique."""
    title = "_".join((kind, *operations))
    name = f"{title}_{hashlib.blake2b(source.encode(), digest_size=5).hexdigest()}"
    headers = ("prelude/prelude.cuh", *headers)
    return Kernel(name, source.replace(ENTRY, name), headers, kind=kind, title=title, **traits)


def vector_width(dtype: DType, row: int, places: Sequence[Pointer]) -> int:
    """The widest vector, of at most 8 elements and 16 bytes, that dense rows there align with."""
    starts = (place.offset // dtype.itemsize for place in places)
    return math.gcd(8, 16 // dtype.itemsize, row, *starts)
