# Generated from the source by `make stubs`. Do not edit.
from fuselet.scipy import fft as fft
from fuselet.scipy import integrate as integrate
from fuselet.scipy import linalg as linalg
from fuselet.scipy import ndimage as ndimage
from fuselet.scipy import optimize as optimize
from fuselet.scipy import signal as signal
from fuselet.scipy import sparse as sparse
from fuselet.scipy import special as special
from fuselet.scipy import stats as stats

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
