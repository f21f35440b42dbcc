"""The parts of SciPy that machine learning uses, for fuselet's arrays."""

from fuselet.scipy import fft, linalg, special, stats

__all__ = ["fft", "linalg", "special", "stats"]
