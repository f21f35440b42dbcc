"""Names for what public functions accept."""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias

import numpy as np

from fuselet._core.array import Array
from fuselet._core.dtypes import KeyDType


class SupportsDType(Protocol):
    @property
    def dtype(self) -> Any: ...


ArrayLike: TypeAlias = Array | np.ndarray | np.bool_ | np.number | bool | int | float | complex
DTypeLike: TypeAlias = str | type[Any] | np.dtype | KeyDType | SupportsDType
