"""Sorting. Equal elements always keep their order."""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_axis
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import sort as ordering


@eager_jit
def sort(
    operand: ArrayLike | Sequence[ArrayLike],
    dimension: int = -1,
    is_stable: bool = True,
    num_keys: int = 1,
) -> Array | tuple[Array, ...]:
    """Sort an array, or several of one shape by the first `num_keys` of them. NaNs come last."""
    arrays = list(map(as_array, operand if isinstance(operand, Sequence) else [operand]))
    if len({x.shape for x in arrays}) != 1:
        shown = [x.shape for x in arrays]
        raise TypeError(located(f"lax.sort needs arrays of one shape, not {shown}."))
    if not 1 <= num_keys <= len(arrays):
        raise ValueError(located(f"num_keys must lie from 1 to {len(arrays)}, not {num_keys}."))
    results = ordering.sort(arrays, as_axis(dimension, arrays[0].ndim), num_keys)
    return tuple(results) if isinstance(operand, Sequence) else results[0]


@eager_jit
def sort_key_val(
    keys: ArrayLike, values: ArrayLike, dimension: int = -1, is_stable: bool = True
) -> tuple[Array, Array]:
    """Sort `keys`, and put `values` in the same order."""
    ordered = sort((keys, values), dimension, is_stable)
    assert isinstance(ordered, tuple)
    return ordered[0], ordered[1]
