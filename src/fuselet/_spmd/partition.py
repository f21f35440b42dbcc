"""SPMD partitioning: from a program on whole arrays to each rank's program on its blocks.

    y = x @ w    (x: [m, k@a], w: [k@a, n])    ->    t = x_block @ w_block; y = axis_sum[a] t

Calls are inlined, `propagation` gives each value a layout, and `rank_program` writes the result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fuselet._control.call import Call
from fuselet._control.cond import Cond
from fuselet._control.custom import Custom
from fuselet._control.linear_solve import LinearSolve
from fuselet._control.macro import Macro
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core.array import Array
from fuselet._core.interpreter import Interpreter, pushed
from fuselet._core.mesh import NamedSharding
from fuselet._core.primitive import Primitive
from fuselet._core.program import Program, Variable
from fuselet._core.types import Shape
from fuselet._primitives.movement import Broadcast
from fuselet._spmd.collectives import NamedAxis
from fuselet._spmd.layouts import layout_of, sharding_like
from fuselet._spmd.propagation import Propagation
from fuselet._spmd.rank_program import RankProgram
from fuselet._spmd.shards import asked_shardings
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.stage import stage_closed

Shardings = Sequence[NamedSharding | None]  # None means replicated.


class _Flattener(Interpreter):
    def apply(self, primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
        if isinstance(primitive, Call | Custom | LinearSolve | Macro):
            return primitive.decompose(*operands)
        if isinstance(primitive, Scan | While | Cond):
            fields = {name: _flat_field(x) for name, x in primitive.parameters.items()}
            primitive = primitive.replace(**fields)
        return self.defer(primitive, operands)


def _flat_field(field: Any) -> Any:
    if isinstance(field, Program):
        return _flattened(field)
    return tuple(map(_flat_field, field)) if type(field) is tuple else field


def _flattened(program: Program) -> Program:
    """The same function without calls, and with variables of its own in each loop and branch."""

    def flat(*arguments: Array) -> list[Array]:
        with pushed(_Flattener()):
            return program(*arguments)

    return without_dead_code(stage_closed(flat, program.input_types))


def _output_shardings(program: Program, given: Shardings, found: Propagation) -> Shardings:
    """Those that were asked for, or else propagation's, spelt as the inputs' are.

    Constants, such as an optimiser's first moments, are sharded like the inputs of their shape.
    """
    spellings = {(x.type.ndim, layout_of(s)): s for x, s in zip(program.inputs, given, strict=True)}
    alike: dict[Shape, list[NamedSharding | None]] = defaultdict(list)
    for x, sharding in zip(program.inputs, given, strict=True):
        alike[x.type.shape].append(sharding)
    shardings = []
    for y, asked in zip(program.outputs, asked_shardings(program), strict=True):
        sharding = sharding_like(found.layouts[y])
        sharding = spellings.get((y.type.ndim, layout_of(sharding)), sharding)
        made = program.producers.get(y) if isinstance(y, Variable) else None
        if asked and not asked.spec._unconstrained:
            sharding = asked
        elif (
            made
            and made.primitive == Broadcast(y.type.shape, ())
            and (models := alike[y.type.shape])
        ):
            models.append(sharding := models.pop(0))
        shardings.append(sharding if sharding and sharding._cuts else None)
    return shardings


def partition(
    program: Program,
    given: Shardings,
    uneven: Sequence[bool] = (),
    along: NamedAxis | None = None,
) -> tuple[Program, Shardings]:
    """The program on its inputs' blocks, and the shardings of its outputs.

    `uneven` and `along` are `Propagation`'s. An all-reduce along that axis may be scattered.
    """
    program, layouts = _flattened(program), list(map(layout_of, given))
    found = Propagation(program, layouts, uneven, along)
    shardings = _output_shardings(program, given, found)
    wanted = list(map(layout_of, shardings))
    return RankProgram(program, found).run(layouts, wanted, "as a result"), shardings
