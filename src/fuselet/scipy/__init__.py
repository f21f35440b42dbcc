"""The parts of SciPy that machine learning uses, for fuselet's arrays."""

from fuselet.scipy import linalg, special, stats

__all__ = ["linalg", "special", "stats"]
