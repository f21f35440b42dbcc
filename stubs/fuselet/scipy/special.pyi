# Generated from the source by `make stubs`. Do not edit.
from typing import Any, Literal, overload

from fuselet._core.array import Array
from fuselet._core.axes import Axes
from fuselet._core.typing import ArrayLike

def beta(a: ArrayLike, b: ArrayLike) -> Array:
    """The beta function."""

def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function."""

def betaln(a: ArrayLike, b: ArrayLike) -> Array:
    """The logarithm of the beta function's absolute value."""

def boxcox(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """`(x ** lmbda - 1) / lmbda`, which is `log(x)` where `lmbda` is 0."""

def boxcox1p(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """`boxcox(1 + x, lmbda)`, accurate for small `x`."""

def comb(N: ArrayLike, k: ArrayLike, *, repetition: bool = False) -> Array:
    """The number of ways to choose `k` of `N` things."""

def digamma(x: ArrayLike) -> Array:
    """The derivative of `gammaln`."""

def entr(x: ArrayLike) -> Array:
    """`-x * log(x)`; 0 at 0, and -inf below."""

def erf(x: ArrayLike) -> Array:
    """The error function."""

def erfc(x: ArrayLike) -> Array:
    """`1 - erf(x)`, accurate in the tail."""

def erfcx(x: ArrayLike) -> Array:
    """`exp(x * x) * erfc(x)`, which does not underflow."""

def erfinv(x: ArrayLike) -> Array:
    """The inverse of `erf`."""

def exp1(x: ArrayLike) -> Array:
    """The integral of `exp(-t) / t` from `x` on."""

def expi(x: ArrayLike) -> Array:
    """The principal value of the integral of `exp(t) / t` up to `x`."""

def expit(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""

def factorial(n: ArrayLike, exact: bool = False) -> Array:
    """`gamma(n + 1)`, and 0 below zero."""

def gamma(x: ArrayLike) -> Array:
    """The gamma function."""

def gammainc(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function."""

def gammaincc(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - gammainc(a, x)`, accurate in the tail."""

def gammaln(x: ArrayLike) -> Array:
    """The logarithm of the gamma function's absolute value."""

def gammasgn(x: ArrayLike) -> Array:
    """The sign of the gamma function, which is NaN at the negative integers."""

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

def loggamma(x: ArrayLike) -> Array:
    """The principal logarithm of the gamma function. For real numbers up to zero it is NaN."""

def logit(x: ArrayLike) -> Array:
    """`log(x / (1 - x))`: the inverse of `expit`."""

@overload
def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: Literal[False] = False,
    where: ArrayLike | None = None,
) -> Array:
    """`log(sum(b * exp(a)))` without overflow."""

@overload
def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    *,
    return_sign: Literal[True],
    where: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """`log(sum(b * exp(a)))` without overflow."""

@overload
def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """`log(sum(b * exp(a)))` without overflow."""

def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the multivariate gamma function in `d` dimensions."""

def ndtr(x: ArrayLike) -> Array:
    """The distribution function of the standard normal distribution."""

def ndtri(p: ArrayLike) -> Array:
    """The inverse of `ndtr`."""

def poch(z: ArrayLike, m: ArrayLike) -> Array:
    """The rising factorial `gamma(z + m) / gamma(z)`."""

def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `digamma` of order `n`, which is an integer."""

def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """`p * log(p / q)`; 0 where `p` is 0, and infinite where either is negative."""

def softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    """`exp(x)`, scaled to sum to 1 over `axis`, which by default is all axes."""

def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log1p(y)`, but 0 where `x` is 0, unless `y` is NaN."""

def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, but 0 where `x` is 0, unless `y` is NaN."""

def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    """The sum of `(q + k) ** -x` over all `k` from 0 on. Without `q` it is Riemann's, for x > 1."""

__all__ = [
    "beta",
    "betainc",
    "betaln",
    "boxcox",
    "boxcox1p",
    "comb",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp1",
    "expi",
    "expit",
    "factorial",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "gammasgn",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "kl_div",
    "log_ndtr",
    "log_softmax",
    "loggamma",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "poch",
    "polygamma",
    "rel_entr",
    "softmax",
    "xlog1py",
    "xlogy",
    "zeta",
]
