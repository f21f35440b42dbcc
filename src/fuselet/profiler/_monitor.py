"""Watching a training run: the numbers of each step, and when it ended."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuselet._core.source import located
from fuselet._core.tracer import Tracer
from fuselet._core.typing import ArrayLike
from fuselet.profiler._events import now

records: list[tuple[float, dict[str, float | None]]] = []  # The time and the values of each step.


def _number(name: str, value: Any) -> float:
    if isinstance(value, Tracer):
        raise TypeError(located(f"`{name}` is traced. Return it, and call record_step outside."))
    if value is None or isinstance(value, str | bytes) or np.ndim(value):
        found = f"shape {np.shape(value)}" if np.ndim(value) else repr(value)
        raise TypeError(located(f"`{name}` must be one number, but got {found}."))
    return float(value)


def record_step(
    loss: ArrayLike, lr: ArrayLike | None = None, throughput: ArrayLike | None = None
) -> None:
    """Record the numbers of one training step. Reading an array waits for it to be computed."""
    values: dict[str, float | None] = {"loss": _number("loss", loss)}
    for name, value in ("lr", lr), ("throughput", throughput):
        values[name] = None if value is None else _number(name, value)
    records.append((now(), values))


def step_records() -> list[dict[str, Any]]:
    """A dict for each step: `step`, `time` in seconds since step 0, `loss`, `lr`, `throughput`."""
    return [
        {"step": number, "time": (at - records[0][0]) / 1e6, **values}
        for number, (at, values) in enumerate(records)
    ]
