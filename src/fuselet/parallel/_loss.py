"""Vocabulary-parallel cross entropy: the logits are sharded by class, and never gathered."""

from __future__ import annotations

import math
from collections.abc import Hashable

from fuselet import lax, nn
from fuselet import numpy as jnp
from fuselet._core.array import Array
from fuselet._core.choices import Reduction
from fuselet._core.typing import ArrayLike
from fuselet.nn._losses import check_smoothing, frozen_where_ignored, labelled, reduced_over_kept


def cross_entropy(
    logits: ArrayLike,
    targets: ArrayLike,
    label_smoothing: float = 0.0,
    reduce_loss: bool = False,
    axis_name: Hashable = None,
    ignore_index: int = -100,
) -> Array:
    """`nn.cross_entropy` where each rank has an equal, consecutive slice of the classes' logits.

    `targets` number all the classes. It gives each token's loss, or with `reduce_loss` their mean.
    """
    reduction: Reduction = "mean" if reduce_loss else "none"
    if axis_name is None:
        return nn.cross_entropy(logits, targets, label_smoothing, ignore_index, reduction)
    check_smoothing(label_smoothing)
    x, labels = labelled("cross_entropy", logits, targets)
    x = frozen_where_ignored(x, labels, ignore_index)
    own, classes = x.shape[-1], x.shape[-1] * lax.axis_size(axis_name)
    shifted = x - lax.pmax(lax.stop_gradient(x).max(-1, keepdims=True), axis_name)
    is_target = labels[..., None] - lax.axis_index(axis_name) * own == jnp.arange(own)
    expected = jnp.where(is_target, shifted, 0).sum(-1)
    if label_smoothing:
        expected = (1 - label_smoothing) * expected + label_smoothing / classes * shifted.sum(-1)
    total, expected = lax.psum((jnp.exp(shifted).sum(-1), expected), axis_name)
    losses = jnp.where((labels >= 0) & (labels < classes), jnp.log(total) - expected, math.nan)
    return reduced_over_kept(losses, labels, ignore_index, reduction)
