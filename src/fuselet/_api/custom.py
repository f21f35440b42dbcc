"""`custom_jvp` and `custom_vjp`: functions on pytrees that bring their own derivative rules."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce, update_wrapper
from typing import Any, Generic, TypeVar

import numpy as np

from fuselet._api import arguments
from fuselet._api.autodiff import zero_tangent
from fuselet._api.custom_site import CallSite, SymbolicZero, incoming
from fuselet._control.custom import Pullback
from fuselet._core import dtypes, pytree
from fuselet._core.array import Array, as_array
from fuselet._core.flags import merged, split_list, where_false, where_true
from fuselet._core.interpreter import evaluator, state
from fuselet._core.primitive import Tangents
from fuselet._core.source import located
from fuselet._core.tangents import fill_nones, presence, present
from fuselet._primitives.arithmetic import add
from fuselet._primitives.elementwise import convert
from fuselet._primitives.movement import broadcast_to
from fuselet._transforms.closures import closed_over, substituting

_Result = TypeVar("_Result")
_Rule = TypeVar("_Rule", bound=Callable[..., Any])


@dataclass
class CustomVJPPrimal:
    """What a forward rule gets under `symbolic_zeros`: a value, and whether it has a tangent."""

    value: Any
    perturbed: bool


class _CustomDerivative(Generic[_Result]):
    """The base of `custom_jvp` and `custom_vjp`: it resolves arguments and binds the primitive."""

    symbolic_zeros = False

    def __init__(
        self,
        fun: Callable[..., _Result],
        nondiff_argnums: Sequence[int] = (),
        nondiff_argnames: Sequence[str] = (),
    ) -> None:
        arguments.check_callable(type(self).__name__, fun)
        update_wrapper(self, fun, updated=())
        self.fun = fun
        self._name = arguments.name_of(fun)
        self._rules: tuple[Callable[..., Any], ...] = ()
        names = list(self._signature.parameters) if nondiff_argnames and self._signature else []
        if unknown := [name for name in nondiff_argnames if name not in names]:
            raise ValueError(located(f"nondiff_argnames: `{self._name}` has no {unknown}."))
        numbers = arguments.positions("nondiff_argnums", nondiff_argnums)
        self.nondiff_argnums = tuple(sorted({*numbers, *map(names.index, nondiff_argnames)}))

    @cached_property
    def _signature(self) -> inspect.Signature | None:
        try:
            return inspect.signature(self.fun)
        except ValueError:
            return None

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """All the arguments by position, with the defaults, since that is how rules get them."""
        if self._signature and (kwargs or len(args) < len(self._signature.parameters)):
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, {k: v for k, v in bound.kwargs.items() if k in kwargs}
        if kwargs:
            raise TypeError(
                located(
                    f"the keyword arguments {list(kwargs)} of `{self._name}` could not be resolved "
                    "to positions, and its rule takes only those. Make them positional parameters."
                )
            )
        return args

    def __call__(self, *args: Any, **kwargs: Any) -> _Result:
        if not self._rules:
            kind = type(self).__name__
            method = kind.replace("custom_", "def")
            raise AttributeError(located(f"{kind} `{self._name}` has no rule yet: call {method}."))
        args = self._positional(args, kwargs)
        if state.interpreter is evaluator:
            return self.fun(*args)
        site = CallSite(self._name, self.fun, self._rules, args, self.nondiff_argnums)
        result: _Result = site.bind(
            partial(self._differentiate, site), (self, *map(id, self._rules))
        )
        return result

    def _differentiate(
        self, site: CallSite, primals: Sequence[Array], tangents: Tangents
    ) -> tuple[Sequence[Array], Tangents]:
        raise NotImplementedError


class custom_jvp(_CustomDerivative[_Result]):
    """Give a function a forward-mode rule of its own, from which reverse mode follows.

    The rule is set with `defjvp` or `defjvps`. Arguments named by `nondiff_argnums` or
    `nondiff_argnames` may be any objects; they reach the rule first, before the primals.
    """

    def defjvp(self, jvp: _Rule, symbolic_zeros: bool = False) -> _Rule:
        """Set the rule: `jvp(*nondiff, primals, tangents)` returns the result and its tangent.

        With `symbolic_zeros`, tangents known to be zero arrive as `SymbolicZero`s.
        """
        self._rules, self.symbolic_zeros = (jvp,), symbolic_zeros
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Set one rule per argument: `jvp(tangent, result, *primals)` is its part of the sum."""
        if self.nondiff_argnums:
            raise TypeError(located("defjvps cannot be used with nondiff_argnums. Use defjvp."))

        def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            result = self(*primals)
            shares = [
                jvp(pytree.tree_map(_instantiated, dx), result, *primals)
                for jvp, dx in zip(jvps, tangents, strict=False)
                if jvp is not None and not isinstance(dx, SymbolicZero)
            ]
            if not shares:
                return result, pytree.tree_map(lambda y: SymbolicZero(as_array(y).type), result)
            return result, pytree.tree_map(_total, result, *shares)

        self.defjvp(rule, symbolic_zeros=True)

    def _differentiate(
        self, site: CallSite, primals: Sequence[Array], tangents: Tangents
    ) -> tuple[Sequence[Array], Tangents]:
        given = [
            incoming(dx, x.type, self.symbolic_zeros)
            for x, dx in zip(primals, tangents, strict=True)
        ]
        pair = self._rules[0](*site.static, site.unflatten(primals), site.unflatten(given))
        result, tangent = site.pair(pair, "JVP rule", "(result, tangent)")
        results = site.results(result)
        leaves, structure = pytree.flatten(tangent)
        if structure != site.structure:
            raise TypeError(
                located(
                    f"the JVP rule of `{self._name}` must return a result and a tangent of equal "
                    f"structure, not {site.structure} and {structure}."
                )
            )
        return results, site.outgoing(
            "JVP rule", leaves, [y.type for y in results], result, "result"
        )


class custom_vjp(_CustomDerivative[_Result]):
    """Give a function a reverse-mode rule of its own. It then has no forward-mode derivative.

    The rule is set with `defvjp`. Arguments named by `nondiff_argnums` or `nondiff_argnames` may be
    any objects; `fwd` gets them in their places, and `bwd` gets them first.
    """

    def defvjp(
        self,
        fwd: Callable[..., tuple[_Result, Any]],
        bwd: Callable[..., tuple[Any, ...]],
        symbolic_zeros: bool = False,
        optimize_remat: bool = False,
    ) -> None:
        """Set the rule, as a function for each pass.

        `fwd(*args)` returns the result and residuals. `bwd(*nondiff, residuals, cotangent)` returns
        one cotangent per argument, or None for a zero.

        With `symbolic_zeros`, `fwd` gets `CustomVJPPrimal`s and `bwd` may get `SymbolicZero`s.
        `optimize_remat` changes nothing: work for residuals that are not needed is always dropped.
        """
        self._rules, self.symbolic_zeros = (fwd, bwd), symbolic_zeros

    def _differentiate(
        self, site: CallSite, primals: Sequence[Array], tangents: Tangents
    ) -> tuple[Sequence[Array], Tangents]:
        perturbed = presence(tangents)
        given = list(map(CustomVJPPrimal, primals, perturbed)) if self.symbolic_zeros else primals
        pair = self._rules[0](*site.arguments(given))
        result, residuals = site.pair(pair, "forward rule", "(result, residuals)")
        results = site.results(result)
        leaves, saved_structure = pytree.flatten(residuals)
        is_array = [isinstance(leaf, Array | np.ndarray) for leaf in leaves]
        objects = where_false(leaves, is_array)
        tracers = closed_over(self._rules[1], site.static, objects)
        floating = [y.dtype in dtypes.INEXACT for y in results]
        result_types, types = [y.type for y in results], [x.type for x in primals]

        def backward(saved: Sequence[Array], cotangents: Tangents) -> Tangents:
            closed, arrays = split_list(saved, len(tracers))

            def run() -> Tangents:
                arrived = fill_nones(floating, cotangents)
                pairs = zip(arrived, result_types, strict=True)
                returned = self._rules[1](
                    *site.static,
                    saved_structure.unflatten(merged(is_array, arrays, objects)),
                    site.structure.unflatten([incoming(*p, self.symbolic_zeros) for p in pairs]),
                )
                return where_true(site.cotangents(returned, types), perturbed)

            with site.scope():
                return substituting(tracers, closed, run)

        saved = [*tracers, *map(as_array, where_true(leaves, is_array))]
        pullback = Pullback(
            backward, len(saved), tuple(where_true(result_types, floating)), self._name
        )
        return results, fill_nones(floating, pullback.bind(*saved, *present(tangents)))


def _total(result: Any, *shares: Any) -> Array:
    """The tangent of one result: the sum of each argument's contribution."""
    type = as_array(result).type
    return reduce(add, [convert(broadcast_to(as_array(x), type.shape), type.dtype) for x in shares])


def _instantiated(tangent: Any) -> Any:
    return zero_tangent(tangent.aval) if isinstance(tangent, SymbolicZero) else tangent
