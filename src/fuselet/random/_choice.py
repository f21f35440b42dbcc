"""Shuffling an array, and drawing from one."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from fuselet import lax
from fuselet import numpy as jnp
from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_axis, as_shape
from fuselet._core.choices import Resolution
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import promote_inexact, widen
from fuselet._primitives.sort import sort
from fuselet.random._continuous import gumbel, uniform
from fuselet.random._discrete import check_possible, randint
from fuselet.random._keys import random_bits, single_key, subkeys


@eager_jit
def _shuffled(key: ArrayLike, x: Array, axis: int) -> Array:
    """Sort by random words, often enough that no two elements are likely to tie in every round."""
    key = single_key(key)
    for _ in range(math.ceil(3 * math.log(max(x.size, 1)) / math.log(2**32 - 1))):
        key, subkey = subkeys(key, 2)
        _, x = sort([random_bits(subkey, x.shape, dtypes.uint32), x], axis)
    return x


@takes_out_sharding
def permutation(
    key: ArrayLike,
    x: int | ArrayLike,
    axis: int = 0,
    independent: bool = False,
    *,
    out_sharding: Any = None,
) -> Array:
    """An array, or `arange(x)`, shuffled along an axis; if `independent`, each slice separately."""
    x = as_array(x)
    x = x if x.ndim else jnp.arange(operator.index(x))
    axis = as_axis(axis, x.ndim)
    if independent or x.ndim == 1:
        return _shuffled(key, x, axis)
    return jnp.take(x, _shuffled(key, jnp.arange(x.shape[axis]), 0), axis)


@eager_jit
def _weighted(
    key: ArrayLike, p: ArrayLike, draws: int, replace: bool, mode: Resolution | None
) -> Array:
    # A running sum in a narrow float would stall, and never reach most positions.
    weights = widen(lax.stop_gradient(*promote_inexact(p)))
    if not replace:
        scores = gumbel(key, weights.shape, weights.dtype, mode) + jnp.log(weights)
        return lax.top_k(scores, draws)[1]
    # A parallel sum rounds each prefix differently, so it may rise even where a weight is zero.
    totals = lax.cummax(jnp.where(weights == 0, -math.inf, jnp.cumsum(weights)))
    return jnp.searchsorted(totals, totals[-1] * (1 - uniform(key, (draws,), totals.dtype)))


def choice(
    key: ArrayLike,
    a: int | ArrayLike,
    shape: Sequence[int] = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: Resolution | None = None,
) -> Array:
    """Draws from an axis of an array, or from `arange(a)`; in proportion to `p` if given."""
    a, shape, key = as_array(a), as_shape(shape), single_key(key)
    size, draws = a.shape[as_axis(axis, a.ndim)] if a.ndim else operator.index(a), math.prod(shape)
    if draws and (size <= 0 or (draws > size and not replace)):
        raise ValueError(located(f"cannot draw {draws} from {size} with replace={replace}."))
    if p is not None and as_array(p).shape != (size,):
        raise ValueError(located(f"`p` needs the shape ({size},), not {as_array(p).shape}."))
    if not draws:
        positions = jnp.zeros(0, int)
    elif p is not None:
        if not replace:
            check_possible(draws, as_array(p) != 0, 0)
        positions = _weighted(key, p, draws, replace, mode)
    else:
        positions = randint(key, (draws,), 0, size) if replace else permutation(key, size)[:draws]
    positions = jnp.reshape(jnp.astype(positions, int), shape)
    return jnp.take(a, positions, axis) if a.ndim else positions
