"""Programs as JAX's jaxprs, for libraries that walk them or run them again.

The equations are fuselet's. Elementwise primitives and `jit` look as they do in JAX. Any other can
be bound again with the parameters that it shows, but those are not JAX's.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial, wraps
from typing import Any

from fuselet import lax
from fuselet._api import arguments, stages
from fuselet._api.abstract import ShapedArray
from fuselet._control.call import Call
from fuselet._core import primitive as ours
from fuselet._core.array import as_array
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._jax.primitives import Foreign, Primitive, aval_of


@dataclass(eq=False)
class Var:
    aval: ShapedArray


@dataclass(eq=False)
class Literal:
    val: Any
    aval: ShapedArray


@dataclass(eq=False)
class JaxprEqn:
    invars: list[Var | Literal]
    outvars: list[Var]
    primitive: Primitive
    params: dict[str, Any]
    effects: frozenset[Any] = field(default_factory=frozenset)
    source_info: Any = None

    replace = replace


class Builtin(Primitive):
    """One of fuselet's primitives."""

    is_builtin = True

    def __init__(self, name: str, bind: Callable[..., Any], multiple_results: bool = False) -> None:
        vars(self).update(name=name, bind=bind, impl=bind, multiple_results=multiple_results)


_ELEMENTWISE = """
    abs acos acosh add asin asinh atan atanh cbrt ceil cos cosh digamma div erf erf_inv erfc exp
    exp2 expm1 floor integer_pow lgamma log log1p logistic max min mul neg pow rsqrt sign sin sinh
    sqrt square stop_gradient sub tan tanh
"""
ELEMENTWISE = {name: Builtin(name, getattr(lax, name)) for name in _ELEMENTWISE.split()}
ELEMENTWISE["conj"] = Builtin("conj", as_array)
jit_p = Builtin("jit", lambda *args, jaxpr, **_: jaxpr_as_fun(jaxpr)(*args), True)


@cache
def _builtin(kind: type[ours.Primitive], name: str) -> Primitive:
    is_single = issubclass(kind, ours.Operation)

    def bind(*args: Any, **params: Any) -> Any:
        results = kind(**params).bind(*map(as_array, args))
        return results[0] if is_single else list(results)

    return (
        ELEMENTWISE[name]
        if name in ELEMENTWISE and not kind._fields
        else Builtin(name, bind, not is_single)
    )


def _shown(primitive: ours.Primitive) -> tuple[Primitive, dict[str, Any]]:
    if isinstance(primitive, Foreign):
        return primitive.call.kind, dict(primitive.call.params)
    if type(primitive) is Call:
        return jit_p, {
            "jaxpr": ClosedJaxpr(View(primitive.program, 0), []),
            "name": primitive.label,
        }
    kind: Any = type(primitive)
    return _builtin(kind, primitive.name), primitive.parameters


class Jaxpr:
    def __init__(
        self,
        constvars: Sequence[Var],
        invars: Sequence[Var],
        outvars: Sequence[Var | Literal],
        eqns: Sequence[JaxprEqn],
        effects: Any = frozenset(),
        debug_info: Any = None,
    ) -> None:
        self._parts = list(constvars), list(invars), list(outvars), list(eqns)
        self.effects, self.debug_info = effects, debug_info

    constvars = property(lambda self: self._parts[0])
    invars = property(lambda self: self._parts[1])
    outvars = property(lambda self: self._parts[2])
    eqns = property(lambda self: self._parts[3])

    def replace(self, **changes: Any) -> Jaxpr:
        names = "constvars", "invars", "outvars", "eqns", "effects", "debug_info"
        return Jaxpr(**{name: getattr(self, name) for name in names} | changes)

    def _run(self, *args: Any) -> list[Any]:
        values = dict(zip(self.constvars + self.invars, args, strict=True))

        def read(atoms: Sequence[Var | Literal]) -> list[Any]:
            return [x.val if isinstance(x, Literal) else values[x] for x in atoms]

        for eqn in self.eqns:
            results = eqn.primitive.bind(*read(eqn.invars), **eqn.params)
            results = results if eqn.primitive.multiple_results else [results]
            values.update(zip(eqn.outvars, results, strict=True))
        return read(self.outvars)


class View(Jaxpr):
    """A program whose first inputs are constants. Its equations are built only if they are read."""

    debug_info = None

    def __init__(self, program: Program, consts: int) -> None:
        self._program, self._consts = program, consts
        self.effects = frozenset({"callback"} if program.has_effects else ())

    @cached_property
    def _parts(self) -> tuple[Any, ...]:  # type: ignore[override]
        variable = cache(lambda x: Var(aval_of(x.type)))

        def atoms(each: Sequence[Atom]) -> list[Any]:
            return [
                variable(x) if isinstance(x, Variable) else Literal(x, aval_of(x)) for x in each
            ]

        def shown(step: Equation) -> JaxprEqn:
            return JaxprEqn(atoms(step.inputs), atoms(step.outputs), *_shown(step.primitive))

        program, inputs = self._program, atoms(self._program.inputs)
        ends = inputs[: self._consts], inputs[self._consts :], atoms(program.outputs)
        return *ends, list(map(shown, program.equations))

    def _run(self, *args: Any) -> list[Any]:
        return self._program(*map(as_array, args))

    def __repr__(self) -> str:
        return str(self._program)


class ClosedJaxpr:
    def __init__(self, jaxpr: Jaxpr, consts: Sequence[Any]) -> None:
        self.jaxpr, self.consts = jaxpr, list(consts)

    literals = property(lambda self: self.consts)
    eqns = property(lambda self: self.jaxpr.eqns)
    effects = property(lambda self: self.jaxpr.effects)
    in_avals = property(lambda self: [x.aval for x in self.jaxpr.invars])
    out_avals = property(lambda self: [x.aval for x in self.jaxpr.outvars])

    def replace(self, **changes: Any) -> ClosedJaxpr:
        return ClosedJaxpr(**vars(self) | changes)

    def __repr__(self) -> str:
        return repr(self.jaxpr)


def eval_jaxpr(jaxpr: Any, consts: Sequence[Any], *args: Any, **options: Any) -> list[Any]:
    if isinstance(jaxpr, stages.ClosedJaxpr):  # From `jit(f).trace`.
        jaxpr = View(jaxpr.program, len(consts))
    results: list[Any] = jaxpr._run(*consts, *args)
    return results


def jaxpr_as_fun(closed: Any) -> Callable[..., list[Any]]:
    return partial(eval_jaxpr, closed.jaxpr, closed.consts)


@wraps(stages.make_jaxpr)
def make_jaxpr(fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Callable[..., Any]:
    trace = stages.make_jaxpr(fun, *args, **kwargs)

    @arguments.named_after(fun)
    def traced(*args: Any, **kwargs: Any) -> Any:
        found = trace(*args, **kwargs)
        own, *shapes = found if isinstance(found, tuple) else (found,)
        closed = ClosedJaxpr(View(own.program, len(own.consts)), own.consts)
        return (closed, *shapes) if shapes else closed

    return traced
