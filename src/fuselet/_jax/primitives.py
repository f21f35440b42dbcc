"""Primitives that a library or a user defines in JAX's way: by entries in tables of rules.

Binding one applies `Foreign`, a primitive of ours that looks the rules up. It stays whole until it
is compiled, since some, such as Equinox's `unvmap_any`, act through their batching rule alone.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from types import SimpleNamespace
from typing import Any, NamedTuple

from fuselet._api import arguments
from fuselet._api.abstract import ShapedArray, type_of
from fuselet._api.autodiff import zero_tangent
from fuselet._api.devices import default_backend
from fuselet._api.registration import register_pytree_node
from fuselet._control.macro import Macro
from fuselet._core import config, dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.primitive import Axis, Batched, Linear, Tangents
from fuselet._core.program import Program
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._jax.placeholders import refuse
from fuselet._primitives.arithmetic import add
from fuselet._primitives.elementwise import convert
from fuselet._primitives.movement import move_axis, stacked
from fuselet._transforms.stage import stage_closed

_Rule = Callable[..., Any]


def aval_of(value: Any) -> ShapedArray:
    """As `typeof`, without a sharding."""
    if getattr(value, "dtype", None) == dtypes.float0:
        return ShapedArray(value.shape, dtypes.float0)
    type = type_of(value)
    return ShapedArray(type.shape, type.dtype, type.weak_type)


@dataclass(frozen=True)
class Zero:
    """A tangent or a cotangent that is known to be zero."""

    aval: ShapedArray

    @staticmethod
    def from_primal_value(value: Any) -> Zero:
        return Zero(aval_of(value).to_tangent_aval())


@dataclass(frozen=True)
class UndefinedPrimal:
    """An operand in which a transposed primitive is linear."""

    aval: ShapedArray


for _kind in Zero, UndefinedPrimal:
    register_pytree_node(
        _kind, lambda x: ((), x.aval), partial(lambda kind, aval, _: kind(aval), _kind)
    )


def instantiate_zeros(tangent: Any) -> Any:
    return zero_tangent(tangent.aval) if type(tangent) is Zero else tangent


def is_undefined_primal(value: Any) -> bool:
    return type(value) is UndefinedPrimal


class Primitive:
    """An operation with a name. Its rules are set by its methods, and in this module's tables."""

    multiple_results = call_primitive = map_primitive = False
    is_builtin = False

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def impl(self, *args: Any, **params: Any) -> Any:
        raise self._lacks("evaluation rule", "def_impl")

    def abstract_eval(self, *avals: Any, **params: Any) -> Any:
        """The types of the results, and a set of effects."""
        raise self._lacks("abstract evaluation rule", "def_abstract_eval")

    def _lacks(self, rule: str, fix: str) -> Exception:
        return NotImplementedError(located(f"the primitive {self} has no {rule}. Set it by {fix}."))

    def def_impl(self, impl: _Rule) -> _Rule:
        vars(self)["impl"] = impl
        return impl

    def def_abstract_eval(self, rule: _Rule) -> _Rule:
        self.def_effectful_abstract_eval(lambda *avals, **params: (rule(*avals, **params), set()))
        return rule

    def def_effectful_abstract_eval(self, rule: _Rule) -> _Rule:
        vars(self)["abstract_eval"] = rule
        return rule

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        return params

    def bind(self, *args: Any, **params: Any) -> Any:
        arrays = [x for x in args if not arguments.is_float0(x)]
        operands = list(map(as_array, arrays))
        given = iter(operands)
        avals = [aval_of(x if arguments.is_float0(x) else next(given)) for x in args]
        call = Binding(self, params, avals)
        return call.unpacked(Foreign(call).bind(*operands))


class _Table(dict[Primitive, _Rule]):
    """Rules by primitive. fuselet's own primitives would not consult them, so they are refused."""

    def __setitem__(self, primitive: Primitive, rule: _Rule) -> None:
        # Libraries give `stop_gradient` the identity as its transpose, which ours has already.
        if primitive.is_builtin and primitive.name != "stop_gradient":
            refuse(f"new rules for {primitive}", "Wrap the function in custom_jvp or custom_vjp.")
        super().__setitem__(primitive, rule)


jvps, transposes, batchers, axis_batchers, fancy_batchers = (_Table() for _ in range(5))
_lowerings: dict[tuple[Primitive, str | None], _Rule] = {}


class AxisData(NamedTuple):
    name: Hashable
    size: int
    spmd_name: None = None


class Binding:
    """One use of a primitive. It compares by identity, since parameters may be any objects.

    An operand or a result of dtype `float0` holds no values, so `Foreign` never sees it.
    """

    def __init__(self, kind: Primitive, params: dict[str, Any], avals: list[ShapedArray]) -> None:
        self.kind, self.params, self.avals = kind, params, avals
        self.settings = config.context().settings
        self.results: list[ShapedArray | None] = []  # The type of each `float0` result.

    def __repr__(self) -> str:
        return self.kind.name

    def listed(self, results: Any) -> list[Any]:
        return list(results) if self.kind.multiple_results else [results]

    def spread(self, operands: Sequence[Any], absent: Callable[[ShapedArray], Any]) -> Any:
        """One item for each argument of the rules, from one for each operand of `Foreign`."""
        given = iter(operands)
        return tuple(absent(x) if x.dtype == dtypes.float0 else next(given) for x in self.avals)

    def arguments(self, operands: Sequence[Any]) -> Any:
        return self.spread(operands, zero_tangent)

    def kept(self, results: Sequence[Any], beside: Sequence[Any] | None = None) -> list[Any]:
        """The results that hold values, or the items that lie beside those."""
        empty = [getattr(y, "dtype", None) == dtypes.float0 for y in results]
        self.results = [
            aval_of(y) if flag else None for y, flag in zip(results, empty, strict=True)
        ]
        pairs = zip(results if beside is None else beside, empty, strict=True)
        return [item for item, flag in pairs if not flag]

    def arrays(self, results: Sequence[Any]) -> list[Array]:
        return list(map(as_array, self.kept(list(map(instantiate_zeros, results)))))

    def restored(self, items: Sequence[Any], absent: Callable[[ShapedArray], Any]) -> Any:
        given = iter(items)
        whole = [next(given) if aval is None else absent(aval) for aval in self.results]
        return whole if self.kind.multiple_results else whole[0]

    def unpacked(self, results: Sequence[Array]) -> Any:
        return self.restored(results, zero_tangent)

    @cached_property
    def abstract(self) -> tuple[list[Type], bool]:
        """The types of the results, and whether there are effects."""
        avals, effects = self.kind.abstract_eval(*self.avals, **self.params)
        return list(map(type_of, self.kept(self.listed(avals)))), bool(effects)

    @cached_property
    def expansion(self) -> Program:
        keys = ((self.kind, platform) for platform in (default_backend(), None))
        lowering = next((_lowerings[key] for key in keys if key in _lowerings), None)
        if lowering is None:
            raise self.kind._lacks("lowering", "mlir.register_lowering(p, mlir.lower_fun(f))")
        types = self.abstract[0]
        context = SimpleNamespace(avals_in=self.avals, avals_out=list(map(aval_of, types)))

        def lowered(*operands: Array) -> list[Array]:
            results = self.arrays(lowering(context, *self.arguments(operands), **self.params))
            if (found := [y.type.strong for y in results]) != [y.strong for y in types]:
                problem = f"the lowering of {self} gives {found}, but its abstract rule {types}."
                raise TypeError(located(problem))
            return [convert(y, t.dtype, t.weak_type) for y, t in zip(results, types, strict=True)]

        with config.override(**vars(self.settings)):
            return stage_closed(
                lowered, [type_of(x) for x in self.avals if x.dtype != dtypes.float0]
            )


def _derivative(value: Any, like: Array | Type) -> Array | None:
    """A tangent or a cotangent that a rule returned, in our form."""
    if value is None or value is Zero or type(value) is Zero or like.dtype not in dtypes.INEXACT:
        return None
    return None if arguments.is_float0(value) else as_array(value)


class Foreign(Macro):
    call: Binding

    opaque_fields = ("call",)

    @property
    def name(self) -> str:
        return self.call.kind.name

    @property
    def has_effects(self) -> bool:
        return self.call.abstract[1]

    def types(self, *operands: Type) -> Sequence[Type]:
        return self.call.abstract[0]

    def expansion(self) -> Program:
        return self.call.expansion

    def _rule(self, table: _Table, name: str, fix: str) -> _Rule:
        if self.call.kind not in table:
            raise self.call.kind._lacks(name, f"{fix}[primitive] = rule")
        return partial(table[self.call.kind], **self.call.params)

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        call = self.call
        return call.arrays(call.listed(call.kind.impl(*call.arguments(operands), **call.params)))

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        call, rule = self.call, self._rule(jvps, "differentiation rule", "ad.primitive_jvps")
        pairs = zip(primals, tangents, strict=True)
        given = [Zero.from_primal_value(x) if dx is None else dx for x, dx in pairs]
        ys, dys = map(call.listed, rule(call.arguments(primals), call.spread(given, Zero)))
        results = call.arrays(ys)
        return results, list(map(_derivative, call.kept(ys, dys), results))

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        call, rule = self.call, self._rule(transposes, "transpose rule", "ad.primitive_transposes")
        pairs = zip(cotangents, call.abstract[0], strict=True)
        arrived = [Zero.from_primal_value(type) if dy is None else dy for dy, type in pairs]
        given = [x if isinstance(x, Array) else UndefinedPrimal(aval_of(x)) for x in operands]
        found = rule(call.restored(arrived, Zero), *call.arguments(given))
        if found is Zero:
            return [None] * len(operands)
        own = [dx for dx, x in zip(found, call.avals, strict=True) if x.dtype != dtypes.float0]
        return [
            None if isinstance(x, Array) else _derivative(dx, x)
            for dx, x in zip(own, operands, strict=True)
        ]

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        call = self.call
        given = call.arguments(operands)
        axes = call.spread([0 if flag else None for flag in mapped], lambda _: None)
        if call.kind in fancy_batchers:
            both = fancy_batchers[call.kind](
                AxisData(axis.name, axis.size), given, axes, **call.params
            )
        elif call.kind in axis_batchers:
            both = axis_batchers[call.kind](axis.size, axis.name, None, given, axes, **call.params)
        else:
            both = self._rule(batchers, "batching rule", "batching.primitive_batchers")(given, axes)
        ys, places = map(call.listed, both)
        before, results = call.results, call.arrays(ys)
        places = call.kept(ys, places)
        call.results = before or call.results
        moved = [
            y if k is None else move_axis(y, k % y.ndim, 0)
            for y, k in zip(results, places, strict=True)
        ]
        return moved, [k is not None for k in places]


def lower_fun(fun: _Rule, multiple_results: bool = True) -> _Rule:
    """A lowering that traces a function. The values that any lowering handles are our tracers."""

    def lowering(context: Any, /, *args: Any, **params: Any) -> Any:
        results = fun(*args, **params)
        return results if multiple_results else [results]

    return lowering


def register_lowering(
    prim: Primitive, rule: _Rule, platform: str | None = None, **options: Any
) -> _Rule:
    if prim.is_builtin:
        refuse(f"a new lowering of {prim}", "Define a primitive of your own.")
    _lowerings[prim, "gpu" if platform == "cuda" else platform] = rule
    return rule


def defjvp(primitive: Primitive, *rules: _Rule | None) -> None:
    """Each rule takes one operand's tangent and all the primals, and gives its part of the sum."""

    def rule(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        result, pairs = primitive.bind(*primals, **params), zip(rules, tangents, strict=False)
        parts = [f(dx, *primals, **params) for f, dx in pairs if f and type(dx) is not Zero]
        return result, reduce(add, parts) if parts else Zero.from_primal_value(result)

    jvps[primitive] = rule


def deflinear2(primitive: Primitive, transpose_rule: _Rule) -> None:
    def rule(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        dense = map(instantiate_zeros, tangents)
        return primitive.bind(*primals, **params), primitive.bind(*dense, **params)

    jvps[primitive], transposes[primitive] = rule, transpose_rule


def bdim_at_front(x: Any, bdim: int | None, size: int) -> Array:
    return stacked(as_array(x), size) if bdim is None else move_axis(x, bdim % x.ndim, 0)


def defvectorized(primitive: Primitive) -> None:
    """Give an elementwise primitive, whose operands have one shape, its batching rule."""

    def rule(axis: AxisData, args: Sequence[Any], axes: Sequence[Any], **params: Any) -> Any:
        wholes = [bdim_at_front(x, k, axis.size) for x, k in zip(args, axes, strict=True)]
        result = primitive.bind(*wholes, **params)
        return result, [0] * len(result) if primitive.multiple_results else 0

    fancy_batchers[primitive] = rule


def mapped_aval(size: int, axis: int | None, aval: ShapedArray) -> ShapedArray:
    shape = [n for k, n in enumerate(aval.shape) if k != axis]
    return ShapedArray(shape, aval.dtype, aval.weak_type)


def unmapped_aval(size: int, axis: int | None, aval: ShapedArray, *unused: Any) -> ShapedArray:
    shape = aval.shape if axis is None else (*aval.shape[:axis], size, *aval.shape[axis:])
    return ShapedArray(shape, aval.dtype, aval.weak_type)
