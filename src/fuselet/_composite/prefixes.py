"""The running combinations of tuples of arrays, and the linear recurrence that is their derivative.

    y[i] = f(y[i - 1], x[i])      =>      dy[i] = A[i] @ dy[i - 1] + B[i] @ dx[i]

`A` and `B` are the Jacobians of `f`. A recurrence is such a scan again, and so is its transpose.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce

import numpy as np

from fuselet._composite.base import Composite
from fuselet._control.sharing import evaluate_shared, interned
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Axis, Batched, Linear, Primitive, Tangents
from fuselet._core.program import Program
from fuselet._core.sharding_rule import ShardingRule, axis_by_axis
from fuselet._core.types import Type
from fuselet._primitives import movement
from fuselet._primitives.arithmetic import add, known_factor, mul
from fuselet._primitives.cumulative import scan_pairs
from fuselet._primitives.elementwise import convert, equal, select
from fuselet._primitives.movement import all_mapped, full, iota, or_zeros
from fuselet._transforms.batch import batch
from fuselet._transforms.dce import prune
from fuselet._transforms.jvp import jvp
from fuselet._transforms.stage import stage_closed

Entry = tuple[int, int]  # A row and a column.
Matrix = Mapping[Entry, Array]  # The entries that are missing are zero.


def _each(program: Program, *xs: Array) -> Sequence[Array]:
    """Apply a program of scalars to each element of arrays of one shape."""
    if not xs[0].ndim:
        return program(*xs)
    size = xs[0].shape[0]
    return all_mapped(*batch(partial(_each, program), xs, [True] * len(xs), Axis(size)), size)


def _sum(terms: Iterable[Array | None]) -> Array | None:
    present = [x for x in terms if x is not None]
    return reduce(add, present) if present else None


def _times(matrix: Matrix, vector: Tangents) -> list[Array | None]:
    terms = [(j, mul(a, x)) for (j, m), a in matrix.items() if (x := vector[m]) is not None]
    return [_sum(x for j, x in terms if j == row) for row in range(len(vector))]


class _AlongAxis(Primitive):
    """Its operands and results have one shape."""

    axis: int
    reverse: bool

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        results = self.replace(axis=self.axis + 1).bind(*all_mapped(operands, mapped, axis.size))
        return results, [True] * len(results)

    def sharding_rule(self, *operands: Type) -> ShardingRule:
        return axis_by_axis(operands, [self.axis], len(self.types(*operands)))

    def _previous(self, x: Array | None, filler: int = 0) -> Array | None:
        """In the place of each element, the one that the scan meets before it."""
        if x is None:
            return None
        shift = (-1, 1, 0) if self.reverse else (1, -1, 0)
        widths = [shift if k == self.axis else (0, 0, 0) for k in range(x.ndim)]
        return movement.pad(x, filler, widths)


class Prefixes(_AlongAxis):
    """Both programs take real scalars. `finish` makes the results from each running combination."""

    combiner: Program
    finish: Program

    opaque_fields = ("combiner",)

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return evaluate_shared(self, operands)

    def types(self, *operands: Type) -> Sequence[Type]:
        return [y.with_shape(operands[0].shape) for y in self.finish.output_types]

    def in_pairs(self, *operands: Array) -> Sequence[Array]:
        combine = partial(_each, self.combiner)
        ys = scan_pairs(lambda a, b: tuple(combine(*a, *b)), operands, self.axis, self.reverse)
        return _each(self.finish, *ys)

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        types = tuple(Type(x.shape, x.dtype) for x in operands)
        staged = partial(stage_closed, self.in_pairs, types)
        return self.combiner.derive((self, types), staged).run(*operands)

    def prune(self, used: Sequence[bool]) -> tuple[Primitive, Sequence[bool], Sequence[bool]]:
        finish, kept = prune(self.finish, used, [True] * len(self.finish.inputs))
        return self if all(used) else self.replace(finish=interned(finish)), kept, used

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        inputs, shape, count = self.finish.inputs, primals[0].shape, len(primals)
        ys = self.replace(finish=interned(Program(inputs, (), inputs))).bind(*primals)
        pairs = [*(or_zeros(self._previous(y, 1), y.type) for y in ys), *primals]

        def slope(given: Mapping[int, Array | None]) -> Tangents:
            return jvp(
                partial(_each, self.combiner), pairs, list(map(given.get, range(2 * count)))
            )[1]

        # The first element is combined with nothing, and no NaN may come back from the filler.
        start = (shape[self.axis] - 1) * self.reverse
        is_first = equal(iota(dtypes.int32, shape, self.axis), start)
        later = {
            count + m: select(is_first, 0, dx) for m, dx in enumerate(tangents) if dx is not None
        }
        terms = [
            None
            if dx is own is None
            else select(is_first, *(or_zeros(d, y.type) for d in (dx, own)))
            for y, dx, own in zip(ys, tangents, slope(later), strict=True)
        ]
        columns = {m: slope({m: full(y.type, 1)}) for m, y in enumerate(ys) if y.dtype.kind == "f"}
        matrix = {(j, m): a for m in columns for j, a in enumerate(columns[m]) if a is not None}
        return jvp(partial(_each, self.finish), ys, _recur(matrix, terms, self.axis, self.reverse))


class Recurrence(_AlongAxis, Composite):
    """`y[i] = A[i] @ y[i - 1] + x[i]`. The operands are some `entries` of `A`, and then `x`."""

    entries: tuple[Entry, ...]

    def types(self, *operands: Type) -> Sequence[Type]:
        return [x.strong for x in operands[len(self.entries) :]]

    def _matrix(self, operands: Tangents) -> Matrix:
        return {at: a for at, a in zip(self.entries, operands, strict=False) if a is not None}

    def decompose(self, *operands: Array) -> Sequence[Array]:
        """Products of the matrices may have more entries than each has."""
        matrix, xs, entries = self._matrix(operands), operands[len(self.entries) :], {*self.entries}
        for n in range(len(xs)):
            entries |= {(j, m) for j, a in entries for b, m in entries if a == b == n}
        order, scalar = sorted(entries), Type((), xs[0].dtype)
        size = len(order) + len(xs)

        def combine(*both: Array) -> list[Array]:
            p, q = (dict(zip(order, both[start:], strict=False)) for start in (0, size))
            columns = [_times(q, [p.get((n, m)) for n in range(len(xs))]) for m in range(len(xs))]
            sums = zip(_times(q, both[len(order) : size]), both[-len(xs) :], strict=True)
            results = *(columns[m][j] for j, m in order), *map(_sum, sums)
            return [or_zeros(y, scalar) for y in results]

        combiner = interned(stage_closed(combine, [scalar] * 2 * size))
        finish = interned(stage_closed(lambda *ys: ys[len(order) :], [scalar] * size))
        filled = [or_zeros(matrix.get(at), xs[0].type) for at in order]
        return Prefixes(self.axis, self.reverse, combiner, finish).bind(*filled, *xs)

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        ys = self.bind(*primals)
        moved = _times(self._matrix(tangents), list(map(self._previous, ys)))
        terms = list(map(_sum, zip(moved, tangents[len(self.entries) :], strict=True)))
        return ys, _recur(self._matrix(primals), terms, self.axis, self.reverse)

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        """It scans what each element hands on, so that no matrix needs a shift."""
        given = zip(self.entries, operands, strict=False)
        matrix = {(m, j): known_factor(self.name, a) for (j, m), a in given}
        handed = _recur(matrix, _times(matrix, cotangents), self.axis, not self.reverse)
        received = map(self.replace(reverse=not self.reverse)._previous, handed)
        sums = zip(cotangents, received, operands[len(matrix) :], strict=True)
        own = (_sum(terms) if isinstance(x, Type) else None for *terms, x in sums)
        return [*[None] * len(matrix), *own]


def _recur(matrix: Matrix, terms: Tangents, axis: int, reverse: bool) -> Tangents:
    """A `Recurrence` of only those rows that some term reaches."""
    types = {j: x.type for j, x in enumerate(terms) if x is not None}
    for _ in terms:
        types |= {j: a.type for (j, m), a in matrix.items() if m in types}
    rows = sorted(types)
    kept = {(rows.index(j), rows.index(m)): a for (j, m), a in matrix.items() if m in types}
    if not kept:
        return terms
    wide = max((x.dtype for x in types.values()), key=lambda dtype: dtype.itemsize)
    operands = *kept.values(), *(or_zeros(terms[j], types[j]) for j in rows)
    ys = Recurrence(axis, reverse, tuple(kept)).bind(*(convert(x, wide) for x in operands))
    found = {j: convert(y, types[j].dtype) for j, y in zip(rows, ys, strict=True)}
    return list(map(found.get, range(len(terms))))
