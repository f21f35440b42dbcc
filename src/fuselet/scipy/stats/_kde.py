"""Kernel density estimates: a mixture of equal Gaussians, one at each point of a data set."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

from fuselet import numpy as xp
from fuselet import random
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import promote_inexact
from fuselet.scipy.linalg import solve_triangular
from fuselet.scipy.special import logsumexp, ndtr
from fuselet.scipy.stats._standard import LOG_ROOT_TWO_PI
from fuselet.tree_util import register_pytree_node_class

_FIELDS = "neff", "dataset", "weights", "covariance", "inv_cov"


@eager_jit
def _log_mixture(points: Array, centres: Array, weights: Array, covariance: Array) -> Array:
    """At each column of `points`, the log density of Gaussians around the columns of `centres`."""
    root, origin = xp.linalg.cholesky(covariance), centres[:, :1]
    here, there = (solve_triangular(root, x - origin, lower=True) for x in (points, centres))
    distances = xp.square(here[:, :, None] - there[:, None]).sum(0)
    volume = xp.log(xp.diagonal(root)).sum() + len(root) * LOG_ROOT_TWO_PI
    total: Any = logsumexp(xp.log(weights) - distances / 2, 1)
    return total - volume


@register_pytree_node_class
class gaussian_kde:
    """A smooth density for `dataset[dimensions, points]`. It is a pytree.

    `bw_method` scales the data's spread to a kernel's. It is a rule's name, a number, or a
    function of this object.
    """

    neff: Array
    dataset: Array
    weights: Array
    covariance: Array
    inv_cov: Array

    def __init__(
        self,
        dataset: ArrayLike,
        bw_method: Literal["scott", "silverman"] | ArrayLike | Callable[..., Any] | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        self.dataset, masses = promote_inexact(
            xp.atleast_2d(dataset), 1 if weights is None else weights
        )
        if self.dataset.ndim != 2 or self.n < 2 or masses.shape not in ((), (self.n,)):
            needs = "`[dimensions, points]` with several points, and a weight for each"
            shown = f"{self.dataset.type} and {masses.type}"
            raise ValueError(located(f"gaussian_kde needs {needs}, not {shown}."))
        masses = xp.broadcast_to(masses, (self.n,))
        self.weights = masses / masses.sum()
        self.neff = 1 / xp.square(self.weights).sum()
        spread = xp.atleast_2d(xp.cov(self.dataset, aweights=self.weights))
        self.covariance = spread * self._factor("scott" if bw_method is None else bw_method) ** 2
        self.inv_cov = xp.linalg.inv(self.covariance)

    def _factor(self, method: Any) -> Any:
        if not isinstance(method, str):
            return method(self) if callable(method) else method
        one_of("gaussian_kde", "bw_method", method, ("scott", "silverman"))
        return (self.neff * (1 if method == "scott" else (self.d + 2) / 4)) ** (-1 / (self.d + 4))

    def tree_flatten(self) -> tuple[list[Array], None]:
        """Its arrays, as a pytree's children."""
        return [getattr(self, name) for name in _FIELDS], None

    @classmethod
    def tree_unflatten(cls, aux_data: None, children: Sequence[Array]) -> gaussian_kde:
        """The inverse of `tree_flatten`."""
        estimate = object.__new__(cls)
        vars(estimate).update(zip(_FIELDS, children, strict=True))
        return estimate

    @property
    def d(self) -> int:
        """The number of dimensions."""
        return self.dataset.shape[0]

    @property
    def n(self) -> int:
        """The number of points."""
        return self.dataset.shape[1]

    def _blurred(self, points: ArrayLike, covariance: ArrayLike) -> Array:
        """The log density after a further blur, at the columns of `points`, or at one point."""
        at = xp.atleast_2d(points)
        at = at.T if at.shape == (1, self.d) else at
        if at.ndim != 2 or len(at) != self.d:
            raise ValueError(located(f"points must be `[{self.d}, count]`, not {at.type}."))
        operands = at, self.dataset, self.weights, self.covariance + covariance
        return _log_mixture(*promote_inexact(*operands))

    def logpdf(self, x: ArrayLike) -> Array:
        """The logarithm of the density at each column of `x`."""
        return self._blurred(x, 0)

    def evaluate(self, points: ArrayLike) -> Array:
        """The density at each column of `points`."""
        return xp.exp(self.logpdf(points))

    def pdf(self, x: ArrayLike) -> Array:
        """The same as `evaluate`, and as calling the estimate."""
        return self.evaluate(x)

    __call__ = evaluate

    def integrate_gaussian(self, mean: ArrayLike, cov: ArrayLike) -> Array:
        """The integral of the density times that of a normal distribution."""
        return xp.exp(self._blurred(xp.ravel(mean), xp.reshape(cov, (self.d, self.d)))).reshape(())

    def integrate_kde(self, other: gaussian_kde) -> Array:
        """The integral of the density times that of another estimate."""
        return (xp.exp(self._blurred(other.dataset, other.covariance)) * other.weights).sum()

    def integrate_box_1d(self, low: ArrayLike, high: ArrayLike) -> Array:
        """The probability between two bounds, in one dimension."""
        if self.d != 1:
            raise ValueError(located(f"integrate_box_1d needs one dimension, not {self.d}."))
        below, above = (ndtr((x - self.dataset) / xp.sqrt(self.covariance)) for x in (low, high))
        return (self.weights * (above - below)).sum()

    def resample(self, key: ArrayLike, shape: Sequence[int] = ()) -> Array:
        """Random points, `[dimensions, *shape]`."""
        first, second = random.split(key)
        chosen = random.choice(first, self.n, shape, p=self.weights)
        origin = xp.zeros_like(self.dataset[:, 0])
        noise = random.multivariate_normal(second, origin, self.covariance, shape, origin.dtype)
        return self.dataset[:, chosen] + xp.moveaxis(noise, -1, 0)
