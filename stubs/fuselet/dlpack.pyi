# Generated from the source by `make stubs`. Do not edit.
from typing import Any

from fuselet._core.array import Array

def from_dlpack(external_array: Any, device: Any = None, copy: bool | None = None) -> Array:
    """An array on the memory of another library's, which must not be written to afterwards."""

def is_supported_dtype(dtype: Any) -> bool:
    """Whether arrays of a dtype can be exchanged through DLPack."""

__all__ = ["from_dlpack", "is_supported_dtype"]
