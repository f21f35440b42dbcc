"""Samplers that factorise a matrix."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from fuselet import numpy as jnp
from fuselet._api.constraints import takes_out_sharding
from fuselet._core.array import Array
from fuselet._core.axes import as_shape
from fuselet._core.choices import MatrixRoot
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.promotion import promote_inexact, widen
from fuselet.random._arguments import float_dtype, sample_shape
from fuselet.random._continuous import normal
from fuselet.random._rounding import drawing_dtype, is_complex, rounded


def _root(cov: Array, method: MatrixRoot) -> Array:
    """A matrix whose product with its own transpose is `cov`."""
    if method == "cholesky":
        return jnp.linalg.cholesky(cov)
    if method == "svd":
        directions, variances, _ = jnp.linalg.svd(cov)
    else:
        variances, directions = jnp.linalg.eigh(cov)
    # Rounding leaves the zero variances of a singular matrix slightly negative.
    return directions * jnp.sqrt(jnp.maximum(variances, 0))[..., None, :]


@takes_out_sharding
def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    method: MatrixRoot = "cholesky",
    *,
    out_sharding: Any = None,
) -> Array:
    """Normal vectors with a given mean and covariance. "svd" and "eigh" allow a singular one."""
    one_of("multivariate_normal", "method", method, MatrixRoot)
    mean, cov = promote_inexact(mean, cov)
    if not mean.ndim or cov.shape[-2:] != mean.shape[-1:] * 2:
        shown = f"{mean.type} and {cov.type}"
        raise ValueError(located(f"mean and cov must be [..., n] and [..., n, n], not {shown}."))
    shape = sample_shape(shape, mean.shape[:-1], cov.shape[:-2])
    dtype = float_dtype(mean.dtype if dtype is None else dtype)
    noise = normal(key, (*shape, mean.shape[-1]), drawing_dtype(dtype))
    offsets = jnp.einsum("...ij,...j->...i", _root(widen(cov), method), noise, precision="highest")
    return jnp.astype(widen(mean) + offsets, jnp.result_type(mean, dtype))


def orthogonal(
    key: ArrayLike,
    n: int,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    m: int | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Matrices of `n` rows and `m` columns, drawn evenly from those that are orthonormal."""
    n, m = operator.index(n), operator.index(n if m is None else m)
    shape = *as_shape(shape), max(n, m), min(n, m)
    wide = dtype if is_complex(dtype) else drawing_dtype(dtype)
    q, r = jnp.linalg.qr(normal(key, shape, wide, out_sharding=out_sharding))
    q = q * jnp.sign(jnp.diagonal(r, 0, -2, -1))[..., None, :]
    q = q if is_complex(dtype) else rounded(q, dtype)
    return q.mT if n < m else q
