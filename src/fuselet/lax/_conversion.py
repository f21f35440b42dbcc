"""Functions that keep values, or their bits, and change how they are typed or differentiated."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes, pytree
from fuselet._core.array import Array, as_array
from fuselet._core.dtypes import DType
from fuselet._core.promotion import kind_of
from fuselet._core.source import located
from fuselet._core.tracer import Tracer
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import elementwise
from fuselet._primitives.arithmetic import mul
from fuselet._primitives.bits import bit_and, shift_left, shift_right_logical
from fuselet._primitives.compositions import unsigned_like
from fuselet._primitives.elementwise import bitcast, convert
from fuselet._primitives.movement import iota, reduce_sum, reshape
from fuselet._primitives.promotion import converted
from fuselet.lax._arguments import as_dtype

_Tree = TypeVar("_Tree")


@eager_jit
def convert_element_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """The same values in another dtype. Floats become integers by truncation, and saturate."""
    return converted(operand, as_dtype(new_dtype))


def _width(dtype: DType) -> int:
    return 4 if dtype == dtypes.float4_e2m1fn or dtype in dtypes.NIBBLES else 8 * dtype.itemsize


@eager_jit
def bitcast_convert_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """The same bits in another dtype. Narrower elements lie along a last axis, low bits first."""
    x, dtype = as_array(operand), as_dtype(new_dtype)
    if x.dtype != dtype and not {x.dtype, dtype} <= dtypes.REALS | dtypes.NIBBLES:
        advice = "Use astype for booleans, view for complex numbers and random.key_data for keys."
        raise TypeError(located(f"cannot read the bits of {x.dtype} as {dtype}. {advice}"))
    old, new = _width(x.dtype), _width(dtype)
    if old == new:
        return bitcast(x, dtype)
    codes, target = bitcast(x, unsigned_like(x.dtype)), unsigned_like(dtype)
    if old > new:
        shifts = mul(iota(codes.dtype, (old // new,)), new)
        pieces = shift_right_logical(reshape(codes, (*x.shape, 1)), shifts)
        return bitcast(convert(bit_and(pieces, (1 << new) - 1), target), dtype)
    if x.shape[-1:] != (new // old,):
        raise ValueError(
            located(f"to become {dtype}, {x.type} needs a last axis of size {new // old}.")
        )
    pieces = shift_left(convert(codes, target), mul(iota(target, (new // old,)), old))
    return bitcast(reduce_sum(pieces, [x.ndim - 1]), dtype)


def stop_gradient(x: _Tree) -> _Tree:
    """The same pytree, which differentiation treats as a constant."""

    def stop(leaf: Any) -> Any:
        if isinstance(leaf, Tracer) and leaf.dtype in dtypes.INEXACT:
            return elementwise.stop_gradient(leaf)
        is_numeric = isinstance(leaf, float | complex | np.ndarray | np.generic)
        return as_array(leaf) if is_numeric else leaf

    stopped: _Tree = pytree.tree_map(stop, x)
    return stopped


def dtype(x: Any) -> DType:
    """The dtype of an array, a number or a dtype."""
    return kind_of(x)[0]
