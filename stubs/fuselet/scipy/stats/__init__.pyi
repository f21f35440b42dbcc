# Generated from the source by `make stubs`. Do not edit.
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.scipy.stats import bernoulli as bernoulli
from fuselet.scipy.stats import beta as beta
from fuselet.scipy.stats import betabinom as betabinom
from fuselet.scipy.stats import binom as binom
from fuselet.scipy.stats import cauchy as cauchy
from fuselet.scipy.stats import chi2 as chi2
from fuselet.scipy.stats import dirichlet as dirichlet
from fuselet.scipy.stats import expon as expon
from fuselet.scipy.stats import gamma as gamma
from fuselet.scipy.stats import gennorm as gennorm
from fuselet.scipy.stats import geom as geom
from fuselet.scipy.stats import gumbel_l as gumbel_l
from fuselet.scipy.stats import gumbel_r as gumbel_r
from fuselet.scipy.stats import laplace as laplace
from fuselet.scipy.stats import logistic as logistic
from fuselet.scipy.stats import multinomial as multinomial
from fuselet.scipy.stats import multivariate_normal as multivariate_normal
from fuselet.scipy.stats import nbinom as nbinom
from fuselet.scipy.stats import norm as norm
from fuselet.scipy.stats import pareto as pareto
from fuselet.scipy.stats import poisson as poisson
from fuselet.scipy.stats import t as t
from fuselet.scipy.stats import truncnorm as truncnorm
from fuselet.scipy.stats import uniform as uniform
from fuselet.scipy.stats import vonmises as vonmises
from fuselet.scipy.stats import wrapcauchy as wrapcauchy
from fuselet.scipy.stats._kde import gaussian_kde
from fuselet.scipy.stats._samples import ModeResult, NanPolicy, Ties

def mode(
    a: ArrayLike, axis: int | None = 0, nan_policy: NanPolicy = "propagate", keepdims: bool = False
) -> ModeResult:
    """The least of the most common values along an axis. All NaNs count as one value."""

def rankdata(
    a: ArrayLike,
    method: Ties = "average",
    *,
    axis: int | None = None,
    nan_policy: NanPolicy = "propagate",
) -> Array:
    """The rank of each element, from 1 on. `method` says which rank equal elements get."""

def sem(
    a: ArrayLike,
    axis: int | None = 0,
    ddof: int = 1,
    nan_policy: NanPolicy = "propagate",
    *,
    keepdims: bool = False,
) -> Array:
    """The standard error of the mean."""

__all__ = [
    "bernoulli",
    "beta",
    "betabinom",
    "binom",
    "cauchy",
    "chi2",
    "dirichlet",
    "expon",
    "gamma",
    "gaussian_kde",
    "gennorm",
    "geom",
    "gumbel_l",
    "gumbel_r",
    "laplace",
    "logistic",
    "mode",
    "multinomial",
    "multivariate_normal",
    "nbinom",
    "norm",
    "pareto",
    "poisson",
    "rankdata",
    "sem",
    "t",
    "truncnorm",
    "uniform",
    "vonmises",
    "wrapcauchy",
]
