"""A GEMM in cuBLASLt's own terms: `d = op(a) @ op(b) + beta * c + bias`.

Matrices are column-major here, and `bias` has one entry for each row of `d`, in the dtype of `d`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class Matrix(NamedTuple):
    """As stored: element (i, j) of batch k is at `k * batch_stride + j * leading + i`."""

    dtype: str  # NumPy's name for it.
    rows: int
    columns: int
    leading: int
    batch_stride: int
    alignment: int  # In bytes; every address that it is given is a multiple of this.
    transposed: bool = False  # Whether `op` transposes it. Never for `c` and `d`.


class Gemm(NamedTuple):
    """All that the choice of an algorithm depends on."""

    a: Matrix
    b: Matrix
    c: Matrix
    d: Matrix
    batch: int
    tf32: bool  # Only ever set for float32 operands.
    bias_alignment: int  # 0 if there is no bias.
    scalings: tuple[str, ...] = ()  # The `plan.Scaling` of `a` and `b`, if they have scales.
    fast: bool = False  # Whether FP8 uses fast accumulation.


class Algorithm(NamedTuple):
    data: bytes  # Opaque, and valid in any process that has the same library and GPU.
    workspace_bytes: int

    @property
    def counts_tiles(self) -> bool:
        """Whether its workspace is only a counter that deals out tiles. Each call clears that."""
        return self.workspace_bytes == 4


# Takes the addresses of a, b, c, d, the bias and the workspace, the stream, and then the addresses
# of any scales.
GemmLauncher = Callable[..., None]
