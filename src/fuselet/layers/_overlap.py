"""Overlapping a matmul with a collective, by sending one chunk while multiplying another.

The all-gather and the reduce-scatter form are each other's transposes, so the backward pass
overlaps in the same way.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fuselet import lax, quant
from fuselet import numpy as jnp
from fuselet._api.custom import custom_jvp
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.choices import OverlapFormat, OverlapMethod
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.packing import largest
from fuselet._primitives.promotion import like, widen
from fuselet._spmd.collectives import AllGather, AllToAll, NamedAxis, Permute, SumScatter
from fuselet._spmd.shards import cut, joined
from fuselet.lax._parallel import named_axes
from fuselet.layers._parameters import check_sizes

Function = Callable[[Array], Array]

_SPLITS = 4


@dataclass(frozen=True)
class Overlap:
    """How to overlap a collective with a matmul: a ring exchange, or a `num_splits` pipeline.

    With `quantization="fp8"`, the forward pass sends FP8 with a scale for each token.
    """

    method: OverlapMethod = "ring_exchange"
    num_splits: int | None = None
    quantization: OverlapFormat = "none"

    def __post_init__(self) -> None:
        one_of("Overlap", "method", self.method, OverlapMethod)
        one_of("Overlap", "quantization", self.quantization, OverlapFormat)
        if self.num_splits is not None:
            one_of("Overlap with `num_splits`", "method", self.method, ("pipeline",))
            check_sizes(num_splits=self.num_splits)

    def _send(self, move: Function, x: Array) -> Callable[[], Array]:
        """Start a collective that only moves values. Calling the result waits for them."""
        if self.quantization == "none":
            moved = move(x)
            return lambda: moved
        wide = widen(lax.stop_gradient(x))
        amax = jnp.abs(wide).max(-1, keepdims=True)
        scale = jnp.where(amax > 0, amax / largest(dtypes.float8_e4m3fn), 1)
        arrived = move((wide / scale).astype(jnp.float8_e4m3fn)), move(scale)

        @custom_jvp
        def decoded(x: Array, codes: Array, scale: Array) -> Array:
            return like(codes.astype(scale.dtype) * scale, x)

        decoded.defjvp(lambda primals, tangents: (decoded(*primals), move(tangents[0])))
        return lambda: decoded(x, *arrived)


def _chunks(x: Array, count: int, what: str) -> Array:
    if x.ndim < 2 or x.shape[-2] % count:
        problem = f"the tokens of {x.type}, along axis -2, do not divide over {count} {what}."
        raise ValueError(located(problem))
    return cut(x, x.ndim - 2, count)


def _to_next(axis: NamedAxis) -> Function:
    return Permute(axis, tuple((rank, (rank + 1) % axis.size) for rank in range(axis.size)))


def gather_then_matmul(matmul: Function, x: Array, name: str, overlap: Overlap | None) -> Array:
    """`matmul` applied to the tokens of all ranks: an all-gather, and then a matmul."""
    (axis,) = named_axes(name)
    if overlap is None:
        return matmul(lax.all_gather(x, name, axis=-2, tiled=True))
    if overlap.method == "pipeline":
        parts = _chunks(x, overlap.num_splits or _SPLITS, "splits")
        in_flight = [overlap._send(AllGather(axis), part) for part in parts]
        return joined(jnp.concatenate([matmul(got()) for got in in_flight], -2), x.ndim - 2)
    results = []
    for _ in range(axis.size - 1):
        receive = overlap._send(_to_next(axis), x)
        results.append(matmul(x))
        x = receive()
    hops = (lax.axis_index(name) - jnp.arange(axis.size)) % axis.size
    stacked = jnp.stack([*results, matmul(x)])
    return joined(stacked.at[hops].get(mode="promise_in_bounds", unique_indices=True), x.ndim - 2)


def matmul_then_scatter(matmul: Function, x: Array, name: str, overlap: Overlap | None) -> Array:
    """This rank's tokens of `matmul` summed over ranks: a matmul, and then a reduce-scatter."""
    (axis,) = named_axes(name)
    if overlap is None:
        block: Array = lax.psum_scatter(matmul(x), name, scatter_dimension=-2, tiled=True)
        return block
    chunks = _chunks(x, axis.size, f"ranks of the axis {name!r}")
    if overlap.method == "pipeline":
        parts = _chunks(chunks, overlap.num_splits or _SPLITS, "splits")
        if overlap.quantization == "none":
            return jnp.concatenate([SumScatter(axis)(matmul(part)) for part in parts], -2)
        in_flight = [overlap._send(AllToAll(axis), matmul(part)) for part in parts]
        return jnp.concatenate([got().sum(0) for got in in_flight], -2)
    rank = lax.axis_index(name)

    def term(hop: int) -> Array:
        owner = (rank - hop - 1) % axis.size
        return matmul(lax.dynamic_index_in_dim(chunks, owner, keepdims=False))

    total = term(0)
    for hop in range(1, axis.size):
        receive = overlap._send(_to_next(axis), total)
        # Without the barrier the sum would fuse into the GEMM, which would wait for the message.
        total = lax.optimization_barrier(term(hop)) + receive()
    return total


def all_gather_matmul(
    x: ArrayLike, w: Any, axis_name: str, overlap: Overlap | None = None
) -> Array:
    """`x @ w.T` for the tokens of all ranks, joined along axis -2. It follows `autocast`."""
    return gather_then_matmul(lambda rows: quant.linear(rows, w), as_array(x), axis_name, overlap)


def matmul_reduce_scatter(
    x: ArrayLike, w: Any, axis_name: str, overlap: Overlap | None = None
) -> Array:
    """This rank's tokens, along axis -2, of `x @ w.T` summed over ranks. It follows `autocast`."""
    return matmul_then_scatter(lambda rows: quant.linear(rows, w), as_array(x), axis_name, overlap)
