"""What an optimiser is: a transformation of gradients into updates, with a state of its own."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from fuselet import numpy as jnp
from fuselet import tree
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet.optim._leaves import is_float0, is_narrow, map_trainable, map_updates, wide
from fuselet.quant import QuantizedArray, ScalingState
from fuselet.quant._model import after_update, check_trainable

OptState: TypeAlias = Any
Schedule: TypeAlias = Callable[[ArrayLike], ArrayLike]
Rate: TypeAlias = ArrayLike | Schedule
Update: TypeAlias = Callable[..., tuple[Any, OptState]]

_Tree = TypeVar("_Tree")
_LAST_COUNT = 2**31 - 1


class GradientTransformation(NamedTuple):
    """`init(params) -> state` and `update(grads, state, params=None) -> (updates, state)`.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import optim
    >>> optimizer = optim.sgd(0.5)
    >>> params, grads = {"w": jnp.ones(2)}, {"w": jnp.array([1.0, -1.0])}
    >>> updates, state = optimizer.update(grads, optimizer.init(params), params)
    >>> optim.apply_updates(params, updates)["w"].tolist()
    [0.5, 1.5]
    """

    init: Callable[[Any], OptState]
    update: Update


def zero_count() -> Array:
    return jnp.zeros((), jnp.int32)


def incremented(count: Array) -> Array:
    """The count plus one. It saturates, since wrapping round would break the schedules."""
    return jnp.minimum(count, _LAST_COUNT - 1) + 1


def stateless(transform: Callable[[Any, Any], Any]) -> GradientTransformation:
    """The transformation that gives `transform(updates, params)`."""

    def update(updates: Any, state: OptState, params: Any = None, **_: Any) -> tuple[Any, OptState]:
        return transform(updates, params), state

    return GradientTransformation(lambda params: (), update)


def tolerant_update(transformation: Any) -> Update:
    """Its `update`, made to ignore keywords that are meant for others. Some of optax's don't."""
    if not (hasattr(transformation, "init") and hasattr(transformation, "update")):
        advice = "Call the function that makes one, as in adam(1e-3)."
        raise TypeError(located(f"expected an optimiser, not {transformation!r}. {advice}"))
    update: Update = transformation.update
    if any(p.kind is p.VAR_KEYWORD for p in inspect.signature(update).parameters.values()):
        return update
    return lambda updates, state, params=None, **_: update(updates, state, params)


def _belongs_to_quant(node: Any) -> bool:
    return isinstance(node, QuantizedArray | ScalingState)


def widened(params: Any) -> Any:
    """What an inner optimiser makes its state from, so that optax's too keep theirs in float32."""
    return tree.map(wide, params, is_leaf=_belongs_to_quant)


def in_wide_floats(update: Update) -> Update:
    """An `update` whose parts pass float32 to each other, and never see the amaxes of FP8 layers.

    The amaxes bypass it to `apply_updates`. A 16-bit gradient's update is rounded once, at the
    end, and not at all if its parameter is float32 or wider.
    """

    def entering(gradient: Any) -> Any:
        if isinstance(gradient, ScalingState):
            return map_updates(lambda x: x, gradient)  # None of it is trained, so this gives zeros.
        return wide(gradient)

    def leaving(gradient: Any, result: Any, param: Any) -> Any:
        if isinstance(gradient, ScalingState):
            return gradient
        if result is None or not is_narrow(gradient):
            return result
        return jnp.asarray(result, jnp.result_type(gradient, param))

    def run(grads: Any, state: OptState, params: Any = None, **extra: Any) -> tuple[Any, OptState]:
        check_trainable(params)
        given = tree.map(entering, grads, is_leaf=_belongs_to_quant)
        results, state = update(given, state, params, **extra)
        like = params if tree.structure(params) == tree.structure(grads) else grads
        return tree.map(leaving, grads, results, like, is_leaf=_belongs_to_quant), state

    return run


def chain(*args: Any) -> GradientTransformation:
    """Apply transformations, ours or optax's, one after another. The state is a tuple of theirs.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import optim
    >>> optimizer = optim.chain(optim.clip_by_global_norm(1.0), optim.sgd(0.5))
    >>> optimizer.update(jnp.array([8.0]), optimizer.init(jnp.zeros(1)))[0].tolist()
    [-0.5]
    """
    links = [tolerant_update(each) for each in args]

    def init(params: Any) -> OptState:
        params = widened(params)
        return tuple(each.init(params) for each in args)

    def update(
        updates: Any, state: OptState, params: Any = None, **extra: Any
    ) -> tuple[Any, OptState]:
        if type(state) is not tuple or len(state) != len(links):
            advice = "The order is update(grads, state, params), with the state from `init`."
            raise ValueError(located(f"this is not the state of this optimiser. {advice}"))
        states = []
        for link, before in zip(links, state, strict=True):
            updates, after = link(updates, before, params, **extra)
            states.append(after)
        return updates, tuple(states)

    return GradientTransformation(init, in_wide_floats(update))


def apply_updates(params: _Tree, updates: Any) -> _Tree:
    """`params + updates`, leaf by leaf. Dtypes are kept, and so are fields that are not trained.

    The scaling states of FP8 layers, and the quantised copies of their weights, follow the step.
    """

    def add(param: Array, update: Array | None) -> Array:
        if update is None or is_float0(update):
            return param
        return jnp.add(param, update).astype(jnp.result_type(param))

    moved: _Tree = map_trainable(add, params, updates, frozen=lambda param: param)
    return after_update(moved, updates)
