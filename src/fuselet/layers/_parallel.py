"""Linear layers whose weights are cut over ranks: by columns of the product, or by its rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from fuselet import lax
from fuselet._core.array import Array
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._fused import Parts, by_part, interleaved
from fuselet._module import changed, is_array
from fuselet.layers._overlap import Overlap, gathered_product, scattered_product
from fuselet.quant._linear import project


@dataclass(frozen=True)
class TensorParallel:
    """How a linear layer is cut: `"column"` splits its outputs, and `"row"` its inputs.

    With `sequence_parallel`, the input of a column layer and the output of a row layer are split
    by token, along axis -2, and `overlap` may hide their collectives behind the products.
    """

    axis_name: str
    mode: str = "column"
    sequence_parallel: bool = False
    overlap: Overlap | None = None
    _parts: Parts = ()

    def __post_init__(self) -> None:
        one_of("TensorParallel", "mode", self.mode, ("column", "row"))
        if self.overlap and not self.sequence_parallel:
            raise ValueError(located("`overlap` needs `sequence_parallel=True`."))


def split_linear(layer: Any, parallel: TensorParallel, mode: str, *parts: int) -> Any:
    """A copy of a `Linear` that is cut by "column" or "row". `parts` are a fused weight's."""
    if hasattr(layer, "parallel") or hasattr(layer, "copies") or not is_array(layer.weight):
        raise ValueError(located("only a layer that is neither split nor quantised can be split."))
    weight, bias = (interleaved(x, parts) for x in (layer.weight, layer.bias))
    parallel = replace(parallel, mode=mode, _parts=parts)
    return changed(layer, weight=weight, bias=bias, parallel=parallel)


def parallel_linear(layer: Any, x: Array) -> tuple[Array, Array | None]:
    """The product of a split layer, and the bias to add to it."""
    how, state = layer.parallel, getattr(layer, "scaling", None)
    if how.overlap and state is not None and state.recipe._needs_history:
        problem = "`overlap` quantises chunk by chunk, so it cannot go with delayed scaling."
        raise ValueError(located(problem))
    weight, bias = (by_part(each, how._parts) for each in (layer.weight, layer.bias))

    def product(rows: Array) -> Array:
        return project(rows, weight, None, None, state)

    if how.sequence_parallel:
        spread = gathered_product if how.mode == "column" else scattered_product
        y = spread(product, x, how.axis_name, how.overlap)
    else:
        y = product(x) if how.mode == "column" else lax.psum(product(x), how.axis_name)
    return y, None if bias is None else bias.astype(y.dtype)
