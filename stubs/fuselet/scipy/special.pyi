# Generated from the source by `make stubs`. Do not edit.
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.axes import Axes
from fuselet._core.typing import ArrayLike
from fuselet.lax._softmax import logsumexp

@eager_jit
def digamma(x: ArrayLike) -> Array:
    """The derivative of `gammaln`."""

@eager_jit
def entr(x: ArrayLike) -> Array:
    """`-x * log(x)`; 0 at 0, and -inf below."""

@eager_jit
def erf(x: ArrayLike) -> Array:
    """The error function."""

@eager_jit
def erfc(x: ArrayLike) -> Array:
    """`1 - erf(x)`, accurate in the tail."""

@eager_jit
def erfinv(x: ArrayLike) -> Array:
    """The inverse of `erf`."""

@eager_jit
def expit(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""

@eager_jit
def gammaln(x: ArrayLike) -> Array:
    """The logarithm of the gamma function's absolute value."""

@eager_jit
def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """`log(ndtr(x))`. Far below zero it is an asymptotic series of `series_order` terms."""

@eager_jit
def logit(x: ArrayLike) -> Array:
    """`log(x / (1 - x))`: the inverse of `expit`."""

@eager_jit
def ndtr(x: ArrayLike) -> Array:
    """The distribution function of the standard normal distribution."""

@eager_jit
def ndtri(p: ArrayLike) -> Array:
    """The inverse of `ndtr`."""

@eager_jit
def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log1p(y)`, but 0 where `x` is 0, unless `y` is NaN."""

@eager_jit
def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, but 0 where `x` is 0, unless `y` is NaN."""

def log_softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    """The logarithm of `softmax`."""

def softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    """`exp(x)`, scaled to sum to 1 over `axis`, which by default is all axes."""

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfinv",
    "expit",
    "gammaln",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "softmax",
    "xlog1py",
    "xlogy",
]
