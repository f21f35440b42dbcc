"""Optimisers and learning-rate schedules, with optax's interface, so that the two libraries mix.

An optimiser is a pair of pure functions. Under `jit`, its work on all leaves becomes one kernel:

>>> from fuselet import numpy as jnp, optim
>>> params, grads = jnp.ones(2), jnp.array([1.0, -1.0])
>>> optimizer = optim.sgd(0.5)
>>> state = optimizer.init(params)
>>> updates, state = optimizer.update(grads, state, params)
>>> optim.apply_updates(params, updates).tolist()
[0.5, 1.5]
"""

from fuselet.optim._accumulation import MultiSteps
from fuselet.optim._base import GradientTransformation, OptState, Schedule, apply_updates, chain
from fuselet.optim._clipping import clip_by_global_norm, clip_grad_norm, global_norm
from fuselet.optim._hyperparameters import get_lr, inject_hyperparams, num_steps, set_lr
from fuselet.optim._optimizers import adam, adamw, amsgrad, rmsprop, sgd
from fuselet.optim._plateau import reduce_on_plateau
from fuselet.optim._schedules import (
    constant_schedule,
    cosine_decay_schedule,
    cosine_onecycle_schedule,
    exponential_decay,
    join_schedules,
    linear_schedule,
    piecewise_constant_schedule,
    warmup_cosine_decay_schedule,
)
from fuselet.optim._transformations import add_decayed_weights, ema, masked, scale_by_learning_rate

__all__ = [
    "GradientTransformation", "MultiSteps", "OptState", "Schedule", "adam", "adamw",
    "add_decayed_weights", "amsgrad", "apply_updates", "chain", "clip_by_global_norm",
    "clip_grad_norm", "constant_schedule", "cosine_decay_schedule", "cosine_onecycle_schedule",
    "ema", "exponential_decay", "get_lr", "global_norm", "inject_hyperparams", "join_schedules",
    "linear_schedule", "masked", "num_steps", "piecewise_constant_schedule", "reduce_on_plateau",
    "rmsprop", "scale_by_learning_rate", "set_lr", "sgd", "warmup_cosine_decay_schedule",
]  # fmt: skip
