"""A launch of CUDA source that a user wrote."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from fuselet._control.scan.primitive import one_by_one
from fuselet._core.array import Array
from fuselet._core.primitive import Axis, Batched, Primitive, Tangents
from fuselet._core.source import located
from fuselet._core.types import Type

Number = tuple[str, int | float]  # A `struct` format and a value.


class UserKernel(Primitive):
    """The kernel's arguments are `numbers` mixed with operand pointers, then result pointers."""

    entry: str
    source: str
    numbers: tuple[Number | None, ...]  # None stands for the next operand.
    results: tuple[Type, ...]
    grid: tuple[int, int, int]
    threads: int
    shared_bytes: int
    zeroed: bool
    reference: Callable[..., Sequence[np.ndarray]] | None

    __hash__ = Primitive.__hash__

    def __eq__(self, other: object) -> bool:
        """Python finds 0.0 equal to -0.0, but a kernel can tell them apart."""
        if not (isinstance(other, UserKernel) and super().__eq__(other)):
            return False
        return repr(self.numbers) == repr(other.numbers)

    @property
    def name(self) -> str:
        return self.entry

    def types(self, *operands: Type) -> Sequence[Type]:
        return self.results

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        if self.reference is None:
            advice = "Give fusion.kernel a `reference` to run it on the CPU."
            raise RuntimeError(located(f"the kernel `{self.entry}` needs a GPU. {advice}"))
        given = iter(operands)
        results = self.reference(*(next(given) if n is None else n[1] for n in self.numbers))
        if [y.shape for y in results] != [type.shape for type in self.results]:
            shapes = f"the shapes {[y.shape for y in results]}, not those of {list(self.results)}"
            raise ValueError(located(f"the reference of `{self.entry}` returned {shapes}."))
        return [y.astype(type.dtype) for y, type in zip(results, self.results, strict=True)]

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        advice = "Give it a rule with custom_vjp, or make it part of a fusion.Operation."
        raise NotImplementedError(located(f"the kernel `{self.entry}` has no derivative. {advice}"))

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        return one_by_one(self, operands, mapped, axis)
