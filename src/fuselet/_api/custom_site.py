"""One call of a function with a custom derivative: its pytrees, its closures and its checks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from fuselet._api.abstract import typeof
from fuselet._api.autodiff import zero_tangent
from fuselet._control.custom import Custom, Rule
from fuselet._core import caches, dtypes, pytree
from fuselet._core.array import Array, as_array
from fuselet._core.config import context, override
from fuselet._core.dtypes import DType
from fuselet._core.flags import merged, split_list, where_false, where_true
from fuselet._core.primitive import Primitive, Tangents
from fuselet._core.source import located
from fuselet._core.tangents import present
from fuselet._core.tracer import Tracer
from fuselet._core.types import Shape, Type
from fuselet._primitives.elementwise import convert, stop_gradient
from fuselet._transforms.closures import closed_over, substituting


class SymbolicZero:
    """A tangent or cotangent that is known to be zero, and takes no memory."""

    def __init__(self, aval: Any) -> None:
        self.aval = typeof(aval).to_tangent_aval()
        self.shape: Shape = aval.shape
        self.dtype: DType = self.aval.dtype
        self.ndim, self.size = aval.ndim, aval.size

    def __repr__(self) -> str:
        return f"SymbolicZero({self.aval})"


def incoming(tangent: Array | None, type: Type, symbolic: bool) -> Any:
    """A tangent or cotangent as a user's rule gets it."""
    if tangent is None and symbolic:
        return SymbolicZero(type)
    return zero_tangent(type) if tangent is None or type.dtype not in dtypes.INEXACT else tangent


@dataclass(frozen=True)
class _Keyed:
    """A rule that compares by its key alone, so that programs that hold rules can be equal."""

    rule: Rule = field(compare=False)
    key: Hashable

    def __call__(
        self, primals: Sequence[Array], tangents: Tangents
    ) -> tuple[Sequence[Array], Tangents]:
        return self.rule(primals, tangents)


class CallSite:
    """The function and its rules, as functions of closed-over tracers and flat arguments."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        rules: Sequence[Callable[..., Any]],
        args: Sequence[Any],
        nondiff: Sequence[int],
    ) -> None:
        if any(not -len(args) <= position < len(args) for position in nondiff):
            count = f"`{name}` was called with {len(args)} arguments"
            raise ValueError(located(f"nondiff_argnums is {tuple(nondiff)}, but {count}."))
        self.name, self.function = name, function
        self.is_static = [n in nondiff or n - len(args) in nondiff for n in range(len(args))]
        self.static = [
            stop_gradient(x) if isinstance(x, Tracer) and x.dtype in dtypes.INEXACT else x
            for x in where_true(args, self.is_static)
        ]
        leaves, self.given = pytree.flatten(tuple(where_false(args, self.is_static)))
        self.operands = [as_array(leaf) for leaf in leaves]
        self.tracers = closed_over(function, rules, self.static)
        self.structure = pytree.LEAF
        self.types: list[Type] | None = None
        self.mesh = context().mesh

    def scope(self) -> AbstractContextManager[None]:
        """Lets a rule name the axes of its call's `shard_map`, even if that has returned."""
        if self.mesh is None or context().mesh is not None:
            return nullcontext()
        return override(mesh=self.mesh, axes=(*self.mesh.shape.items(), *context().axes))

    def bind(self, differentiate: Rule, identity: Hashable) -> Any:
        """Make the call. Calls with equal `identity` and equal arguments have the same rule."""
        count = len(self.tracers)

        def function(*operands: Array) -> list[Array]:
            closed, own = split_list(operands, count)
            return substituting(
                self.tracers, closed, lambda: self.results(self.function(*self.arguments(own)))
            )

        def rule(primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
            def run() -> list[Array | None]:
                results, outgoing = differentiate(primals[count:], tangents[count:])
                return [*results, *outgoing]

            with self.scope():
                both = substituting(self.tracers, primals[:count], run)
            results, outgoing = split_list(both, len(both) // 2)
            return present(results), outgoing

        primitive: Primitive = Custom(function, _Keyed(rule, self._key(identity)), count, self.name)
        operands: Sequence[Array] = [*self.tracers, *self.operands]
        if context().axes:  # Only a staged function can tell which named axes it uses.
            primitive, operands = primitive.staged(operands)
        results = primitive.bind(*operands)
        self.operands = []  # The rule outlives the call, and should not keep its arrays alive.
        return self.structure.unflatten(results)

    def _key(self, identity: Hashable) -> Hashable:
        try:
            static = caches.static_key(self.static), *caches.node_keys(self.given)
        except TypeError:
            return self
        return self if self.tracers else (identity, self.given, static)

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        return self.given.unflatten(leaves)

    def arguments(self, leaves: Sequence[Any]) -> list[Any]:
        return merged(self.is_static, self.static, self.unflatten(leaves))

    def pair(self, value: Any, rule: str, meaning: str) -> tuple[Any, Any]:
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise TypeError(
                located(f"the {rule} of `{self.name}` must return a pair {meaning}, not {value!r}.")
            )
        return value[0], value[1]

    def results(self, tree: Any) -> list[Array]:
        """Flatten a result, which must be alike whether the function or a rule gave it."""
        leaves, structure = pytree.flatten(tree)
        arrays = [as_array(leaf) for leaf in leaves]
        types = [array.type.strong for array in arrays]
        if self.types is not None and (structure, types) != (self.structure, self.types):
            shown = structure.unflatten(types), self.structure.unflatten(self.types)
            raise TypeError(
                located(
                    f"`{self.name}` and its rule must give results of equal structure and types, "
                    f"but the rule gave {shown[0]} and the function {shown[1]}."
                )
            )
        self.structure, self.types = structure, types
        return arrays

    def outgoing(
        self, rule: str, leaves: Sequence[Any], types: Sequence[Type], tree: Any, root: str
    ) -> list[Array | None]:
        """Check and convert the tangents or cotangents that a rule returned for a tree."""
        arrays: list[Array | None] = []
        for position, (leaf, type) in enumerate(zip(leaves, types, strict=True)):
            if leaf is None or isinstance(leaf, SymbolicZero) or type.dtype not in dtypes.INEXACT:
                arrays.append(None)
                continue
            array = as_array(leaf)
            if array.shape != type.shape:
                name = pytree.leaf_names(tree, root)[position]
                raise (ValueError if root == "args" else TypeError)(
                    located(
                        f"the {rule} of `{self.name}` gave a derivative of type {array.type} for "
                        f"{name}, which is {type}. Their shapes must be equal."
                    )
                )
            arrays.append(array if array.dtype == type.dtype else convert(array, type.dtype))
        return arrays

    def cotangents(self, returned: Any, types: Sequence[Type]) -> list[Array | None]:
        """Flatten what a backward rule returned, in which None is zero for a whole subtree."""
        model = self.unflatten(types)
        prefix = tuple(returned) if isinstance(returned, list) else returned
        try:
            if not isinstance(prefix, tuple | None):
                raise ValueError("it is no tuple")
            leaves = pytree.broadcast_prefix(prefix, model, lambda x: x is None)
            pytree.tree_map(_check_leaf, prefix, model, is_leaf=lambda x: x is None)
        except ValueError as error:
            raise TypeError(
                located(
                    f"the backward rule of `{self.name}` must return a tuple with one cotangent "
                    f"per argument, like {model}, not {pytree.flatten(returned)[1]}."
                )
            ) from error
        return self.outgoing("backward rule", leaves, types, model, "args")


def _check_leaf(cotangent: Any, argument: Any) -> Any:
    if cotangent is not None and len(pytree.flatten(argument)[0]) != 1:
        raise ValueError("one array stands for a whole container")
    return argument  # A user's container may refuse to be built from None.
