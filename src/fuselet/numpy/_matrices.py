"""Diagonals and triangles of matrices."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable

import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.options import unsupported
from fuselet._core.source import located
from fuselet._core.types import dense_strides
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import movement
from fuselet._primitives.elementwise import select
from fuselet._primitives.movement import reshape, slice_axis
from fuselet.numpy._arguments import at_least_axes, only_copies
from fuselet.numpy._arithmetic import power
from fuselet.numpy._at import Reference
from fuselet.numpy._creation import arange, eye, ones, tri
from fuselet.numpy._joining import resize
from fuselet.numpy._reductions import sum
from fuselet.numpy._selecting import nonzero
from fuselet.numpy._shapes import moveaxis, ravel


@eager_jit
def tril(m: ArrayLike, k: int = 0) -> Array:
    """Zero what lies above the `k`-th diagonal of the last two axes."""
    x = at_least_axes("tril", m, 2)
    return select(tri(x.shape[-2], x.shape[-1], k, bool), x, 0)


@eager_jit
def triu(m: ArrayLike, k: int = 0) -> Array:
    """Zero what lies below the `k`-th diagonal of the last two axes."""
    x = at_least_axes("triu", m, 2)
    return select(tri(x.shape[-2], x.shape[-1], k - 1, bool), 0, x)


@eager_jit
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The diagonal of two axes, as a new last axis."""
    x = moveaxis(at_least_axes("diagonal", a, 2), (axis1, axis2), (-2, -1))
    *batch, rows, columns = x.shape
    row, column = max(-offset, 0), max(offset, 0)
    count = min(rows - row, columns - column)
    start = row * columns + column if count > 0 else 0
    stop = start + (count - 1) * (columns + 1) + 1 if count > 0 else 0
    return slice_axis(reshape(x, (*batch, rows * columns)), len(batch), start, stop, columns + 1)


@eager_jit
def diag(v: ArrayLike, k: int = 0) -> Array:
    """The `k`-th diagonal of a matrix, or the matrix that has a vector as that diagonal."""
    x = as_array(v)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(located(f"diag needs a vector or a matrix, not {x.type}."))
    by_column = movement.pad(x, 0, [(max(k, 0), max(-k, 0), 0)])
    return select(eye(by_column.size, k=k, dtype=bool), by_column, 0)


@eager_jit
def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """The matrix that has the flattened array as its `k`-th diagonal."""
    return diag(ravel(v), k)


@eager_jit
def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: None = None,
) -> Array:
    """The sum along a diagonal of two axes."""
    unsupported("trace", out=out)
    x = moveaxis(at_least_axes("trace", a, 2), (axis1, axis2), (-2, -1))
    if isinstance(offset, Array):
        return sum(x, (-2, -1), dtype, where=eye(x.shape[-2], x.shape[-1], offset, bool))
    return sum(diagonal(x, operator.index(offset), -2, -1), -1, dtype)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The rows and columns of the positions on and below the `k`-th diagonal."""
    rows, columns = np.tril_indices(n, k, m)
    return as_array(rows), as_array(columns)


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The rows and columns of the positions on and above the `k`-th diagonal."""
    rows, columns = np.triu_indices(n, k, m)
    return as_array(rows), as_array(columns)


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The index of the main diagonal of an array with `ndim` axes of size `n`."""
    return (arange(n),) * ndim


@eager_jit
def fill_diagonal(
    a: ArrayLike, val: ArrayLike, wrap: bool = False, *, inplace: bool = True
) -> Array:
    """The array with `val`, repeated as needed, on its main diagonal. It needs `inplace=False`."""
    only_copies(inplace)
    x = at_least_axes("fill_diagonal", a, 2)
    if x.ndim > 2 and len(set(x.shape)) > 1:
        raise ValueError(located(f"beyond two axes, all must be equally long, unlike {x.type}."))
    stride = builtins.sum(dense_strides(x.shape))
    places = slice(0, x.size if wrap else min(min(x.shape) * stride, x.size), stride)
    values = resize(val, len(range(x.size)[places]))
    return reshape(Reference(ravel(x), places).set(values), x.shape)


@eager_jit
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """The matrix whose columns are the first `N` powers of a vector, by default highest first."""
    base = as_array(x)
    if base.ndim != 1:
        raise ValueError(located(f"vander needs a vector, not {base.type}."))
    if N is not None and N < 0:
        raise ValueError(located(f"vander cannot make {N} columns."))
    exponents = arange(base.size if N is None else N, dtype=base.dtype)
    exponents = exponents if increasing else movement.reverse(exponents, [0])
    return power(reshape(base, (base.size, 1)), exponents)


def _matrix_shape(function: str, arr: ArrayLike) -> tuple[int, ...]:
    if as_array(arr).ndim != 2:
        raise ValueError(located(f"{function} needs a matrix, not {as_array(arr).type}."))
    return as_array(arr).shape


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, Array]:
    """`tril_indices` for the shape of a matrix."""
    rows, columns = _matrix_shape("tril_indices_from", arr)
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, Array]:
    """`triu_indices` for the shape of a matrix."""
    rows, columns = _matrix_shape("triu_indices_from", arr)
    return triu_indices(rows, k, columns)


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """`diag_indices` for an array whose axes all have one size."""
    x = at_least_axes("diag_indices_from", arr, 2)
    if len(set(x.shape)) > 1:
        raise ValueError(located(f"diag_indices_from needs axes of one size, not {x.type}."))
    return diag_indices(len(x), x.ndim)


def mask_indices(
    n: int, mask_func: Callable[[Array, int], Array], k: int = 0, *, size: int | None = None
) -> tuple[Array, ...]:
    """The positions in a square matrix that a function such as `triu` keeps."""
    return nonzero(mask_func(ones((n, n)), k), size=size)
