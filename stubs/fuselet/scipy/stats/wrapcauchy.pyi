# Generated from the source by `make stubs`. Do not edit.
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike

def logpdf(x: ArrayLike, c: ArrayLike) -> Array:
    """The logarithm of the density."""

def pdf(x: ArrayLike, c: ArrayLike) -> Array:
    """The density."""

__all__ = ["logpdf", "pdf"]
