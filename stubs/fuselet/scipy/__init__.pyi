# Generated from the source by `make stubs`. Do not edit.
from fuselet.scipy import fft as fft
from fuselet.scipy import linalg as linalg
from fuselet.scipy import special as special
from fuselet.scipy import stats as stats

__all__ = ["fft", "linalg", "special", "stats"]
