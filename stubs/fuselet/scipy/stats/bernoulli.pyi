# Generated from the source by `make stubs`. Do not edit.
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike

def cdf(k: ArrayLike, p: ArrayLike) -> Array:
    """The probability of a value up to `k`."""

def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""

def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k`."""

def ppf(q: ArrayLike, p: ArrayLike) -> Array:
    """The least value whose `cdf` reaches `q`."""

__all__ = ["cdf", "logpmf", "pmf", "ppf"]
