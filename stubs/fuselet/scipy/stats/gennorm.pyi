# Generated from the source by `make stubs`. Do not edit.
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike

def cdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The probability of a value up to `x`."""

def logpdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The logarithm of the density."""

def pdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The density."""

__all__ = ["cdf", "logpdf", "pdf"]
