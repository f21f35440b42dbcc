# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Sequence
from typing import Any

from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet.random._continuous import (
    cauchy,
    exponential,
    gumbel,
    laplace,
    logistic,
    normal,
    truncated_normal,
    uniform,
)
from fuselet.random._discrete import bernoulli, rademacher, randint
from fuselet.random._gamma import beta, dirichlet, gamma, loggamma
from fuselet.random._keys import bits, key_data, split, wrap_key_data
from fuselet.random._poisson import poisson

def PRNGKey(seed: ArrayLike, *, impl: str | None = None) -> Array:
    """A raw key from an integer. It gives the same numbers as `key(seed)`."""

def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: Sequence[int] | None = None,
    replace: bool = True,
    mode: str | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Positions along `axis`, drawn with the probabilities `softmax(logits)`."""

def choice(
    key: ArrayLike,
    a: int | ArrayLike,
    shape: Sequence[int] = ...,
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Draws from an axis of an array, or from `arange(a)`; in proportion to `p` if given."""

def clone(key: Array) -> Array:
    """The same key, for code that means to use it twice."""

def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """A new key, made from a key and a 32-bit integer."""

def key(seed: ArrayLike, *, impl: str | None = None, dtype: DTypeLike | None = None) -> Array:
    """A typed key from an integer. Without 64-bit mode, only the seed's low 32 bits count."""

def key_impl(keys: ArrayLike) -> str:
    """The name of the generator behind some keys."""

def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    method: str = "cholesky",
    *,
    out_sharding: Any = None,
) -> Array:
    """Normal vectors with a given mean and covariance. "svd" and "eigh" allow a singular one."""

def orthogonal(
    key: ArrayLike,
    n: int,
    shape: Sequence[int] = ...,
    dtype: DTypeLike | None = None,
    m: int | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Matrices of `n` rows and `m` columns, drawn evenly from those that are orthonormal."""

def permutation(
    key: ArrayLike,
    x: int | ArrayLike,
    axis: int = 0,
    independent: bool = False,
    *,
    out_sharding: Any = None,
) -> Array:
    """An array, or `arange(x)`, shuffled along an axis; if `independent`, each line on its own."""

__all__ = [
    "PRNGKey",
    "bernoulli",
    "beta",
    "bits",
    "categorical",
    "cauchy",
    "choice",
    "clone",
    "dirichlet",
    "exponential",
    "fold_in",
    "gamma",
    "gumbel",
    "key",
    "key_data",
    "key_impl",
    "laplace",
    "loggamma",
    "logistic",
    "multivariate_normal",
    "normal",
    "orthogonal",
    "permutation",
    "poisson",
    "rademacher",
    "randint",
    "split",
    "truncated_normal",
    "uniform",
    "wrap_key_data",
]
