"""Tensor parallelism: column-parallel and row-parallel linear layers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from fuselet import lax
from fuselet._core.array import Array
from fuselet._core.choices import WeightSplit
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._fused import Parts, by_part, interleaved
from fuselet._module import changed, is_array
from fuselet.layers._overlap import Overlap, gather_then_matmul, matmul_then_scatter
from fuselet.quant._linear import project


@dataclass(frozen=True)
class TensorParallel:
    """How a linear layer is sharded: `"column"` splits its outputs, and `"row"` its inputs.

    With `sequence_parallel`, the input of a column layer and the output of a row layer are split
    by token, along axis -2, and `overlap` may hide their collectives behind the matmuls.
    """

    axis_name: str
    mode: WeightSplit = "column"
    sequence_parallel: bool = False
    overlap: Overlap | None = None
    _parts: Parts = ()

    def __post_init__(self) -> None:
        one_of("TensorParallel", "mode", self.mode, WeightSplit)
        if self.overlap and not self.sequence_parallel:
            raise ValueError(located("`overlap` needs `sequence_parallel=True`."))


def split_linear(layer: Any, parallel: TensorParallel, mode: WeightSplit, *parts: int) -> Any:
    """A column- or row-parallel copy of a `Linear`. `parts` describes a fused weight, like QKV."""
    if hasattr(layer, "parallel") or hasattr(layer, "copies") or not is_array(layer.weight):
        raise ValueError(located("only a layer that is neither split nor quantised can be split."))
    weight, bias = (interleaved(x, parts) for x in (layer.weight, layer.bias))
    parallel = replace(parallel, mode=mode, _parts=parts)
    return changed(layer, weight=weight, bias=bias, parallel=parallel)


def parallel_linear(layer: Any, x: Array) -> tuple[Array, Array | None]:
    """The matmul of a sharded layer, and the bias to add to it."""
    how, state = layer.parallel, getattr(layer, "scaling", None)
    if how.overlap and state is not None and state.recipe._needs_history:
        problem = "`overlap` quantises chunk by chunk, so it cannot go with delayed scaling."
        raise ValueError(located(problem))
    weight, bias = (by_part(each, how._parts) for each in (layer.weight, layer.bias))

    def matmul(rows: Array) -> Array:
        return project(rows, weight, None, None, state)

    if how.sequence_parallel:
        run = gather_then_matmul if how.mode == "column" else matmul_then_scatter
        y = run(matmul, x, how.axis_name, how.overlap)
    else:
        y = matmul(x) if how.mode == "column" else lax.psum(matmul(x), how.axis_name)
    return y, None if bias is None else bias.astype(y.dtype)
