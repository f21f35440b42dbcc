"""What a layer remembers between steps, for delayed scaling and stochastic rounding."""

from __future__ import annotations

from typing import Any

from fuselet import _formats, random, tree
from fuselet import numpy as jnp
from fuselet._api.vmap import vmap
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._module import Module, changed, field
from fuselet._primitives.packing import largest
from fuselet.quant._quantizers import Float8Quantizer
from fuselet.quant._recipes import DelayedScaling, Recipe, Role

_DEVIATIONS = 8  # None of up to 65 numbers is more standard deviations from their mean.
_MARK = 2.0**-100  # It is tiny, so that a penalty on all leaves adds nothing to an amax.


class ScalingState(Module):
    """Entries for the input, the weight and the gradient; histories have the newest amax first.

    The backward pass returns the step's amaxes as the gradient of `observed`.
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
        """The state after a step that saw these amaxes. It skips negative and non-finite ones."""
        if amaxes.ndim > 1:
            stack: ScalingState = vmap(ScalingState.advanced)(self, amaxes)
            return stack
        seen, older = (amaxes >= 0) & jnp.isfinite(amaxes), self.amax_history[:, :-1]
        older = jnp.where(_formats.is_usable(older), older, 0)  # A loaded history may hold NaN.
        history = jnp.concatenate([amaxes[:, None], older], 1)
        multiplier = self.multiplier
        if self.recipe._needs_history:
            tops = jnp.asarray([_top(self.recipe, role) for role in Role], dtypes.float32)
            multiplier = vmap(_next_multiplier, (None, 0, 0, 0))(
                self.recipe, history, multiplier, tops
            )
        multiplier = jnp.where(seen, multiplier, self.multiplier)
        history = jnp.where(seen[:, None], history, self.amax_history)
        key = None if self.key is None else random.split(self.key)[0]
        return ScalingState(multiplier, history, self.observed, key, self.recipe)


def after_step(state: ScalingState, observed: Array) -> ScalingState:
    """The next state. A tensor with no amax, as in a layer that did not run, keeps its history."""
    return state.advanced(jnp.where(observed == 0, -1, observed))


def moments_of(amaxes: Array) -> Array:
    """What a plain `grad` gives as the gradient of a history's oldest entries.

    Its user may add or average gradients. The squares of the amaxes then still bound the greatest,
    and a count, in the place of the weight's square, tells a sum from a mean. An optimiser that
    trains these entries does no harm, since the next step drops them.
    """
    return jnp.where(jnp.arange(len(Role)) == Role.WEIGHT.value, 1, amaxes * amaxes)


def _count(gradient: ScalingState) -> Array:
    return gradient.amax_history[..., Role.WEIGHT.value, -1]


def _amaxes_in(gradient: ScalingState) -> Array:
    """The amaxes of one gradient, or a bound on the greatest of those that were summed into it."""
    count = _count(gradient)[..., None]
    count = jnp.where(count > 0, count, 1)
    mean = gradient.observed / count
    variance = gradient.amax_history[..., -1] / count - mean * mean
    varies = _formats.is_usable(variance) & (jnp.arange(len(Role)) != Role.WEIGHT.value)
    bound = mean + _DEVIATIONS * jnp.sqrt(jnp.where(varies, variance, 0))
    # The zeros that `value_and_grad` leaves are constants, and fold away all that follows.
    return jnp.where(gradient.observed > 0, bound, 0)


def after_gradient(state: ScalingState, gradient: ScalingState, applied: bool) -> ScalingState:
    """The state after a plain `grad`, whose gradient is `applied` by an optimiser or else by hand.

    A step may do both, in either order, and is recorded once. The optimiser marks `observed` to
    tell that from a later step with the same amaxes.
    """
    if state.observed.ndim > 1:
        stack: ScalingState = vmap(after_gradient, (0, 0, None))(state, gradient, applied)
        return stack
    amaxes = _amaxes_in(gradient)
    seen = _formats.is_usable(amaxes)
    recorded = seen.any() & jnp.where(seen, state.amax_history[:, 0] == amaxes, True).all()
    if applied:
        is_new = (_count(gradient) > 0) & ~recorded
        after = changed(after_step(state, amaxes), observed=jnp.where(seen, _MARK, state.observed))
    else:
        is_new = ~(recorded & state.observed.any())
        state = changed(state, observed=jnp.zeros_like(state.observed))
        after = after_step(state, amaxes)
    chosen: ScalingState = tree.map(lambda *pair: jnp.where(is_new, *pair), after, state)
    return chosen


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
