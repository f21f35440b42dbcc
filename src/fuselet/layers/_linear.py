"""Linear, bias and embedding layers, and the low-rank adapter of a linear one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Generic, Literal, overload

from fuselet import lax, nn, quant, random
from fuselet import numpy as jnp
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._fused import Parts, by_part, interleaved
from fuselet._module import Module, field
from fuselet._primitives.promotion import like, widen
from fuselet.layers._flags import WithBias
from fuselet.layers._parallel import TensorParallel, parallel_linear
from fuselet.layers._parameters import check_sizes, in_compute_dtype, weight_and_bias
from fuselet.nn._linear import as_floats, padding_row, parameter
from fuselet.nn.initializers import Initializer


class LoRA(Module):
    """A low-rank adapter, `scale * x @ a.T @ b.T`, which `add_lora` puts in a `Linear`'s `lora`."""

    a: Array
    b: Array
    scale: float

    def __init__(
        self,
        in_features: int,
        out_features: int,
        rank: int = 8,
        alpha: float | None = None,
        *,
        key: Array,
    ) -> None:
        self.a, _ = weight_and_bias((rank, in_features), False, None, jnp.float32, key)
        self.b = jnp.zeros((out_features, rank), jnp.float32)
        self.scale = 1.0 if alpha is None else alpha / rank

    def __call__(self, x: ArrayLike) -> Array:
        return nn.linear(nn.linear(x, self.a), self.scale * self.b)


class Linear(quant.LinearBase, Generic[WithBias]):
    """`x @ weight.T + bias`, with `weight[out_features, in_features]`. It follows `autocast`.

    With `return_bias`, a call returns `x @ weight.T` and the bias separately. `split` names
    consecutive slices of the outputs, such as `{"q": 64, "k": 16, "v": 16}`, for `part`. `parallel`
    shards the layer over the ranks of a `shard_map`, for tensor parallelism.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import layers, random
    >>> layers.Linear(8, 3, key=random.key(0))(jnp.ones((5, 8))).shape
    (5, 3)
    """

    bias: Array | None
    return_bias: bool = field(static=True)
    split: tuple[tuple[str, int], ...] | None = field(static=True)

    def __init__(
        self,
        in_features: int,
        out_features: int,
        use_bias: bool = True,
        *,
        weight_init: Initializer | None = None,
        return_bias: WithBias = False,  # type: ignore[assignment]
        split: Mapping[str, int] | None = None,
        parallel: TensorParallel | None = None,
        dtype: DTypeLike = jnp.float32,
        key: Array,
    ) -> None:
        check_sizes(in_features=in_features, out_features=out_features, **(split or {}))
        if split is not None and sum(split.values()) != out_features:
            raise ValueError(located(f"the sizes in {split=} must add up to {out_features}."))
        shape = out_features, in_features
        weight, self.bias = weight_and_bias(shape, use_bias, weight_init, dtype, key)
        self.weight = quant.initial_weight(weight)
        self.return_bias = return_bias
        self.split = None if split is None else tuple(split.items())
        if parallel is not None:
            sizes = list((split or {}).values()) if parallel.mode == "column" else []
            parts = tuple(size // math.gcd(*sizes) for size in sizes)
            self.weight, self.bias = interleaved(self.weight, parts), interleaved(self.bias, parts)
            self.parallel = replace(parallel, _parts=parts)

    @property
    def in_features(self) -> int:
        """The size of an input's last axis."""
        return self.weight.shape[-1]

    @property
    def out_features(self) -> int:
        """The size of a result's last axis."""
        return self.weight.shape[-2]

    @property
    def _row_orders(self) -> dict[str, Parts]:
        parts = self.parallel._parts if hasattr(self, "parallel") else ()
        return dict.fromkeys(["weight", "bias", "copies"], parts) if len(parts) > 1 else {}

    def part(self, name: str) -> tuple[Array, Array | None]:
        """The weight and the bias of one of the slices that `split` names."""
        parts = self._row_orders.get("weight", ())
        start, weight, bias = 0, by_part(self._whole_weight(), parts), by_part(self.bias, parts)
        for other, size in self.split or ():
            if other == name:
                rows = slice(start, start + size)
                return weight[rows], None if bias is None else bias[rows]
            start += size
        raise KeyError(located(f"this Linear has no part {name!r}: its split is {self.split}."))

    def _whole_weight(self) -> Array:
        """The weight as an array, with its adapter's share."""
        is_quantized = isinstance(self.weight, quant.QuantizedArray)
        weight: Array = self.weight.dequantize() if is_quantized else self.weight
        if (lora := self._adapter) is None:
            return weight
        change = jnp.matmul(lora.scale * lora.b, lora.a, precision="highest")
        return (widen(weight) + change).astype(weight.dtype)

    @property
    def _adapter(self) -> LoRA | None:
        lora: LoRA | None = getattr(self, "lora", None)
        if lora is not None and hasattr(self, "parallel"):
            advice = "Call merge_lora before tensor_parallel, or train with data_parallel."
            raise ValueError(located(f"a tensor-parallel Linear takes no LoRA. {advice}"))
        return lora

    @overload
    def __call__(self: Linear[Literal[False]], x: ArrayLike) -> Array: ...
    @overload
    def __call__(self: Linear[Literal[True]], x: ArrayLike) -> tuple[Array, Any]: ...
    @overload
    def __call__(self, x: ArrayLike) -> Any: ...
    def __call__(self, x: ArrayLike) -> Any:
        x, lora = in_compute_dtype(self, x), self._adapter
        if hasattr(self, "parallel"):
            y, bias = parallel_linear(self, x)
            if self.return_bias:
                return y, bias
            return y if bias is None else y + bias
        y = self.project(x, None if self.return_bias else self.bias)
        y = y if lora is None else y + like(lora(x), y)
        if not self.return_bias:
            return y
        return y, None if self.bias is None else self.bias.astype(y.dtype)


class Bias(Module):
    """Adds a vector, which starts at zero, along the last axis."""

    bias: Array

    def __init__(self, size: int, *, dtype: DTypeLike = jnp.float32) -> None:
        check_sizes(size=size)
        self.bias = jnp.zeros(size, dtype)

    def __call__(self, x: ArrayLike) -> Array:
        x = as_floats(x)
        return x + parameter("bias", self.bias, x.shape[-1:], x)


class Embedding(Module):
    """Looks up rows of `weight[num_embeddings, embedding_dim]`, which starts as N(0, 1).

    The row `padding_idx` starts at zero and gets no gradient. Rows longer than `max_norm` are
    returned scaled down to it; the table stays as it is, and gradients pass through unscaled.
    """

    _sets_precision = True

    weight: Array
    padding_idx: int | None = field(static=True)
    max_norm: float | None = field(static=True)

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        *,
        weight_init: Initializer | None = None,
        dtype: DTypeLike = jnp.float32,
        key: Array,
    ) -> None:
        check_sizes(num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        if max_norm is not None and not max_norm > 0:
            raise ValueError(located(f"`max_norm` must be positive or None, not {max_norm}."))
        self.padding_idx, self.max_norm = padding_row(padding_idx, num_embeddings), max_norm
        self.weight = (weight_init or random.normal)(key, (num_embeddings, embedding_dim), dtype)
        if self.padding_idx is not None:
            self.weight = self.weight.at[self.padding_idx].set(0)

    def __call__(self, indices: ArrayLike) -> Array:
        rows = nn.embedding(self.weight, indices, self.padding_idx)
        if self.max_norm is not None:
            fixed = lax.stop_gradient(widen(rows))
            norms = jnp.linalg.vector_norm(fixed, axis=-1, keepdims=True)
            zero = widen(rows) - fixed  # It carries the gradient.
            rows = like(fixed * jnp.minimum(self.max_norm / norms, 1) + zero, rows)
        return in_compute_dtype(self, rows) if hasattr(self, "compute_dtype") else rows

    def attend(self, x: ArrayLike) -> Array:
        """`x @ weight.T`: the logits of a head that is tied to this table."""
        return nn.linear(in_compute_dtype(self, x), self.weight)
