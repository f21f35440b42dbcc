"""The optimisers, as chains. Their keyword-only options are PyTorch's, but for `nesterov`."""

from __future__ import annotations

from typing import Any

from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet.optim._base import GradientTransformation, Rate, chain
from fuselet.optim._transformations import (
    add_decayed_weights,
    add_momentum,
    scale_by_adam,
    scale_by_learning_rate,
    scale_by_rms,
)


def sgd(
    learning_rate: Rate,
    momentum: ArrayLike | None = None,
    nesterov: bool = False,
    accumulator_dtype: DTypeLike | None = None,
    *,
    dampening: ArrayLike = 0.0,
    weight_decay: Rate = 0.0,
) -> GradientTransformation:
    """Gradient descent along `b = momentum * b + (1 - dampening) * g`, which starts as `g`.

    With `nesterov` the direction is `g + momentum * b`. Weight decay is added to the gradient.
    """
    return chain(
        add_decayed_weights(weight_decay),
        add_momentum(momentum, nesterov, accumulator_dtype, dampening),
        scale_by_learning_rate(learning_rate),
    )


def adam(
    learning_rate: Rate,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    mu_dtype: DTypeLike | None = None,
    *,
    nesterov: bool = False,
    weight_decay: Rate = 0.0,
    amsgrad: bool = False,
) -> GradientTransformation:
    """Adam. Weight decay is added to the gradient, and so is scaled with it.

    `amsgrad` divides by the largest second moment so far, taken before its bias is corrected.
    """
    return chain(
        add_decayed_weights(weight_decay),
        scale_by_adam(b1, b2, eps, eps_root, mu_dtype, nesterov, "biased" if amsgrad else None),
        scale_by_learning_rate(learning_rate),
    )


def adamw(
    learning_rate: Rate,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    mu_dtype: DTypeLike | None = None,
    weight_decay: Rate = 1e-4,
    mask: Any = None,
    *,
    nesterov: bool = False,
    amsgrad: bool = False,
) -> GradientTransformation:
    """Adam with decoupled weight decay, a step of `-learning_rate * weight_decay * params`.

    `mask` picks the leaves that decay: a tree prefix of booleans, or a function that makes one.
    """
    return chain(
        scale_by_adam(b1, b2, eps, eps_root, mu_dtype, nesterov, "biased" if amsgrad else None),
        add_decayed_weights(weight_decay, mask),
        scale_by_learning_rate(learning_rate),
    )


def amsgrad(
    learning_rate: Rate,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    mu_dtype: DTypeLike | None = None,
) -> GradientTransformation:
    """Adam with the largest second moment so far, taken after its bias is corrected."""
    return chain(
        scale_by_adam(b1, b2, eps, eps_root, mu_dtype, maximum="unbiased"),
        scale_by_learning_rate(learning_rate),
    )


def rmsprop(
    learning_rate: Rate,
    decay: ArrayLike = 0.9,
    eps: ArrayLike = 1e-8,
    initial_scale: ArrayLike = 0.0,
    eps_in_sqrt: bool = True,
    centered: bool = False,
    momentum: ArrayLike | None = None,
    nesterov: bool = False,
    bias_correction: bool = False,
    *,
    weight_decay: Rate = 0.0,
) -> GradientTransformation:
    """RMSprop. PyTorch's defaults are `rmsprop(1e-2, 0.99, eps_in_sqrt=False)`."""
    return chain(
        add_decayed_weights(weight_decay),
        scale_by_rms(decay, eps, initial_scale, eps_in_sqrt, centered, bias_correction),
        scale_by_learning_rate(learning_rate),
        add_momentum(momentum, nesterov),
    )
