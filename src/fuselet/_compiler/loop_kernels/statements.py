"""What a team runs: loops and branches around statements, each of which fills one small array.

The threads of a team share the items of a statement, which the counter `ITEM` numbers. Values are
expressions of the kernel IR, whose loads read slots.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from fuselet._compiler.kernel_ir.expression import TRUE, Expression, loaded_by, ordered
from fuselet._compiler.kernel_ir.index import ZERO, Index
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling
from fuselet._primitives.movement import Reduction

ITEM, TERM, COLUMN = "item", "term", "column"
UNROLLED_ITEMS = 64  # One thread keeps an array of up to this size in registers.
_UNROLLED_TERMS = 1024

Home = Literal["operand", "result", "registers", "shared", "scratch"]


@dataclass(eq=False)
class Slot:
    """An array in the kernel. `storage` moves it out of the registers if it cannot stay there."""

    dtype: DType
    size: int
    rows: int = 1  # A stack has several rows of `size` elements.
    home: Home = "registers"
    number: int = 0  # Its position among the operands or results, or else among the kernel's slots.
    line: int = 0  # The length of its last axis.
    is_raw: bool = False  # True if it keeps narrow floats as loaded, so that no load is waited for.
    is_sent: bool = False  # True if other blocks write it. It then has two copies, used in turn.
    padding: int = 0  # The elements after each line in shared memory, against bank conflicts.
    start: int = 0  # In bytes, within shared memory or within a team's scratch memory.

    @property
    def is_global(self) -> bool:
        return self.home in ("operand", "result")

    @property
    def nbytes(self) -> int:
        count = self.rows * self.size
        count += count // max(self.line, 1) * self.padding
        return count * self.dtype.itemsize * (1 + self.is_sent)


@dataclass(eq=False)
class Statement:
    def roots(self) -> Sequence[Expression]:
        return ()

    def bodies(self) -> Sequence[Sequence[Statement]]:
        return ()

    @cached_property
    def expressions(self) -> list[Expression]:
        return list(ordered(self.roots()))

    @cached_property
    def loads(self) -> list[Expression]:
        return [x for x in self.expressions if x.kind == "load"]


@dataclass(eq=False)
class Fill(Statement):
    """`slot[offset] = value` for each item at which `guard` holds."""

    slot: Slot
    items: int
    offset: Index
    value: Expression
    guard: Expression = TRUE
    is_serial: bool = False  # True if two items may store to one element, so one thread takes all.

    def roots(self) -> Sequence[Expression]:
        return self.guard, *loaded_by(self.offset), self.value


@dataclass(eq=False, kw_only=True)
class Reduce(Fill):
    """Each item reduces its value over `TERM`. So many `lanes` of a warp share the terms."""

    reduction: type[Reduction]
    terms: int
    lanes: int


@dataclass(eq=False, kw_only=True)
class PoolTeams(Fill):
    """Each item reduces its value over all teams. Those at which `counts` fails add nothing."""

    reduction: type[Reduction]
    counts: Expression


@dataclass(eq=False, kw_only=True)
class Multiply(Fill):
    """A `TensorProduct`: `value` is over `ITEM` and `TERM`, `factor` `COLUMN` and `TERM`."""

    factor: Expression
    columns: int
    terms: int
    parts: int
    is_held: bool = False  # True if the warps keep `value` in registers from the kernel's start.

    def roots(self) -> Sequence[Expression]:
        return (self.factor,) if self.is_held else (self.value, self.factor)

    def hold(self, value: Expression) -> None:
        self.value, self.is_held = value, True
        self.expressions = list(ordered(self.roots()))
        self.loads = [x for x in self.expressions if x.kind == "load"]


@dataclass(eq=False)
class Send(Fill):
    """Stores to the slot in every block of the cluster, and waits until this block's is full."""


@dataclass(eq=False)
class Prefetch(Fill):
    """Asks for the elements of an operand to be brought into L2. It has no use for a value."""


@dataclass(eq=False)
class Repeat(Statement):
    """Run the body for each value of a counter. The counter `step` is set to `index` in each."""

    counter: str
    count: int
    body: Sequence[Statement]
    is_unrolled: bool = False
    step: str = ""
    index: Index = ZERO

    def bodies(self) -> Sequence[Sequence[Statement]]:
        return (self.body,)


@dataclass(eq=False)
class Choice(Statement):
    """Run the branch of that number."""

    number: Expression
    branches: Sequence[Sequence[Statement]] = field(default_factory=list)

    def roots(self) -> Sequence[Expression]:
        return (self.number,)

    def bodies(self) -> Sequence[Sequence[Statement]]:
        return self.branches


@dataclass(eq=False)
class Forever(Statement):
    body: Sequence[Statement]

    def bodies(self) -> Sequence[Sequence[Statement]]:
        return (self.body,)


@dataclass(eq=False)
class LeaveUnless(Statement):
    """End the `Forever` that this is a statement of, unless the condition holds."""

    condition: Expression

    def roots(self) -> Sequence[Expression]:
        return (self.condition,)


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        for body in statement.bodies():
            yield from walk(body)


def unrolling(fill: Fill, threads: int) -> tuple[int, int]:
    """How many copies of its code there are for a thread's items, and for the terms of each."""
    lanes, terms = (fill.lanes, fill.terms) if isinstance(fill, Reduce) else (1, 1)
    if isinstance(fill, Multiply):
        return 4, 8
    turns, passes = (
        ceiling(fill.items * lanes, 1 if fill.is_serial else threads),
        ceiling(terms, lanes),
    )
    if threads == 1 and max(turns, passes) <= UNROLLED_ITEMS and turns * passes <= _UNROLLED_TERMS:
        return turns, passes
    slots = [fill.slot, *(load.detail for load in fill.loads)]
    in_registers = threads > 1 and any(x.home == "registers" and x.size > 1 for x in slots)
    if in_registers and turns <= 16:
        return turns, min(passes, 8)
    return (1, passes if passes <= 32 else 8) if passes > 1 else (min(turns, 4), 1)
