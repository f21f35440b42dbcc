"""Losses. They compute in at least float32 and return that. Classes lie along the last axis."""

from __future__ import annotations

import math

from fuselet import lax
from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._control.callback import check_index
from fuselet._core.array import Array, as_array
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import widen
from fuselet.lax._softmax import finite_maximum
from fuselet.nn._activations import softplus
from fuselet.nn._linear import as_floats


def _reduced(losses: Array, reduction: str) -> Array:
    one_of("a loss", "reduction", reduction, ["mean", "sum", "none"])
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def reduced_over_kept(losses: Array, labels: Array, ignore_index: int, reduction: str) -> Array:
    """As `_reduced`, without the rows whose label is `ignore_index`."""
    kept = labels != ignore_index
    losses = jnp.where(kept, losses, 0)
    if reduction != "mean":
        return _reduced(losses, reduction)
    return losses.sum() / jnp.maximum(kept.sum(), 1)


def frozen_where_ignored(logits: Array, labels: Array, ignore_index: int) -> Array:
    """The same logits. An ignored row gets a gradient of zero, and not zero times its NaN."""
    return jnp.where((labels != ignore_index)[..., None], logits, lax.stop_gradient(logits))


def _alike(name: str, first: ArrayLike, second: ArrayLike) -> tuple[Array, Array]:
    x, y = as_floats(first), as_floats(second)
    if x.shape != y.shape:
        raise ValueError(located(f"{name} needs equal shapes, not {x.shape} and {y.shape}."))
    return widen(x), widen(y)


def check_smoothing(label_smoothing: float) -> None:
    if not 0 <= label_smoothing <= 1:
        raise ValueError(located(f"label_smoothing must be from 0 to 1, not {label_smoothing}."))


def labelled(name: str, scores: ArrayLike, targets: ArrayLike) -> tuple[Array, Array]:
    """The checked operands of a classification loss, as floats of at least 32 bits and int32."""
    x, labels = widen(as_floats(scores)), as_array(targets)
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise TypeError(located(f"{name} needs integer class numbers, not {labels.type}."))
    if x.ndim == 0 or x.shape[:-1] != labels.shape:
        raise ValueError(
            located(
                f"{name} needs scores[..., classes] and targets[...] with the same leading axes, "
                f"not {x.shape} and {labels.shape}."
            )
        )
    return x, labels.astype(jnp.int32)


def _picked(scores: Array, labels: Array, ignore_index: int) -> Array:
    """The score of each row's class, and NaN for a class that does not exist."""
    check_index(jnp.where(labels == ignore_index, 0, labels), scores.shape[-1], wraps=False)
    picked = jnp.take_along_axis(scores, labels[..., None], -1, mode="fill")[..., 0]
    return jnp.where(labels < 0, math.nan, picked)


@eager_jit
def mse_loss(pred: ArrayLike, target: ArrayLike, reduction: str = "mean") -> Array:
    """The squared error. `reduction` is "mean", "sum" or "none"."""
    x, y = _alike("mse_loss", pred, target)
    return _reduced(jnp.square(x - y), reduction)


@eager_jit
def l1_loss(pred: ArrayLike, target: ArrayLike, reduction: str = "mean") -> Array:
    """The absolute error, whose derivative at 0 is 0. `reduction` is "mean", "sum" or "none"."""
    x, y = _alike("l1_loss", pred, target)
    return _reduced((x - y) * jnp.sign(x - y), reduction)


@eager_jit
def binary_cross_entropy_with_logits(
    logits: ArrayLike, targets: ArrayLike, reduction: str = "mean"
) -> Array:
    """`softplus(logits) - logits * targets` for targets from 0 to 1, without its cancellation."""
    x, y = _alike("binary_cross_entropy_with_logits", logits, targets)
    # An infinite logit on the side of its target has no loss, where the formula has 0 * inf.
    is_certain = jnp.isinf(x) & (y == (x > 0))
    x = jnp.where(is_certain, 0, x)
    return _reduced(jnp.where(is_certain, 0, y * softplus(-x) + (1 - y) * softplus(x)), reduction)


@eager_jit
def nll_loss(
    log_probs: ArrayLike, targets: ArrayLike, ignore_index: int = -100, reduction: str = "mean"
) -> Array:
    """Minus the log-probability of each target. Targets are treated as in `cross_entropy`."""
    x, labels = labelled("nll_loss", log_probs, targets)
    return reduced_over_kept(-_picked(x, labels, ignore_index), labels, ignore_index, reduction)


@eager_jit
def cross_entropy(
    logits: ArrayLike,
    targets: ArrayLike,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Array:
    """The cross entropy of `softmax(logits[..., classes])` and the class numbers `targets[...]`.

    Targets equal to `ignore_index` have no loss and no gradient, and the mean does not count them;
    if all are ignored, it is 0. Any other target that is out of range gives NaN.
    """
    check_smoothing(label_smoothing)
    x, labels = labelled("cross_entropy", logits, targets)
    # Both terms are relative to the largest logit. Adding that back would round a small loss away.
    top = finite_maximum(x, [x.ndim - 1])
    shifted = frozen_where_ignored(x, labels, ignore_index) - top[..., None]
    expected = _picked(x, labels, ignore_index) - top
    if label_smoothing:
        expected = (1 - label_smoothing) * expected + label_smoothing * shifted.mean(-1)
    total = jnp.exp(shifted).sum(-1)
    losses = jnp.log(jnp.where(total == 0, 1, total)) - expected  # An ignored row may be all -inf.
    return reduced_over_kept(losses, labels, ignore_index, reduction)


@eager_jit
def accuracy(logits: ArrayLike, targets: ArrayLike, ignore_index: int = -100) -> Array:
    """The fraction of rows whose largest logit is at their target, among those not ignored."""
    x, labels = labelled("accuracy", logits, targets)
    correct = (x.argmax(-1) == labels).astype(jnp.float32)
    return reduced_over_kept(correct, labels, ignore_index, "mean")
