"""Gradients, Jacobians and Hessians: derivatives with respect to some of a function's arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import accumulate
from typing import Any, ParamSpec

from fuselet._api import arguments
from fuselet._api.autodiff import Differentiated, Space, refuse_reduce_axes, zero_tangent
from fuselet._api.tracebacks import boundary
from fuselet._core import dtypes, pytree
from fuselet._core.array import Array
from fuselet._core.axes import is_sequence
from fuselet._core.nodes import node_of
from fuselet._core.primitive import Axis, Tangents
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._primitives.arithmetic import add
from fuselet._primitives.elementwise import convert, equal
from fuselet._primitives.movement import full, iota, move_axis, reshape, split
from fuselet._transforms.batch import batch_tangents

_P = ParamSpec("_P")
Argnums = int | Sequence[int]


class _Derivation:
    """The options of `grad` or a Jacobian. `at` makes a function of the chosen arguments."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        argnums: Argnums,
        has_aux: bool,
        holomorphic: bool,
        allow_int: bool,
    ) -> None:
        arguments.check_callable(name, function)
        self.name, self.function, self.has_aux, self.allow_int = name, function, has_aux, allow_int
        self.holomorphic = holomorphic
        self.single = not is_sequence(argnums)
        self.numbers = list(arguments.positions("argnums", argnums))

    def at(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Differentiated:
        count, subject = len(args), arguments.subject(self.name, self.function)
        if not all(-count <= n < count for n in self.numbers):
            problem = f"{subject} has argnums={self.numbers}, but got {count} positional arguments."
            raise TypeError(located(f"{problem} Pass those to differentiate by position."))
        positions = [n % count for n in self.numbers]
        if len(set(positions)) < len(positions):
            raise ValueError(located(f"{subject} has repeats in argnums={self.numbers}."))

        def of_chosen(*chosen: Any) -> Any:
            changed = list(args)
            for position, value in zip(positions, chosen, strict=True):
                changed[position] = value
            return self.function(*changed, **kwargs)

        vars(of_chosen)["__wrapped__"] = self.function  # Errors name its parameters.
        of_chosen.__name__ = arguments.name_of(self.function)
        chosen = [args[position] for position in positions]
        point = Differentiated(self.name, of_chosen, chosen, self.has_aux, positions)
        if not self.allow_int and not all(point.inputs.active):
            _check_inexact_inputs(point, chosen)
        self.check(point, "inputs", real=self.name == "jacfwd")
        return point

    def check(self, point: Differentiated, side: str, real: bool) -> None:
        """Check the dtypes of the inputs or the outputs. A basis spans only a `real` side."""
        for type in getattr(point, side).types:
            if self.holomorphic and type.dtype not in dtypes.COMPLEX:
                problem = f"{point.subject} with holomorphic=True requires complex {side}"
                raise TypeError(located(f"{problem}, not {type}."))
            if real and not self.holomorphic and type.dtype in dtypes.COMPLEX:
                problem = f"{point.subject} requires real-valued {side}, not {type}."
                advice = "Pass holomorphic=True if the function is, or else use jvp or vjp."
                raise TypeError(located(f"{problem} {advice}"))

    def unwrap(self, per_argument: Sequence[Any]) -> Any:
        return per_argument[0] if self.single else per_argument

    def function_of(self, compute: Callable[[Differentiated], Any]) -> Callable[..., Any]:
        @boundary
        @wraps(self.function, updated=())
        def derivative(*args: Any, **kwargs: Any) -> Any:
            return compute(self.at(args, kwargs))

        return derivative

    def value_and_gradient(self, point: Differentiated) -> tuple[Any, Any]:
        value, derivative, residuals = point.linearize()
        if not isinstance(value, Array) or value.shape:
            found = value.type if isinstance(value, Array) else point.outputs.structure
            problem = f"{point.subject} is only defined for scalar-output functions, not {found}."
            raise TypeError(located(f"{problem} Sum the result, or use has_aux or jacrev."))
        _check_inexact_outputs(point)
        self.check(point, "outputs", real=True)
        gradients = derivative.pull(residuals, [full(value.type, 1)])
        return value, self.unwrap(point.inputs.write(gradients))


def _check_inexact_inputs(point: Differentiated, chosen: Sequence[Any]) -> None:
    """Reject integer and boolean inputs, unless they are a module's buffers."""

    def has_buffers(node: Any) -> bool:
        return (rules := node_of(type(node))) is not None and rules.has_buffers

    for leaf, is_buffer in enumerate(pytree.lie_within(chosen, has_buffers)):
        if not is_buffer and not point.inputs.active[leaf]:
            raise TypeError(
                located(
                    f"{point.subject} requires real-valued inputs, but `{point.names()[leaf]}` is "
                    f"a {point.inputs.types[leaf]}. Convert it to floats, or use grad's allow_int."
                )
            )


def _check_inexact_outputs(point: Differentiated) -> None:
    for type in point.outputs.types:
        if type.dtype not in dtypes.INEXACT:
            raise TypeError(located(f"{point.subject} requires real-valued outputs, not {type}."))


def value_and_grad(
    fun: Callable[_P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Any] = (),
) -> Callable[_P, Any]:
    """Make a function that returns what `fun` returns, and the gradient that `grad` would give."""
    refuse_reduce_axes(reduce_axes)
    derivation = _Derivation("grad", fun, argnums, has_aux, holomorphic, allow_int)

    def compute(point: Differentiated) -> Any:
        value, gradient = derivation.value_and_gradient(point)
        return point.or_with_aux(value), gradient

    return derivation.function_of(compute)


def grad(
    fun: Callable[_P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Any] = (),
) -> Callable[_P, Any]:
    """Make a function that returns the gradient of a scalar function.

    The gradient has the structure of the argument at `argnums`, or is a tuple if that is one. With
    `has_aux`, `fun` returns `(scalar, aux)` and the new function `(gradient, aux)`. `allow_int`
    admits integer arguments, whose gradients have dtype `float0`. Modules may always hold some.
    """
    refuse_reduce_axes(reduce_axes)
    derivation = _Derivation("grad", fun, argnums, has_aux, holomorphic, allow_int)
    return derivation.function_of(lambda at: at.or_with_aux(derivation.value_and_gradient(at)[1]))


def _over_basis(
    linear: Callable[[Tangents], Tangents], space: Space, subject: str
) -> list[list[Array] | None]:
    """Apply a linear map to all unit vectors of a space at once.

    Each result that is not zero comes in one piece per leaf of the space, with that leaf's
    elements along the first axis.
    """
    sizes = [type.size for type in space.types]
    total = sum(sizes)
    basis: list[Array] = []
    for type, start in zip(space.types, accumulate(sizes, initial=0), strict=False):
        row, column = (iota(dtypes.int32, (total, type.size), axis) for axis in (0, 1))
        units = convert(equal(row, add(column, start)), type.dtype, type.weak_type)
        basis.append(reshape(units, (total, *type.shape)))
    mapped = [True] * len(basis)
    results = batch_tangents(lambda *vector: linear(vector), basis, mapped, Axis(total), subject)
    return [None if y is None else list(split(y, sizes, 0)) for y in results]


def _blocks(
    derivation: _Derivation, point: Differentiated, block: Callable[[int, int, Shape], Any]
) -> Any:
    """A tree like the result, with a tree like the arguments in place of each leaf."""
    inputs, rows = point.inputs, []
    for i, y in enumerate(point.outputs.types):
        row = [block(i, j, y.shape + x.shape) for j, x in enumerate(inputs.types)]
        rows.append(derivation.unwrap(inputs.structure.unflatten(row)))
    return point.or_with_aux(point.outputs.structure.unflatten(rows))


def jacfwd(
    fun: Callable[_P, Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[_P, Any]:
    """Make a function that returns the Jacobian of `fun` by forward mode, best for few inputs.

    Each block has the shape of an output followed by that of an input.
    """
    derivation = _Derivation("jacfwd", fun, argnums, has_aux, holomorphic, False)

    def compute(point: Differentiated) -> Any:
        columns = _over_basis(lambda vector: point.jvp(vector)[1], point.inputs, point.subject)
        derivation.check(point, "outputs", real=False)

        def block(i: int, j: int, shape: Shape) -> Any:
            if (pieces := columns[i]) is None:
                return zero_tangent(point.outputs.types[i].with_shape(shape))
            return reshape(move_axis(pieces[j], 0, pieces[j].ndim - 1), shape)

        return _blocks(derivation, point, block)

    return derivation.function_of(compute)


def jacrev(
    fun: Callable[_P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[_P, Any]:
    """As `jacfwd`, by reverse mode, which is best for few outputs."""
    derivation = _Derivation("jacrev", fun, argnums, has_aux, holomorphic, allow_int)

    def compute(point: Differentiated) -> Any:
        _, derivative, residuals = point.linearize()
        _check_inexact_outputs(point)
        derivation.check(point, "outputs", real=True)
        rows = _over_basis(lambda v: derivative.pull(residuals, v), point.outputs, point.subject)

        def block(i: int, j: int, shape: Shape) -> Any:
            if (pieces := rows[j]) is None:
                return zero_tangent(point.inputs.types[j].with_shape(shape))
            return reshape(pieces[i], shape)

        return _blocks(derivation, point, block)

    return derivation.function_of(compute)


jacobian = jacrev


def hessian(
    fun: Callable[_P, Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[_P, Any]:
    """Make a function that returns the second derivatives of `fun`: `jacfwd` of `jacrev`."""
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
