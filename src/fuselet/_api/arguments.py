"""From the pytrees that users pass and return to flat lists, and names for them in errors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import WRAPPER_ASSIGNMENTS, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fuselet._core import dtypes, nodes, pytree
from fuselet._core.array import Array, as_array
from fuselet._core.axes import integers
from fuselet._core.pytree import PyTreeDef
from fuselet._core.source import located
from fuselet._core.types import Shape

_Leaf = TypeVar("_Leaf")
_POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD


def check_callable(transformation: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(located(f"{transformation} expected a callable, not {function!r}."))


def name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def named_after(function: Any) -> Callable[[_Leaf], _Leaf]:
    """As `functools.wraps`, for any callable, even one that answers to every attribute."""

    def decorate(wrapper: Any) -> Any:
        for name in WRAPPER_ASSIGNMENTS:
            with suppress(AttributeError, TypeError):
                setattr(wrapper, name, getattr(function, name))
        if isinstance(attributes := getattr(function, "__dict__", None), dict):
            vars(wrapper).update(attributes)
        wrapper.__wrapped__ = function
        return wrapper

    return decorate


def kind_of(value: Any) -> str:
    """The class name to show in an error. Tracers and concrete arrays are all "Array"."""
    return "Array" if isinstance(value, Array) else type(value).__name__


def subject(transformation: str, function: Any) -> str:
    return f"{transformation} of `{name_of(function)}`"


def parameters_of(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Some builtins have no signature.
        return [
            inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL),
            inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD),
        ]


def argument_name(function: Any, where: int | str) -> str:
    """The name of the parameter that takes a position or a keyword."""
    if isinstance(where, str):
        return where
    names = [each.name for each in parameters_of(function) if each.kind in _POSITIONAL]
    return names[where] if where < len(names) else f"args[{where - len(names)}]"


def all_leaf_names(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    """A name for each leaf of `(args, kwargs)`."""
    return leaf_names(function, [*enumerate(args), *sorted(kwargs.items())])


def leaf_names(function: Any, given: Iterable[tuple[int | str, Any]]) -> list[str]:
    """A name such as `params['w']` for each leaf of the arguments at some positions or keywords."""
    return [
        name
        for where, value in given
        for name in pytree.leaf_names(value, argument_name(function, where))
    ]


class Selection(NamedTuple):
    """Some of a function's parameters, however their arguments are passed."""

    numbers: tuple[int, ...] = ()
    names: frozenset[str] = frozenset()

    def among(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[int | str]:
        """The positions and keywords of a call's selected arguments."""
        count = len(args)
        places = sorted({n % count for n in self.numbers if -count <= n < count})
        return [*places, *sorted(self.names.intersection(kwargs))]


def positions(option: str, numbers: Any) -> tuple[int, ...]:
    """The value of an option that takes the position of one argument, or those of several."""
    try:
        return integers(numbers)
    except TypeError:
        raise TypeError(located(f"{option} takes integers, not {numbers!r}.")) from None


def select(
    function: Any,
    option: str,
    numbers: int | Iterable[int] | None,
    names: str | Iterable[str] | None,
) -> Selection:
    """Check `<option>_argnums` and `<option>_argnames`. If one is None, the other implies it."""
    if numbers is None and names is None:
        return Selection()
    given = () if numbers is None else positions(f"{option}_argnums", numbers)
    called = (names,) if isinstance(names, str) else tuple(names or ())
    if not all(isinstance(name, str) for name in called):
        raise TypeError(located(f"{option}_argnames takes strings, not {names!r}."))
    parameters = parameters_of(function)
    kinds = {parameter.kind for parameter in parameters}
    count = sum(parameter.kind in _POSITIONAL for parameter in parameters)
    unknown: list[int | str] = []
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        unknown += [n for n in given if not -count <= n < count]
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        unknown += sorted(set(called) - {parameter.name for parameter in parameters})
    if unknown:
        kind = "argnums" if isinstance(unknown[0], int) else "argnames"
        raise ValueError(
            located(f"{option}_{kind} has {unknown[0]!r}, no parameter of `{name_of(function)}`.")
        )
    either = {n: p.name for n, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD}
    if numbers is None:
        given = tuple(n for n, name in either.items() if name in called)
    elif names is None:
        called = tuple(either[n] for n in given if n in either)
    return Selection(given, frozenset(called))


def replace(
    args: Sequence[Any], kwargs: Mapping[str, Any], changes: Mapping[int | str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A call with other values at some positions and keywords."""
    return (
        tuple(changes.get(position, value) for position, value in enumerate(args)),
        {name: changes.get(name, value) for name, value in kwargs.items()},
    )


def per_leaf(option: str, prefix: Any, tree: Any, is_leaf: pytree.IsLeaf = None) -> list[Any]:
    """The value for each leaf of `tree` of an option that is a tree prefix, such as `in_axes`."""
    try:
        return pytree.broadcast_prefix(prefix, tree, is_leaf)
    except ValueError as error:
        raise ValueError(located(f"{option} must be a tree prefix, but {error}")) from None


class _Zeros(np.ndarray):
    """They add and scale as zeros do, so whole trees of gradients can be summed and averaged."""

    def __add__(self, other: Any) -> Any:
        return self if type(other) is int and not other else other  # `sum` starts from 0.

    def __sub__(self, other: Any) -> Any:
        return -other

    def __mul__(self, other: Any = None) -> Any:
        return self

    __radd__ = __iadd__ = __rsub__ = __add__
    __isub__ = __sub__
    __rmul__ = __imul__ = __truediv__ = __itruediv__ = __neg__ = __mul__


def float0_zeros(shape: Shape) -> np.ndarray:
    """The only tangent that an array of integers can have."""
    return np.zeros(shape, dtypes.float0).view(_Zeros)


def _reshaped_float0(tree: Any, change: Callable[[Shape], Shape]) -> Any:
    leaves, structure = pytree.flatten(tree)
    if not any(map(is_float0, leaves)):
        return tree
    return structure.unflatten(
        [float0_zeros(change(x.shape)) if is_float0(x) else x for x in leaves]
    )


def float0_rows(tree: Any) -> Any:
    """A tree whose `float0` leaves have lost their first axis, as a loop's body sees them."""
    return _reshaped_float0(tree, lambda shape: shape[1:])


def stacked_float0(tree: Any, length: int) -> Any:
    """The inverse of `float0_rows`."""
    return _reshaped_float0(tree, lambda shape: (length, *shape))


def is_float0(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == dtypes.float0


class _Float0(NamedTuple):
    """A `float0` array holds no values, so it crosses a transformation as part of the structure."""

    shape: Shape


nodes.register(_Float0, nodes.Node(lambda x: ((), x.shape), lambda shape, _: float0_zeros(shape)))


def flatten_values(tree: Any) -> tuple[list[Any], PyTreeDef]:
    """Flatten a tree, with its `float0` leaves as part of the structure."""
    leaves, structure = pytree.flatten(tree)
    if not any(map(is_float0, leaves)):
        return leaves, structure
    marked = [_Float0(leaf.shape) if is_float0(leaf) else leaf for leaf in leaves]
    return pytree.flatten(structure.unflatten(marked))


def flatten_as(
    convert: Callable[[Any], _Leaf], tree: Any, names: Callable[[], Sequence[str]], advice: str
) -> tuple[list[_Leaf], PyTreeDef]:
    """Flatten a tree and convert its leaves, naming any leaf that is not like an array."""
    leaves, structure = pytree.flatten(tree)
    converted = []
    for position, leaf in enumerate(leaves):
        if not is_float0(leaf):
            try:
                converted.append(convert(leaf))
            except TypeError:
                kind = kind_of(leaf) + (f" of {leaf.dtype}" if hasattr(leaf, "dtype") else "")
                problem = f"`{names()[position]}` is a {kind}, not a valid array or number."
                raise TypeError(located(f"{problem} {advice}")) from None
    return converted, structure if len(converted) == len(leaves) else flatten_values(tree)[1]


def flatten_results(function: Any, results: Any) -> tuple[list[Array], PyTreeDef]:
    advice = f"`{name_of(function)}` must return arrays, or containers of them."
    return flatten_as(as_array, results, lambda: pytree.leaf_names(results, "result"), advice)
