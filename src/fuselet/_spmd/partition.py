"""SPMD partitioning: from a program on whole arrays to each rank's program on its blocks.

    y = exp x; s = sum y    ->    y = exp x_block; t = sum y; s = axis_sum t    (x is sharded)

Pointwise operations and full sums work on the blocks. Any other primitive gets its operands
all-gathered, so the result is always that of the whole program.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import cached_property

from fuselet._control.call import inlined
from fuselet._core.array import Array
from fuselet._core.mesh import NamedSharding
from fuselet._core.program import Equation, Program, Variable
from fuselet._core.types import Type
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.movement import Sum
from fuselet._spmd.collectives import AxisSum, NamedAxis, SumScatter
from fuselet._spmd.shards import Global, Local, cut, own_block, whole
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.stage import stage_closed

Layout = NamedSharding | None  # None means replicated.


def layout_of(sharding: Layout) -> Layout:
    return sharding if sharding and sharding._cuts else None


class _Value:
    def __init__(self, block: Array, layout: Layout = None) -> None:
        self.block, self.layout = block, layout_of(layout)

    @cached_property
    def whole(self) -> Array:
        return whole(self.block, self.layout) if self.layout else self.block

    def with_layout(self, layout: Layout) -> Array:
        if layout is None:
            return self.whole
        own = self.layout
        same = own and (own.mesh, own._cuts) == (layout.mesh, layout._cuts)
        return self.block if same else own_block(self.whole, layout)


def _as_value(x: _Value | Array) -> _Value:
    return x if isinstance(x, _Value) else _Value(x)


def _apply(
    equation: Equation,
    operands: Sequence[_Value],
    uneven: Container[Variable],
    scattered: Callable[[AxisSum, Type], Layout],
) -> list[_Value]:
    primitive = equation.primitive
    layout = next((x.layout for x in operands if x.layout), None)
    match primitive:
        case Local():
            return [_Value(operands[0].with_layout(primitive.sharding))]
        case Global():
            return [_Value(operands[0].whole, primitive.sharding)]
        case Elementwise() if layout and equation.outputs[0] not in uneven:
            blocks = [x.with_layout(layout) if x.block.ndim else x.block for x in operands]
            return [_Value(y, layout) for y in primitive.bind(*blocks)]
        case Sum() if layout and not equation.outputs[0].type.shape:
            total = primitive(operands[0].block)
            for _, name in layout._cuts:
                total = AxisSum(NamedAxis.of(layout.mesh, name), bucketable=True)(total)
            return [_Value(total)]
        case AxisSum() if wanted := scattered(primitive, equation.outputs[0].type):
            ((axis, _),) = wanted._cuts
            rows = cut(operands[0].whole, axis, primitive.axis.size)
            return [_Value(SumScatter(primitive.axis, primitive.bucketable)(rows), wanted)]
    return [_Value(y) for y in primitive.bind(*(x.whole for x in operands))]


def partition(
    program: Program,
    given: Sequence[Layout],
    wanted: Sequence[Layout] | None = None,
    uneven: Container[Variable] = (),
    scattered: Callable[[AxisSum, Type], Layout] = lambda *_: None,
) -> tuple[Program, list[Layout]]:
    """The program on its inputs' blocks, and its outputs' layouts, which are `wanted` if given.

    `uneven` values differ between ranks, so they are never sharded. Where `scattered` gives a
    layout for an all-reduce, it becomes a reduce-scatter.
    """
    program = inlined(program)
    layouts: list[Layout] = []

    def on_blocks(*blocks: Array) -> list[Array]:
        def apply(equation: Equation, operands: list[_Value | Array]) -> list[_Value]:
            return _apply(equation, list(map(_as_value, operands)), uneven, scattered)

        outputs = list(map(_as_value, program.interpret(list(map(_Value, blocks, given)), apply)))
        layouts.extend(wanted or [y.layout for y in outputs])
        return list(map(_Value.with_layout, outputs, layouts))

    pairs = zip(program.input_types, given, strict=True)
    types = [Local(layout).type(type) if layout else type for type, layout in pairs]
    return without_dead_code(stage_closed(on_blocks, types)), layouts
