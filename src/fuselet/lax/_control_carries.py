"""Making a loop's carry and body agree: weak types give way, and other differences are errors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fuselet._api.arguments import flatten_values
from fuselet._api.bodies import Body, flatten_arrays, name_of, trace, types_of
from fuselet._core import dtypes, pytree
from fuselet._core.array import Array, as_array
from fuselet._core.errors import ConcretizationTypeError
from fuselet._core.promotion import common_kind
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._primitives.elementwise import convert


class Loop(NamedTuple):
    body: Body
    carries: list[Array]
    structure: pytree.PyTreeDef  # Of the carry.


def trace_loop(
    caller: str,
    function: Callable[..., Any],
    init: Any,
    arguments: Callable[[Any], Sequence[Any]],
    carry_of: Callable[[Any], Any] = lambda result: result,
) -> Loop:
    """Trace a body on `arguments(carry)`, again and again while that promotes a weak carry."""
    carries, structure = flatten_arrays(init, "carry")
    while True:
        before = types_of(structure, carries)
        body = trace(caller, function, *arguments(before))
        after = carry_of(body.result)
        types, returned = flatten_values(after)
        promoted = list(map(_promoted, carries, types)) if returned == structure else carries
        if all(new is old for new, old in zip(promoted, carries, strict=True)):
            break
        carries = promoted
    if found := differences(before, after, "carry", ("going in", "coming out")):
        raise TypeError(
            located(
                f"{caller} body function carry input and carry output must have equal types, "
                f"but in {name_of(function)} they differ:{found}\n"
                "Give the initial value the shapes and dtypes that the body returns."
            )
        )
    return Loop(body, carries, structure)


def _promoted(carry: Array, returned: Type) -> Array:
    if not carry.weak_type or returned.dtype in (carry.dtype, dtypes.key):
        return carry
    return convert(carry, *common_kind(carry, returned))


def differences(first: Any, second: Any, root: str, roles: tuple[str, str]) -> str:
    """One line for each place where two pytrees of types differ, other than in weakness."""
    (types, structure), (other_types, other) = flatten_values(first), flatten_values(second)
    if structure != other:
        return f"\n  the pytree structure is {structure} {roles[0]}, but {other} {roles[1]}"
    pairs = enumerate(zip(types, other_types, strict=True))
    return "".join(
        f"\n  {pytree.leaf_names(first, root)[n]} is {a} {roles[0]}, but {b} {roles[1]}"
        for n, (a, b) in pairs
        if a.strong is not b.strong
    )


def known_value(scalar: Any) -> Any:
    """The value of a scalar as a Python number, or None if it is traced and has none yet."""
    try:
        return as_array(scalar)._item(ConcretizationTypeError, "needs")
    except ConcretizationTypeError:
        return None
