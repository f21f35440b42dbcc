"""`associative_scan`. An elementwise combiner runs in loops, each of which is one kernel on a GPU.

Many sequences need one loop, and a few long ones are cut into chunks. Any other combiner is applied
to pairs, in a logarithmic number of rounds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from fuselet._api.arguments import check_callable
from fuselet._api.bodies import flatten_arrays, trace
from fuselet._control.call import Call
from fuselet._control.custom import Custom
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.config import context
from fuselet._core.program import Program
from fuselet._core.source import located
from fuselet._primitives import movement
from fuselet._primitives.elementwise import Elementwise, select
from fuselet._primitives.movement import (
    concatenate,
    move_axis,
    replaced,
    reshape,
    slice_axis,
    split,
    split_axis,
)
from fuselet.lax._control_loops import scan

_Tree = TypeVar("_Tree")
_Combine = Callable[[Sequence[Array], Sequence[Array]], list[Array]]

_CHUNK = 32
_MIN_SEQUENCES = 4096  # With a thread for each of these, a GPU's memory is kept busy.
_LONGEST_LOOP = 8192  # A longer sum would gather too much rounding.


def associative_scan(
    fn: Callable[[_Tree, _Tree], _Tree], elems: _Tree, reverse: bool = False, axis: int = 0
) -> _Tree:
    """All the running combinations of `elems` along an axis.

    `fn` must be associative, and work elementwise along that axis. It need not commute. The
    elements are grouped as suits their shape, so floats may round otherwise than in `scan`.
    """
    check_callable("associative_scan", fn)
    arrays, structure = flatten_arrays(elems, "elems")
    shapes = [x.shape for x in arrays]
    if not arrays or not -arrays[0].ndim <= axis < arrays[0].ndim:
        raise ValueError(located(f"axis {axis} is out of bounds for elements of shapes {shapes}."))
    axis %= arrays[0].ndim
    if len({shape[axis : axis + 1] for shape in shapes}) > 1:
        raise ValueError(located(f"the shapes {shapes} must have one size along axis {axis}."))

    def combine(a: Sequence[Array], b: Sequence[Array]) -> list[Array]:
        result = fn(structure.unflatten(a), structure.unflatten(b))
        return flatten_arrays(structure.flatten_up_to(result), "the result of `fn`")[0]

    suits_loops = arrays[0].size > 0 and _is_elementwise(combine, arrays, axis)
    if suits_loops and _is_one_loop(arrays, axis):
        prefixes = _in_turn(combine, arrays, axis, 1, reverse)
    else:
        flipped, method = [axis] if reverse else [], _in_chunks if suits_loops else _in_pairs
        prefixes = method(combine, [movement.reverse(x, flipped) for x in arrays], axis)
        prefixes = [movement.reverse(y, flipped) for y in prefixes]
    result: _Tree = structure.unflatten(prefixes)
    return result


def _take(xs: Sequence[Array], axis: int, start: int, stop: int, step: int = 1) -> list[Array]:
    return [slice_axis(x, axis, start, stop, step) for x in xs]


def _joined(first: Sequence[Array], second: Sequence[Array], axis: int) -> list[Array]:
    return [concatenate(pair, axis) for pair in zip(first, second, strict=True)]


def _is_elementwise(combine: _Combine, xs: Sequence[Array], axis: int) -> bool:
    """Whether a loop of it surely becomes one kernel. Narrow floats need the shorter sums."""

    def is_plain(program: Program) -> bool:
        steps = (equation.primitive for equation in program.equations)
        return all(
            all(map(is_plain, step.programs))
            if isinstance(step, Call | Custom)
            else isinstance(step, Elementwise | movement.Broadcast | movement.Reshape)
            for step in steps
        )

    if context().disable_jit or any(x.dtype in dtypes.NARROW_FLOATS for x in xs):
        return False
    types = [x.type.with_shape(replaced(x.shape, axis, 1)) for x in xs]
    try:
        program, consts, _ = trace("associative_scan", partial(combine), types, types)
    except TypeError:  # It needs values, or else pairs will raise the error again.
        return False
    keeps_types = [y.strong for y in program.output_types] == [x.strong for x in types]
    return keeps_types and not consts and is_plain(program)


def _is_one_loop(xs: Sequence[Array], axis: int) -> bool:
    length, size = xs[0].shape[axis], max(x.size for x in xs)
    return length <= 2 * _CHUNK or (size >= _MIN_SEQUENCES * length and length <= _LONGEST_LOOP)


def _in_turn(
    combine: _Combine, xs: Sequence[Array], axis: int, chunks: int, reverse: bool = False
) -> list[Array]:
    """Scan within each of some chunks of the axis, one element after another."""

    def step(carry: tuple[Any, list[Array]], row: list[Array]) -> tuple[Any, list[Array]]:
        # The first step discards what it combines, and no gradient may come back from that.
        is_first, totals = carry
        firsts = [movement.broadcast_to(is_first, x.shape) for x in row]
        later = combine(totals, list(map(select, firsts, starts, row)))
        totals = list(map(select, firsts, row, later))
        return (False, totals), totals

    rows = [move_axis(split_axis(x, axis, chunks), axis + 1, 0) for x in xs]
    starts = [movement.full(x.type.with_shape(x.shape[1:]), 1) for x in rows]
    _, ys = scan(step, (True, starts), rows, reverse=reverse)
    return [reshape(move_axis(y, 0, axis + 1), x.shape) for x, y in zip(xs, ys, strict=True)]


def _in_chunks(combine: _Combine, xs: list[Array], axis: int) -> list[Array]:
    """Scan each chunk, then the chunks' totals, and put the total so far before each element."""

    def after(totals: Sequence[Array], ys: Sequence[Array]) -> list[Array]:
        def repeated(total: Array, y: Array) -> Array:
            shape = split_axis(y, axis, total.shape[axis]).shape
            axes = movement.without(range(len(shape)), [axis + 1])
            return reshape(movement.broadcast_in_dim(total, shape, axes), y.shape)

        return combine(list(map(repeated, totals, ys)), ys)

    if _is_one_loop(xs, axis):
        return _in_turn(combine, xs, axis, 1)
    size = xs[0].shape[axis]
    length = next((n for n in range(_CHUNK, _CHUNK // 2, -1) if size % n == 0), _CHUNK)
    chunks, even = size // length, size - size % length
    ys = _in_turn(combine, _take(xs, axis, 0, even), axis, chunks)
    totals = _in_chunks(combine, _take(ys, axis, length - 1, even, length), axis)
    later = after(_take(totals, axis, 0, chunks - 1), _take(ys, axis, length, even))
    ys = _joined(_take(ys, axis, 0, length), later, axis)
    if even == size:
        return ys
    rest = _in_turn(combine, _take(xs, axis, even, size), axis, 1)
    return _joined(ys, after(_take(totals, axis, chunks - 1, chunks), rest), axis)


def _in_pairs(combine: _Combine, xs: list[Array], axis: int) -> list[Array]:
    """Scan the combined pairs, which gives the odd positions, and fill in the even ones."""
    size = xs[0].shape[axis]
    if size < 2:
        return xs
    pairs = combine(_take(xs, axis, 0, size - 1, 2), _take(xs, axis, 1, size, 2))
    odd, even = _in_pairs(combine, pairs, axis), _take(xs, axis, 0, 1)
    if size > 2:
        rest = combine(_take(odd, axis, 0, (size - 1) // 2), _take(xs, axis, 2, size, 2))
        even = _joined(even, rest, axis)
    return [_interleaved(a, b, axis) for a, b in zip(even, odd, strict=True)]


def _interleaved(even: Array, odd: Array, axis: int) -> Array:
    pairs = odd.shape[axis]
    if even.shape[axis] > pairs:
        even, last = split(even, (pairs, 1), axis)
        return concatenate([_interleaved(even, odd, axis), last], axis)
    thin = (*odd.shape[: axis + 1], 1, *odd.shape[axis + 1 :])
    both = concatenate([reshape(even, thin), reshape(odd, thin)], axis + 1)
    return reshape(both, replaced(odd.shape, axis, 2 * pairs))
