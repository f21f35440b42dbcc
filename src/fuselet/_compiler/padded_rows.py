"""Work on the rows of a padded product goes at their padded length, which whole vectors divide."""

from __future__ import annotations

from fuselet._compiler.rewrite import Rewriter, Rules
from fuselet._control.barrier import Barrier
from fuselet._core.array import Array
from fuselet._core.primitive import Operation
from fuselet._core.program import Atom
from fuselet._primitives.arithmetic import Add
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.movement import Broadcast, Reduction, Reshape, Slice, pad, take_slice

_REACH = 12  # Operations between the product and the gradient of its cross entropy.


def _padding(rewriter: Rewriter, x: Array) -> int:
    """How much was cut off the ends of the rows that `x` is made from, if that is a little."""
    level = [x] if x.ndim and x.shape[-1] % 4 else []
    for _ in range(_REACH):
        earlier: dict[Atom, Array] = {}
        for made in filter(None, (rewriter.made_by(y, Operation) for y in level)):
            if isinstance(made[0], Slice):
                length = made[1][0].shape[-1]
                if length % 4 == 0 and 0 < length - x.shape[-1] < 16:
                    return length - x.shape[-1]
            elif isinstance(made[0], Elementwise | Reshape):
                earlier |= {rewriter.atom(y): y for y in made[1] if y.shape[-1:] == x.shape[-1:]}
        level = list(earlier.values())
    return 0


def _lengthened(x: Array, padding: int, filler: object) -> Array:
    return pad(x, filler, [(0, 0, 0)] * (x.ndim - 1) + [(0, padding, 0)])


def _reduce(rewriter: Rewriter, total: Reduction, x: Array) -> Array | None:
    along, down = (total.axes == axes for axes in ((x.ndim - 1,), tuple(range(x.ndim - 1))))
    if not (along or down) or not (padding := _padding(rewriter, x)):
        return None
    totals = total(_lengthened(x, padding, total.identity(x.dtype)))
    return totals if along else take_slice(totals, [(0, x.shape[-1], 1)])


def _add_bias(rewriter: Rewriter, add: Add, *terms: Array) -> Array | None:
    """The bias gets a padded copy, or each of its elements would be loaded alone, under a guard."""
    for rows, other in (terms, terms[::-1]):
        spread = rewriter.made_by(other, Broadcast)
        if spread is None or spread[0].axes != (rows.ndim - 1,):
            continue
        (bias,) = spread[1]
        if not rewriter.made_by(bias, Slice) and (padding := _padding(rewriter, rows)):
            (copy,) = Barrier().bind(_lengthened(bias, padding, 0))
            return add(rows, spread[0](take_slice(copy, [(0, bias.size, 1)])))
    return None


PADDED_ROWS: Rules = ((Reduction, _reduce), (Add, _add_bias))
