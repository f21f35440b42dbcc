"""Whole models: their scaling states, calibration, and quantised weights."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from functools import partial, wraps
from typing import Any, TypeVar

from fuselet import lax, random
from fuselet import numpy as jnp
from fuselet._api import gradients
from fuselet._api.autodiff import vjp
from fuselet._api.vmap import vmap
from fuselet._core import pytree
from fuselet._core.array import Array
from fuselet._core.config import context
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._module import Module, fields_of, is_inexact_array, module_of, named_leaves
from fuselet.quant import _context
from fuselet.quant._array import QuantizedArray, quantize, quantize_both
from fuselet.quant._linear import project
from fuselet.quant._recipes import Recipe, Role, without_history
from fuselet.quant._state import ScalingState

_Model = TypeVar("_Model")


class LinearBase(Module):
    """The base of layers with a `weight[..., out, in]` that follow `autocast`.

    `init_state` may give one the field `scaling`, and `quantize_model` the field `copies`.
    """

    weight: Any  # An Array, or a QuantizedArray.

    def project(self, x: ArrayLike, bias: ArrayLike | None = None) -> Array:
        """`quant.linear` with this layer's weight and state."""
        state, copies = getattr(self, "scaling", None), getattr(self, "copies", None)
        return project(x, self.weight, bias, None, state, copies)


def _is_layer(node: Any) -> bool:
    return isinstance(node, LinearBase)


def _is_state(node: Any) -> bool:
    return isinstance(node, ScalingState)


def _with(layer: Module, **changes: Any) -> Module:
    return module_of(type(layer), fields_of(layer) | changes, layer.training)


def _states(model: Any) -> list[ScalingState]:
    return list(filter(_is_state, pytree.flatten(model, _is_state)[0]))


def _map_states(function: Callable[..., Any], model: _Model, *others: Any) -> _Model:
    def visit(node: Any, *rest: Any) -> Any:
        return function(node, *rest) if _is_state(node) else node

    return pytree.tree_map(visit, model, *others, is_leaf=_is_state)


def init_state(model: _Model, recipe: Recipe, *, key: Array | None = None) -> _Model:
    """Give each linear layer a `ScalingState`, if the recipe needs one."""
    recipe, numbers = _context.checked_recipe(recipe), itertools.count()

    def equipped(layer: Any) -> Any:
        if not _is_layer(layer) or not (recipe._needs_key or recipe._needs_history):
            return layer
        own = None if key is None else random.fold_in(key, next(numbers))
        return _with(layer, scaling=ScalingState.initial(recipe, own, layer.weight.shape[:-2]))

    return pytree.tree_map(equipped, model, is_leaf=_is_layer)


def update_state(model: _Model, grads: Any) -> _Model:
    """Advance each `ScalingState` by the amaxes that the model's gradients carry."""
    return _map_states(lambda state, grad: state.advanced(grad.observed), model, grads)


def _unshared(state: ScalingState) -> Module:
    """Amaxes come out as gradients, but unlike those they must not be summed over a mesh."""
    mesh = context().mesh
    own = lax.pcast(state.observed, mesh.axis_names, to="varying") if mesh else state.observed
    return _with(state, observed=own)


def _over_ranks(results: Any, axis_name: Hashable) -> Any:
    """The mean of each array of floats, and the maximum of each amax."""
    nodes, structure = pytree.flatten(results, _is_state)
    means = iter(lax.pmean(list(filter(is_inexact_array, nodes)), axis_name))
    amaxes = iter(lax.pmax([state.observed for state in _states(results)], axis_name))
    merged = structure.unflatten([next(means) if is_inexact_array(x) else x for x in nodes])
    return _map_states(lambda state: _with(state, observed=next(amaxes)), merged)


def value_and_grad(
    fun: Callable[..., Any], *, has_aux: bool = False, axis_name: Hashable = None
) -> Callable[..., Any]:
    """Make `(model, *args) -> (value, grads, model)`, with the model's scaling states advanced.

    The amaxes are taken out of `grads`, so that clipping never sees them. With `axis_name`, the
    value and the gradients are averaged over that axis, and all its ranks get the same states.
    """
    differentiate = gradients.value_and_grad(fun, has_aux=has_aux, allow_int=True)

    @wraps(fun)
    def step(model: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any, Any]:
        value, grads = differentiate(_map_states(_unshared, model), *args, **kwargs)
        if axis_name is not None:
            value, grads = _over_ranks((value, grads), axis_name)
        cleared = _map_states(lambda s: _with(s, observed=jnp.zeros_like(s.observed)), grads)
        return value, cleared, update_state(model, grads)

    return step


def calibrate(fun: Callable[..., Any], model: _Model, *args: Any) -> tuple[Any, _Model]:
    """Run `fun(model, *args)` unquantised, and record the amaxes of inputs and weights.

    They are carried out as gradients, so a layer is seen only if a float result depends on it.
    """

    def refilled(make: Callable[[ScalingState, Array], Any], values: list[Array]) -> _Model:
        source = iter(values)
        return _map_states(lambda state: make(state, next(source)), model)

    def run(observed: list[Array]) -> tuple[list[Array], Any]:
        with _context.changed(calibrating=True):
            out = fun(refilled(lambda state, zero: _with(state, observed=zero), observed), *args)
        return list(filter(is_inexact_array, pytree.flatten(out)[0])), out

    if not (states := _states(model)):
        raise ValueError(located("there is no state to calibrate. Call quant.init_state first."))
    floats, pullback, out = vjp(run, [state.observed for state in states], has_aux=True)
    if not floats:
        raise TypeError(located("calibrate needs a function that returns floats, such as logits."))
    (amaxes,) = pullback(list(map(jnp.zeros_like, floats)))
    return out, refilled(lambda state, seen: state.advanced(seen.at[..., 2].set(0)), amaxes)


def _per_matrix(function: Callable[..., Any], weight: Array, recipe: Recipe) -> Any:
    """Quantise each matrix of a stack by itself. Weights at rest need no history."""
    if (quantizer := without_history(recipe, Role.WEIGHT)) is None:
        raise ValueError(located(f"{recipe} does not quantise weights."))
    function = partial(function, quantizer=quantizer)
    for _ in weight.shape[:-2]:
        function = vmap(function)
    return function(weight)


def initial_weight(weight: Array) -> Array | QuantizedArray:
    """What a `LinearBase` keeps of a new weight: all of it, except in `quantized_model_init`."""
    recipe = _context.current().initial
    return weight if recipe is None else _per_matrix(quantize, weight, recipe)


def quantize_model(
    model: _Model,
    recipe: Recipe | None = None,
    *,
    where: Callable[[str, Any], bool] | None = None,
    keep_master: bool = False,
) -> _Model:
    """Swap the weights of linear layers for frozen `QuantizedArray`s.

    `where(dotted path, layer)` picks layers. With `keep_master`, weights stay trainable, and
    `autocast` uses quantised copies beside them: make those again after each update.
    """
    chosen = _context.checked_recipe(recipe)
    nodes, structure = pytree.flatten(model, _is_layer)
    paths = named_leaves(structure.unflatten(range(len(nodes))))

    def converted(path: str, layer: Any) -> Any:
        if not _is_layer(layer) or isinstance(layer.weight, QuantizedArray):
            return layer
        if where is not None and not where(path, layer):
            return layer
        if keep_master:
            return _with(layer, copies=_per_matrix(quantize_both, layer.weight, chosen))
        return _with(layer, weight=_per_matrix(quantize, layer.weight, chosen))

    return structure.unflatten(map(converted, paths, nodes))
