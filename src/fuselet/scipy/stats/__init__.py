"""Probability distributions."""

from fuselet.scipy.stats import multivariate_normal, norm, uniform

__all__ = ["multivariate_normal", "norm", "uniform"]
