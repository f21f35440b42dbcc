"""Looking at values from inside traced code."""

from fuselet._api.callback import debug_callback as callback
from fuselet._api.callback import debug_log as log
from fuselet._api.callback import debug_print as print
from fuselet._api.inspection import inspect_array_sharding, visualize_array_sharding

__all__ = [
    "callback",
    "inspect_array_sharding",
    "log",
    "print",
    "visualize_array_sharding",
]
