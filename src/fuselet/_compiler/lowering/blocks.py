"""Finds where the blocks of a block reduction, such as a quantiser's amaxes, lie in their matrix.

For `abs(x.T).reshape(n, -1, 128).max(2)`, each block is 128 consecutive rows of one column of `x`.

Each bit of a position within a tile is a counter of its own. An index that is a plain sum of those
counters then shows which elements share a block, and which are neighbours in memory.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from fuselet._compiler.kernel_ir.expression import COLUMN, ROW, Substitution
from fuselet._compiler.kernel_ir.index import ZERO, Index, Term, counter, flatten, unflatten
from fuselet._compiler.lowering.graph import Graph
from fuselet._core.program import Atom, Equation, Variable
from fuselet._primitives.arithmetic import Mul
from fuselet._primitives.elementwise import Convert, Elementwise
from fuselet._primitives.movement import Broadcast, Reshape, Slice, Sum, Transpose, View

TILE_ROW, TILE_COLUMN = "tile_row", "tile_column"  # These counters number the tiles of a matrix.
_POSITION = "position"
_SIDE = 128  # A tile has this side, if it divides the matrix.
_MIN_SIDE = 64  # A warp needs this side to access whole memory sectors along both axes.


class Matrix(NamedTuple):
    rows: int
    columns: int

    @property
    def tile(self) -> tuple[int, int]:
        return math.gcd(self.rows, _SIDE), math.gcd(self.columns, _SIDE)

    @property
    def bits(self) -> tuple[list[str], list[str]]:
        """The one-bit counters of the row and of the column within a tile, the lowest first."""
        down, along = (range(side.bit_length() - 1) for side in self.tile)
        return [f"y{k}" for k in down], [f"x{k}" for k in along]

    @property
    def warp_bits(self) -> frozenset[str]:
        """The bits in which warps may differ. A warp holds at least 32 rows of 64 columns."""
        down, along = self.bits
        return frozenset(down[5:] + along[6:])

    @property
    def position(self) -> Index:
        """The offset of an element, in terms of the tile's number and the bits."""
        (down, along), (y, x) = self.tile, map(binary, self.bits)
        row = counter(TILE_ROW, self.rows // down) * down + y
        return row * self.columns + counter(TILE_COLUMN, self.columns // along) * along + x

    def weights(self, index: Index) -> dict[str, int] | None:
        """What each bit adds to an index, in rising order, if that is the same in every tile."""
        bits = {name for side in self.bits for name in side}
        terms = [(term, weight) for term, weight in index.terms[::-1] if term.counters & bits]
        plain = all(term.kind == "counter" for term, _ in terms)
        return {term.base: weight for term, weight in terms} if plain else None


def binary(bits: list[str]) -> Index:
    """The number that has these binary digits, the lowest first."""
    return sum((counter(name, 2) * (1 << k) for k, name in enumerate(bits)), ZERO)


class BlockLayout(NamedTuple):
    """Maps each position of an array to a `row` (its block) and a `column` (its place in it)."""

    size: int
    row: Index
    column: Index
    stride: int  # The distance between the matrix rows of a block, or 0 if a block is contiguous.
    stores_transposed: bool  # True if a block's neighbouring elements lie in different matrix rows.

    @property
    def matrix(self) -> Matrix | None:
        """The matrix whose rows are `stride` long, if every block lies within one of its tiles."""
        matrix = Matrix(self.size // self.stride, self.stride) if self.stride else None
        return matrix if matrix and self.within(matrix) else None

    @property
    def element(self) -> Index:
        return self.row * (self.column.high + 1) + self.column

    def in_rows_of(self, columns: int) -> BlockLayout:
        return self._replace(row=self.element // columns, column=self.element % columns)

    def within(self, matrix: Matrix) -> dict[str, Index] | None:
        """The row and the column over a matrix's counters, if every block lies within one tile."""
        if matrix.rows * matrix.columns != self.size or min(matrix.tile) < _MIN_SIDE:
            return None
        row, column = map(Substitution({_POSITION: matrix.position}).index, (self.row, self.column))
        kept, reduced = matrix.weights(row), matrix.weights(column)
        if kept is None or reduced is None or kept.keys() & reduced.keys():
            return None
        whole = column is binary(list(reduced)) and column.high == self.column.high
        return {ROW: row, COLUMN: column} if whole else None


def _inward(graph: Graph, x: Variable, offset: Index) -> tuple[Atom, Index] | None:
    """The first full-size operand that an element is computed from, and the offset in it."""
    primitive, inputs, _, _ = graph.producers[x]
    if isinstance(primitive, Elementwise | Reshape):
        whole = (y for y in inputs if y.type.size == x.type.size)
        return next(((y, offset) for y in whole if not graph.producer(y, Broadcast)), None)
    pairs = isinstance(primitive, Slice) and primitive.spans[-1][2] == 2  # FP4 packs pairs.
    if isinstance(primitive, View) and (pairs or isinstance(primitive, Transpose)):
        shape = inputs[0].type.shape
        return inputs[0], flatten(primitive.index(unflatten(offset, x.type.shape), shape), shape)
    return None


def _origin(graph: Graph, materialized: set[Variable], x: Atom, offset: Index) -> tuple[Index, int]:
    """An element's offset before the transposes that led to it, and the size of that array."""
    while isinstance(x, Variable) and x not in materialized and (step := _inward(graph, x, offset)):
        x, offset = step
    return offset - offset.constant, x.type.size


def _unit(digit: Term) -> int:
    """The place value of a digit: 8 for `i // 8 % 4`, and 1 for `i % 4`."""
    term = digit.base.sole_term if digit.kind == "remainder" else digit
    return term.size if term and term.kind == "quotient" else 1


def find_block_layout(
    graph: Graph, materialized: set[Variable], x: Atom, rows: int, columns: int
) -> BlockLayout | None:
    """How the rows of `x` lie in its source, if its views only reorder the digits of an offset."""
    own = {ROW: counter(ROW, rows), COLUMN: counter(COLUMN, columns)}
    offset, size = _origin(graph, materialized, x, own[ROW] * columns + own[COLUMN])
    position, found = counter(_POSITION, size), {ROW: ZERO, COLUMN: ZERO}
    stride, stores_transposed, below = 0, False, 1
    for digit, weight in reversed(offset.terms):
        if len(digit.counters) > 1 or weight < below:
            return None
        (name,) = digit.counters
        if name == COLUMN and not stride and found[ROW] is not ZERO:
            stride, stores_transposed = below, _unit(digit) == 1
        found[name] += position // weight % (digit.high + 1) * _unit(digit)
        below = weight * (digit.high + 1)
    back = Substitution({_POSITION: offset}).index
    if any(back(found[name]) is not own[name] or found[name].high > own[name].high for name in own):
        return None
    return BlockLayout(size, found[ROW], found[COLUMN], stride, stores_transposed)


def find_block_diagonal(
    graph: Graph, materialized: set[Variable], value: Variable
) -> BlockLayout | None:
    """The blocks of a block-diagonal matmul, such as a Hadamard transform, if `value` is one."""
    producer: Equation | None = graph.producers[value]
    while producer and isinstance(producer.primitive, Convert | Reshape):
        (x,) = producer.inputs
        producer = graph.producers[x] if isinstance(x, Variable) and x not in materialized else None
    if not (producer and isinstance(producer.primitive, Sum)):
        return None
    size, product = value.type.size, graph.producer(producer.inputs[0], Mul)
    for factor in product.inputs if product else ():
        widening = graph.producer(factor, Convert)
        broadcast = graph.producer(widening.inputs[0] if widening else factor, Broadcast)
        if broadcast and broadcast.inputs[0].type.size == size:
            (x,), length = broadcast.inputs, factor.type.size // size
            if size % length:
                return None
            return find_block_layout(graph, materialized, x, size // length, length)
    return None
