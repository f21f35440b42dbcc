"""Recognising the products of a plan that has come again at another size, such as a new length."""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._compiler.plan import Matmul
from fuselet._core.config import context


def _kind(step: Matmul) -> tuple[object, ...]:
    extras = step.bias is None, step.addend is None, step.scalings
    transposed = (operand.strides[2] != 1 for operand in (step.a, step.b))
    return step.a.dtype, step.out.dtype, step.tf32, *transposed, *extras


class SeenProducts:
    def __init__(self) -> None:
        self._seen: set[int] = set()  # Hashes will do: a mistake only leaves a product untimed.

    def note(self, products: Sequence[Matmul]) -> list[bool]:
        """For each of a plan's products, whether an earlier plan with products of the same kinds
        had one in its place that differs in at most one size."""
        if context().deterministic:  # Nothing is timed, so this is not the first size.
            return [False] * len(products)
        family, resized = hash(tuple(map(_kind, products))), []
        for place, step in enumerate(products):
            sizes = (*step.out.shape, step.a.shape[2])
            keys = {hash((family, place, sizes[:k], sizes[k + 1 :])) for k in range(len(sizes))}
            resized.append(not keys.isdisjoint(self._seen))
            self._seen |= keys
        return resized
