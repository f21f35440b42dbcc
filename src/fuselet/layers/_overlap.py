"""A product and a collective cut into chunks, so that one chunk travels while another multiplies.

Each transposes into the other, so the backward pass overlaps in the same way.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fuselet import lax, quant
from fuselet import numpy as jnp
from fuselet._api.custom import custom_jvp
from fuselet._core.array import Array, as_array
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import like, widen
from fuselet._spmd.collectives import AllGather, AllToAll, NamedAxis, Permute, SumScatter
from fuselet._spmd.shards import cut, joined
from fuselet.lax._parallel import named_axes
from fuselet.layers._parameters import check_sizes

Function = Callable[[Array], Array]

_SPLITS = 4
_LARGEST_FP8 = 448.0


@dataclass(frozen=True)
class Overlap:
    """How to overlap: pass chunks round a ring, or run `num_splits` collectives in a pipeline.

    With `quantization="fp8"`, the forward pass sends FP8 with a scale for each token.
    """

    method: str = "ring_exchange"
    num_splits: int | None = None
    quantization: str = "none"

    def __post_init__(self) -> None:
        one_of("Overlap", "method", self.method, ("ring_exchange", "pipeline"))
        one_of("Overlap", "quantization", self.quantization, ("none", "fp8"))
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
        scale = jnp.where(amax > 0, amax / _LARGEST_FP8, 1)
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


def gathered_product(product: Function, x: Array, name: str, overlap: Overlap | None) -> Array:
    """`product` of all ranks' tokens."""
    (axis,) = named_axes(name)
    if overlap is None:
        return product(lax.all_gather(x, name, axis=-2, tiled=True))
    if overlap.method == "pipeline":
        parts = _chunks(x, overlap.num_splits or _SPLITS, "splits")
        travelling = [overlap._send(AllGather(axis), part) for part in parts]
        return joined(jnp.concatenate([product(got()) for got in travelling], -2), x.ndim - 2)
    products = []
    for _ in range(axis.size - 1):
        receive = overlap._send(_to_next(axis), x)
        products.append(product(x))
        x = receive()
    hops = (lax.axis_index(name) - jnp.arange(axis.size)) % axis.size
    results = jnp.stack([*products, product(x)])
    return joined(results.at[hops].get(mode="promise_in_bounds", unique_indices=True), x.ndim - 2)


def scattered_product(product: Function, x: Array, name: str, overlap: Overlap | None) -> Array:
    """This rank's tokens of the sum over all ranks of `product`."""
    (axis,) = named_axes(name)
    if overlap is None:
        block: Array = lax.psum_scatter(product(x), name, scatter_dimension=-2, tiled=True)
        return block
    chunks = _chunks(x, axis.size, f"ranks of the axis {name!r}")
    if overlap.method == "pipeline":
        parts = _chunks(chunks, overlap.num_splits or _SPLITS, "splits")
        if overlap.quantization == "none":
            return jnp.concatenate([SumScatter(axis)(product(part)) for part in parts], -2)
        travelling = [overlap._send(AllToAll(axis), product(part)) for part in parts]
        return jnp.concatenate([got().sum(0) for got in travelling], -2)
    rank = lax.axis_index(name)

    def term(hop: int) -> Array:
        owner = (rank - hop - 1) % axis.size
        return product(lax.dynamic_index_in_dim(chunks, owner, keepdims=False))

    total = term(0)
    for hop in range(1, axis.size):
        receive = overlap._send(_to_next(axis), total)
        # The barrier keeps the sum out of the product, which would then wait for the message.
        total = lax.optimization_barrier(term(hop)) + receive()
    return total


def all_gather_matmul(
    x: ArrayLike, w: Any, axis_name: str, overlap: Overlap | None = None
) -> Array:
    """`x @ w.T` for the tokens of all ranks, joined along axis -2. It follows `autocast`."""
    return gathered_product(lambda rows: quant.linear(rows, w), as_array(x), axis_name, overlap)


def matmul_reduce_scatter(
    x: ArrayLike, w: Any, axis_name: str, overlap: Overlap | None = None
) -> Array:
    """This rank's tokens, along axis -2, of `x @ w.T` summed over ranks. It follows `autocast`."""
    return scattered_product(lambda rows: quant.linear(rows, w), as_array(x), axis_name, overlap)
