"""Integrating sampled functions. `experimental.ode` solves differential equations."""

from fuselet.numpy import trapezoid

__all__ = ["trapezoid"]
