"""Taking over other libraries' arrays without a copy. Arrays export themselves by `__dlpack__`."""

from fuselet._api.transfer import from_dlpack, is_supported_dtype

__all__ = [
    "from_dlpack",
    "is_supported_dtype",
]
