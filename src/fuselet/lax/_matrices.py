"""What the functions of linear algebra share: checking their operands, and narrowing results."""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.elementwise import convert
from fuselet._primitives.promotion import promote_inexact


def matrices(function: str, a: ArrayLike, square: bool = False) -> tuple[Array, DType]:
    """A stack of matrices in a dtype that LAPACK has, and the dtype for the results."""
    (x,) = promote_inexact(a)
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        wanted = "square matrices" if square else "matrices, with at least 2 axes"
        raise ValueError(located(f"{function} needs {wanted}, not {x.type}."))
    return convert(x, dtypes.widened(x.dtype)), x.dtype


def narrowed(results: Sequence[Array], dtype: DType) -> list[Array]:
    """Narrow floats are factored in float32. This gives their real results their dtype back."""
    wide = dtypes.widened(dtype)
    return [convert(x, dtype) if x.dtype == wide else x for x in results]
