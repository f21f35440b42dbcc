"""Names that JAX keeps under `experimental`."""

from fuselet._api.callback import io_callback

__all__ = ["io_callback"]
