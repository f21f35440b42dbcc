"""Conveniences on top of `vjp` and the custom rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fuselet._api import arguments
from fuselet._api.abstract import type_of
from fuselet._api.autodiff import vjp
from fuselet._api.bodies import flatten_arrays, name_of, types_of
from fuselet._api.custom import CustomVJPPrimal, custom_vjp
from fuselet._api.custom_site import incoming
from fuselet._api.jit import jit
from fuselet._core import dtypes, pytree
from fuselet._core.array import Array
from fuselet._core.flags import merged, split_list, where_false, where_true
from fuselet._core.source import located
from fuselet._core.tracer import Tracer
from fuselet._transforms.edit import variables
from fuselet._transforms.stage import stage


def _converted(
    function: Callable[..., Any], examples: Sequence[Any], is_hoisted: Callable[[Array], bool]
) -> tuple[Callable[..., Any], list[Array]]:
    """A traced function that takes some of the arrays that it closed over as last arguments."""
    leaves, given = pytree.flatten(tuple(examples))
    structure = pytree.LEAF

    def flat(*tracers: Array) -> list[Array]:
        nonlocal structure
        result = function(*given.unflatten(tracers))
        results, structure = arguments.flatten_results(function, result)
        return results

    program, captured = stage(flat, list(map(type_of, leaves)), name_of(function))
    flags = list(map(is_hoisted, captured))
    kept = where_false(captured, flags)

    def converted(*args: Any) -> Any:
        own, hoisted = split_list(args, len(examples))
        arrays, found = flatten_arrays(tuple(own), "args")
        if found != given or [x.type.strong for x in arrays] != [x.strong for x in types]:
            problem = f"{name_of(function)} was traced for {given.unflatten(types)}"
            raise TypeError(located(f"{problem}, not {types_of(found, arrays)}."))
        return structure.unflatten(program(*merged(flags, hoisted, kept), *arrays))

    types = program.input_types[len(captured) :]
    return converted, where_true(captured, flags)


def closure_convert(
    fun: Callable[..., Any], *example_args: Any
) -> tuple[Callable[..., Any], list[Array]]:
    """A function that takes the traced floats that `fun` closes over as its last arguments.

    Those values are returned too. The other arguments must have the types of the examples.
    """
    return _converted(
        fun, example_args, lambda x: isinstance(x, Tracer) and x.dtype in dtypes.INEXACT
    )


def custom_gradient(fun: Callable[..., Any]) -> custom_vjp[Any]:
    """A `custom_vjp` from a function that returns its result and a function for its pullback."""

    @arguments.named_after(fun)
    def primal(*args: Any) -> Any:
        return fun(*args)[0]

    def forward(*args: Any) -> tuple[Any, Any]:
        result, rule = fun(*args)

        def pullback(cotangent: Any) -> Any:
            cotangents = rule(cotangent)
            return (cotangents,) if len(args) == 1 and type(cotangents) is not tuple else cotangents

        return result, _converted(pullback, [result], lambda _: True)

    function = custom_vjp(primal)
    function.defvjp(forward, lambda saved, cotangent: tuple(saved[0](cotangent, *saved[1])))
    return function


def custom_vjp_primal_tree_values(tree: Any) -> Any:
    """The same tree, with each `CustomVJPPrimal` replaced by its value."""

    def value(leaf: Any) -> Any:
        if not isinstance(leaf, CustomVJPPrimal):
            raise TypeError(located(f"expected a CustomVJPPrimal, not {arguments.kind_of(leaf)}."))
        return leaf.value

    return pytree.tree_map(value, tree)


def zero_from_primal(val: Any, symbolic_zeros: bool = False) -> Any:
    """A tangent of zero for each leaf of a tree: an array, or else a `SymbolicZero`."""
    return pytree.tree_map(lambda x: incoming(None, type_of(x), symbolic_zeros), val)


def fwd_and_bwd(
    fun: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool = False,
    jitted: bool = True,
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The two passes of `vjp` as functions of their own.

    The first gives the result, the residuals and any `aux`. The second takes the residuals and a
    cotangent, and gives the cotangents of the arguments in `argnums`.
    """
    places = arguments.positions("argnums", argnums)

    def forward(*args: Any, **kwargs: Any) -> Any:
        def of_chosen(*chosen: Any) -> Any:
            changes = {n % len(args): x for n, x in zip(places, chosen, strict=True)}
            return fun(*[changes.get(n, x) for n, x in enumerate(args)], **kwargs)

        return vjp(of_chosen, *[args[n] for n in places], has_aux=has_aux)

    def backward(pullback: Callable[[Any], Any], cotangent: Any) -> Any:
        cotangents = pullback(cotangent)
        return cotangents[0] if isinstance(argnums, int) else cotangents

    return (jit(forward), jit(backward)) if jitted else (forward, backward)


def print_saved_residuals(f: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """Print the type and the origin of each value that reverse mode keeps for the backward pass."""
    leaves, given = pytree.flatten((args, kwargs))

    def residuals(*tracers: Array) -> list[Array]:
        pullback = vjp(lambda call: f(*call[0], **call[1]), given.unflatten(tracers))[1]
        return pytree.flatten(pullback)[0]

    program, captured = stage(residuals, list(map(type_of, leaves)), name_of(f))
    named = zip(
        program.inputs[len(captured) :], arguments.all_leaf_names(f, args, kwargs), strict=True
    )
    origins = {variable: f"from the argument {name}" for variable, name in named}
    for variable, step in program.producers.items():
        origins[variable] = f"output of {step.primitive.name} from {step.source}"
    for residual in dict.fromkeys(variables(program.outputs)):
        print(residual.type, origins.get(residual, "from a constant"))
