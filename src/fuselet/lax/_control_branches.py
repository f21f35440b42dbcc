"""`cond` and `switch` on pytrees, and the barrier."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fuselet._api.bodies import Body, flatten_arrays, name_of, trace, types_of
from fuselet._api.devices import default_backend
from fuselet._api.tracebacks import boundary
from fuselet._control.barrier import Barrier
from fuselet._control.call import Call
from fuselet._control.cond import Cond
from fuselet._control.sharing import holds_users_code
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.config import context
from fuselet._core.program import Program
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.arithmetic import clamp
from fuselet._primitives.elementwise import convert, not_equal
from fuselet._transforms.edit import taking
from fuselet.lax._control_carries import differences, known_value

_Result = TypeVar("_Result")
_ABSENT: Any = object()


@boundary
def cond(
    pred: ArrayLike,
    true_fun: Callable[..., _Result],
    false_fun: Callable[..., _Result],
    *operands: Any,
    operand: Any = _ABSENT,
) -> _Result:
    """Return `true_fun(*operands)` if the scalar `pred` holds, and else `false_fun(*operands)`.

    Both are traced and must give equal types, but only one runs. If `vmap` maps `pred`, both run
    and each example selects its result; NaN in the other reaches neither values nor gradients.
    The form `cond(pred, x, true_fun, y, false_fun)` gives each branch an operand of its own.
    """
    if len(operands) == 2 and callable(operands[1]) and not callable(true_fun):
        x, on_true, y, on_false = true_fun, false_fun, *operands
        return cond(pred, lambda x, _: on_true(x), lambda _, y: on_false(y), x, y)
    flag = _scalar(
        "the predicate of cond", pred, dtypes.COMPUTED - dtypes.COMPLEX, "boolean or numeric"
    )
    if isinstance(flag, Literal):
        index: Array = Literal(bool(flag), dtypes.int32)
    else:
        index = convert(flag if flag.dtype == dtypes.bool_ else not_equal(flag, 0), dtypes.int32)
    branches = {"false_fun": false_fun, "true_fun": true_fun}
    return _choose("cond", index, branches, _all_operands(operands, operand))


@boundary
def switch(
    index: ArrayLike,
    branches: Sequence[Callable[..., _Result]],
    *operands: Any,
    operand: Any = _ABSENT,
) -> _Result:
    """Return `branches[index](*operands)`, with the index clamped into range. See `cond`."""
    position = _scalar("the index of switch", index, dtypes.INTEGERS, "integer")
    named = {f"branch {n}": branch for n, branch in enumerate(branches)}
    if not named:
        raise ValueError(located("switch needs at least one branch."))
    last = min(len(named) - 1, dtypes.extremes(position.dtype)[1])
    if isinstance(position, Literal):
        position = Literal(min(max(int(position), 0), last), dtypes.int32)
    else:
        position = convert(clamp(0, position, last), dtypes.int32)
    return _choose("switch", position, named, _all_operands(operands, operand))


def _scalar(name: str, value: Any, allowed: frozenset[dtypes.DType], kind: str) -> Array:
    arrays, structure = flatten_arrays(value, name)
    if structure._kind is not None or arrays[0].shape or arrays[0].dtype not in allowed:
        shown = types_of(structure, arrays)
        advice = "For one choice per element, use numpy.where."
        raise TypeError(located(f"{name} must be a scalar, {kind}, not {shown}. {advice}"))
    return arrays[0]


def _all_operands(operands: tuple[Any, ...], operand: Any) -> tuple[Any, ...]:
    if operands and operand is not _ABSENT:
        raise TypeError(located("give the operands by position or as `operand`, but not both."))
    return operands if operand is _ABSENT else (operand,)


def _choose(
    caller: str,
    index: Array,
    branches: dict[str, Callable[..., _Result]],
    operands: tuple[Any, ...],
) -> _Result:
    if context().disable_jit and (position := known_value(index)) is not None:
        return list(branches.values())[position](*operands)
    arrays, structure = flatten_arrays(operands, "operands")
    bodies = [trace(caller, branch, *types_of(structure, arrays)) for branch in branches.values()]
    roles = [f"in {role} {name_of(branch)}" for role, branch in branches.items()]
    for role, body in zip(roles[1:], bodies[1:], strict=True):
        if found := differences(body.result, bodies[0].result, "result", (role, roles[0])):
            problem = f"{caller} branches must have equal output types, but they differ:{found}"
            raise TypeError(located(problem))
    captured = {id(array): array for body in bodies for array in body.captured}
    choice = Cond(tuple(_taking(body, captured) for body in bodies))
    if isinstance(index, Literal):
        branch = choice.branches[int(index)]
        # A call would keep its transpose, and with it the values that the user's rules have read.
        run = branch if holds_users_code(branch) else Call(branch, caller).bind
        pairs = zip(run(*captured.values(), *arrays), choice.types(), strict=True)
        results: Sequence[Array] = [convert(y, type.dtype, type.weak_type) for y, type in pairs]
    else:
        results = choice.bind(index, *captured.values(), *arrays)
    result: _Result = bodies[0].structure.unflatten(results)
    return result


def _taking(body: Body, captured: dict[int, Array]) -> Program:
    """A branch that takes the arrays that any branch captured."""
    own = {id(array): n for n, array in enumerate(body.captured)}
    closed = [own.get(key, array.type) for key, array in captured.items()]
    return taking(body.program, [*closed, *range(len(own), len(body.program.inputs))])


def optimization_barrier(operand: _Result, /) -> _Result:
    """Return a pytree unchanged, but keep the compiler from moving or sharing work across it."""
    arrays, structure = flatten_arrays(operand, "operand")
    result: _Result = structure.unflatten(Barrier().bind(*arrays))
    return result


def platform_dependent(
    *args: Any,
    default: Callable[..., _Result] | None = None,
    **per_platform: Callable[..., _Result],
) -> _Result:
    """Call the function named for the default device, `cpu` or `cuda`, or else `default`."""
    platform = "cuda" if default_backend() == "gpu" else "cpu"
    if (chosen := per_platform.get(platform, default)) is None:
        raise NotImplementedError(located(f"platform_dependent needs `{platform}` or `default`."))
    return chosen(*args)
