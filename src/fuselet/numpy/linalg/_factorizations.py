"""Factorisations of stacks of matrices. Narrow floats are factored in float32."""

from __future__ import annotations

from typing import Any, NamedTuple

from fuselet._api.eager_jit import eager_jit
from fuselet._composite.linalg.base import adjoint, as_row
from fuselet._composite.linalg.determinants import LogDeterminant, determinant
from fuselet._composite.linalg.factors import Householder
from fuselet._core.array import Array
from fuselet._core.choices import QRMode, Triangle
from fuselet._core.options import one_of
from fuselet._core.typing import ArrayLike
from fuselet._primitives import arithmetic, elementwise
from fuselet._primitives.elementwise import convert
from fuselet._primitives.matmul import swap_last
from fuselet.lax import linalg
from fuselet.lax._matrices import matrices, narrowed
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


class EigResult(NamedTuple):
    """What `eig` gives."""

    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    """What `eigh` gives."""

    eigenvalues: Array
    eigenvectors: Array


class SlogdetResult(NamedTuple):
    """What `slogdet` gives."""

    sign: Array
    logabsdet: Array


@eager_jit
def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The lower triangle `L` with `L @ L.conj().T == a`, or its adjoint. NaN unless definite."""
    lower = linalg.cholesky(a, symmetrize_input=symmetrize_input)
    return adjoint(lower) if upper else lower


@eager_jit
def qr(a: ArrayLike, mode: QRMode = "reduced") -> Any:
    """Orthonormal `Q` and upper triangular `R` with `Q @ R == a`. The mode "r" gives `R` alone."""
    one_of("qr", "mode", mode, QRMode)
    if mode == "raw":
        x, dtype = matrices("qr", a)
        reflectors, scales = narrowed(Householder().bind(x), dtype)
        return QRResult(swap_last(reflectors), scales)
    result = QRResult(*linalg.qr(a, full_matrices=mode == "complete"))
    return result.R if mode == "r" else result


@eager_jit
def eig(a: ArrayLike) -> EigResult:
    """The complex eigenvalues of any square matrix, and its eigenvectors. It runs on the host."""
    return EigResult(*linalg.eig(a, compute_left_eigenvectors=False))


@eager_jit
def eigvals(a: ArrayLike) -> Array:
    """The complex eigenvalues of any square matrix. It runs on the host."""
    return linalg.eig(a, compute_left_eigenvectors=False, compute_right_eigenvectors=False)[0]


@eager_jit
def eigh(a: ArrayLike, UPLO: Triangle | None = None, symmetrize_input: bool = True) -> EighResult:
    """The eigenvalues of a Hermitian matrix in rising order, and its eigenvectors as columns."""
    one_of("eigh", "UPLO", UPLO, (None, "L", "U"))
    return EighResult(*linalg.eigh(a, lower=UPLO != "U", symmetrize_input=symmetrize_input)[::-1])


@eager_jit
def eigvalsh(a: ArrayLike, UPLO: Triangle | None = "L", *, symmetrize_input: bool = True) -> Array:
    """The eigenvalues of a Hermitian matrix in rising order."""
    return eigh(a, UPLO, symmetrize_input).eigenvalues


def _hermitian_svd(a: ArrayLike, subset: tuple[int, int] | None) -> tuple[Array, Array, Array]:
    values, vectors = eigh(a)
    order = flip(argsort(arithmetic.absolute(values)), -1)[..., slice(*subset or [None])]
    values = take_along_axis(values, order)
    u = take_along_axis(vectors, as_row(order))
    v = elementwise.select(elementwise.less(as_row(values), 0), arithmetic.neg(u), u)
    return u, arithmetic.absolute(values), adjoint(v)


@eager_jit
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """`U`, falling `S` and `Vh` with `U * S @ Vh == a`, or without `compute_uv` only `S`."""
    if hermitian:
        result = SVDResult(*_hermitian_svd(a, subset_by_index))
        return result if compute_uv else result.S
    found = linalg.svd(
        a, full_matrices=full_matrices, compute_uv=compute_uv, subset_by_index=subset_by_index
    )
    return SVDResult(*found) if compute_uv else found


@eager_jit
def svdvals(x: ArrayLike, /) -> Array:
    """The singular values in falling order."""
    values: Array = svd(x, compute_uv=False)
    return values


@eager_jit
def det(a: ArrayLike) -> Array:
    """The determinant."""
    x, dtype = matrices("det", a, square=True)
    return convert(determinant(x), dtype)


@eager_jit
def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its magnitude. Both methods use LU."""
    one_of("slogdet", "method", method, (None, "lu", "qr"))
    x, dtype = matrices("slogdet", a, square=True)
    return SlogdetResult(*narrowed(LogDeterminant().bind(x), dtype))
