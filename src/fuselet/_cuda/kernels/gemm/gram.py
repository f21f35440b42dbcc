"""`x @ x.T` on Hopper, of which only the upper triangle is computed. Its readers mirror that."""

from __future__ import annotations

from dataclasses import replace

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import Launch, Target
from fuselet._core.integers import ceiling
from fuselet._core.primitive import Operation
from fuselet._core.types import Type
from fuselet._cuda.kernels.gemm import dense
from fuselet._cuda.kernels.gemm.mainloop import BLOCK, Part, TileConfig
from fuselet._cuda.launch import integers

_TILES = TileConfig(row_blocks=2, column_blocks=3, cluster=2)
_HEIGHT, _WIDTH = BLOCK * _TILES.row_blocks * _TILES.cluster, BLOCK * _TILES.column_blocks


class UpperGram(Operation):
    """The products of the rows or the columns of a matrix. Below the diagonal it is undefined."""

    axis: int  # The one that is summed.

    def type(self, x: Type) -> Type:
        return Type((x.shape[1 - self.axis],) * 2, x.dtype)


def _tasks(side: int) -> int:
    """As `UpperTiles` counts them."""
    return sum(ceiling(min(left + _WIDTH, side), _HEIGHT) for left in range(0, side, _WIDTH))


def share_of_time(side: int, target: Target) -> float:
    """How long the triangle takes, if the whole product on all SMs takes 1."""
    clusters = max(target.sm_count // _TILES.cluster, 1)
    return ceiling(_tasks(side), clusters) * clusters * _HEIGHT * _WIDTH / side**2


def _steps(gram: UpperGram, operands: Views, results: Views, target: Target) -> list[Launch]:
    (x,), (out,) = operands, results
    turned = replace(x, shape=x.shape[::-1], strides=x.strides[::-1])
    a, b = (x, turned) if gram.axis else (turned, x)
    scheduler = Part("UpperTiles", "gemm/gram.cuh", integers(_tasks(out.shape[0])))
    return dense.steps(a, b, dense.storing(out), target, _TILES, scheduler)


UPPER_GRAM = ExternKernel(_steps)
