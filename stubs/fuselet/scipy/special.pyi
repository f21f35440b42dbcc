# Generated from the source by `make stubs`. Do not edit.
from fuselet._core.array import Array
from fuselet._core.axes import Axes
from fuselet._core.typing import ArrayLike

def beta(a: ArrayLike, b: ArrayLike) -> Array:
    """The beta function."""

def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function."""

def betaln(a: ArrayLike, b: ArrayLike) -> Array:
    """The logarithm of the beta function's absolute value."""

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

def gamma(x: ArrayLike) -> Array:
    """The gamma function."""

def gammainc(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function."""

def gammaincc(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - gammainc(a, x)`, accurate in the tail."""

def gammaln(x: ArrayLike) -> Array:
    """The logarithm of the gamma function's absolute value."""

def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of order 0."""

def i0e(x: ArrayLike) -> Array:
    """`i0(x) * exp(-abs(x))`."""

def i1(x: ArrayLike) -> Array:
    """The modified Bessel function of order 1."""

def i1e(x: ArrayLike) -> Array:
    """`i1(x) * exp(-abs(x))`."""

def kl_div(p: ArrayLike, q: ArrayLike) -> Array:
    """`rel_entr(p, q) - p + q`."""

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

def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the multivariate gamma function in `d` dimensions."""

def ndtr(x: ArrayLike) -> Array:
    """The distribution function of the standard normal distribution."""

def ndtri(p: ArrayLike) -> Array:
    """The inverse of `ndtr`."""

def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """`p * log(p / q)`; 0 where `p` is 0, and infinite where either is negative."""

def softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    """`exp(x)`, scaled to sum to 1 over `axis`, which by default is all axes."""

def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log1p(y)`, but 0 where `x` is 0, unless `y` is NaN."""

def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, but 0 where `x` is 0, unless `y` is NaN."""

__all__ = [
    "beta",
    "betainc",
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfinv",
    "expit",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "kl_div",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "rel_entr",
    "softmax",
    "xlog1py",
    "xlogy",
]
