"""Calls of Python functions from inside a program, and the bounds check that is built on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuselet._control.scan.primitive import one_by_one
from fuselet._control.sharing import evaluate_shared
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.config import context
from fuselet._core.errors import JaxRuntimeError, OutOfBoundsWarning
from fuselet._core.primitive import Axis, Batched, Tangents
from fuselet._core.source import Source, located, users_line, warn
from fuselet._core.types import Type
from fuselet._primitives.host import OnHost
from fuselet._primitives.movement import all_mapped
from fuselet._primitives.reduction import Maximum, Minimum
from fuselet._transforms.edit import leading

SEQUENTIAL = "sequential", "sequential_unrolled"
VMAP_METHODS = *SEQUENTIAL, "expand_dims", "broadcast_all", "legacy_vectorized"


class _Callback(OnHost):
    opaque_fields = ("function",)
    evaluate = evaluate_shared


class DebugCallback(_Callback):
    """Call a function for its effect alone: once per example, and only with primal values."""

    function: Callable[..., object]

    @property
    def has_effects(self) -> bool:
        return True

    def types(self, *operands: Type) -> Sequence[Type]:
        return ()

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        self.function(*operands)
        return ()

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        return self.bind(*primals), ()

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        def each(*wholes: np.ndarray) -> None:
            pairs = list(zip(wholes, mapped, strict=True))
            for n in range(axis.size):
                self.function(*[x[n, ...] if flag else x for x, flag in pairs])

        return DebugCallback(each).bind(*operands), ()


class PureCallback(_Callback):
    """Compute results on the host. It may be dropped, shared or repeated like any primitive."""

    function: Callable[..., Sequence[np.ndarray]]
    results: tuple[Type, ...]
    vmap_method: str | None

    def types(self, *operands: Type) -> Sequence[Type]:
        return self.results

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        results = self.function(*operands)
        given = [Type(result.shape, result.dtype) for result in results]
        if given != list(self.results):
            raise JaxRuntimeError(
                f"{self.name}: the callback returned {given}, but result_shape_dtypes promised "
                f"{list(self.results)}."
            )
        return results

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        advice = "Wrap the call in custom_jvp or custom_vjp, or use lax.stop_gradient."
        raise ValueError(located(f"Pure callbacks do not support JVP. {advice}"))

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        if self.vmap_method is None:
            advice = f"Pass vmap_method, one of {VMAP_METHODS}."
            raise NotImplementedError(located(f"vmap cannot map this pure_callback. {advice}"))
        if self.vmap_method in SEQUENTIAL:
            return one_by_one(self, operands, mapped, axis)
        if self.vmap_method != "legacy_vectorized":
            size = 1 if self.vmap_method == "expand_dims" else axis.size
            operands = all_mapped(operands, mapped, size)
        results = tuple(leading(type, axis.size) for type in self.results)
        return self.replace(results=results).bind(*operands), [True] * len(results)


class IoCallback(PureCallback):
    """Compute results on the host, exactly once and in program order."""

    @property
    def has_effects(self) -> bool:
        return True

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        raise ValueError(located("IO callbacks do not support JVP. Use lax.stop_gradient."))


@dataclass(frozen=True)
class Bounds:
    size: int
    wraps: bool
    block: int
    source: Source | None = None

    def problem(self, *extremes: Any) -> str | None:
        for index in map(int, extremes):
            start = index + self.size if self.wraps and index < 0 else index
            if not 0 <= start <= self.size - self.block:
                what = f"a block of {self.block} at index" if self.block != 1 else "index"
                return f"{what} {index} is out of bounds for an axis of size {self.size}."
        return None

    def __call__(self, *extremes: Any) -> None:
        if problem := self.problem(*extremes):
            raise IndexError(f"{self.source or 'fuselet'}: {problem}")


def check_index(index: Any, size: int, wraps: bool = True, block: int = 1) -> None:
    """Check indices of blocks along an axis. Without `debug_bounds`, only constant ones warn."""
    if isinstance(index, Array) and not isinstance(index, Literal):
        if context().debug_bounds and index.size and index.dtype in dtypes.INTEGERS:
            axes = tuple(range(index.ndim))
            extremes = [Minimum(axes)(index), Maximum(axes)(index)] if axes else [index]
            DebugCallback(Bounds(size, wraps, block, users_line())).bind(*extremes)
        return
    values = np.asarray(index)
    if not values.size or not (isinstance(index, int) or values.dtype in dtypes.INTEGERS):
        return
    if problem := Bounds(size, wraps, block).problem(values.min(), values.max()):
        if context().debug_bounds:
            raise IndexError(located(problem))
        warn(f"{problem} It is clamped, filled or dropped, as in JAX.", OutOfBoundsWarning)
