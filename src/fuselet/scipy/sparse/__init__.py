"""Iterative solvers, which need only the product of a matrix and a vector."""

from fuselet.scipy.sparse import linalg

__all__ = ["linalg"]
