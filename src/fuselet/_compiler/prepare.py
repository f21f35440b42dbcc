"""From a traced program to one whose every primitive is either fusible or has a routine."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from fuselet._compiler.convolutions import split_filter_gradient, turn_filter
from fuselet._compiler.hoist import optimize_loops, scan_as_while
from fuselet._compiler.offload import plan_round_trips
from fuselet._compiler.padded_rows import PADDED_ROWS
from fuselet._compiler.picks import PICKS
from fuselet._compiler.plan import Target
from fuselet._compiler.products import product_rules
from fuselet._compiler.rewrite import Rewriter, Rules, rewrite
from fuselet._compiler.routine import Library
from fuselet._compiler.scaled import CASTS, scaled_rules
from fuselet._compiler.simplify import ALGEBRA, uniform_value
from fuselet._control.cond import Cond
from fuselet._control.scan import Scan
from fuselet._control.while_loop import While
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Primitive
from fuselet._core.program import Program
from fuselet._primitives.arithmetic import Accumulate
from fuselet._primitives.convolution import Convolution, FilterGradient
from fuselet._primitives.elementwise import Elementwise, convert
from fuselet._primitives.functions import Erfc, Exp, Logistic
from fuselet._primitives.indexing import Scatter
from fuselet._primitives.movement import (
    Reduction,
    View,
    pad,
    reshape,
    transpose,
    without,
)

_LONG_ROW = 1 << 16  # Elements. One block takes longer over these than a second launch does.
_MOST_UNROLLED = 1 << 12
_PART = 1 << 13
_REACH = 8  # How many operations back a rule looks.


class Rough(Elementwise):
    """A function in a few instructions, good to about 1e-6, for operands good to 1e-3."""

    function_name: str

    @property
    def cost(self) -> int:  # type: ignore[override]
        return 16 if self.function_name == "erfc" else 4

    @property
    def cuda(self) -> str:
        return f"rough::{self.function_name}({{0}})"


def _comes_from_narrow(rewriter: Rewriter, x: Array, reach: int) -> bool:
    if x.dtype in dtypes.NARROW_FLOATS:
        return True
    made = rewriter.made_by(x, Elementwise) if reach else None
    return bool(made and any(_comes_from_narrow(rewriter, y, reach - 1) for y in made[1]))


def _roughen(rewriter: Rewriter, function: Elementwise, x: Array) -> Array | None:
    """Chosen per equation, not per kernel, so a value is the same wherever it is recomputed."""
    if x.dtype != dtypes.float64 and _comes_from_narrow(rewriter, x, _REACH):
        return Rough(function.name)(x)
    return None


def _split_long_rows(
    target: Target, rewriter: Rewriter, total: Reduction, x: Array
) -> Array | None:
    """Too few rows to fill the GPU are cut into parts, which a second reduction combines."""
    kept = without(x.shape, total.axes)
    rows = math.prod(kept)
    length = x.size // rows
    last = max((axis for axis, size in enumerate(x.shape) if size > 1), default=0)
    if length <= _LONG_ROW or rows >= 2 * target.multiprocessors or last not in total.axes:
        return None
    wide = convert(x, dtypes.widened(x.dtype))
    lines = reshape(
        transpose(wide, (*without(range(x.ndim), total.axes), *total.axes)), (rows, length)
    )
    lines = pad(lines, total.identity(x.dtype), [(0, 0, 0), (0, -length % _PART, 0)])
    parts = total.replace(axes=(2,))(reshape(lines, (rows, lines.shape[1] // _PART, _PART)))
    return convert(reshape(total.replace(axes=(1,))(parts), kept), x.dtype)


def _scatter_onto_addend(rewriter: Rewriter, add: Accumulate, *terms: Array) -> Array | None:
    """In the gradient of a tied embedding, `y + zeros.at[i].add(u)` becomes `y.at[i].add(u)`."""
    for scattered, other in (terms, terms[::-1]):
        made = rewriter.made_by(scattered, Scatter)
        if made and made[0].combiner == "add" and not rewriter.is_shared(scattered):
            start = uniform_value(rewriter, made[1][0])
            if start is not None and start._data == 0 and other.shape == scattered.shape:
                return made[0](add(other, start), *made[1][1:])
    return None


def _launches(primitive: Primitive) -> int:
    """About how many launches a primitive is, with its scans unrolled."""
    steps = (equation.primitive for program in primitive.programs for equation in program.equations)
    inside = 1 + sum(_launches(step) for step in steps if not isinstance(step, Elementwise | View))
    return inside * primitive.length if isinstance(primitive, Scan) else inside


def _loop_long_scan(rewriter: Rewriter, scan: Scan, *operands: Array) -> Sequence[Array] | None:
    return scan_as_while(scan, *operands) if _launches(scan) > _MOST_UNROLLED else None


def _expand(
    library: Library, rewriter: Rewriter, primitive: Primitive, *operands: Array
) -> Sequence[Array] | None:
    if type(primitive).expand is Primitive.expand:
        return None
    if not isinstance(primitive, Scatter) and library(primitive, [x.type for x in operands]):
        return None
    return primitive.expand(*operands)


def _simplify_bodies(
    rules: Rules, rewriter: Rewriter, control: Primitive, *operands: Array
) -> Sequence[Array]:
    def simplified(field: object) -> object:
        if isinstance(field, Program):
            return _simplified(field, rules)
        return tuple(map(simplified, field)) if isinstance(field, tuple) else field

    fields = {name: simplified(field) for name, field in control.parameters.items()}
    return rewriter.record(control.replace(**fields), operands)


def _simplified(program: Program, rules: Rules) -> Program:
    return rewrite(program, (*rules, ((Scan, While, Cond), partial(_simplify_bodies, rules))))


def prepare(program: Program, library: Library, target: Target) -> Program:
    general: Rules = (
        *ALGEBRA,
        *PICKS,
        *scaled_rules(target),
        (FilterGradient, partial(split_filter_gradient, library)),
        (Primitive, partial(_expand, library)),
    )
    program = _simplified(program, general)
    if any(equation.primitive.programs for equation in program.equations):
        program = rewrite(optimize_loops(program), general)
    if (fetching := plan_round_trips(program)) is not program:
        program = rewrite(fetching, general)
    # These come second because they ask how often a value is used, once equal ones are shared.
    for_the_gpu: Rules = (
        *product_rules(target),
        *CASTS,
        (Convolution, partial(turn_filter, library)),
        ((Erfc, Exp, Logistic), _roughen),
        (Reduction, partial(_split_long_rows, target)),
        *PADDED_ROWS,
        (Scan, _loop_long_scan),
        (Accumulate, _scatter_onto_addend),
    )
    return rewrite(program, (*general, *for_the_gpu))
