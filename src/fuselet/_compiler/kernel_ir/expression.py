"""The loop IR: what one element of a value is, as a scalar expression of loop counters.

Expressions are interned, so equal work is shared. Narrow floats exist only in memory and as the
result of a `Convert`, which rounds; all arithmetic on them is in float32.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any, ClassVar, Literal, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from fuselet._compiler.kernel_ir.index import Index, Term, alone, intern
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._primitives.arithmetic import Max, Min
from fuselet._primitives.bits import bit_and
from fuselet._primitives.elementwise import Convert, Elementwise, select
from fuselet._primitives.movement import Reduction

ROW, COLUMN = "row", "column"

Kind = Literal["constant", "load", "lane", "number", "inside", "apply", "reduce"]


class Expression:
    """One scalar. What its `detail`, `operands` and `index` mean depends on its kind:

    constant  the bytes of its value
    load      the buffer read at `index`; an operand is a guard, where false the load gives zero
    lane      element `index` of the operand, a load of a whole vector
    number    `index` as a value
    inside    whether `index` lies between 0 and the detail, excluded
    apply     an elementwise primitive, of the operands
    reduce    the class of a reduction, of the operand over all columns of the row; in a tile,
              over all elements that have the same `index`
    """

    __slots__ = ("__weakref__", "counters", "detail", "dtype", "index", "kind", "operands", "phase")
    _known: ClassVar[WeakValueDictionary[Any, Expression]] = WeakValueDictionary()

    kind: Kind
    dtype: DType
    detail: Any
    operands: tuple[Expression, ...]
    index: Index | None
    counters: frozenset[str]
    phase: int  # How many reductions, one after another, must finish before it is known.

    def __new__(
        cls,
        kind: Kind,
        dtype: DType,
        detail: Any = None,
        operands: tuple[Expression, ...] = (),
        index: Index | None = None,
    ) -> Expression:
        key = kind, dtype, detail, operands, index
        self = cls._known.get(key)
        if self is None:
            self = object.__new__(cls)
            self.kind, self.dtype, self.detail, self.operands, self.index = key
            parts = self.parts()
            self.phase = max([part.phase for part in parts], default=0) + (kind == "reduce")
            own = index.counters if index else frozenset()
            inherited = own.union(*[operand.counters for operand in operands])
            self.counters = (own if index else frozenset([ROW])) if kind == "reduce" else inherited
            self = intern(cls._known, key, self)
        return self

    def parts(self) -> tuple[Expression, ...]:
        """The expressions that it is made of, including those inside its index."""
        return self.operands if self.index is None else (*self.operands, *loaded_by(self.index))


def loaded_by(index: Index) -> list[Expression]:
    return [term.base for term in index.leaves() if term.kind == "loaded"]


def constant(value: Any, dtype: DType) -> Expression:
    return Expression("constant", dtype, np.asarray(value, dtypes.storage(dtype)).tobytes())


def value_of(expression: Expression) -> Any:
    """The NumPy scalar that a constant stands for."""
    return np.frombuffer(expression.detail, dtypes.storage(expression.dtype))[0]


TRUE, FALSE = constant(True, dtypes.bool_), constant(False, dtypes.bool_)


def load(buffer: Any, dtype: DType, index: Index, guard: Expression = TRUE) -> Expression:
    if guard is FALSE:
        return constant(0, dtype)
    return Expression("load", dtype, buffer, () if guard is TRUE else (guard,), index)


def inside(index: Index, size: int) -> Expression:
    if index.low >= 0 and index.high < size:
        return TRUE
    if index.high < 0 or index.low >= size:
        return FALSE
    for _, weight in index.terms:  # Drop fine terms, so that all lanes of a vector share a guard.
        if weight > 1 and size % weight == 0:
            coarse = index // weight
            if len(coarse.terms) < len(index.terms) and set(dict(coarse.terms)) <= set(
                dict(index.terms)
            ):
                return inside(coarse, size // weight)
    return Expression("inside", dtypes.bool_, size, index=index)


def apply(primitive: Elementwise, dtype: DType, *operands: Expression) -> Expression:
    if primitive == select and operands[0].kind == "constant":
        return operands[1] if operands[0] is TRUE else operands[2]
    if primitive == bit_and and dtype == dtypes.bool_:
        a, b = operands
        if a is FALSE or b is TRUE or a is b:
            return a
        if a is TRUE or b is FALSE:
            return b
    return Expression("apply", dtype, primitive, operands)


def both(*conditions: Expression) -> Expression:
    return reduce(lambda a, b: apply(bit_and, dtypes.bool_, a, b), conditions, TRUE)


def converted(value: Expression, dtype: DType) -> Expression:
    return value if value.dtype == dtype else apply(Convert(dtype), dtype, value)


def reduced(reduction: type[Reduction], body: Expression, row: Index | None = None) -> Expression:
    total = Expression("reduce", dtypes.widened(body.dtype), reduction, (body,), row)
    return converted(total, body.dtype)


def bounds(value: Expression) -> tuple[int, int]:
    """The least and the greatest value of an integer, as far as is plain to see."""
    if value.kind == "constant":
        return (int(value_of(value)),) * 2
    least, most = dtypes.extremes(value.dtype)
    if value.kind == "number" and value.index and value.index.high <= most:
        return value.index.low, value.index.high
    if isinstance(value.detail, Max | Min):
        lows, highs = zip(*map(bounds, value.operands), strict=True)
        pick = max if isinstance(value.detail, Max) else min
        return pick(lows), pick(highs)
    return least, most


def as_position(value: Expression, size: int) -> Index:
    """An integer that is known to lie between 0 and `size`, excluded, as an index."""
    if value.kind == "constant":
        return Index((), int(value_of(value)))
    if value.kind == "number" and value.index and bounds(value)[1] == value.index.high:
        return value.index
    return alone(Term("loaded", value, size))


def ordered(
    roots: Iterable[Expression], stop: str = "", done: Container[Expression] = ()
) -> Iterator[Expression]:
    """Each expression not yet `done`, after its parts. Those of kind `stop` count as whole."""
    seen: set[Expression] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        expression, ready = pending.pop()
        if ready:
            yield expression
        elif expression not in seen and expression not in done:
            seen.add(expression)
            pending.append((expression, True))
            if expression.kind != stop:
                pending.extend((part, False) for part in reversed(expression.parts()))


class Substitution:
    """Rebuilds expressions with other indices for their counters, and with `on_load` for loads."""

    def __init__(
        self,
        counters: Mapping[str, Index],
        on_load: Callable[[Any, DType, Index, Expression], Expression] = load,
    ) -> None:
        self.counters, self.on_load = counters, on_load
        self.done: dict[Expression, Expression] = {}

    def _leaf(self, term: Term) -> Index:
        if term.kind == "loaded":
            return alone(Term("loaded", self(term.base), term.size))
        return self.counters.get(term.base) or alone(term)

    def index(self, index: Index) -> Index:
        return index.rebuilt(self._leaf)

    def __call__(self, root: Expression) -> Expression:
        if root not in self.done:
            for expression in ordered([root], done=self.done):
                self.done[expression] = self._rebuild(expression)
        return self.done[root]

    def _rebuild(self, old: Expression) -> Expression:
        operands = tuple(self.done[operand] for operand in old.operands)
        if old.index is None:
            if old.kind == "apply":
                return apply(old.detail, old.dtype, *operands)
            return Expression(old.kind, old.dtype, old.detail, operands)
        index = self.index(old.index)
        if old.kind == "load":
            return self.on_load(old.detail, old.dtype, index, both(*operands))
        if old.kind == "inside":
            return inside(index, old.detail)
        return Expression(old.kind, old.dtype, old.detail, operands, index)


class KernelParameter(NamedTuple):
    """A kernel's buffer, known by its place among the arguments, so equal kernels look equal."""

    number: int
    dtype: DType
    alignment: int  # A power of two that divides its size: the widest vector that may access it.


class Store(NamedTuple):
    """What a kernel writes: a value per `element` or per `row`, or a total per `column`."""

    level: Literal["element", "row", "column"]
    parameter: KernelParameter
    offset: Index
    value: Expression
    guard: Expression = TRUE
    combiner: type[Reduction] | None = None  # How a column adds up, or an element meets the old.


class KernelBody(NamedTuple):
    """All that decides a generated kernel. It counts `ROW` and `COLUMN`; a map has one row."""

    rows: int
    columns: int
    parameters: tuple[KernelParameter, ...]
    stores: tuple[Store, ...]

    def expressions(self) -> list[Expression]:
        roots = (root for s in self.stores for root in (s.guard, *loaded_by(s.offset), s.value))
        return list(ordered(roots))
