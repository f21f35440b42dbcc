"""Parts of SciPy, for fuselet's arrays."""

from fuselet.scipy import fft, integrate, linalg, ndimage, optimize, signal, sparse, special, stats

__all__ = [
    "fft",
    "integrate",
    "linalg",
    "ndimage",
    "optimize",
    "signal",
    "sparse",
    "special",
    "stats",
]
