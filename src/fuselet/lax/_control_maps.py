"""`map`, which is a scan without a carry."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fuselet._api.arguments import check_callable, float0_rows, stacked_float0
from fuselet._api.bodies import flatten_arrays, trace
from fuselet._control.scan.primitive import Scan
from fuselet._core.array import Array
from fuselet._core.config import context
from fuselet._core.primitive import Axis
from fuselet._core.program import Program
from fuselet._core.source import located
from fuselet._primitives.movement import concatenate, reshape, slice_axis
from fuselet._transforms.batch import batch_program
from fuselet.lax._control_loops import scan, scan_length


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
