"""The Dirichlet distribution, over shares that sum to 1 along the first axis."""

from __future__ import annotations

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet.lax._formulas import rounded_once
from fuselet.scipy.special import gammaln, xlogy
from fuselet.scipy.stats._standard import supported

__all__ = ["logpdf", "pdf"]


def _formula(x: Array, alpha: Array) -> Array:
    if alpha.ndim != 1 or x.shape[:1] not in (alpha.shape, (alpha.size - 1,)):
        needs = "a vector `alpha`, and as many rows of `x` or one fewer"
        raise ValueError(located(f"dirichlet needs {needs}, not {alpha.type} and {x.type}."))
    if len(x) < len(alpha):
        x = xp.concatenate([x, 1 - x.sum(0, keepdims=True)])
    outside = (x <= 0).any(0) | (abs(x.sum(0) - 1) >= 1e-6)
    powers, total = xp.expand_dims(alpha - 1, range(1, x.ndim)), gammaln(alpha.sum())
    return supported(
        outside, x, 1, lambda x: xlogy(powers, x).sum(0) + total - gammaln(alpha).sum()
    )


@eager_jit
def logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The logarithm of the density."""
    return rounded_once(_formula, x, alpha)


@eager_jit
def pdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The density."""
    return rounded_once(lambda *operands: xp.exp(_formula(*operands)), x, alpha)


def __dir__() -> list[str]:
    return __all__
