# Generated from the source by `make stubs`. Do not edit.
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike

def logpdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike, allow_singular: None = None) -> Array:
    """The logarithm of the density. A scalar `cov` is the variance of each element."""

def pdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike) -> Array:
    """The density."""

__all__ = ["logpdf", "pdf"]
