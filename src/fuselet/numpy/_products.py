"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_axes, is_sequence
from fuselet._core.options import unsupported
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import movement
from fuselet._primitives.complex import conj
from fuselet._primitives.movement import reshape, without
from fuselet._primitives.precision import PrecisionLike
from fuselet._primitives.promotion import like, promote, widen
from fuselet.numpy._arguments import at_least_axes
from fuselet.numpy._arithmetic import multiply, subtract
from fuselet.numpy._contraction import contract
from fuselet.numpy._joining import stack, unstack
from fuselet.numpy._shapes import expand_dims, matrix_transpose, moveaxis, ravel, with_leading_axes


def _check_summed(name: str, a: Array, b: Array, left: Sequence[int], right: Sequence[int]) -> None:
    sizes = [a.shape[axis] for axis in left], [b.shape[axis] for axis in right]
    if sizes[0] != sizes[1]:
        clash = f"the axes to sum over have the sizes {sizes[0]} and {sizes[1]}"
        raise TypeError(located(f"{name} cannot multiply {a.type} by {b.type}: {clash}."))


@eager_jit
@takes_out_sharding
def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """`a @ b`: the matrix product over the last two axes. The others broadcast."""
    x, y = at_least_axes("matmul", a, 1), at_least_axes("matmul", b, 1)
    _check_summed("matmul", x, y, [-1], [max(y.ndim - 2, 0)])
    rows, columns = "m" * (x.ndim > 1), "n" * (y.ndim > 1)
    labels = (*range(2 - x.ndim, 0), *rows, "k"), (*range(2 - y.ndim, 0), "k", *columns)
    output = (*range(2 - max(x.ndim, y.ndim), 0), *rows, *columns)
    return contract((x, y), labels, output, precision, preferred_element_type)


@eager_jit
@takes_out_sharding
def tensordot(
    a: ArrayLike,
    b: ArrayLike,
    axes: Any = 2,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """Sum products over pairs of axes: two lists of them, or `a`'s last few and `b`'s first."""
    x, y = as_array(a), as_array(b)
    pair = axes if is_sequence(axes) else (range(-axes, 0), range(axes))
    if len(pair) != 2:
        raise ValueError(located(f"tensordot's axes are a count or a pair of lists, not {axes}."))
    first, second = pair
    left, right = as_axes(first, x.ndim), as_axes(second, y.ndim)
    _check_summed("tensordot", x, y, left, right)
    partners = dict(zip(right, left, strict=True))
    labels = range(x.ndim), [partners.get(axis, x.ndim + axis) for axis in range(y.ndim)]
    output = without(labels[0], left) + without(labels[1], right)
    return contract((x, y), labels, output, precision, preferred_element_type)


@eager_jit
@takes_out_sharding
def dot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """Sum products over the last axis of `a` and the last but one of `b`, or its only one."""
    x, y = as_array(a), as_array(b)
    axes = (-1, max(y.ndim - 2, 0)) if x.ndim and y.ndim else 0
    return tensordot(x, y, axes, precision=precision, preferred_element_type=preferred_element_type)


@eager_jit
def inner(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """Sum products over the last axes of both."""
    x, y = as_array(a), as_array(b)
    axes = (-1, -1) if x.ndim and y.ndim else 0
    return tensordot(x, y, axes, precision=precision, preferred_element_type=preferred_element_type)


@eager_jit
def vdot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The dot product of the flattened arrays."""
    x, y = conj(ravel(a)), ravel(b)
    return dot(x, y, precision=precision, preferred_element_type=preferred_element_type)


@eager_jit
def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """Dot products along one axis. The others broadcast."""
    x, y = conj(moveaxis(x1, axis, -1)), moveaxis(x2, axis, -1)
    _check_summed("vecdot", x, y, [-1], [-1])
    labels, output = (range(-x.ndim, 0), range(-y.ndim, 0)), range(-max(x.ndim, y.ndim), -1)
    return contract((x, y), labels, output, precision, preferred_element_type)


@eager_jit
def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Products of matrices with vectors. The leading axes broadcast."""
    return vecdot(conj(as_array(x1)), expand_dims(x2, -2))


@eager_jit
def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Products of vectors with matrices. The leading axes broadcast."""
    return matvec(matrix_transpose(x2), conj(as_array(x1)))


@eager_jit
def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    """The matrix of all products of an element of `a` with one of `b`."""
    unsupported("outer", out=out)
    return multiply(expand_dims(ravel(a), 1), ravel(b))


@eager_jit
def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: a copy of `b` scaled by each element of `a`."""
    ndim = max(as_array(a).ndim, as_array(b).ndim)
    x, y = with_leading_axes(a, ndim), with_leading_axes(b, ndim)
    blocks = multiply(expand_dims(x, range(1, 2 * ndim, 2)), expand_dims(y, range(0, 2 * ndim, 2)))
    return reshape(blocks, [m * n for m, n in zip(x.shape, y.shape, strict=True)])


@eager_jit
def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Array:
    """Cross products of vectors of 3 elements, or of 2, whose third counts as zero."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = promote(a, b)
    u, v = unstack(widen(x), axis=axisa), unstack(widen(y), axis=axisb)
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError(located(f"cross needs vectors of 2 or 3, not {len(u)} and {len(v)}."))
    p, q = ((*parts, movement.zeros(parts[0].type)) for parts in (u, v))
    minors = [
        subtract(multiply(p[i], q[j]), multiply(p[j], q[i])) for i, j in ((1, 2), (2, 0), (0, 1))
    ]
    return like(minors[2] if len(u) == len(v) == 2 else stack(minors, axisc), x)
