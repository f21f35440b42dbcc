"""Scalar expressions of loop counters, each of which computes one element of a value.

Expressions are interned, so equal work is shared. Narrow floats exist only in memory and as the
result of a `Convert`, which rounds; all arithmetic on them is in float32.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import lru_cache, partial, reduce
from typing import Any, ClassVar, Literal, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from fuselet._compiler.kernel_ir.index import Index, Term, alone, intern
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._primitives.arithmetic import Add, Div, Max, Min, Mul, Sub
from fuselet._primitives.bits import BitAnd, bit_and
from fuselet._primitives.elementwise import Convert, Elementwise, select
from fuselet._primitives.movement import Reduction

ROW, COLUMN = "row", "column"

Kind = Literal["constant", "load", "lane", "among", "number", "inside", "apply", "reduce"]


class Expression:
    """One scalar. What its `detail`, `operands` and `index` mean depends on its kind:

    constant  the value whose bytes are `detail`
    load      a read of the buffer `detail` at `index`. It gives 0 if its guard, an operand, fails
    lane      element `index` of the operand, which is a load of a whole vector
    among     element `index` of several such loads in a row, or 0 if the last operand fails
    number    `index` as a value
    inside    whether `0 <= index < detail`
    apply     the elementwise primitive `detail`, applied to the operands
    reduce    the reduction `detail` of the operand, over all columns of the row. In a block
              reduction, it is over all elements that have the same `index`
    """

    __slots__ = (
        *("__weakref__", "counters", "detail", "dtype", "index", "kind", "operands"),
        *("parts", "phase"),
    )
    _known: ClassVar[WeakValueDictionary[Any, Expression]] = WeakValueDictionary()

    kind: Kind
    dtype: DType
    detail: Any
    operands: tuple[Expression, ...]
    index: Index | None
    parts: tuple[Expression, ...]  # Its operands, and the expressions inside its index.
    counters: frozenset[str]
    phase: int  # This many reductions must finish, one after another, before it is known.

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
            self.parts = parts = operands if index is None else (*operands, *loaded_by(index))
            self.phase = max([part.phase for part in parts], default=0) + (kind == "reduce")
            own = index.counters if index else frozenset()
            inherited = own.union(*[operand.counters for operand in operands])
            self.counters = (own if index else frozenset([ROW])) if kind == "reduce" else inherited
            self = intern(cls._known, key, self)
        return self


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


def windowed(loads: Iterable[Expression]) -> set[Any]:
    """The buffers of which both an element and the next are loaded."""
    found = {(x.detail, x.index) for x in loads if x.kind == "load" and x.index and x.index.terms}
    return {x for x, at in found if at.constant and (x, at - 1) in found}


def inside(index: Index, size: int) -> Expression:
    if index.low >= 0 and index.high < size:
        return TRUE
    if index.high < 0 or index.low >= size:
        return FALSE
    # Dropping the low-order terms lets all the lanes of a vector share one guard.
    for _, weight in index.terms:
        if weight > 1 and size % weight == 0:
            coarse = index // weight
            if dict(coarse.terms).keys() < dict(index.terms).keys():
                return inside(coarse, size // weight)
    return Expression("inside", dtypes.bool_, size, index=index)


def apply(primitive: Elementwise, dtype: DType, *operands: Expression) -> Expression:
    if operands[0].kind == "constant" and primitive == select:
        return operands[1] if operands[0] is TRUE else operands[2]
    if isinstance(primitive, BitAnd) and dtype == dtypes.bool_:
        a, b = operands
        if a is FALSE or b is TRUE or a is b:
            return a
        if a is TRUE or b is FALSE:
            return b
    return Expression("apply", dtype, primitive, operands)


def both(*conditions: Expression) -> Expression:
    return reduce(partial(apply, bit_and, dtypes.bool_), conditions, TRUE)


def conjuncts(guard: Expression) -> list[Expression]:
    """The conditions that `both` has joined."""
    is_joint = isinstance(guard.detail, BitAnd)
    return [x for part in guard.operands for x in conjuncts(part)] if is_joint else [guard]


def converted(value: Expression, dtype: DType) -> Expression:
    return value if value.dtype == dtype else apply(Convert(dtype), dtype, value)


def in_bfloat16(value: Expression) -> Expression | None:
    """The sum, difference or product that a value rounds, if one bfloat16 instruction does both."""
    if not (isinstance(value.detail, Convert) and value.dtype == dtypes.bfloat16):
        return None
    (exact,) = value.operands
    is_narrow = all(x.dtype == dtypes.bfloat16 for x in exact.operands)
    return exact if is_narrow and isinstance(exact.detail, Add | Sub | Mul) else None


def divides_by_constant(x: Expression) -> bool:
    """Whether it divides by a float32 whose reciprocal is far from underflow and overflow."""
    if not isinstance(x.detail, Div) or (divisor := x.operands[1]).kind != "constant":
        return False
    return divisor.dtype == dtypes.float32 and 1e-18 < abs(value_of(divisor)) < 1e18


def reduced(reduction: type[Reduction], body: Expression, row: Index | None = None) -> Expression:
    result = Expression("reduce", dtypes.widened(body.dtype), reduction, (body,), row)
    return converted(result, body.dtype)


def bounds(value: Expression) -> tuple[int, int]:
    """A lower and an upper bound of an integer, from its constants, indices and clamps."""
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
    """An integer expression as an index, given that `0 <= value < size`."""
    if value.kind == "constant":
        return Index((), int(value_of(value)))
    if value.kind == "number" and value.index and bounds(value)[1] == value.index.high:
        return value.index
    return alone(Term("loaded", value, size))


def ordered(
    roots: Iterable[Expression], stop: str = "", done: Container[Expression] = ()
) -> Iterator[Expression]:
    """The expressions not yet `done`, in topological order. Those of kind `stop` are leaves."""
    seen: set[Expression] = set()
    path: list[Expression] = []
    unvisited = [iter(roots)]  # The roots, and the parts of each expression on the path.
    while True:
        for x in unvisited[-1]:
            if x not in seen and x not in done:
                seen.add(x)
                if x.parts and x.kind != stop:
                    path.append(x)
                    unvisited.append(iter(x.parts))
                    break
                yield x
        else:
            if not path:
                return
            unvisited.pop()
            yield path.pop()


class Substitution:
    """Rebuilds expressions with other indices for their counters, and with `on_load` for loads."""

    def __init__(
        self,
        counters: Mapping[str, Index],
        on_load: Callable[[Any, DType, Index, Expression], Expression] = load,
    ) -> None:
        self.counters, self.on_load = counters, on_load
        self.done: dict[Expression, Expression] = {}
        self.indices: dict[Index, Index] = {}

    def _leaf(self, term: Term) -> Index:
        if term.kind == "loaded":
            return alone(Term("loaded", self(term.base), term.size))
        return self.counters.get(term.base) or alone(term)

    def index(self, index: Index) -> Index:
        return index.rebuilt(self._leaf, self.indices)

    def store(self, store: Store) -> Store:
        offset, value, guard = self.index(store.offset), self(store.value), self(store.guard)
        return store._replace(offset=offset, value=value, guard=guard)

    def __call__(self, root: Expression) -> Expression:
        if root not in self.done:
            for expression in ordered([root], done=self.done):
                self.done[expression] = self._rebuild(expression)
        return self.done[root]

    def _rebuild(self, old: Expression) -> Expression:
        operands = tuple(map(self.done.__getitem__, old.operands))
        if old.index is None:
            if operands == old.operands:
                return old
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
    """A pointer parameter. It has a number and no name, so equal layers share one kernel."""

    number: int
    dtype: DType
    alignment: int  # The widest vector that may access it, in elements. It divides the size.
    size: int = 0  # It is given only if a guarded load may need it, so that sizes share bodies.


class Store(NamedTuple):
    """What a kernel writes: a value per `element` or per `row`, or a reduction per `column`."""

    level: Literal["element", "row", "column"]
    parameter: KernelParameter
    offset: Index
    value: Expression
    guard: Expression = TRUE
    combiner: type[Reduction] | None = None  # A column's reduction, or a scatter's update.


class KernelBody(NamedTuple):
    """A generated kernel, as a loop over `ROW` and `COLUMN`. A pointwise kernel has one row."""

    rows: int
    columns: int
    parameters: tuple[KernelParameter, ...]
    stores: tuple[Store, ...]

    def expressions(self) -> list[Expression]:
        roots = (root for s in self.stores for root in (s.guard, *loaded_by(s.offset), s.value))
        return list(ordered(roots))

    def has(self, level: str) -> bool:
        return any(store.level == level for store in self.stores)

    def pruned(self) -> tuple[KernelBody, list[int]]:
        """The body with only the parameters that it uses, and the numbers that those had."""
        return _pruned(self)


@lru_cache(256)
def _pruned(body: KernelBody) -> tuple[KernelBody, list[int]]:
    used = {x.detail for x in body.expressions() if x.kind == "load"}
    used.update(store.parameter for store in body.stores)
    kept = [parameter for parameter in body.parameters if parameter in used]
    new = {parameter: parameter._replace(number=n) for n, parameter in enumerate(kept)}
    place = Substitution({}, lambda parameter, *rest: load(new[parameter], *rest))
    stores = tuple(place.store(s)._replace(parameter=new[s.parameter]) for s in body.stores)
    return KernelBody(body.rows, body.columns, tuple(new.values()), stores), [
        x.number for x in kept
    ]
