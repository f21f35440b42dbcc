"""Checking that the ranks' copies of an array are equal, when a program first takes them.

Nothing else would show it: ranks that start from other weights average their gradients, and go on
to train different models. Each array is boiled down to a weighted sum, and those are gathered.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

import fuselet.numpy as jnp
from fuselet import lax, random
from fuselet._api.jit import jit
from fuselet._api.spread import block_of, from_every_rank
from fuselet._core import config, dtypes
from fuselet._core.array import Array, Concrete
from fuselet._core.source import located
from fuselet._core.types import Shape

_SCRAMBLER = np.uint32(0x9E3779B1)
_ROUNDING = 1e-5  # Of an array's norm. Ranks may add the terms of a product in different orders.
# Of the largest norm. Training lets such rounding grow in the copies that no collective evens out.
_DRIFT = 0.1


@jit(inline=True)
def _digest(x: Array) -> tuple[Array, Array]:
    """A sum under scrambled weights, which is exact but for floats, and their norm."""
    x = random.key_data(x) if x.dtype is dtypes.key else x
    bits = jnp.full(x.shape, _SCRAMBLER)
    for axis in range(x.ndim):
        bits = (bits + lax.broadcasted_iota(jnp.uint32, x.shape, axis)) * _SCRAMBLER
        bits = (bits ^ (bits >> 15)) * _SCRAMBLER
    if x.dtype not in dtypes.FLOATS:
        return (x.astype(jnp.uint32) * (bits | 1)).sum(dtype=jnp.uint32), jnp.zeros(())
    x, weights = x.astype(jnp.float32), bits.astype(jnp.float32) / 2.0**31 - 1
    return (x * weights).sum(), jnp.sqrt((x * x).sum())


def _is_copied(x: Concrete) -> bool:
    sharding = x._device._sharding
    return sharding is None or any(sharding.mesh.shape[n] > 1 for n in sharding._copied_along)


def _gap(x: Concrete, sums: np.ndarray) -> float:
    """How far apart the sums are among ranks that should hold the same block."""
    if (sharding := x._device._sharding) is None:
        return float(np.ptp(sums))
    axes = tuple(map(sharding.mesh.axis_names.index, sharding._copied_along))
    return float(np.ptp(sums[sharding.mesh.devices], axes).max())


class Copies:
    """A check is a collective, so it goes by the arrays' types: one rank may compile alone."""

    def __init__(self) -> None:
        self.checked: set[Hashable] = set()  # Signatures of programs.
        self._shapes: set[Shape] = set()  # Arrays of these may have been trained.

    def check(self, arrays: Sequence[Concrete]) -> None:
        signature = tuple((x.type, x._device._sharding) for x in arrays)
        copied = list(filter(_is_copied, arrays))
        if not copied or signature in self.checked:
            return
        with config.override(debug_infs=False, debug_nans=False), np.errstate(invalid="ignore"):
            digests = [_digest(block_of(x)) for x in copied]
            own = np.array([[float(number) for number in digest] for digest in digests])
            sums, norms = from_every_rank(own.view(np.uint32)).view(np.float64).T
            largest = norms[np.isfinite(norms)].max(initial=0)
            for x, sums_of_x, norm in zip(copied, sums, norms.max(1), strict=True):
                if _gap(x, sums_of_x) > self._allowance(x, norm, largest):
                    raise ValueError(
                        located(
                            f"an array of type {x.type} differs between ranks that must hold the "
                            "same values, so they would train different models. Make parameters "
                            "from one seed, or load them on every rank. Pass every rank the same "
                            "batch or shard it, and derive a rank's own key from lax.axis_index."
                        )
                    )
        self.checked.add(signature)
        self._shapes.update(x.shape for x in copied)

    def _allowance(self, x: Concrete, norm: float, largest: float) -> float:
        if x.dtype not in dtypes.FLOATS:
            return 0
        if x.shape in self._shapes:
            return _DRIFT * largest
        return max(_ROUNDING, float(jnp.finfo(x.dtype).eps)) * norm
