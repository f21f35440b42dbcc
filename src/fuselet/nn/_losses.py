"""Losses. They compute in at least float32 and return that. Classes lie along the last axis."""

from __future__ import annotations

import math

from fuselet import lax
from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._control.callback import check_index
from fuselet._core.array import Array, as_array
from fuselet._core.choices import Reduction
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import widen
from fuselet.lax._softmax import finite_maximum, log_softmax
from fuselet.nn._activations import softplus
from fuselet.nn._linear import as_floats, parameter


def _reduced(losses: Array, reduction: Reduction) -> Array:
    one_of("a loss", "reduction", reduction, Reduction)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def reduced_over_kept(
    losses: Array,
    labels: Array,
    ignore_index: int,
    reduction: Reduction,
    shares: Array | None = None,
) -> Array:
    """As `_reduced`, without the rows whose label is `ignore_index`.

    A row counts towards the mean's divisor with its share, which is 1 by default.
    """
    kept = labels != ignore_index
    losses = jnp.where(kept, losses, 0)
    if reduction != "mean":
        return _reduced(losses, reduction)
    if shares is None:
        return losses.sum() / jnp.maximum(kept.sum(), 1)
    total = jnp.where(kept, shares, 0).sum()
    return losses.sum() / jnp.where(total == 0, 1, total)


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


def _weighted(losses: Array, shares: Array) -> Array:
    """The product, in which a class without a share has no loss even if its logit is -inf."""
    return jnp.where((shares == 0) & jnp.isinf(losses), 0, losses) * shares


def _class_weights(weight: ArrayLike, scores: Array) -> Array:
    return parameter("weight", weight, scores.shape[-1:], scores)


def _shares(weight: ArrayLike, scores: Array, labels: Array) -> Array:
    """The weight of each row's class."""
    return jnp.take(_class_weights(weight, scores), labels, mode="clip")


def _soft_cross_entropy(
    logits: ArrayLike, targets: ArrayLike, smoothing: float, weight: ArrayLike | None
) -> Array:
    x, shares = _alike("cross_entropy with probabilities as targets", logits, targets)
    shares = (1 - smoothing) * shares + smoothing / x.shape[-1]
    shares = shares if weight is None else shares * _class_weights(weight, x)
    return _weighted(-log_softmax(x), shares).sum(-1)


@eager_jit
def mse_loss(pred: ArrayLike, target: ArrayLike, reduction: Reduction = "mean") -> Array:
    """The squared error. `reduction` is "mean", "sum" or "none"."""
    x, y = _alike("mse_loss", pred, target)
    return _reduced(jnp.square(x - y), reduction)


@eager_jit
def l1_loss(pred: ArrayLike, target: ArrayLike, reduction: Reduction = "mean") -> Array:
    """The absolute error, whose derivative at 0 is 0. `reduction` is "mean", "sum" or "none"."""
    x, y = _alike("l1_loss", pred, target)
    return _reduced((x - y) * jnp.sign(x - y), reduction)


@eager_jit
def binary_cross_entropy_with_logits(
    logits: ArrayLike, targets: ArrayLike, reduction: Reduction = "mean"
) -> Array:
    """`softplus(logits) - logits * targets` for targets from 0 to 1, without its cancellation."""
    x, y = _alike("binary_cross_entropy_with_logits", logits, targets)
    # An infinite logit on the side of its target has no loss, where the formula has 0 * inf.
    is_certain = jnp.isinf(x) & (y == (x > 0))
    x = jnp.where(is_certain, 0, x)
    return _reduced(jnp.where(is_certain, 0, y * softplus(-x) + (1 - y) * softplus(x)), reduction)


@eager_jit
def nll_loss(
    log_probs: ArrayLike,
    targets: ArrayLike,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    *,
    weight: ArrayLike | None = None,
) -> Array:
    """Minus the log-probability of each target. The other arguments are `cross_entropy`'s."""
    x, labels = labelled("nll_loss", log_probs, targets)
    losses, shares = -_picked(x, labels, ignore_index), None
    if weight is not None:
        shares = _shares(weight, x, labels)
        losses = _weighted(jnp.where(labels == ignore_index, 0, losses), shares)
    return reduced_over_kept(losses, labels, ignore_index, reduction, shares)


@eager_jit
def cross_entropy(
    logits: ArrayLike,
    targets: ArrayLike,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    *,
    weight: ArrayLike | None = None,
) -> Array:
    """The cross entropy of `softmax(logits[..., classes])` and the class numbers `targets[...]`.

    Targets equal to `ignore_index` have no loss and no gradient, and the mean does not count them;
    if all are ignored, it is 0. Any other target that is out of range gives NaN.

    `weight[classes]` scales each class's loss, and the mean then divides by the targets' total
    weight. Float targets of the logits' shape are probabilities, and their mean is over the rows.
    """
    check_smoothing(label_smoothing)
    logits, targets = as_array(logits), as_array(targets)
    if targets.ndim == logits.ndim > 0 and jnp.issubdtype(targets.dtype, jnp.floating):
        return _reduced(_soft_cross_entropy(logits, targets, label_smoothing, weight), reduction)
    x, labels = labelled("cross_entropy", logits, targets)
    # Both terms are relative to the largest logit. Adding that back would round a small loss away.
    top = finite_maximum(x, [x.ndim - 1])
    shifted = frozen_where_ignored(x, labels, ignore_index) - top[..., None]
    expected = _picked(x, labels, ignore_index) - top
    if label_smoothing and weight is None:
        expected = (1 - label_smoothing) * expected + label_smoothing * shifted.mean(-1)
    total = jnp.exp(shifted).sum(-1)
    log_total = jnp.log(jnp.where(total == 0, 1, total))  # An ignored row may be all -inf.
    if weight is None:
        return reduced_over_kept(log_total - expected, labels, ignore_index, reduction)
    kept, shares = labels != ignore_index, _shares(weight, x, labels)
    losses = _weighted(jnp.where(kept, log_total - expected, 0), (1 - label_smoothing) * shares)
    if label_smoothing:
        each = jnp.where(kept[..., None], log_total[..., None] - shifted, 0)
        losses += label_smoothing * _weighted(each, _class_weights(weight, x)).mean(-1)
    return reduced_over_kept(losses, labels, ignore_index, reduction, shares)


@eager_jit
def accuracy(logits: ArrayLike, targets: ArrayLike, ignore_index: int = -100) -> Array:
    """The fraction of rows whose largest logit is at their target, among those not ignored."""
    x, labels = labelled("accuracy", logits, targets)
    correct = (x.argmax(-1) == labels).astype(jnp.float32)
    return reduced_over_kept(correct, labels, ignore_index, "mean")
