"""The array API's forms of some functions of `numpy`. They are stricter, or take the last axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.precision import PrecisionLike
from fuselet.numpy import _matrices, _products


@eager_jit
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross product of vectors of three elements."""
    a, b = as_array(x1), as_array(x2)
    if any(not -x.ndim <= axis < x.ndim or x.shape[axis] != 3 for x in (a, b)):
        problem = f"cross needs 3 elements along axis {axis} of both {a.type} and {b.type}."
        raise ValueError(located(problem))
    return _products.cross(a, b, axis=axis)


@eager_jit
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The outer product of two vectors."""
    a, b = as_array(x1), as_array(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(located(f"outer needs two vectors, not {a.type} and {b.type}."))
    return _products.outer(a, b)


def matmul(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The matrix product, as in `numpy.matmul`."""
    return _products.matmul(
        x1, x2, precision=precision, preferred_element_type=preferred_element_type
    )


def tensordot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axes: int | tuple[Sequence[int], Sequence[int]] = 2,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """The sum of products over pairs of axes, as in `numpy.tensordot`."""
    return _products.tensordot(
        x1,
        x2,
        axes,
        precision=precision,
        preferred_element_type=preferred_element_type,
        out_sharding=out_sharding,
    )


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """A diagonal of the matrices that the last two axes hold."""
    return _matrices.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """The sum of a diagonal of the matrices that the last two axes hold."""
    return _matrices.trace(x, offset, -2, -1, dtype)
