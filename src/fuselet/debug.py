"""Looking at values from inside traced code."""

from fuselet._api.callback import debug_callback as callback
from fuselet._api.callback import debug_log as log
from fuselet._api.callback import debug_print as print

__all__ = [
    "callback",
    "log",
    "print",
]
