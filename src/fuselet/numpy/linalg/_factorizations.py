"""Factorisations of stacks of matrices. Narrow floats are factored in float32."""

from __future__ import annotations

from typing import Any, NamedTuple

from fuselet._api.eager_jit import eager_jit
from fuselet._composite import linalg
from fuselet._composite.linalg import transposed
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.options import one_of
from fuselet._core.promotion import inexact
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import arithmetic, elementwise
from fuselet._primitives.elementwise import convert
from fuselet._primitives.movement import slice_axis
from fuselet.numpy._arguments import at_least_axes
from fuselet.numpy._matrices import tril
from fuselet.numpy._selecting import take_along_axis
from fuselet.numpy._shapes import flip
from fuselet.numpy._sorting import argsort


class QRResult(NamedTuple):
    """What `qr` gives."""

    Q: Array
    R: Array


class SVDResult(NamedTuple):
    """What `svd` gives."""

    U: Array
    S: Array
    Vh: Array


class EighResult(NamedTuple):
    """What `eigh` gives."""

    eigenvalues: Array
    eigenvectors: Array


class SlogdetResult(NamedTuple):
    """What `slogdet` gives."""

    sign: Array
    logabsdet: Array


def matrices(function: str, a: ArrayLike, square: bool = False) -> tuple[Array, DType]:
    """A stack of matrices in a dtype that LAPACK has, and the dtype for the results."""
    x = at_least_axes(function, a, 2)
    if square and x.shape[-1] != x.shape[-2]:
        raise ValueError(located(f"{function} needs square matrices, not {x.type}."))
    dtype = inexact(x.dtype)
    return convert(x, dtypes.widened(dtype)), dtype


def _factors(primitive: linalg.Factorization, x: Array, dtype: DType) -> list[Array]:
    return [convert(factor, dtype) for factor in primitive.bind(x)]


def symmetrized(x: Array) -> Array:
    return arithmetic.mul(arithmetic.add(x, transposed(x)), 0.5)


@eager_jit
def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The lower triangle `L` with `L @ L.T == a`, or its transpose. NaN unless `a` is definite."""
    x, dtype = matrices("cholesky", a, square=True)
    (lower,) = _factors(linalg.Cholesky(), symmetrized(x) if symmetrize_input else x, dtype)
    return transposed(tril(lower)) if upper else tril(lower)


@eager_jit
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """Orthonormal `Q` and upper triangular `R` with `Q @ R == a`. The mode "r" gives `R` alone."""
    one_of("qr", "mode", mode, ("reduced", "complete", "full", "r", "raw"))
    x, dtype = matrices("qr", a)
    primitive = linalg.Householder() if mode == "raw" else linalg.Qr(mode == "complete")
    result = QRResult(*_factors(primitive, x, dtype))
    return result.R if mode == "r" else result


@eager_jit
def eigh(a: ArrayLike, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """The eigenvalues of a symmetric matrix in rising order, and its eigenvectors as columns."""
    one_of("eigh", "UPLO", UPLO, (None, "L", "U"))
    x, dtype = matrices("eigh", a, square=True)
    if symmetrize_input:
        x = symmetrized(x)
    elif UPLO == "U":
        x = transposed(x)
    return EighResult(*_factors(linalg.Eigh(), x, dtype))


@eager_jit
def eigvalsh(a: ArrayLike, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Array:
    """The eigenvalues of a symmetric matrix in rising order."""
    return eigh(a, UPLO, symmetrize_input).eigenvalues


def _symmetric_svd(x: Array) -> list[Array]:
    values, vectors = eigh(x)
    order = flip(argsort(arithmetic.absolute(values)), -1)
    values = take_along_axis(values, order)
    u = take_along_axis(vectors, linalg.as_row(order))
    v = elementwise.select(elementwise.less(linalg.as_row(values), 0), arithmetic.neg(u), u)
    return [u, arithmetic.absolute(values), transposed(v)]


@eager_jit
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """`U`, falling `S` and `Vh` with `U * S @ Vh == a`, or without `compute_uv` only `S`."""
    x, dtype = matrices("svd", a, square=hermitian)
    primitive = linalg.Svd(full_matrices and compute_uv)
    u, s, vh = (convert(f, dtype) for f in (_symmetric_svd(x) if hermitian else primitive.bind(x)))
    if subset_by_index is not None and tuple(subset_by_index) != (0, s.shape[-1]):
        if primitive.complete:
            raise ValueError(located("subset_by_index needs full_matrices=False."))
        axes = zip((u, s, vh), (x.ndim - 1, x.ndim - 2, x.ndim - 2), strict=True)
        u, s, vh = (slice_axis(factor, axis, *subset_by_index) for factor, axis in axes)
    return SVDResult(u, s, vh) if compute_uv else s


@eager_jit
def svdvals(x: ArrayLike, /) -> Array:
    """The singular values in falling order."""
    values: Array = svd(x, compute_uv=False)
    return values


@eager_jit
def det(a: ArrayLike) -> Array:
    """The determinant."""
    return _factors(linalg.Determinant(), *matrices("det", a, square=True))[0]


@eager_jit
def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its magnitude. Both methods use LU."""
    one_of("slogdet", "method", method, (None, "lu", "qr"))
    return SlogdetResult(*_factors(linalg.LogDeterminant(), *matrices("slogdet", a, square=True)))
