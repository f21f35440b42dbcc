"""One linear layer for each expert, applied to rows that are grouped by expert."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fuselet import lax, random
from fuselet import numpy as jnp
from fuselet._api.custom import custom_jvp
from fuselet._api.eager_jit import eager_jit
from fuselet._api.vmap import vmap
from fuselet._composite.ragged import RaggedMatmul, Tiles, group_of_rows, spans_of
from fuselet._composite.take_rows import take, take_rows
from fuselet._core import dtypes, pytree
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.precision import is_exact
from fuselet._primitives.promotion import like, widen
from fuselet.layers._parallel import TensorParallel
from fuselet.layers._parameters import check_sizes, in_compute_dtype, weight_and_bias
from fuselet.nn.initializers import Initializer
from fuselet.quant import _context
from fuselet.quant._linear import project
from fuselet.quant._model import LinearBase, initial_weight
from fuselet.quant._state import ScalingState

_MIN_COLUMNS = 8  # The fewest columns that the grouped GEMM kernels take.
_TILE_ROWS = 128  # A multiple of every format's block height, so no block spans two groups.


@eager_jit
def _multiply(x: Array, weight: Array, spans: Array) -> Array:
    return RaggedMatmul(x.dtype, is_exact(None), transposed=True)(x, weight.astype(x.dtype), spans)


@custom_jvp
def _bias_of_rows(bias: Array, spans: Array, groups: Array) -> Array:
    return take(bias, groups)


@_bias_of_rows.defjvp
def _bias_of_rows_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """A matmul with ones, because a gather's gradient would add a group's rows atomically."""
    bias, spans, groups = primals
    ones = jnp.ones((len(groups), _MIN_COLUMNS), bias.dtype)
    matrices = jnp.pad(tangents[0][:, None], ((0, 0), (0, _MIN_COLUMNS - 1), (0, 0)))
    return _bias_of_rows(*primals), RaggedMatmul(bias.dtype, exact=True)(ones, matrices, spans)


@eager_jit
def _add_bias(y: Array, bias: Array, spans: Array, scale: Array | None) -> Array:
    groups = group_of_rows(spans, len(y))
    rows = _bias_of_rows(bias.astype(y.dtype), spans, groups)
    if scale is None:
        return y + rows
    return like(widen(y) + widen(rows) * jnp.where(groups < 0, 0, widen(scale))[:, None], y)


def _state_of_tiles(state: ScalingState, groups: Array) -> ScalingState:
    own = pytree.tree_map(lambda x: x[groups], state)
    keys = None if own.key is None else vmap(random.fold_in)(own.key, jnp.arange(len(groups)))
    return ScalingState(own.multiplier, own.amax_history, own.observed, keys, state.recipe)


class GroupedLinear(LinearBase):
    """A grouped GEMM: each consecutive group of rows of `x[T, in]` times its `weight[g, out, in]`.

    `group_sizes` may be traced and may hold zeros. Rows after the last group give zeros. Each row's
    bias is multiplied by its `bias_scale`. Under `autocast`, no two groups share a scale.
    `parallel` shards every group's matrix over the ranks of a `shard_map`, as it does a `Linear`'s.
    """

    weight: Any
    bias: Array | None

    def __init__(
        self,
        num_groups: int,
        in_features: int,
        out_features: int,
        use_bias: bool = True,
        *,
        weight_init: Initializer | None = None,
        parallel: TensorParallel | None = None,
        dtype: DTypeLike = jnp.float32,
        key: Array,
    ) -> None:
        check_sizes(num_groups=num_groups, in_features=in_features, out_features=out_features)

        def draw(key: Array) -> tuple[Array, Array | None]:
            return weight_and_bias((out_features, in_features), use_bias, weight_init, dtype, key)

        weight, self.bias = vmap(draw)(random.split(key, num_groups))
        self.weight = initial_weight(weight)
        if parallel is not None:
            if parallel.overlap:
                raise ValueError(
                    located("a GroupedLinear cannot overlap: a chunk would cut groups.")
                )
            self.parallel = parallel

    def __call__(
        self, x: ArrayLike, group_sizes: ArrayLike, bias_scale: ArrayLike | None = None
    ) -> Array:
        x, sizes = in_compute_dtype(self, x), jnp.asarray(group_sizes)
        scale = None if bias_scale is None else as_array(bias_scale)
        how: TensorParallel | None = getattr(self, "parallel", None)
        if how and how.mode == "column" and how.sequence_parallel:
            x = lax.all_gather(x, how.axis_name, tiled=True)
        self._check(x, sizes, scale)
        spans, now = spans_of(sizes, len(x)), _context.current()
        if not len(x):
            y = jnp.zeros((0, self.weight.shape[1]), x.dtype)
        elif isinstance(self.weight, Array) and now.recipe is None and not now.calibrating:
            y = _multiply(x, self.weight, spans)
        else:
            y = self._quantised(x, Tiles(spans, len(x), _TILE_ROWS))
        if how and how.mode == "row":
            if how.sequence_parallel:
                return self._scattered(y, spans, scale, how.axis_name)
            y = lax.psum(y, how.axis_name)
        return y if self.bias is None else _add_bias(y, self.bias, spans, scale)

    def _scattered(self, y: Array, spans: Array, scale: Array | None, axis_name: str) -> Array:
        """This rank's rows of the sum of all ranks' products, with their biases."""
        own: Array = lax.psum_scatter(y, axis_name, tiled=True)
        if self.bias is None:
            return own
        start = lax.axis_index(axis_name) * len(own)
        scale = None if scale is None else lax.dynamic_slice_in_dim(scale, start, len(own))
        return _add_bias(own, self.bias, jnp.clip(spans - start, 0, len(own)), scale)

    def _check(self, x: Array, sizes: Array, scale: Array | None) -> None:
        groups, _, features = self.weight.shape
        if x.ndim != 2 or x.shape[1] != features:
            raise ValueError(located(f"this layer takes rows of {features} values, not {x.type}."))
        if sizes.shape != (groups,) or sizes.dtype not in dtypes.INTEGERS:
            raise ValueError(located(f"group_sizes must be {groups} integers, not {sizes.type}."))
        if scale is not None and self.bias is None:
            raise ValueError(located("this layer has no bias for bias_scale to multiply."))
        if scale is not None and scale.shape != x.shape[:1]:
            raise ValueError(located(f"bias_scale must be {len(x)} numbers, not {scale.type}."))

    def _quantised(self, x: Array, tiles: Tiles) -> Array:
        """Each tile of rows is the input of a `quant.linear` with its group's weight and state."""
        groups = jnp.minimum(tiles.groups, self.weight.shape[0] - 1)
        sources, slots, state = tiles.sources(), tiles.slots(), getattr(self, "scaling", None)
        weights, copies = pytree.tree_map(
            lambda stack: take(stack, groups), (self.weight, getattr(self, "copies", None))
        )
        y = vmap(lambda x, weight, state, copies: project(x, weight, None, None, state, copies))(
            take_rows(x, sources, slots[:, None]),
            weights,
            None if state is None else _state_of_tiles(state, groups),
            copies,
        )
        flat = y.reshape(math.prod(y.shape[:2]), y.shape[2])
        return take_rows(flat, slots, sources.reshape(-1, 1))
