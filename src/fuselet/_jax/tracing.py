"""The state of tracing, flat functions, and the partial evaluation behind Flax's `scan`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from weakref import ref

from fuselet._api.abstract import ShapedArray, type_of
from fuselet._api.jit import Jitted
from fuselet._core import pytree
from fuselet._core.array import Array
from fuselet._core.interpreter import Interpreter, evaluator, pushed, state
from fuselet._core.pytree import PyTreeDef
from fuselet._core.tracer import Tracer
from fuselet._jax.jaxprs import Jaxpr, View
from fuselet._jax.primitives import aval_of
from fuselet._transforms.partial_eval import PartialEvaluator


@dataclass(frozen=True)
class OpaqueTraceState:
    """It is weak, since NNX keeps one in every variable, and an interpreter holds its equations."""

    interpreter: ref[Interpreter]


def get_opaque_trace_state(convention: str | None = None) -> OpaqueTraceState:
    return OpaqueTraceState(ref(state.interpreter))


def trace_state_clean() -> bool:
    return state.interpreter is evaluator


def find_top_trace(values: Any) -> Interpreter:
    return state.interpreter


def valid_jaxtype(value: Any) -> bool:
    try:
        type_of(value)
    except TypeError:
        return False
    return True


def attach() -> None:
    """Give arrays, `jit` functions and interpreters the private members that libraries read."""
    members = (
        (Array, "aval", aval_of),
        (Tracer, "_trace", lambda tracer: tracer._interpreter),
        (Jitted, "__signature__", lambda jitted: inspect.signature(jitted._function)),
        (Interpreter, "main", lambda interpreter: interpreter),
    )
    for owner, name, read in members:
        setattr(owner, name, property(read))


class WrappedFun(NamedTuple):
    call_wrapped: Callable[..., Any]


def wrap_init(f: Callable[..., Any], params: Any = None, *, debug_info: Any = None) -> WrappedFun:
    return WrappedFun(partial(f, **(params or {})))


def flatten_fun(fun: WrappedFun, in_tree: PyTreeDef) -> tuple[WrappedFun, Callable[[], PyTreeDef]]:
    """A function of the leaves of `(args, kwargs)`, and one that gives its result's structure."""
    structures: list[PyTreeDef] = []

    def flat(*leaves: Any) -> list[Any]:
        args, kwargs = in_tree.unflatten(leaves)
        results, structure = pytree.flatten(fun.call_wrapped(*args, **kwargs))
        structures.append(structure)
        return results

    return WrappedFun(flat), lambda: structures[-1]


def flatten_fun_nokwargs(
    fun: WrappedFun, in_tree: PyTreeDef
) -> tuple[WrappedFun, Callable[[], PyTreeDef]]:
    return flatten_fun(fun, PyTreeDef(tuple, None, (in_tree, pytree.flatten({})[1])))


def safe_map(f: Callable[..., Any], *iterables: Any) -> list[Any]:
    return [f(*items) for items in zip(*iterables, strict=True)]


class PartialVal(NamedTuple):
    """The type of an unknown value, or None and a known one."""

    aval: ShapedArray | None
    value: Any

    @classmethod
    def known(cls, value: Any) -> PartialVal:
        return cls(None, value)

    @classmethod
    def unknown(cls, aval: ShapedArray) -> PartialVal:
        return cls(aval, None)

    def is_known(self) -> bool:
        return self.aval is None


def trace_to_jaxpr_nounits(
    fun: WrappedFun, pvals: Sequence[PartialVal]
) -> tuple[Jaxpr, list[PartialVal], list[Array]]:
    """Compute what depends only on the known arguments, and stage the rest."""
    with pushed(PartialEvaluator("a partial evaluation")) as stager:
        args = [value if aval is None else stager.input(type_of(aval)) for aval, value in pvals]
        results = fun.call_wrapped(*args)
        program, residuals = stager.finish(list(filter(stager.owns, results)))
    found = [
        PartialVal(aval_of(y), None) if stager.owns(y) else PartialVal(None, y) for y in results
    ]
    return View(program, len(residuals)), found, residuals
