"""Where a reduction over short blocks lies in the matrix that it reads, and in that matrix's tiles.

Each bit of a position within a tile is a counter of its own. An index that is a plain sum of those
then shows which elements share a total, and which are neighbours in memory.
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

TILE_ROW, TILE_COLUMN = "tile_row", "tile_column"  # A tile's number down the matrix, and along it.
_POSITION = "position"
_SIDE = 128  # Of a tile, where the matrix allows it.
_LEAST_SIDE = 64  # What a warp needs, to use whole sectors both ways.


class Matrix(NamedTuple):
    rows: int
    columns: int

    @property
    def tile(self) -> tuple[int, int]:
        return math.gcd(self.rows, _SIDE), math.gcd(self.columns, _SIDE)

    @property
    def bits(self) -> tuple[list[str], list[str]]:
        """The counters of a line of a tile and of a place along it, the lowest bit first."""
        down, along = (range(side.bit_length() - 1) for side in self.tile)
        return [f"y{k}" for k in down], [f"x{k}" for k in along]

    @property
    def warp_bits(self) -> frozenset[str]:
        """Those that may tell warps apart. Each has at least 32 lines of 64."""
        down, along = self.bits
        return frozenset(down[5:] + along[6:])

    @property
    def position(self) -> Index:
        """The offset of any element."""
        (down, along), (y, x) = self.tile, map(binary, self.bits)
        line = counter(TILE_ROW, self.rows // down) * down + y
        return line * self.columns + counter(TILE_COLUMN, self.columns // along) * along + x

    def weights(self, index: Index) -> dict[str, int] | None:
        """What each bit adds to an index, the least first, if that is the same in every tile."""
        bits = {name for side in self.bits for name in side}
        terms = [(term, weight) for term, weight in index.terms[::-1] if term.counters & bits]
        plain = all(term.kind == "counter" for term, _ in terms)
        return {term.base: weight for term, weight in terms} if plain else None


def binary(bits: list[str]) -> Index:
    """The number that some bits spell, the lowest first."""
    return sum((counter(name, 2) * (1 << k) for k, name in enumerate(bits)), ZERO)


class BlockLayout(NamedTuple):
    """The row and the column of a reduction that each position of an array belongs to."""

    size: int
    row: Index
    column: Index
    line: int  # The step from one line of a block to the next, or 0 if a block is a single run.
    stores_transposed: bool  # Whether neighbouring columns lie in different lines.

    @property
    def matrix(self) -> Matrix | None:
        """The matrix that has its lines, if every block lies within one tile."""
        matrix = Matrix(self.size // self.line, self.line) if self.line else None
        return matrix if matrix and self.within(matrix) else None

    @property
    def element(self) -> Index:
        return self.row * (self.column.high + 1) + self.column

    def in_rows_of(self, columns: int) -> BlockLayout:
        return self._replace(row=self.element // columns, column=self.element % columns)

    def within(self, matrix: Matrix) -> dict[str, Index] | None:
        """The row and the column over a matrix's counters, if every block lies within one tile."""
        if matrix.rows * matrix.columns != self.size or min(matrix.tile) < _LEAST_SIDE:
            return None
        row, column = map(Substitution({_POSITION: matrix.position}).index, (self.row, self.column))
        kept, reduced = matrix.weights(row), matrix.weights(column)
        if kept is None or reduced is None or kept.keys() & reduced.keys():
            return None
        whole = column is binary(list(reduced)) and column.high == self.column.high
        return {ROW: row, COLUMN: column} if whole else None


def _inward(graph: Graph, x: Variable, offset: Index) -> tuple[Atom, Index] | None:
    """The operand that an element is chiefly made from, and its offset there."""
    primitive, inputs, _, _ = graph.producers[x]
    if isinstance(primitive, Elementwise | Reshape):
        whole = (y for y in inputs if y.type.size == x.type.size)
        return next(((y, offset) for y in whole if not graph.producer(y, Broadcast)), None)
    pairs = isinstance(primitive, Slice) and primitive.spans[-1][2] == 2  # As FP4 packs them.
    if isinstance(primitive, View) and (pairs or isinstance(primitive, Transpose)):
        shape = inputs[0].type.shape
        return inputs[0], flatten(primitive.index(unflatten(offset, x.type.shape), shape), shape)
    return None


def _origin(graph: Graph, materialized: set[Variable], x: Atom, offset: Index) -> tuple[Index, int]:
    """An element's offset before the transposes that led to it, and the size of that array."""
    while (
        isinstance(x, Variable) and x not in materialized and (inner := _inward(graph, x, offset))
    ):
        x, offset = inner
    return offset - offset.constant, x.type.size


def _unit(digit: Term) -> int:
    """What a step of a digit is worth in the counter that it is taken from."""
    term = digit.base.sole_term if digit.kind == "remainder" else digit
    return term.size if term and term.kind == "quotient" else 1


def find_block_layout(
    graph: Graph, materialized: set[Variable], x: Atom, rows: int, columns: int
) -> BlockLayout | None:
    """How rows of `x` lie in what it is made from, if they only reorder the digits of an offset."""
    own = {ROW: counter(ROW, rows), COLUMN: counter(COLUMN, columns)}
    offset, size = _origin(graph, materialized, x, own[ROW] * columns + own[COLUMN])
    position, found = counter(_POSITION, size), {ROW: ZERO, COLUMN: ZERO}
    line, stores_transposed, below = 0, False, 1
    for digit, weight in reversed(offset.terms):
        if len(digit.counters) > 1 or weight < below:
            return None
        (name,) = digit.counters
        if name == COLUMN and not line and found[ROW] is not ZERO:
            line, stores_transposed = below, _unit(digit) == 1
        found[name] += position // weight % (digit.high + 1) * _unit(digit)
        below = weight * (digit.high + 1)
    back = Substitution({_POSITION: offset}).index
    if any(back(found[name]) is not own[name] or found[name].high > own[name].high for name in own):
        return None
    return BlockLayout(size, found[ROW], found[COLUMN], line, stores_transposed)


def find_block_diagonal(
    graph: Graph, materialized: set[Variable], value: Variable
) -> BlockLayout | None:
    """How the runs of an array lie, if a value is each of them times a small square matrix."""
    maker: Equation | None = graph.producers[value]
    while maker and isinstance(maker.primitive, Convert | Reshape):
        (x,) = maker.inputs
        maker = graph.producers[x] if isinstance(x, Variable) and x not in materialized else None
    if not (maker and isinstance(maker.primitive, Sum)):
        return None
    size, product = value.type.size, graph.producer(maker.inputs[0], Mul)
    for factor in product.inputs if product else ():
        widening = graph.producer(factor, Convert)
        spread = graph.producer(widening.inputs[0] if widening else factor, Broadcast)
        if spread and spread.inputs[0].type.size == size:
            run = factor.type.size // size
            fits = size % run == 0
            return (
                find_block_layout(graph, materialized, spread.inputs[0], size // run, run)
                if fits
                else None
            )
    return None
