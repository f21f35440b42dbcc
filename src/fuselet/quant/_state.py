"""What a layer remembers between steps, for delayed scaling and stochastic rounding."""

from __future__ import annotations

from typing import Any

from fuselet import _formats, random
from fuselet import numpy as jnp
from fuselet._api.vmap import vmap
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._module import Module, field
from fuselet._primitives.packing import largest
from fuselet.quant._quantizers import Float8Quantizer
from fuselet.quant._recipes import DelayedScaling, Recipe, Role


class ScalingState(Module):
    """Entries for the input, the weight and the gradient; histories have the newest amax first.

    `observed` is always zero. The backward pass returns the step's amaxes as its gradient.
    """

    _keeps_dtypes = True

    multiplier: Array = field(trainable=False)
    amax_history: Array = field(trainable=False)
    observed: Array = field(trainable=False)
    key: Array | None = field(trainable=False)
    recipe: Recipe = field(static=True)

    @classmethod
    def initial(cls, recipe: Recipe, key: Array | None = None, stack: Shape = ()) -> ScalingState:
        """The state before the first step, for one layer or for a stack of them."""
        if recipe._needs_key and key is None:
            raise ValueError(located(f"{recipe} rounds stochastically, so it needs a `key=`."))
        shape = (*stack, len(Role))
        length = _schedule(recipe).amax_history_len if recipe._needs_history else 1
        return cls(
            jnp.ones(shape, dtypes.float32),
            jnp.zeros((*shape, length), dtypes.float32),
            jnp.zeros(shape, dtypes.float32),
            random.split(key, stack) if recipe._needs_key and key is not None else None,
            recipe,
        )

    def advanced(self, amaxes: Array) -> ScalingState:
        """The state after a step that saw these amaxes."""
        if amaxes.ndim > 1:
            stack: ScalingState = vmap(ScalingState.advanced)(self, amaxes)
            return stack
        history = jnp.concatenate([amaxes[:, None], self.amax_history[:, :-1]], 1)
        multiplier = self.multiplier
        if self.recipe._needs_history:
            tops = jnp.asarray([_top(self.recipe, role) for role in Role], dtypes.float32)
            multiplier = vmap(_next_multiplier, (None, 0, 0, 0))(
                self.recipe, history, multiplier, tops
            )
        key = None if self.key is None else random.split(self.key)[0]
        return ScalingState(multiplier, history, self.observed, key, self.recipe)


def _schedule(recipe: Recipe) -> DelayedScaling:
    """A custom recipe with a `Float8Quantizer` gets the default history."""
    return recipe if isinstance(recipe, DelayedScaling) else DelayedScaling()


def _top(recipe: Recipe, role: Role) -> float:
    quantizer = recipe.quantizer(role)
    return largest(quantizer.dtype) if isinstance(quantizer, Float8Quantizer) else 1.0


def _next_multiplier(recipe: Recipe, history: Array, old: Array, top: Array) -> Any:
    rules = _schedule(recipe)
    choose = rules.amax_compute_algo
    amax = choose(history) if callable(choose) else history.max() if choose == "max" else history[0]
    if rules.scaling_factor_compute_algo:
        return rules.scaling_factor_compute_algo(amax, old, top, recipe)
    new = jnp.minimum(top / amax / 2.0**rules.margin, _formats.LARGEST_FLOAT)
    return jnp.where(_formats.is_usable(amax), new, old)
