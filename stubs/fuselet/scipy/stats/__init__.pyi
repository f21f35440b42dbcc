# Generated from the source by `make stubs`. Do not edit.
from fuselet.scipy.stats import multivariate_normal as multivariate_normal
from fuselet.scipy.stats import norm as norm
from fuselet.scipy.stats import uniform as uniform

__all__ = ["multivariate_normal", "norm", "uniform"]
