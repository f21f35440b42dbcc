"""`scan`, `while_loop` and `fori_loop` on pytrees."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fuselet._api.arguments import float0_rows, is_float0, stacked_float0
from fuselet._api.bodies import Body, flatten_arrays, name_of, trace, types_of
from fuselet._api.tracebacks import boundary
from fuselet._control.scan.primitive import Scan
from fuselet._control.sharing import interned
from fuselet._control.while_loop import While
from fuselet._core import dtypes, pytree
from fuselet._core.array import Array, as_array
from fuselet._core.config import context
from fuselet._core.flags import merged, split_list, where_false, where_true
from fuselet._core.program import Program
from fuselet._core.promotion import common_kind
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._core.typing import ArrayLike
from fuselet._primitives.arithmetic import add
from fuselet._primitives.elementwise import convert, less
from fuselet._primitives.movement import concatenate, reshape, slice_axis, stacked
from fuselet._primitives.promotion import converted
from fuselet._transforms.edit import rewired, taking
from fuselet._transforms.stage import stage_closed
from fuselet.lax._control_carries import known_value, trace_loop

_Carry = TypeVar("_Carry")


@boundary
def scan(
    f: Callable[[_Carry, Any], tuple[_Carry, Any]],
    init: _Carry,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
) -> tuple[_Carry, Any]:
    """Run `carry, y = f(carry, x)` along the first axis of `xs`; return the carry and all `y`s.

    The carry keeps its structure, shapes and dtypes, though Python numbers in `init` take the dtype
    that `f` gives them. `unroll` changes no value, and the compiler chooses for itself.
    """
    arrays, sliced = flatten_arrays(xs, "xs")
    length = scan_length("scan", xs, arrays, length)
    _check_unroll(unroll)

    def carry_of(result: Any) -> Any:
        if not isinstance(result, tuple | list) or len(result) != 2:
            shown = f"{name_of(f)} returned {result}"
            raise TypeError(located(f"scan body output must be a pair (carry, y), but {shown}."))
        return result[0]

    if context().disable_jit and length:
        carry, ys = init, []
        for step in range(length)[:: -1 if reverse else 1]:
            rows = [reshape(slice_axis(x, 0, step, step + 1), x.shape[1:]) for x in arrays]
            result = f(carry, float0_rows(sliced.unflatten(rows)))
            carry = carry_of(result)
            ys.append(result[1])
        return carry, pytree.tree_map(_stack, *ys[:: -1 if reverse else 1])
    x = float0_rows(sliced.unflatten([row.type.with_shape(row.shape[1:]) for row in arrays]))
    body, carries, _ = trace_loop("scan", f, init, lambda carry: (carry, x), carry_of)
    results = _bind_scan(body.program, body.captured, carries, arrays, length, bool(reverse))
    carry, stacks = body.structure.unflatten(results)
    return carry, stacked_float0(stacks, length)


def scan_length(caller: str, xs: Any, arrays: Sequence[Array], length: int | None = None) -> int:
    """The size of the first axis that all the leaves of `xs` share."""
    sizes = {x.shape[:1] for x in arrays}
    if length is not None:
        is_whole = isinstance(length, float) and length % 1 == 0
        sizes.add((int(length) if is_whole else operator.index(length),))
    if not sizes:
        raise ValueError(located(f"{caller} got no values to scan over, and no `length`."))
    if len(sizes) > 1 or () in sizes or min(sizes) < (0,):
        pairs = zip(pytree.leaf_names(xs, "xs"), arrays, strict=True)
        shown = [f"{name} is {x.type}" for name, x in pairs]
        shown += [] if length is None else [f"length is {length}"]
        problem = f"{caller} needs leading axes of one size to run along, but {', '.join(shown)}."
        raise ValueError(located(problem))
    return sizes.pop()[0]


def _check_unroll(unroll: int | bool | None) -> None:
    if unroll is not None and operator.index(unroll) < 0:
        raise ValueError(located(f"`unroll` must be a bool or a count of steps, not {unroll}."))


def _stack(*rows: Any) -> Any:
    if is_float0(rows[0]):
        return stacked_float0(rows[0], len(rows))
    kind = common_kind(*rows)
    return concatenate([stacked(convert(as_array(row), *kind), 1) for row in rows], 0)


def _unchanged(body: Program, consts: int, carries: int) -> list[bool]:
    """Which carries the body hands on as they are. As consts, they are never stacked or copied."""
    pairs = zip(body.inputs[consts : consts + carries], body.outputs, strict=False)
    return [before is after for before, after in pairs]


def _as_consts(program: Program, consts: int, idle: list[bool], is_body: bool = True) -> Program:
    """A body, or a condition, that takes the `idle` carries as its last consts."""

    def make() -> Program:
        fixed, carries, xs = split_list(program.inputs, consts, len(idle))
        outputs, ys = split_list(program.outputs, len(idle) if is_body else 0)
        inputs = fixed + where_true(carries, idle) + where_false(carries, idle) + xs
        return rewired(program, inputs, where_false(outputs, idle) + ys)

    return program.derive(("as consts", consts, is_body, *idle), make) if any(idle) else program


def _bind_scan(
    body: Program,
    consts: Sequence[Array],
    carries: Sequence[Array],
    xs: Sequence[Array],
    length: int,
    reverse: bool,
) -> list[Array]:
    idle = _unchanged(body, len(consts), len(carries))
    kept, moving = where_true(carries, idle), where_false(carries, idle)
    body = _as_consts(body, len(consts), idle)
    loop = Scan(body, length, reverse, len(consts) + len(kept), len(moving))
    moved, ys = split_list(loop.bind(*consts, *kept, *moving, *xs), len(moving))
    return merged(idle, kept, moved) + ys


def _bind_while(condition: Body, body: Body, carries: Sequence[Array]) -> list[Array]:
    """The two programs of a `While` take the same consts, so each ignores those of the other."""
    consts = [*condition.captured, *body.captured]
    tested, state = split_list(range(len(condition.program.inputs)), len(condition.captured))
    test = taking(condition.program, [*tested, *[x.type for x in body.captured], *state])
    ignored = [x.type for x in condition.captured]
    step = taking(body.program, [*ignored, *range(len(body.program.inputs))])
    idle = _unchanged(step, len(consts), len(carries))
    test, step = _as_consts(test, len(consts), idle, False), _as_consts(step, len(consts), idle)
    kept = where_true(carries, idle)
    moved = While(test, step, len(consts) + len(kept)).bind(
        *consts, *kept, *where_false(carries, idle)
    )
    return merged(idle, kept, moved)


@boundary
def while_loop(
    cond_fun: Callable[[_Carry], ArrayLike], body_fun: Callable[[_Carry], _Carry], init_val: _Carry
) -> _Carry:
    """Run `value = body_fun(value)` for as long as `cond_fun(value)` holds.

    It has a forward-mode derivative only. Under `vmap` it runs until every example has finished.
    """
    if context().disable_jit:
        init_val = pytree.tree_map(as_array, init_val)
        while (going := known_value(cond_fun(init_val))) is not None:
            if not going:
                return init_val
            init_val = pytree.tree_map(as_array, body_fun(init_val))
    body, carries, structure = trace_loop("while_loop", body_fun, init_val, lambda carry: (carry,))
    condition = trace("while_loop", cond_fun, types_of(structure, carries))
    verdict = condition.result
    if not isinstance(verdict, Type) or verdict.strong is not Type((), dtypes.bool_):
        shown = f"{name_of(cond_fun)} returned {verdict}"
        raise TypeError(located(f"cond_fun must return a boolean scalar, but {shown}."))
    result: _Carry = structure.unflatten(_bind_while(condition, body, carries))
    return result


@boundary
def fori_loop(
    lower: ArrayLike,
    upper: ArrayLike,
    body_fun: Callable[[Any, _Carry], _Carry],
    init_val: _Carry,
    *,
    unroll: int | bool | None = None,
) -> _Carry:
    """Run `value = body_fun(i, value)` for `i` from `lower` up to `upper`, excluded.

    With bounds that are known while tracing this is a `scan`, and has a reverse-mode derivative.
    Otherwise it is a `while_loop`.
    """
    start, stop = _bounds(as_array(lower), as_array(upper))
    first, last = known_value(lower), known_value(upper)
    _check_unroll(unroll)
    count = None if first is None or last is None else max(math.ceil(last - first), 0)
    if context().disable_jit and count is not None:
        for step in range(count):
            init_val = body_fun(converted(first + step, start.dtype, start.weak_type), init_val)
        return init_val
    body, carries, structure = trace_loop(
        "fori_loop", body_fun, init_val, lambda x: (start.type, x)
    )
    counting = _counting(body.program, len(body.captured))
    carries = [start, *carries]
    if count is not None:
        results = _bind_scan(counting, body.captured, carries, [], count, False)
    elif unroll not in (None, False):
        raise ValueError(located("fori_loop can only `unroll` if its bounds are static."))
    else:
        test = stage_closed(lambda end, i, *_: [less(i, end)], [x.type for x in (stop, *carries)])
        condition = Body(interned(test), [stop], pytree.LEAF)
        results = _bind_while(condition, body._replace(program=counting), carries)
    result: _Carry = structure.unflatten(results[1:])
    return result


def _bounds(lower: Array, upper: Array) -> tuple[Array, Array]:
    shown = f"{lower.type} and {upper.type}"
    kinds = {lower.dtype, upper.dtype}
    if lower.shape or upper.shape or not (kinds <= dtypes.INTEGERS or kinds <= dtypes.FLOATS):
        needs = "two integer scalars, or two floats"
        raise TypeError(located(f"the bounds of fori_loop must be {needs}, not {shown}."))
    if lower.dtype != upper.dtype and not (lower.weak_type or upper.weak_type):
        raise TypeError(located(f"the bounds of fori_loop must have equal types, not {shown}."))
    dtype, weak = common_kind(lower, upper)
    least, most = dtypes.extremes(dtype)
    for bound in (lower, upper):
        if bound.dtype != dtype and not least <= (known_value(bound) or 0) <= most:
            raise OverflowError(located(f"the bound {int(bound)} of fori_loop overflows {dtype}."))
    return convert(lower, dtype, weak), convert(upper, dtype, weak)


def _counting(body: Program, consts: int) -> Program:
    """A body that also returns its index, the first input after the consts, plus one."""

    def step(*arguments: Array) -> list[Array]:
        return [add(arguments[consts], 1), *body(*arguments)]

    return body.derive(("counting", consts), lambda: stage_closed(step, body.input_types))
