"""JAX's `precision` argument, which here allows or forbids TF32 and FP8's fast accumulation."""

from __future__ import annotations

from enum import Enum
from typing import Any

from fuselet._core.config import context
from fuselet._core.source import located


class Precision(Enum):
    """How exactly float32 operands are multiplied. All but `HIGHEST` allow TF32 on a GPU."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    @classmethod
    def _missing_(cls, value: object) -> Precision | None:
        return _ALIASES.get(value)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"Precision.{self.name}"


PrecisionLike = str | Precision | tuple[str, str] | tuple[Precision, Precision] | None

_ALIASES: dict[Any, Precision] = {
    **dict.fromkeys((None, "default", "fastest", "bfloat16"), Precision.DEFAULT),
    **dict.fromkeys(("high", "bfloat16_3x", "tensorfloat32", "TF32_TF32_F32"), Precision.HIGH),
    **dict.fromkeys(("highest", "float32", "F32_F32_F32"), Precision.HIGHEST),
}


def is_exact(precision: PrecisionLike) -> bool:
    """`Matmul.exact` for a `precision` argument. None defers to `default_matmul_precision`."""
    if precision is None:
        precision = context().default_matmul_precision
    pair = precision if isinstance(precision, tuple | list) else (precision, precision)
    if len(pair) != 2 or not all(isinstance(p, Precision) or p in _ALIASES for p in pair):
        names = ", ".join(repr(name) for name in _ALIASES)
        advice = f"Pass a lax.Precision, one of {names}, or a pair of them."
        raise ValueError(located(f"unknown precision {precision!r}. {advice}"))
    return Precision.HIGHEST in map(Precision, pair)
