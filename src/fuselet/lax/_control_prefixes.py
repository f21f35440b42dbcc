"""`associative_scan`. An elementwise combiner is one kernel on a GPU, in each direction.

Short sequences, or many side by side, run as a loop with a thread for each. Others become a
`Prefixes`. Any other combiner is applied to pairs, in a logarithmic number of rounds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from fuselet._api.arguments import check_callable
from fuselet._api.bodies import flatten_arrays, trace
from fuselet._composite.prefixes import Prefixes
from fuselet._control.call import Call
from fuselet._control.custom import Custom
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.config import context
from fuselet._core.program import Program
from fuselet._core.source import located
from fuselet._core.types import Shape, Type
from fuselet._primitives import movement
from fuselet._primitives.complex import make_complex, parts
from fuselet._primitives.cumulative import scan_pairs
from fuselet._primitives.elementwise import Elementwise, select
from fuselet._primitives.movement import Broadcast, Reshape, broadcast_to, move_axis, replaced
from fuselet._primitives.promotion import like, widen
from fuselet.lax._control_loops import scan

_Tree = TypeVar("_Tree")
_Combine = Callable[[Sequence[Array], Sequence[Array]], tuple[Array, ...]]

_SHORT = 64
_MIN_SEQUENCES = 4096  # With a thread for each of these, a GPU's memory is kept busy.
_LONGEST_LOOP = 8192  # A longer sum would gather too much rounding.
_MIN_INNER = 8  # The threads of a loop load whole sectors if so many sequences are interleaved.


def associative_scan(
    fn: Callable[[_Tree, _Tree], _Tree], elems: _Tree, reverse: bool = False, axis: int = 0
) -> _Tree:
    """All the running combinations of `elems` along an axis.

    `fn` must be associative, and work elementwise along that axis. It need not commute. The
    elements are grouped as suits their shape, so floats may round otherwise than in `scan`. An
    elementwise `fn` computes 16-bit and 8-bit floats in float32, and each result is rounded once.
    """
    check_callable("associative_scan", fn)
    arrays, structure = flatten_arrays(elems, "elems")
    shapes = [x.shape for x in arrays]
    if not arrays or not -arrays[0].ndim <= axis < arrays[0].ndim:
        raise ValueError(located(f"axis {axis} is out of bounds for elements of shapes {shapes}."))
    axis %= arrays[0].ndim
    if len({shape[axis : axis + 1] for shape in shapes}) > 1:
        raise ValueError(located(f"the shapes {shapes} must have one size along axis {axis}."))

    def combine(a: Sequence[Array], b: Sequence[Array]) -> tuple[Array, ...]:
        result = fn(structure.unflatten(a), structure.unflatten(b))
        return tuple(flatten_arrays(structure.flatten_up_to(result), "the result of `fn`")[0])

    slices = [replaced(shape, axis, 1) for shape in shapes]
    program = _traced(combine, arrays, slices) if all(x.size for x in arrays) else None
    prefixes: Sequence[Array] | None = None
    if program and None not in _steps(program):
        if not _suits_a_loop(arrays, axis):
            prefixes = _in_tiles(combine, program, arrays, axis, reverse)
        if prefixes is None and shapes[0][axis] <= _LONGEST_LOOP:
            prefixes = _in_turn(combine, arrays, axis, reverse)
    if prefixes is None:
        prefixes = scan_pairs(combine, tuple(arrays), axis, reverse)
    result: _Tree = structure.unflatten(prefixes)
    return result


def _traced(combine: _Combine, xs: Sequence[Array], shapes: Sequence[Shape]) -> Program | None:
    """The combiner with narrow floats widened, if it keeps such types and uses no other array."""
    if context().disable_jit:
        return None
    types = [Type(shape, dtypes.widened(x.dtype)) for x, shape in zip(xs, shapes, strict=True)]
    try:
        program, consts, _ = trace("associative_scan", partial(combine), types, types)
    except (IndexError, TypeError, ValueError):  # It needs values or axes, or pairs will raise too.
        return None
    return program if [y.strong for y in program.output_types] == types and not consts else None


def _steps(program: Program) -> Iterator[Hashable]:
    """Its arithmetic, reshapes and constants, and None for each step that mixes elements."""
    for primitive, inputs, *_ in program.equations:
        yield from (x._data.tobytes() for x in inputs if isinstance(x, Literal))
        if isinstance(primitive, Call | Custom):
            yield from (step for body in primitive.programs for step in _steps(body))
        elif isinstance(primitive, Reshape):
            yield from [primitive] * (inputs[0].type.size > 1)
        elif not isinstance(primitive, Broadcast):
            yield primitive if isinstance(primitive, Elementwise) else None


def _suits_a_loop(xs: Sequence[Array], axis: int) -> bool:
    largest = max(xs, key=lambda x: x.size)
    length, *inner = largest.shape[axis:]
    are_many = largest.size >= _MIN_SEQUENCES * length and math.prod(inner) >= _MIN_INNER
    return length <= _SHORT or (are_many and length <= _LONGEST_LOOP)


def _in_turn(combine: _Combine, xs: Sequence[Array], axis: int, reverse: bool) -> list[Array]:
    def step(carry: tuple[Any, list[Array]], row: list[Array]) -> tuple[Any, list[Array]]:
        # The first step discards what it combines, and no gradient may come back from that.
        (is_first, totals), row = carry, list(map(widen, row))
        firsts = [broadcast_to(is_first, x.shape) for x in row]
        later = combine(totals, list(map(select, firsts, starts, row)))
        totals = list(map(select, firsts, row, later))
        return (False, totals), list(map(like, totals, xs))

    rows = [move_axis(movement.split_axis(x, axis, 1), axis + 1, 0) for x in xs]
    starts = [widen(movement.full(x.type.with_shape(x.shape[1:]), 1)) for x in rows]
    _, ys = scan(step, (True, starts), rows, reverse=reverse)
    pairs = zip(xs, ys, strict=True)
    return [movement.reshape(move_axis(y, 0, axis + 1), x.shape) for x, y in pairs]


def _in_tiles(
    combine: _Combine, program: Program, xs: Sequence[Array], axis: int, reverse: bool
) -> list[Array] | None:
    """The combiner must do the same to scalars, and its derivative must have a forward mode."""
    shape = tuple(map(max, zip(*(x.shape for x in xs), strict=False)))
    fit = all(x.ndim == len(shape) for x in xs)
    fit &= all(n in (1, most) for x in xs for n, most in zip(x.shape, shape, strict=False))
    on_scalars = _traced(combine, xs, [()] * len(xs)) if fit else None
    if not on_scalars or program.has_backward_rule or [*_steps(on_scalars)] != [*_steps(program)]:
        return None

    def joined(reals: Iterator[Array]) -> list[Array]:
        is_complex = (x.dtype in dtypes.COMPLEX for x in xs)
        return [make_complex(next(reals), next(reals)) if z else next(reals) for z in is_complex]

    def combiner(*both: Array) -> list[Array]:
        reals = iter(both)
        return [part for y in on_scalars(*joined(reals), *joined(reals)) for part in parts(y)]

    def finish(*reals: Array) -> list[Array]:
        return list(map(like, joined(iter(reals)), xs))

    operands = [broadcast_to(part, shape) for x in xs for part in parts(widen(x))]
    state = [Type((), x.dtype) for x in operands]
    bodies = (
        trace("associative_scan", combiner, *state * 2),
        trace("associative_scan", finish, *state),
    )
    ys = Prefixes(axis, bool(reverse), *(body.program for body in bodies)).bind(*operands)
    spans = ([(0, size, 1) for size in x.shape] for x in xs)
    return list(map(movement.take_slice, ys, spans))
