"""`map`, which is a scan without a carry, and `associative_scan`, which needs no loop."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from fuselet._api.arguments import check_callable, float0_rows, stacked_float0
from fuselet._api.bodies import flatten_arrays, trace
from fuselet._control.scan.primitive import Scan
from fuselet._core.array import Array
from fuselet._core.config import context
from fuselet._core.primitive import Axis
from fuselet._core.program import Program
from fuselet._core.source import located
from fuselet._primitives import movement
from fuselet._primitives.movement import concatenate, replaced, reshape, slice_axis, split
from fuselet._transforms.batch import batch_program
from fuselet.lax._control_loops import scan, scan_length

_Tree = TypeVar("_Tree")
_Combine = Callable[[Sequence[Array], Sequence[Array]], list[Array]]


def map(f: Callable[[Any], Any], xs: Any, *, batch_size: int | None = None) -> Any:
    """Apply `f` to each slice of `xs` along the first axis, in turn, and stack the results.

    With `batch_size`, that many slices at a time go through `vmap`; 0 stands for all of them.
    """
    check_callable("map", f)
    arrays, sliced = flatten_arrays(xs, "xs")
    length = scan_length("map", xs, arrays)
    if batch_size is not None and operator.index(batch_size) < 0:
        raise ValueError(located(f"batch_size must not be negative, but it is {batch_size}."))
    if context().disable_jit:
        return scan(lambda _, x: (None, f(x)), None, xs)[1]
    x = float0_rows(sliced.unflatten([row.type.with_shape(row.shape[1:]) for row in arrays]))
    # A new function object is traced again, and so sees the values that `f` reads at this call.
    program, consts, structure = trace("map", partial(f), x)
    if batch_size is None or not length:
        ys = Scan(program, length, False, len(consts), 0).bind(*consts, *arrays)
        return stacked_float0(structure.unflatten(ys), length)
    size = min(batch_size, length) or length
    even = length - length % size
    parts = [_in_batches(program, consts, [slice_axis(x, 0, 0, even) for x in arrays], size)]
    if even < length:
        rest = [slice_axis(x, 0, even, length) for x in arrays]
        parts.append(_in_batches(program, consts, rest, length - even))
    ys = [concatenate(pieces, 0) for pieces in zip(*parts, strict=True)]
    return stacked_float0(structure.unflatten(ys), length)


def _in_batches(
    program: Program, consts: Sequence[Array], xs: Sequence[Array], size: int
) -> list[Array]:
    length = len(xs[0])
    mapped = [False] * len(consts) + [True] * len(xs)
    body, _ = batch_program(program, mapped, Axis(size), [True] * len(program.outputs))
    batches = [reshape(x, (length // size, size, *x.shape[1:])) for x in xs]
    ys = Scan(body, length // size, False, len(consts), 0).bind(*consts, *batches)
    return [reshape(y, (length, *y.shape[2:])) for y in ys]


def associative_scan(
    fn: Callable[[_Tree, _Tree], _Tree], elems: _Tree, reverse: bool = False, axis: int = 0
) -> _Tree:
    """All the running combinations of `elems` along an axis, in a logarithmic number of rounds.

    `fn` must be associative, and work elementwise along that axis. It need not commute.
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

    flipped = [axis] if reverse else []
    prefixes = _prefixes(combine, [movement.reverse(x, flipped) for x in arrays], axis)
    result: _Tree = structure.unflatten([movement.reverse(y, flipped) for y in prefixes])
    return result


def _prefixes(combine: _Combine, xs: list[Array], axis: int) -> list[Array]:
    """Scan the combined pairs, which gives the odd positions, and fill in the even ones."""
    size = xs[0].shape[axis]
    if size < 2:
        return xs

    def take(arrays: Sequence[Array], start: int, stop: int, step: int = 1) -> list[Array]:
        return [slice_axis(x, axis, start, stop, step) for x in arrays]

    odd = _prefixes(combine, combine(take(xs, 0, size - 1, 2), take(xs, 1, size, 2)), axis)
    even = take(xs, 0, 1)
    if size > 2:
        rest = combine(take(odd, 0, (size - 1) // 2), take(xs, 2, size, 2))
        even = [concatenate(pair, axis) for pair in zip(even, rest, strict=True)]
    return [_interleaved(a, b, axis) for a, b in zip(even, odd, strict=True)]


def _interleaved(even: Array, odd: Array, axis: int) -> Array:
    pairs = odd.shape[axis]
    if even.shape[axis] > pairs:
        even, last = split(even, (pairs, 1), axis)
        return concatenate([_interleaved(even, odd, axis), last], axis)
    thin = (*odd.shape[: axis + 1], 1, *odd.shape[axis + 1 :])
    both = concatenate([reshape(even, thin), reshape(odd, thin)], axis + 1)
    return reshape(both, replaced(odd.shape, axis, 2 * pairs))
