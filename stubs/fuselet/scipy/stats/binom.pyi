# Generated from the source by `make stubs`. Do not edit.
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike

def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""

def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k`."""

__all__ = ["logpmf", "pmf"]
