"""Gradient clipping by the global norm."""

from __future__ import annotations

from typing import Any, TypeVar

from fuselet import numpy as jnp
from fuselet import tree
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.complex import parts
from fuselet.optim._base import GradientTransformation, stateless
from fuselet.optim._leaves import map_trainable, map_updates, scalar_dtype

_Tree = TypeVar("_Tree")


def _norm_in_units(updates: Any) -> tuple[Array, Array]:
    """The norm as a multiple of a power of two, and that unit. It is 1 unless the squares overflow.

    One pass over a leaf takes both sums of squares, where scaling by its maximum would need two.
    """
    dtype = scalar_dtype(updates)
    large = 2.0 ** (jnp.finfo(dtype).maxexp * 3 // 4)
    leaves = tree.leaves(map_trainable(lambda x: x, updates, frozen=lambda _: None))
    plain = shrunk = jnp.zeros((), dtype)
    for part in (part for leaf in leaves for part in parts(jnp.asarray(leaf))):
        x = jnp.asarray(part, dtype)
        plain += jnp.square(x).sum()
        shrunk += jnp.square(x * (1 / large)).sum()
    fits = jnp.isfinite(plain)
    return jnp.sqrt(jnp.where(fits, plain, shrunk)), jnp.where(fits, jnp.ones_like(plain), large)


def global_norm(updates: Any) -> Array:
    """The Euclidean norm of all the trained leaves of a tree, in at least float32."""
    norm, unit = _norm_in_units(updates)
    return norm * unit


def clip_grad_norm(grads: _Tree, max_norm: ArrayLike) -> tuple[_Tree, Array]:
    """The gradients, scaled down if their global norm exceeds `max_norm`, and that norm."""
    if isinstance(max_norm, int | float) and not max_norm > 0:
        raise ValueError(located(f"max_norm must be positive, not {max_norm}."))
    norm, unit = _norm_in_units(grads)
    scale = jnp.where(norm * unit <= max_norm, 1, max_norm / norm / unit)
    return map_updates(lambda g: g * jnp.asarray(scale, jnp.result_type(g)), grads), norm * unit


def clip_by_global_norm(max_norm: ArrayLike) -> GradientTransformation:
    """`clip_grad_norm` as a transformation, to put first in a chain."""
    return stateless(lambda updates, params: clip_grad_norm(updates, max_norm)[0])
