"""Custom derivative rules, and the types that they meet under `symbolic_zeros`."""

from fuselet._api.custom import CustomVJPPrimal, custom_jvp, custom_vjp
from fuselet._api.custom_site import SymbolicZero
from fuselet._api.derivative_tools import (
    closure_convert,
    custom_gradient,
    custom_vjp_primal_tree_values,
    zero_from_primal,
)

__all__ = [
    "CustomVJPPrimal",
    "SymbolicZero",
    "closure_convert",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "custom_vjp_primal_tree_values",
    "zero_from_primal",
]
