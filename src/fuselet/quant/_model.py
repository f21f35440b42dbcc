"""Whole models: their scaling states, calibration, and quantised weights."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from functools import partial, wraps
from typing import Any, TypeVar

from fuselet import _formats, lax, random
from fuselet import numpy as jnp
from fuselet._api import gradients
from fuselet._api.autodiff import vjp
from fuselet._api.vmap import vmap
from fuselet._core import pytree
from fuselet._core.array import Array
from fuselet._core.config import context
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._module import Module, changed, is_inexact_array, named_leaves, trainable_flags
from fuselet._spmd.peaks import expecting_peaks
from fuselet.quant import _context
from fuselet.quant._array import QuantizedArray, Quantizer, along, quantize, quantize_both
from fuselet.quant._linear import project
from fuselet.quant._recipes import Recipe, Role, without_history
from fuselet.quant._state import ScalingState, after_gradient, after_step

_Model = TypeVar("_Model")


class LinearBase(Module):
    """The base of layers with a `weight[..., out, in]` that follow `autocast`.

    `init_state` may give one the field `scaling`, and `quantize_model` the field `copies`.
    """

    _sets_precision = True

    weight: Any  # An Array, or a QuantizedArray.

    def project(self, x: ArrayLike, bias: ArrayLike | None = None) -> Array:
        """`quant.linear` with this layer's weight and state."""
        state, copies = getattr(self, "scaling", None), getattr(self, "copies", None)
        return project(x, self.weight, bias, None, state, copies)


def _is_layer(node: Any) -> bool:
    return isinstance(node, LinearBase)


def _is_state(node: Any) -> bool:
    """`partition` may have left one without its arrays."""
    return isinstance(node, ScalingState) and node.observed is not None


def _is_quantized(node: Any) -> bool:
    return isinstance(node, QuantizedArray)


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
        return changed(layer, scaling=ScalingState.initial(recipe, own, layer.weight.shape[:-2]))

    return pytree.tree_map(equipped, model, is_leaf=_is_layer)


def update_state(model: _Model, grads: Any) -> _Model:
    """Advance each `ScalingState` by the amaxes that the model's gradients carry.

    Gradients may have been added or averaged. That leaves only a bound on their greatest amax,
    which holds for up to 65 of them.
    """
    return _map_states(partial(after_gradient, applied=False), model, grads)


def after_update(model: _Model, updates: Any) -> _Model:
    """Bring the scaling states and the weights' copies up to date with an optimiser's step."""

    def advanced(state: ScalingState, update: ScalingState) -> ScalingState:
        return after_gradient(state, update, applied=True) if _is_state(update) else state

    def refreshed(layer: Any) -> Any:
        copies = getattr(layer, "copies", None) if _is_layer(layer) else None
        if copies is None or copies[0].data is None or layer.weight is None:
            return layer
        return changed(layer, copies=_per_matrix(quantize_both, layer.weight, copies[0].quantizer))

    return pytree.tree_map(refreshed, _map_states(advanced, model, updates), is_leaf=_is_layer)


def check_trainable(model: Any) -> None:
    """Refuse to train quantised weights, unless the user froze them to train other parameters."""
    nodes, structure = pytree.flatten(model, _is_quantized)
    if not any(map(_is_quantized, nodes)):
        return
    flags = trainable_flags(structure.unflatten(range(len(nodes))))
    offered = [node for node, flag in zip(nodes, flags, strict=True) if flag]
    weights = [node for node in offered if _is_quantized(node) and node.data is not None]
    unaware = any(hasattr(weight, "_from_init") for weight in weights)
    if unaware or (weights and not any(map(is_inexact_array, offered))):
        raise ValueError(
            located(
                "quantised weights cannot be trained, since a step is smaller than their rounding. "
                "Make the model without quantized_model_init or quantize_model, and train it under "
                "quant.autocast. To train only its other parameters, freeze the weights with "
                "`model = quant.quantize_model(model)`."
            )
        )


def _unshared(state: ScalingState) -> Module:
    """Amaxes come out as gradients, but unlike those they must not be summed over a mesh."""
    mesh = context().mesh
    own = lax.pcast(state.observed, mesh.axis_names, to="varying") if mesh else state.observed
    return changed(state, observed=own)


def _over_ranks(results: Any, axis_name: Hashable) -> Any:
    """The mean of each array of floats, and the maximum of each amax."""
    nodes, structure = pytree.flatten(results, _is_state)
    means = iter(lax.pmean(list(filter(is_inexact_array, nodes)), axis_name))
    amaxes = iter(lax.pmax([state.observed for state in _states(results)], axis_name))
    merged = structure.unflatten([next(means) if is_inexact_array(x) else x for x in nodes])
    return _map_states(lambda state: changed(state, observed=next(amaxes)), merged)


def value_and_grad(
    fun: Callable[..., Any], *, has_aux: bool = False, axis_name: Hashable = None
) -> Callable[..., Any]:
    """Make `(model, *args) -> (value, grads, model)`, with the model's scaling states advanced.

    The amaxes are taken out of `grads`, so that clipping never sees them. With `axis_name`, the
    value and the gradients are averaged over that axis, and all its ranks get the same states.
    """

    @wraps(fun)
    def watched(model: Any, *args: Any, **kwargs: Any) -> Any:
        # The layers mark their own states too, but not visibly from within a custom rule.
        model = _map_states(lambda s: changed(s, observed=expecting_peaks(s.observed)), model)
        return fun(model, *args, **kwargs)

    differentiate = gradients.value_and_grad(watched, has_aux=has_aux, allow_int=True)

    @wraps(fun)
    def step(model: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any, Any]:
        check_trainable(model)
        with _context.changed(advancing=True):
            value, grads = differentiate(_map_states(_unshared, model), *args, **kwargs)
        if axis_name is not None:
            value, grads = _over_ranks((value, grads), axis_name)
        cleared = _map_states(lambda s: changed(s, observed=jnp.zeros_like(s.observed)), grads)
        return value, cleared, _map_states(lambda s, g: after_step(s, g.observed), model, grads)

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
            out = fun(refilled(lambda state, zero: changed(state, observed=zero), observed), *args)
        return list(filter(is_inexact_array, pytree.flatten(out)[0])), out

    if not (states := _states(model)):
        raise ValueError(located("there is no state to calibrate. Call quant.init_state first."))
    floats, pullback, out = vjp(run, [state.observed for state in states], has_aux=True)
    if not floats:
        raise TypeError(located("calibrate needs a function that returns floats, such as logits."))
    (amaxes,) = pullback(list(map(jnp.zeros_like, floats)))
    return out, refilled(lambda state, seen: after_step(state, seen.at[..., 2].set(0)), amaxes)


def _weight_format(recipe: Recipe) -> Quantizer:
    """The format of stored weights, which need no history."""
    if (quantizer := without_history(recipe, Role.WEIGHT)) is None:
        raise ValueError(located(f"{recipe} does not quantise weights."))
    return quantizer


def _per_matrix(function: Callable[..., Any], weight: Array, quantizer: Quantizer) -> Any:
    """Quantise each matrix of a stack by itself."""
    function = partial(function, quantizer=quantizer)
    for _ in weight.shape[:-2]:
        function = vmap(function)
    return function(_formats.nan_for_infinity(jnp.asarray(weight)))


def initial_weight(weight: Array) -> Array | QuantizedArray:
    """What a `LinearBase` keeps of a new weight: all of it, except in `quantized_model_init`."""
    if (recipe := _context.current().initial) is None:
        return weight
    quantized: QuantizedArray = _per_matrix(quantize, weight, _weight_format(recipe))
    return changed(quantized, _from_init=True)


def quantize_model(
    model: _Model,
    recipe: Recipe | None = None,
    *,
    where: Callable[[str, Any], bool] | None = None,
    keep_master: bool = False,
) -> _Model:
    """Swap the weights of linear layers for frozen `QuantizedArray`s.

    `where(dotted path, layer)` picks layers. With `keep_master`, weights stay trainable, and
    `autocast` uses quantised copies beside them wherever they are not differentiated.
    `optim.apply_updates` refreshes the copies.
    """
    chosen = _context.checked_recipe(recipe)
    nodes, structure = pytree.flatten(model, _is_layer)
    paths = named_leaves(structure.unflatten(range(len(nodes))))

    def converted(path: str, layer: Any) -> Any:
        if not _is_layer(layer) or (where is not None and not where(path, layer)):
            return layer
        if _is_quantized(weight := layer.weight):  # Rebuilding drops the mark `_from_init`.
            return layer if keep_master else changed(layer, weight=along(weight, weight.axis))
        if keep_master:
            return changed(layer, copies=_per_matrix(quantize_both, weight, _weight_format(chosen)))
        return changed(layer, weight=_per_matrix(quantize, weight, _weight_format(chosen)))

    return structure.unflatten(map(converted, paths, nodes))
