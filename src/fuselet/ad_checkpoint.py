"""Rematerialisation, and the names that its policies go by."""

from fuselet import checkpoint_policies
from fuselet._api.checkpoint import checkpoint, checkpoint_name, remat
from fuselet._api.derivative_tools import print_saved_residuals

__all__ = [
    "checkpoint",
    "checkpoint_name",
    "checkpoint_policies",
    "print_saved_residuals",
    "remat",
]
