"""Checking that replicated arrays are equal on all ranks, when a program first takes them.

Nothing else would show a difference: ranks that start from different weights would average their
gradients and train different models. Each array is reduced to a checksum, and those are gathered.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import compress
from types import UnionType

import numpy as np

import fuselet.numpy as jnp
from fuselet import lax, random
from fuselet._api.jit import jit
from fuselet._api.mesh_device import from_every_rank
from fuselet._control.call import inlined
from fuselet._control.macro import holds
from fuselet._core import config, dtypes
from fuselet._core.array import Array, Concrete, block_of
from fuselet._core.program import Program, Variable
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._spmd.collectives import Collective
from fuselet._spmd.shards import Global, Local
from fuselet._transforms.edit import variables

_SCRAMBLER = np.uint32(0x9E3779B1)
_ROUNDING = 1e-5  # Relative to an array's norm. Ranks may sum a matmul in different orders.
# Relative to the largest norm. Rounding grows during training where no collective averages it out.
_DRIFT = 0.1


@jit(inline=True)
def _digest(x: Array) -> tuple[Array, Array]:
    """A checksum with hashed weights, which is exact except for floats, and the norm of floats."""
    x = random.key_data(x) if x.dtype is dtypes.key else x
    bits = jnp.full(x.shape, _SCRAMBLER)
    for axis in range(x.ndim):
        bits = (bits + lax.broadcasted_iota(jnp.uint32, x.shape, axis)) * _SCRAMBLER
        bits = (bits ^ (bits >> 15)) * _SCRAMBLER
    if x.dtype not in dtypes.INEXACT:
        return (x.astype(jnp.uint32) * (bits | 1)).sum(dtype=jnp.uint32), jnp.zeros(())
    x, weights = x.astype(jnp.float32), bits.astype(jnp.float32) / 2.0**31 - 1
    return (x * weights).sum(), jnp.sqrt((x * x).sum())


def _reaching(program: Program, goal: type | UnionType, obstacle: type) -> set[Variable]:
    """The inputs that may reach one kind of primitive without passing through another."""
    found: set[Variable] = set()
    for primitive, inputs, outputs, _ in reversed(program.equations):
        leads_on = not (found.isdisjoint(outputs) or isinstance(primitive, obstacle))
        within = any(_reaching(body, goal, obstacle) for body in primitive.programs)
        if isinstance(primitive, goal) or leads_on or within:
            found.update(variables(inputs))
    return found.intersection(program.inputs)


def _whole_inputs(program: Program) -> list[bool]:
    """Which inputs are whole arrays. A pullback of `shard_map` also takes each rank's residuals."""
    program = inlined(program)
    is_mapped = holds(program, Global) or holds(program, Collective)
    whole = _reaching(program, Local, Global) if is_mapped else set(program.inputs)
    whole -= _reaching(program, Collective | Global, Local)
    return [variable in whole for variable in program.inputs]


def _is_copied(x: Concrete) -> bool:
    sharding = x._device._sharding
    return sharding is None or any(sharding.mesh.shape[n] > 1 for n in sharding._copied_along)


def _gap(x: Concrete, sums: np.ndarray) -> float:
    """How far apart the sums are among ranks that should hold the same block."""
    if (sharding := x._device._sharding) is None:
        return float(np.ptp(sums))
    axes = tuple(map(sharding.mesh.axis_names.index, sharding._copied_along))
    return float(np.ptp(sums[sharding.mesh._ranks], axes).max())


class Copies:
    """A check is a collective. It is keyed by the arrays' types, since a rank may compile alone."""

    def __init__(self) -> None:
        self.checked: set[Hashable] = set()  # Signatures of programs.
        self._shapes: set[Shape] = set()  # Arrays of these may have been trained.

    def check(self, arrays: Sequence[Concrete], program: Program) -> None:
        """Compare the arguments of a program that needs other ranks."""
        signature = tuple((x.type, x._device._sharding) for x in arrays)
        if signature in self.checked:
            return
        if copied := list(filter(_is_copied, compress(arrays, _whole_inputs(program)))):
            self._compare(copied)
        self.checked.add(signature)
        self._shapes.update(x.shape for x in copied)

    def _compare(self, copied: Sequence[Concrete]) -> None:
        with config.override(debug_infs=False, debug_nans=False), np.errstate(invalid="ignore"):
            digests = [_digest(block_of(x)) for x in copied]
            own = np.array([[float(number) for number in digest] for digest in digests])
            sums, norms = from_every_rank(own).T
            gaps = list(map(_gap, copied, sums))
        largest = norms[np.isfinite(norms)].max(initial=0)
        for x, gap, norm in zip(copied, gaps, norms.max(1), strict=True):
            if gap > self._allowance(x, norm, largest):
                raise ValueError(
                    located(
                        f"an array of type {x.type} differs between ranks that must hold the same "
                        "values, so they would train different models. Make parameters from one "
                        "seed, or load them on every rank. Pass every rank the same batch or shard "
                        "it, and derive a rank's own key from lax.axis_index."
                    )
                )

    def _allowance(self, x: Concrete, norm: float, largest: float) -> float:
        if x.dtype not in dtypes.INEXACT:
            return 0
        if x.shape in self._shapes:
            return _DRIFT * largest
        return max(_ROUNDING, float(jnp.finfo(x.dtype).eps)) * norm
