"""Tracing the Python functions that loops, branches and checkpoints take as bodies.

Two caches keep repeated eager calls from compiling again. A function that has been traced is not
traced again for the same types. A new function object, such as a lambda written inside a loop, is
traced, but gets the earlier program if the two turn out equal.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from fuselet._api import arguments
from fuselet._control.sharing import interned
from fuselet._core import caches, pytree
from fuselet._core.array import Array, Concrete, as_array, watching_uploads
from fuselet._core.config import context
from fuselet._core.interpreter import evaluator, state
from fuselet._core.program import Program
from fuselet._core.types import Type
from fuselet._transforms.closures import closed_over
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.stage import stage

_LIMIT = 256  # Signatures per function.


class Body(NamedTuple):
    program: Program  # It takes the captured arrays, and then the leaves of the arguments.
    captured: list[Array]
    structure: pytree.PyTreeDef  # Of the result.

    @property
    def result(self) -> Any:
        """The result, with types for leaves."""
        return self.structure.unflatten(self.program.output_types)


def name_of(function: Callable[..., Any]) -> str:
    """A function's name, quoted for an error."""
    return f"`{arguments.name_of(function)}`"


def flatten_arrays(tree: Any, name: str) -> tuple[list[Array], pytree.PyTreeDef]:
    """The leaves of a tree as arrays. `name` is what errors call the tree."""
    advice = "Close over other values, or mark them as static."
    return arguments.flatten_as(as_array, tree, lambda: pytree.leaf_names(tree, name), advice)


def types_of(structure: pytree.PyTreeDef, arrays: Sequence[Array]) -> Any:
    return structure.unflatten([array.type for array in arrays])


class Static:
    """An argument for `trace` to pass on as it is."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def key(self) -> Hashable:
        try:
            return caches.static_key(self.value)
        except TypeError:
            return None


def trace(caller: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Body:
    """Trace a function on pytrees whose leaves are types or `Static`s."""
    arguments.check_callable(caller, function)
    leaves, given = arguments.flatten_values((args, kwargs))
    signature = [leaf.key if isinstance(leaf, Static) else leaf for leaf in leaves]
    key = given, context(), *signature, *caches.node_keys(given)
    cache: dict[Hashable, Body] = {}
    if None not in signature:
        cache = caches.kept_by(function, caller, caches.Cache).entries
    if key in cache and _is_current(cache[key], function):
        return cache[key]
    structure = pytree.LEAF

    def flat(*tracers: Array) -> list[Array]:
        nonlocal structure
        source = iter(tracers)
        values = [leaf.value if isinstance(leaf, Static) else next(source) for leaf in leaves]
        positional, named = given.unflatten(values)
        result = function(*positional, **named)
        results, structure = flatten_arrays(result, f"the result of {name_of(function)}")
        return results

    def names() -> list[str]:
        pairs = zip(arguments.all_leaf_names(function, args, kwargs), leaves, strict=True)
        return [name for name, leaf in pairs if not isinstance(leaf, Static)]

    types = [leaf for leaf in leaves if isinstance(leaf, Type)]
    with watching_uploads() as uploaded:
        program, captured = stage(flat, types, f"{caller} of {name_of(function)}", names)
    body = Body(interned(without_dead_code(program)), captured, structure)
    # A NumPy array that outlives the trace may be changed in place before the next call.
    if all(map(_is_constant, captured)) and all(source() is None for source in uploaded):
        caches.remember(cache, key, body, _LIMIT)
    return body


def _is_current(body: Body, function: Callable[..., Any]) -> bool:
    """Whether a cached trace is valid. Reusing it would drop a newly captured tracer's gradient."""
    holds_tracers = state.interpreter is not evaluator and closed_over(function)
    return not holds_tracers and all(map(_is_constant, body.captured))


def _is_constant(array: Array) -> bool:
    return isinstance(array, Concrete) and array._data is not None
