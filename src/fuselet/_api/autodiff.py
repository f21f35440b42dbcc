"""Forward and reverse derivatives of functions of pytrees.

Integers, booleans and keys have no derivative. Inside, their tangents are None like any known zero;
users give and get NumPy arrays of dtype `float0` for them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fuselet._api import arguments
from fuselet._api.abstract import type_of
from fuselet._api.tracebacks import boundary
from fuselet._core import dtypes, nodes, pytree
from fuselet._core.array import Array, as_array
from fuselet._core.config import context
from fuselet._core.flags import split_list, where_true
from fuselet._core.interpreter import state
from fuselet._core.primitive import Linear, Tangents
from fuselet._core.program import Program
from fuselet._core.pytree import PyTreeDef
from fuselet._core.source import located
from fuselet._core.tangents import fill_nones, present
from fuselet._core.types import Type
from fuselet._primitives.elementwise import Convert
from fuselet._primitives.movement import zeros
from fuselet._spmd.peaks import combining_peaks
from fuselet._spmd.variance import with_fixed_replication
from fuselet._transforms import jvp as forward
from fuselet._transforms import partial_eval
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.edit import fresh, rewired
from fuselet._transforms.stage import stage
from fuselet._transforms.transpose import transpose


@dataclass(frozen=True)
class Space:
    """The structure and types of a pytree, which its tangents and cotangents share."""

    structure: PyTreeDef
    types: tuple[Type, ...]

    @property
    def active(self) -> list[bool]:
        return [type.dtype in dtypes.INEXACT for type in self.types]

    def read(self, tree: Any, what: str, error: type[Exception]) -> list[Array | None]:
        """Check and flatten the tangents that a user gave."""
        leaves, structure = pytree.flatten(tree)
        if structure != self.structure:
            # A `float0` primal is part of the structure, but users give it a tangent too.
            primals, plain = pytree.flatten(self.structure.unflatten(self.types))
            if structure != plain:
                raise error(
                    located(f"the {what}s have the tree structure {structure}, not {plain}.")
                )
            leaves = where_true(leaves, [isinstance(x, Type) for x in primals])
        return [_tangent(*pair, what, error) for pair in zip(leaves, self.types, strict=True)]

    def write(self, tangents: Tangents) -> Any:
        """Tangents as a user gets them, with zeros filled in."""
        pairs = zip(tangents, self.types, strict=True)
        leaves = [zero_tangent(type) if x is None else _exactly(x, type) for x, type in pairs]
        return self.structure.unflatten(leaves)


def zero_tangent(like: Any) -> Any:
    """The zero for a `Type`, or for anything else with a shape and a dtype."""
    if like.dtype not in dtypes.INEXACT:
        return arguments.float0_zeros(like.shape)
    return zeros(like if isinstance(like, Type) else type_of(like))


def _exactly(array: Array, type: Type) -> Array:
    return array if array.type is type else Convert(type.dtype, type.weak_type)(array)


def _tangent(value: Any, type: Type, what: str, error: type[Exception]) -> Array | None:
    floating = type.dtype in dtypes.INEXACT
    given = value if arguments.is_float0(value) else as_array(value)
    if given.shape != type.shape:
        raise ValueError(located(f"the {what} of a {type} has the shape {given.shape}."))
    if not floating and (given.dtype == dtypes.float0 or what == "cotangent"):
        return None
    weak = isinstance(given, Array) and given.weak_type and given.dtype in dtypes.INEXACT
    weak &= given.dtype not in dtypes.COMPLEX or type.dtype in dtypes.COMPLEX
    if not floating or not (weak or given.dtype == type.dtype):
        wanted = type.dtype if floating else "float0"
        raise error(located(f"the {what} of a {type} must have dtype {wanted}, not {given.dtype}."))
    return _exactly(given, type)


def _space(arrays: Sequence[Array], structure: PyTreeDef) -> Space:
    return Space(structure, tuple(array.type for array in arrays))


class Differentiated:
    """A function of pytrees and its primals, as a flat function for a `Jvp` interpreter."""

    outputs: Space  # This and `_aux` are set when the function has run.
    _aux: tuple[PyTreeDef, list[Any]]

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        primals: Sequence[Any],
        has_aux: bool,
        positions: Sequence[int] | None = None,
    ) -> None:
        arguments.check_callable(name, function)
        self.function, self.has_aux = function, has_aux
        self.subject = arguments.subject(name, function)
        advice = f"{self.subject} differentiates only arrays; close over other values."
        self._given = dict(zip(positions or range(len(primals)), primals, strict=True))
        self.primals, structure = arguments.flatten_as(as_array, tuple(primals), self.names, advice)
        self.inputs = _space(self.primals, structure)

    @cached_property
    def aux(self) -> Any:
        """It is built after the transformation, since a container may note where it was made."""
        return self._aux[0].unflatten(self._aux[1])

    def names(self) -> list[str]:
        return arguments.leaf_names(self.function, self._given.items())

    def __call__(self, *tracers: Array) -> list[Array]:
        result = self.function(*self.inputs.structure.unflatten(tracers))
        if self.has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                found = pytree.flatten(result)[1]
                problem = f"with has_aux, {self.subject} needs a pair (result, aux), not {found}."
                raise TypeError(located(problem))
            result, aux = result
            assert isinstance(state.interpreter, forward.Jvp)
            leaves, structure = pytree.flatten(aux)
            self._aux = structure, state.interpreter.unpair(leaves)[0]
        arrays, structure = arguments.flatten_results(self.function, result)
        self.outputs = _space(arrays, structure)
        return arrays

    def jvp(self, tangents: Tangents) -> tuple[list[Array], list[Array | None]]:
        return forward.jvp(self, self.primals, tangents, self.subject)

    def linearize(self) -> tuple[Any, Derivative, list[Array]]:
        """The function's result, its derivative, and the residuals that the derivative needs."""
        results, program, residuals, nonzero = partial_eval.linearize(
            self, self.primals, self.inputs.active, self.subject
        )
        if sums_grads := context().sums_grads:
            ends = [*self.primals, *results]
            program = rewired(program, [*fresh(x.type for x in ends), *program.inputs])
            residuals = [*ends, *residuals]
        derivative = Derivative(program, self.inputs, self.outputs, tuple(nonzero), sums_grads)
        return self.outputs.structure.unflatten(results), derivative, residuals

    def with_aux(self, *results: Any) -> Any:
        """A tuple of results, which ends with `aux` if there is one."""
        return (*results, self.aux) if self.has_aux else results

    def or_with_aux(self, result: Any) -> Any:
        """One result alone, or paired with `aux` if there is one."""
        return (result, self.aux) if self.has_aux else result


@dataclass(frozen=True)
class Derivative:
    """A linear map: a program from residuals and active tangents to the `nonzero` tangents."""

    program: Program
    inputs: Space
    outputs: Space
    nonzero: tuple[bool, ...]
    sums_grads: bool = False  # If so, residuals begin with arguments and results.

    def pull(self, residuals: Sequence[Array], cotangents: Tangents) -> list[Array | None]:
        with combining_peaks(self.program):
            if not (self.sums_grads and context().sums_grads):
                return self._pull(residuals, cotangents)
            primals, results, _ = split_list(residuals, len(self.inputs.active), len(self.nonzero))
            return with_fixed_replication(
                lambda given: self._pull(residuals, given), primals, results, cotangents
            )

    def _pull(self, residuals: Sequence[Array], cotangents: Tangents) -> list[Array | None]:
        operands: Linear = [*residuals, *self.program.input_types[len(residuals) :]]
        results = transpose(self.program, operands, where_true(cotangents, self.nonzero))
        return fill_nones(self.inputs.active, results[len(residuals) :])


class _LinearFunction:
    """A pytree whose leaves are the residuals, so that it can leave and enter `jit` or `scan`."""

    def __init__(self, derivative: Derivative, residuals: Sequence[Array]) -> None:
        self._derivative, self._residuals = derivative, residuals

    def __init_subclass__(cls) -> None:
        nodes.register(cls, nodes.Node(lambda f: (f._residuals, f._derivative), cls))


class Pushforward(_LinearFunction):
    """Maps tangents of the arguments to the tangent of the result."""

    def __call__(self, *tangents: Any) -> Any:
        derivative = self._derivative
        given = present(derivative.inputs.read(tangents, "tangent", ValueError))
        results = derivative.program(*map(as_array, self._residuals), *given)
        return derivative.outputs.write(fill_nones(derivative.nonzero, results))


class Pullback(_LinearFunction):
    """Maps a cotangent of the result to a tuple with the cotangent of each argument."""

    def __call__(self, cotangent: Any, /) -> Any:
        derivative = self._derivative
        cotangents = derivative.outputs.read(cotangent, "cotangent", ValueError)
        residuals = list(map(as_array, self._residuals))
        return derivative.inputs.write(derivative.pull(residuals, cotangents))


def refuse_reduce_axes(reduce_axes: Sequence[Any]) -> None:
    if reduce_axes:
        raise NotImplementedError(located("reduce_axes concerns sharding, and is not supported."))


@boundary
def jvp(fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)`, and its derivative in the direction of `tangents`.

    With `has_aux`, `fun` returns a pair, whose second half is not differentiated and comes last.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        found = f"{arguments.kind_of(primals)} and {arguments.kind_of(tangents)}"
        raise TypeError(
            located(f"jvp's primals and tangents must be tuples or lists, not {found}.")
        )
    function = Differentiated("jvp", fun, primals, has_aux)
    results, outgoing = function.jvp(function.inputs.read(tuple(tangents), "tangent", TypeError))
    outputs = function.outputs
    return function.with_aux(outputs.structure.unflatten(results), outputs.write(outgoing))


@boundary
def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)`, and a function that gives `jvp`'s tangents without running `fun` again."""
    function = Differentiated("linearize", fun, primals, has_aux)
    result, derivative, residuals = function.linearize()
    return function.with_aux(result, Pushforward(derivative, residuals))


@boundary
def vjp(
    fun: Callable[..., Any], *primals: Any, has_aux: bool = False, reduce_axes: Sequence[Any] = ()
) -> Any:
    """`fun(*primals)`, and a function from a cotangent of that to those of the primals.

    That function is a pytree, whose leaves are the values saved for the backward pass.
    """
    refuse_reduce_axes(reduce_axes)
    function = Differentiated("vjp", fun, primals, has_aux)
    result, derivative, residuals = function.linearize()
    return function.with_aux(result, Pullback(derivative, residuals))


@boundary
def linear_transpose(
    fun: Callable[..., Any], *primals: Any, reduce_axes: Sequence[Any] = ()
) -> Callable[[Any], Any]:
    """The transpose of a linear function. Only the shapes and dtypes of `primals` are used."""
    refuse_reduce_axes(reduce_axes)
    arguments.check_callable("linear_transpose", fun)
    leaves, structure = pytree.flatten(primals)
    types, results = list(map(type_of, leaves)), pytree.LEAF

    def flat(*tracers: Array) -> list[Array]:
        nonlocal results
        arrays, results = arguments.flatten_results(fun, fun(*structure.unflatten(tracers)))
        return arrays

    program, captured = stage(flat, types, arguments.subject("linear_transpose", fun))
    if len({type.dtype in dtypes.INEXACT for type in (*types, *program.output_types)}) > 1:
        raise TypeError(located("linear_transpose maps floats to floats, or integers to integers."))
    # A loop or a call transposes only after its nonlinear part, such as a counter, is split off.
    linear = [False] * len(captured) + [True] * len(types)
    split = partial_eval.partial_eval_program(
        without_dead_code(program), linear, [True] * len(program.outputs)
    )
    program, captured = split.later, split.known(*captured)

    def transposed(cotangent: Any) -> Any:
        cotangents = list(map(as_array, results.flatten_up_to(cotangent)))
        for given, type in zip(cotangents, program.output_types, strict=True):
            if given.type.strong is not type.strong:
                raise TypeError(located(f"the cotangent of a {type} is a {given.type}."))
        found = transpose(program, [*captured, *types], cotangents)[len(captured) :]
        pairs = zip(found, types, strict=True)
        return structure.unflatten([zeros(type) if x is None else x for x, type in pairs])

    return transposed
