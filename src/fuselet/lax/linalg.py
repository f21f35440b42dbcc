"""Factorisations and triangular systems, on the last two axes of their operands.

The options that choose an algorithm or a library, such as `implementation`, have no effect.
"""

from __future__ import annotations

from enum import Enum
from typing import Any

from fuselet._api.eager_jit import eager_jit
from fuselet._composite.linalg import factors, spectral, systems
from fuselet._composite.linalg.base import adjoint, columns, hermitian_part, rows
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.complex import conj, squared_magnitude
from fuselet._primitives.elementwise import convert, select, stop_gradient
from fuselet._primitives.matmul import swap_last
from fuselet._primitives.movement import broadcast_to, iota
from fuselet._primitives.promotion import promote_inexact, widen
from fuselet.lax._control_loops import fori_loop
from fuselet.lax._matrices import matrices, narrowed
from fuselet.lax._tridiagonal import tridiagonal_solve

__all__ = [
    "EigImplementation", "EighImplementation", "SvdAlgorithm", "cholesky", "eig", "eigh",
    "householder_product", "lu", "lu_pivots_to_permutation", "ormqr", "qr", "svd",
    "triangular_solve", "tridiagonal_solve",
]  # fmt: skip


class EigImplementation(Enum):
    """The values that `eig` accepts as its `implementation`."""

    CUSOLVER, MAGMA, LAPACK = "cusolver", "magma", "lapack"


class EighImplementation(Enum):
    """The values that `eigh` accepts as its `implementation`."""

    QR, JACOBI, QDWH = "qr", "jacobi", "qdwh"


class SvdAlgorithm(Enum):
    """The values that `svd` accepts as its `algorithm`."""

    DEFAULT, QR, JACOBI, POLAR = "default", "QR", "Jacobi", "polar"
    DIVIDE_AND_CONQUER = "divide_and_conquer"


@eager_jit
def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """The lower triangle `L` with `L @ L.conj().T == x`. It is NaN unless `x` is definite."""
    a, dtype = matrices("cholesky", x, square=True)
    return convert(factors.Cholesky().bind(hermitian_part(a) if symmetrize_input else a)[0], dtype)


@eager_jit
def triangular_solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """The `x` with `x @ a == b`, or with `left_side`, `a @ x == b`, from a triangle of `a`."""
    left, right = promote_inexact(a, b)
    (matrix, dtype), is_vector = matrices("triangular_solve", left, True), right.ndim < left.ndim
    is_flipped = not (left_side or is_vector)
    sides = widen(right[..., None] if is_vector else swap_last(right) if is_flipped else right)
    if sides.ndim < matrix.ndim or sides.shape[-2] != matrix.shape[-1]:
        raise TypeError(located(f"triangular_solve cannot solve {left.type} for {right.type}."))
    if transpose_a == left_side:
        matrix, lower = swap_last(matrix), not lower
    solve = systems.TriangularSolve(bool(lower), bool(unit_diagonal))
    x = convert(solve(conj(matrix) if conjugate_a else matrix, sides), dtype)
    return x[..., 0] if is_vector else swap_last(x) if is_flipped else x


@eager_jit
def lu(x: ArrayLike) -> tuple[Array, Array, Array]:
    """`L` and `U` in one matrix, the row swaps, and the order `p` with `x[p] == L @ U`."""
    a, dtype = matrices("lu", x)
    both, pivots = systems.Lu().bind(a)
    return convert(both, dtype), pivots, systems.Permutation(a.shape[-2])(pivots)


@eager_jit
def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """The order of some rows after each one, in turn, is swapped with the row that it names."""
    swaps = as_array(pivots)
    if swaps.dtype != dtypes.int32 or not swaps.ndim or swaps.shape[-1] > permutation_size:
        problem = f"pivots are at most {permutation_size} int32 along an axis, not {swaps.type}."
        raise ValueError(located(problem))
    return systems.Permutation(permutation_size)(swaps)


def _longest_first(a: Array) -> Array:
    """The order of the columns in which each is the farthest from the span of those before it."""
    places = iota(dtypes.int32, a.shape[-1:])

    def choose(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, order = state
        lengths = select(places < k, -1, squared_magnitude(rest).sum(-2))
        best = lengths.argmax(-1, keepdims=True).astype(dtypes.int32)
        swap = select(places == k, best, select(places == best, k, places))
        rest = swap_last(systems.reordered(swap_last(rest), swap))
        chosen = select(places == k, rest, 0).sum(-1, keepdims=True)
        length = squared_magnitude(chosen).sum(-2, keepdims=True)
        along = (conj(chosen) * rest).sum(-2, keepdims=True) / select(length == 0, 1, length)
        return rest - chosen * along, systems.reordered(order[..., None], swap)[..., 0]

    start = broadcast_to(places, (*a.shape[:-2], a.shape[-1]))
    if not a.size:
        return start
    largest = abs(a).max((-2, -1), keepdims=True)
    scaled = a / select(largest == 0, 1, largest)
    order: Array = fori_loop(0, min(a.shape[-2:]), choose, (scaled, start))[1]
    return order


@eager_jit
def qr(
    x: ArrayLike,
    *,
    pivoting: bool = False,
    full_matrices: bool = True,
    use_magma: bool | None = None,
) -> tuple[Array, ...]:
    """Orthonormal `Q` and upper triangular `R` with `Q @ R == x`.

    With `pivoting`, a third result `p` orders the columns, and `Q @ R == x[:, p]`.
    """
    a, dtype = matrices("qr", x)
    orders = [_longest_first(stop_gradient(a))] if pivoting else []
    for order in orders:
        a = swap_last(systems.reordered(swap_last(a), order))
    return *narrowed(factors.Qr(bool(full_matrices)).bind(a), dtype), *orders


def _reflectors(function: str, a: Array, taus: Array) -> tuple[Array, Array]:
    h, _ = matrices(function, a)
    if (
        taus.ndim != h.ndim - 1
        or taus.shape[:-1] != h.shape[:-2]
        or taus.shape[-1] > min(h.shape[-2:])
    ):
        raise ValueError(located(f"{function} cannot take {taus.type} as the scales of {a.type}."))
    return h, widen(taus)


@eager_jit
def householder_product(a: ArrayLike, taus: ArrayLike) -> Array:
    """The first columns of the product of the reflectors that lie below the diagonal of `a`."""
    given, scales = promote_inexact(a, taus)
    h, scales = _reflectors("householder_product", given, scales)
    if h.shape[-2] < h.shape[-1]:
        raise ValueError(located(f"householder_product takes no wide matrix, such as {h.type}."))
    return convert(factors.basis(h, scales, h.shape[-1]), given.dtype)


@eager_jit
def ormqr(
    a: ArrayLike, taus: ArrayLike, c: ArrayLike, *, left: bool = True, transpose: bool = False
) -> Array:
    """`Q @ c`, or `c @ Q`, where `Q` is the product of the reflectors in the columns of `a`."""
    reflectors, scales, given = promote_inexact(a, taus, c)
    h, scales = _reflectors("ormqr", reflectors, scales)
    x, dtype = matrices("ormqr", given)
    x = x if left else adjoint(x)
    if h.shape[:-1] != x.shape[:-1]:
        raise ValueError(located(f"ormqr cannot apply {reflectors.type} to {given.type}."))
    result = factors.reflected(h, scales, x, inverted=left == transpose)
    return convert(result if left else adjoint(result), dtype)


def _subset(function: str, subset: tuple[int, int] | None, count: int) -> tuple[int, int]:
    if subset is not None and not (len(subset) == 2 and 0 <= subset[0] < subset[1] <= count):
        problem = f"{function} takes as subset_by_index a start and a stop within 0 and {count}"
        raise ValueError(located(f"{problem}, not {subset}."))
    return (0, count) if subset is None else (subset[0], subset[1])


@eager_jit
def eigh(
    x: ArrayLike,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: EighImplementation | None = None,
) -> tuple[Array, Array]:
    """The eigenvectors of a Hermitian matrix as columns, and then its rising eigenvalues."""
    a, dtype = matrices("eigh", x, square=True)
    a = hermitian_part(a) if symmetrize_input else a if lower else adjoint(a)
    kept = _subset("eigh", subset_by_index, a.shape[-1])
    values, vectors = (columns(y, *kept) for y in narrowed(spectral.Eigh().bind(a), dtype))
    return vectors, values


@eager_jit
def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Any:
    """`u`, falling `s` and `vh` with `u * s @ vh == x`, or without `compute_uv` only `s`."""
    a, dtype = matrices("svd", x)
    primitive = spectral.Svd(bool(full_matrices and compute_uv), bool(compute_uv))
    s, *vectors = narrowed(primitive.bind(a), dtype)
    if (kept := _subset("svd", subset_by_index, s.shape[-1])) != (0, s.shape[-1]):
        if primitive.complete:
            raise ValueError(located("subset_by_index needs full_matrices=False."))
        s = columns(s, *kept)
        vectors = [cut(y, *kept) for cut, y in zip((columns, rows), vectors, strict=False)]
    return (vectors[0], s, vectors[1]) if compute_uv else s


@eager_jit
def eig(
    x: ArrayLike,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
    implementation: EigImplementation | None = None,
    use_magma: bool | None = None,
) -> list[Array]:
    """The complex eigenvalues, and then the left and right eigenvectors. It runs on the host."""
    flags = compute_left_eigenvectors, compute_right_eigenvectors, enable_eigvec_derivs
    return list(spectral.Eig(*map(bool, flags)).bind(matrices("eig", x, square=True)[0]))


def __dir__() -> list[str]:
    return __all__
