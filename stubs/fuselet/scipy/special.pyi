# Generated from the source by `make stubs`. Do not edit.
from fuselet._core.array import Array
from fuselet._core.axes import Axes
from fuselet._core.typing import ArrayLike

def digamma(x: ArrayLike) -> Array:
    """The derivative of `gammaln`."""

def entr(x: ArrayLike) -> Array:
    """`-x * log(x)`; 0 at 0, and -inf below."""

def erf(x: ArrayLike) -> Array:
    """The error function."""

def erfc(x: ArrayLike) -> Array:
    """`1 - erf(x)`, accurate in the tail."""

def erfinv(x: ArrayLike) -> Array:
    """The inverse of `erf`."""

def expit(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""

def gammaln(x: ArrayLike) -> Array:
    """The logarithm of the gamma function's absolute value."""

def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """`log(ndtr(x))`. Far below zero it is an asymptotic series of `series_order` terms."""

def log_softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    """The logarithm of `softmax`."""

def logit(x: ArrayLike) -> Array:
    """`log(x / (1 - x))`: the inverse of `expit`."""

def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Array | tuple[Array, Array]:
    """`log(sum(b * exp(a)))` without overflow."""

def ndtr(x: ArrayLike) -> Array:
    """The distribution function of the standard normal distribution."""

def ndtri(p: ArrayLike) -> Array:
    """The inverse of `ndtr`."""

def softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    """`exp(x)`, scaled to sum to 1 over `axis`, which by default is all axes."""

def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log1p(y)`, but 0 where `x` is 0, unless `y` is NaN."""

def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, but 0 where `x` is 0, unless `y` is NaN."""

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
