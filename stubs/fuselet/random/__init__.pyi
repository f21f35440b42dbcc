# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Sequence
from typing import Any, Literal

from fuselet._core.array import Array
from fuselet._core.choices import MatrixRoot, Resolution
from fuselet._core.typing import ArrayLike, DTypeLike

def PRNGKey(seed: ArrayLike, *, impl: str | None = None) -> Array:
    """A raw key from an integer. It gives the same numbers as `key(seed)`."""

def ball(
    key: ArrayLike,
    d: int,
    p: ArrayLike = 2,
    shape: Sequence[int] = ...,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Vectors of `d` elements, spread evenly over the unit ball of the `p`-norm."""

def bernoulli(
    key: ArrayLike,
    p: ArrayLike = 0.5,
    shape: Sequence[int] | None = None,
    mode: Literal["low", "high"] = "low",
    *,
    out_sharding: Any = None,
) -> Array:
    """Booleans that are true with probability `p`. The mode "high" resolves far smaller ones."""

def beta(
    key: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats with a density proportional to `x**(a - 1) * (1 - x)**(b - 1)`."""

def binomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Counts of successes in `n` trials of probability `p`, as floats. Bad parameters give NaN."""

def bits(
    key: ArrayLike,
    shape: Sequence[int] = ...,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Unsigned integers in which every bit is random."""

def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: Sequence[int] | None = None,
    replace: bool = True,
    mode: Resolution | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Positions along `axis`, drawn with the probabilities `softmax(logits)`."""

def cauchy(
    key: ArrayLike,
    shape: Sequence[int] = ...,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats with the density `1 / (pi * (1 + x**2))`."""

def chisquare(
    key: ArrayLike,
    df: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sums of `df` squared normal draws."""

def choice(
    key: ArrayLike,
    a: int | ArrayLike,
    shape: Sequence[int] = ...,
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: Resolution | None = None,
) -> Array:
    """Draws from an axis of an array, or from `arange(a)`; in proportion to `p` if given."""

def clone(key: Array) -> Array:
    """The same key, for code that means to use it twice."""

def dirichlet(
    key: ArrayLike,
    alpha: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Vectors that sum to 1, with the concentrations `alpha` along the last axis."""

def double_sided_maxwell(
    key: ArrayLike,
    loc: ArrayLike,
    scale: ArrayLike,
    shape: Sequence[int] = ...,
    dtype: DTypeLike | None = None,
) -> Array:
    """`maxwell` draws of either sign, scaled and shifted. The parameters' axes come last."""

def exponential(
    key: ArrayLike,
    shape: Sequence[int] = ...,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats with the density `exp(-x)`."""

def f(
    key: ArrayLike,
    dfnum: ArrayLike,
    dfden: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Ratios of two `chisquare` draws, each divided by its degrees of freedom."""

def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """A new key, made from a key and a 32-bit integer."""

def gamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats with a density proportional to `x**(a - 1) * exp(-x)`, differentiable in `a`."""

def generalized_normal(
    key: ArrayLike,
    p: ArrayLike,
    shape: Sequence[int] = ...,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats with a density proportional to `exp(-abs(x)**p)`."""

def geometric(
    key: ArrayLike,
    p: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Counts of trials up to the first success, where each succeeds with probability `p`."""

def gumbel(
    key: ArrayLike,
    shape: Sequence[int] = ...,
    dtype: DTypeLike | None = None,
    mode: Resolution | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Standard Gumbel floats. The modes "high" and "highest" reach further into the upper tail."""

def key(seed: ArrayLike, *, impl: str | None = None, dtype: DTypeLike | None = None) -> Array:
    """A typed key from an integer. Without 64-bit mode, only the seed's low 32 bits count."""

def key_data(keys: ArrayLike) -> Array:
    """The two uint32 words of each key, along a new last axis."""

def key_dtype(impl_spec: str | None = None) -> Any:
    """The dtype of typed keys."""

def key_impl(keys: ArrayLike) -> str:
    """The name of the generator behind some keys."""

def laplace(
    key: ArrayLike,
    shape: Sequence[int] = ...,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats with the density `exp(-|x|) / 2`."""

def loggamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The logarithm of `gamma`, finite even where a small `a` makes that underflow."""

def logistic(
    key: ArrayLike,
    shape: Sequence[int] = ...,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats whose distribution function is the sigmoid."""

def lognormal(
    key: ArrayLike,
    sigma: ArrayLike = ...,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Exponentials of normal draws whose standard deviation is `sigma`."""

def maxwell(
    key: ArrayLike,
    shape: Sequence[int] = ...,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Lengths of normal vectors of three elements."""

def multinomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    *,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    unroll: int | bool = 1,
) -> Array:
    """How many of `n` trials have each outcome, whose probabilities lie along the last axis."""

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

def normal(
    key: ArrayLike,
    shape: Sequence[int] = ...,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Normal floats or complex numbers, with mean 0 and variance 1."""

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

def pareto(
    key: ArrayLike,
    b: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats from 1 up, with a density proportional to `x**(-b - 1)`."""

def permutation(
    key: ArrayLike,
    x: int | ArrayLike,
    axis: int = 0,
    independent: bool = False,
    *,
    out_sharding: Any = None,
) -> Array:
    """An array, or `arange(x)`, shuffled along an axis; if `independent`, each slice separately."""

def poisson(
    key: ArrayLike,
    lam: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Counts of events that happen at the rate `lam`. A negative or NaN rate gives -1."""

def rademacher(
    key: ArrayLike,
    shape: Sequence[int] = ...,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """-1 or 1, with equal probability."""

def randint(
    key: ArrayLike,
    shape: Sequence[int],
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Integers spread evenly from `minval` up to `maxval`, excluded."""

def rayleigh(
    key: ArrayLike,
    scale: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Lengths of normal vectors of two elements, times `scale`."""

def split(key: ArrayLike, num: int | Sequence[int] = 2) -> Array:
    """An array of new, independent keys, in the form of `key`."""

def t(
    key: ArrayLike,
    df: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Student's distribution with `df` degrees of freedom."""

def triangular(
    key: ArrayLike,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats whose density rises evenly from `left` to `mode`, and falls evenly to `right`."""

def truncated_normal(
    key: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Standard normal floats that lie strictly between two bounds."""

def uniform(
    key: ArrayLike,
    shape: Sequence[int] = ...,
    dtype: DTypeLike | None = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats spread evenly from `minval` up to `maxval`."""

def wald(
    key: ArrayLike,
    mean: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The inverse Gaussian distribution, with a shape parameter of 1."""

def weibull_min(
    key: ArrayLike,
    scale: ArrayLike,
    concentration: ArrayLike,
    shape: Sequence[int] = ...,
    dtype: DTypeLike | None = None,
) -> Array:
    """Exponential draws to the power `1 / concentration`, times `scale`."""

def wrap_key_data(
    key_bits_array: ArrayLike, *, impl: str | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Typed keys from their words: the inverse of `key_data`."""

__all__ = [
    "PRNGKey",
    "ball",
    "bernoulli",
    "beta",
    "binomial",
    "bits",
    "categorical",
    "cauchy",
    "chisquare",
    "choice",
    "clone",
    "dirichlet",
    "double_sided_maxwell",
    "exponential",
    "f",
    "fold_in",
    "gamma",
    "generalized_normal",
    "geometric",
    "gumbel",
    "key",
    "key_data",
    "key_dtype",
    "key_impl",
    "laplace",
    "loggamma",
    "logistic",
    "lognormal",
    "maxwell",
    "multinomial",
    "multivariate_normal",
    "normal",
    "orthogonal",
    "pareto",
    "permutation",
    "poisson",
    "rademacher",
    "randint",
    "rayleigh",
    "split",
    "t",
    "triangular",
    "truncated_normal",
    "uniform",
    "wald",
    "weibull_min",
    "wrap_key_data",
]
