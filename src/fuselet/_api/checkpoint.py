"""`checkpoint`: trade a second forward computation for the memory of its residuals."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from fuselet._api import arguments
from fuselet._api.bodies import Static, flatten_arrays, name_of, trace, types_of
from fuselet._control.checkpoint import Checkpoint, Name, Policy
from fuselet._core import pytree
from fuselet._core.array import Array, as_array
from fuselet._core.interpreter import evaluator, state
from fuselet._core.source import located

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def checkpoint(
    fun: Callable[_Parameters, _Result],
    *,
    prevent_cse: bool | Sequence[bool] = True,
    policy: Policy | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Callable[_Parameters, _Result]:
    """Make `fun` compute its intermediate values again in the backward pass, and not keep them.

    Its arguments are kept, and whatever `policy`, one of `checkpoint_policies`, allows. Effects run
    once. `prevent_cse=False` lets the compiler share the two runs again, which inside a `scan` it
    cannot do anyway. Static arguments are passed as they are, so `fun` may branch on them.
    """
    arguments.check_callable("checkpoint", fun)
    if policy is not None and not callable(policy):
        raise TypeError(located(f"policy must be one of checkpoint_policies, not {policy!r}."))
    numbers, names = _static_arguments(fun, static_argnums, static_argnames)
    hidden = any(pytree.flatten(prevent_cse)[0])

    @wraps(fun)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        if not kwargs and not names and any(not -len(args) <= n < len(args) for n in numbers):
            count = f"{name_of(fun)} was called with {len(args)} positional arguments"
            raise ValueError(located(f"static_argnums is {tuple(numbers)}, but {count}."))
        operands: list[Array] = []
        is_traced = state.interpreter is not evaluator

        def abstract(value: Any, name: str, static: bool) -> Any:
            if static:
                return Static(value) if is_traced else value
            if not is_traced:
                return pytree.tree_map(_array_if_possible, value)
            arrays, structure = flatten_arrays(value, name)
            operands.extend(arrays)
            return types_of(structure, arrays)

        positional = [
            abstract(value, f"args[{n}]", n in numbers or n - len(args) in numbers)
            for n, value in enumerate(args)
        ]
        named = {name: abstract(kwargs[name], name, name in names) for name in sorted(kwargs)}
        if not is_traced:
            return fun(*positional, **named)
        program, captured, structure = trace("checkpoint", fun, *positional, **named)
        primitive = Checkpoint(program, arguments.name_of(fun), policy, hidden)
        result: _Result = structure.unflatten(primitive.bind(*captured, *operands))
        return result

    return call


def _array_if_possible(leaf: Any) -> Any:
    with suppress(TypeError, OverflowError):
        return as_array(leaf)
    return leaf


def _static_arguments(
    fun: Callable[..., Any], argnums: int | Sequence[int], argnames: str | Iterable[str]
) -> tuple[set[int], set[str]]:
    """The positions and names of the static arguments. A named one has its position too."""
    numbers = set(arguments.positions("static_argnums", argnums))
    names = {argnames} if isinstance(argnames, str) else set(argnames)
    if names:
        parameters = enumerate(arguments.parameters_of(fun))
        numbers |= {n for n, p in parameters if p.name in names and p.kind is not p.KEYWORD_ONLY}
    return numbers, names


def checkpoint_name(x: _Result, name: str) -> _Result:
    """Tag the arrays of a pytree, for policies such as `save_only_these_names`."""
    tagged: _Result = pytree.tree_map(lambda leaf: Name(name)(as_array(leaf)), x)
    return tagged


remat = checkpoint
